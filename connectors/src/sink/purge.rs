//! Finding the clear values that a table keeps of masked and excluded columns, and setting them to NULL.

use rowtide_pipeline::{Error, Mask, MaskKey, REDACTED, Result, TableSpec, VERSION_COLUMN};
use rowtide_schemas::Kind;

use super::table_lock::TableLock;
use super::{Alteration, Existing, Names, SqlSink, TargetColumn};
use crate::claim::Origin;
use crate::sql::{Dialect, Execution, Session, all_of, run_removal};

struct Withheld<'a> {
    dialect: Dialect,
    spec: &'a TableSpec,
    names: Names,
    existing: Existing,
}

impl<'a> Withheld<'a> {
    /// `None` if the target lacks the table.
    async fn read(sink: &SqlSink, session: &mut Session, spec: &'a TableSpec) -> Result<Option<Self>> {
        let (dialect, names) = (session.dialect(), Names::of(sink, &session.facts, spec)?);
        Ok(sink.flavor.inspect(session, &names.place).await?.map(|existing| Self { dialect, spec, names, existing }))
    }

    /// The target column `name`, and what is true of this source's rows that have a clear value in it.
    /// `None` if it is meant to have those.
    fn clear_rows(&self, name: &str) -> Option<(&TargetColumn, String)> {
        let Self { dialect, spec, names, existing } = self;
        let target = existing.column(*dialect, name).filter(|target| !target.generated)?;
        let column = dialect.name(&target.column.name);
        let position = names.columns.iter().position(|fed| dialect.same_column(fed, name));
        let is_clear = match position.map(|position| spec.columns[position].mask()) {
            Some(None) => return None,
            None if names.constants.iter().any(|constant| dialect.same_column(constant, name)) => return None,
            _ if !matches!(target.column.kind, Kind::Text { .. }) => format!("{column} IS NOT NULL"),
            Some(Some(Mask::Hash)) => format!("length({column}) <> {}", MaskKey::HASH_LENGTH),
            Some(Some(Mask::Redact)) => format!("{column} <> {}", dialect.text(REDACTED)),
            _ => format!("{column} IS NOT NULL"),
        };
        let constants = names.constants.iter().zip(&spec.constants);
        let own = constants.map(|(name, (_, value))| format!("{} = {}", dialect.name(name), dialect.text(value)));
        // A row that rowtide has never written is the application's.
        let is_written = existing.column(*dialect, VERSION_COLUMN).map(|_| format!("{VERSION_COLUMN} > 0"));
        Some((target, all_of(own.chain(existing.family.clone()).chain(is_written).chain([is_clear]))))
    }
}

/// The columns that may hold clear values. In a table that rowtide made, nobody else fills a column that has the name of
/// one of the source's. In any other, a left-out column may be the application's own, but a masked one may have come
/// with clear values.
pub(crate) fn suspects<'a>(spec: &'a TableSpec, is_created: bool, once_clear: &'a [String]) -> Vec<&'a String> {
    let is_left_out = |name: &&String| spec.columns.iter().all(|column| column.source.name != **name);
    let mut suspects: Vec<_> = if is_created {
        spec.source.columns.iter().map(|column| &column.name).filter(is_left_out).collect()
    } else {
        spec.columns.iter().filter(|column| column.mask().is_some()).map(|column| &column.target).collect()
    };
    suspects.extend(once_clear);
    suspects
}

pub(super) async fn exposed_columns(sink: &SqlSink, spec: &TableSpec, once_clear: &[String]) -> Result<Vec<String>> {
    let session = &mut sink.pool.session().await?;
    let Some(table) = Withheld::read(sink, session, spec).await? else { return Ok(Vec::new()) };
    let claim = TableLock::new(&table.names.label, spec).claim(session).await?;
    let is_created = claim.is_some_and(|claim| claim.origin == Origin::Created);
    let suspects: Vec<_> =
        suspects(spec, is_created, once_clear).into_iter().map(|name| sink.flavor.legal_name(name)).collect();
    let mut exposed = Vec::new();
    session.allow_longest_time();
    for name in suspects {
        let Some((_, rows)) = table.clear_rows(&name).filter(|_| !exposed.contains(&name)) else { continue };
        if !session.run(format!("SELECT 1 FROM {} WHERE {rows} LIMIT 1", table.names.quoted)).await?.rows.is_empty() {
            exposed.push(name);
        }
    }
    Ok(exposed)
}

pub(super) async fn purge(
    sink: &SqlSink,
    spec: &TableSpec,
    columns: &[String],
    execution: Execution,
) -> Result<Vec<String>> {
    let session = &mut sink.pool.session().await?;
    let Some(table) = Withheld::read(sink, session, spec).await? else { return Ok(Vec::new()) };
    let (mut alterations, mut updates) = (Vec::new(), Vec::new());
    for (target, rows) in columns.iter().filter_map(|name| table.clear_rows(name)) {
        let name = &target.column.name;
        if table.names.key.iter().any(|part| table.dialect.same_column(part, name)) || table.existing.keeps_history {
            return Err(Error::needs_person(
                format!("the clear values of {name:?} are in the target's key, or in its history"),
                format!(
                    "Drop the target table, and it is made anew and filled again: DROP TABLE {};",
                    table.names.quoted
                ),
            ));
        }
        alterations.extend((!target.column.nullable).then(|| Alteration::MakeNullable(target.clone())));
        // A column that the server sets on each update keeps its value only if it is assigned.
        let kept = table.existing.columns.iter().filter(|other| other.set_on_update && other.column.name != *name);
        let kept: String = kept.map(|other| format!(", {0} = {0}", table.dialect.name(&other.column.name))).collect();
        updates.push(format!(
            "UPDATE {} SET {} = NULL{kept} WHERE {rows};",
            table.names.quoted,
            table.dialect.name(name)
        ));
    }
    let ddl = sink.flavor.alter(&table.names, &table.existing, alterations);
    if !sink.ddl && !ddl.is_empty() && execution == Execution::Run {
        return Err(Error::needs_person(
            "a column must be allowed to be NULL, and DDL is switched off",
            "Have an administrator run what `rowtide purge` prints",
        ));
    }
    run_removal(session, [ddl, updates].concat(), execution).await
}

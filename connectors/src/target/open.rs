//! Opening a target table: whose it is, whether it is safe to write, and the DDL that is due.

use std::sync::Arc;

use rowtide_pipeline::{Access, Class, Error, Result, SpecColumn, TableSpec, TargetIdentity, VERSION_COLUMN};
use rowtide_schemas::Kind;

use super::evolve::{Design, Past};
use super::gate::{self, Claim, Gate, Origin};
use super::mapping::{Mapping, Names, has_same_type, slot};
use super::table::SqlTable;
use super::upsert::Upsert;
use super::{Existing, SqlSink};
use crate::sql::{Dialect, Session, all_of, create_missing};
use crate::values::Holds;

/// What opening a table for its owner comes to.
pub(super) struct Survey {
    pub existing: Option<Existing>,
    /// `Err` if this pipeline has yet to take the table, with what it would be taking.
    pub claim: Result<Claim, Origin>,
    /// Why it may not.
    pub refusal: Option<Error>,
    pub statements: Vec<String>,
    pub indexes: Vec<String>,
    pub wide_setting: Option<&'static str>,
}

pub(super) async fn survey(
    sink: &SqlSink,
    session: &mut Session,
    spec: &TableSpec,
    names: &Names,
    before: &[SpecColumn],
) -> Result<Survey> {
    let dialect = session.dialect();
    let existing = sink.flavor.inspect(session, &names.table).await?;
    let design = Design::new(sink.flavor, &session.facts, spec, names, existing.as_ref())?;
    let (mut statements, wide_setting) = (sink.flavor.missing_types(session, spec).await?, design.wide_setting);
    let Some(existing) = existing else {
        statements.push(design.create());
        return Ok(Survey {
            existing: None,
            claim: Err(Origin::Created),
            refusal: None,
            statements,
            indexes: design.indexes(None),
            wide_setting,
        });
    };
    design.require_key(&existing)?;
    require_safe(dialect, spec, names, &existing)?;

    let stored = Gate::new(&names.table, spec).claim(session).await?;
    // A table without the version column is not the one that was claimed, whatever its name.
    let is_stamped = spec.version_column.is_some() || existing.column(dialect, VERSION_COLUMN).is_some();
    let is_ours =
        |claim: &Claim| is_stamped && claim.pipeline == sink.pipeline && claim.source_table == spec.name().to_string();
    let (claim, refusal) = match stored {
        Some(claim) if is_ours(&claim) => (Ok(claim), None),
        _ if !has_rows(session, spec, names).await? => (Err(Origin::Empty), None),
        other => (Err(Origin::Adopted), (!spec.rules.adopt).then(|| not_ours(names, other.filter(|_| is_stamped)))),
    };
    let created_here = claim.as_ref().is_ok_and(|claim| claim.origin == Origin::Created);
    let past = Past { columns: if claim.is_ok() { before } else { &[] }, created_here };
    match design.changes(&existing, past) {
        Ok(changes) => statements.extend(changes),
        Err(error) => return Err(refusal.unwrap_or(error)),
    }
    let indexes = if created_here { design.indexes(Some(&existing)) } else { Vec::new() };
    Ok(Survey { existing: Some(existing), claim, refusal, statements, indexes, wide_setting })
}

async fn has_rows(session: &mut Session, spec: &TableSpec, names: &Names) -> Result<bool> {
    let dialect = session.dialect();
    let constants = names.constants.iter().zip(&spec.constants);
    let own = all_of(constants.map(|(name, (_, value))| format!("{} = {}", dialect.name(name), dialect.text(value))));
    Ok(!session.run(format!("SELECT 1 FROM {} WHERE {own} LIMIT 1", names.quoted)).await?.rows.is_empty())
}

fn not_ours(names: &Names, owner: Option<Claim>) -> Error {
    let whose = match owner {
        Some(owner) => format!("that the pipeline {:?} wrote from {}", owner.pipeline, owner.source_table),
        None => "that this pipeline did not write".into(),
    };
    Error::needs_person(
        format!("the target table {:?} has rows {whose}", names.table),
        "To write into it anyway, run again with --adopt; else empty it, or name another `target`",
    )
}

/// Refuses a table in which a write could merge two rows, or survive its own failure.
fn require_safe(dialect: Dialect, spec: &TableSpec, names: &Names, existing: &Existing) -> Result<()> {
    if let Some(kind) = &existing.unsafe_kind {
        let fix = if dialect.is_mysql() {
            format!(", as with: ALTER TABLE {} ENGINE=InnoDB;", names.quoted)
        } else {
            String::new()
        };
        return Err(Error::needs_person(
            format!("the target {:?} is {kind}, which is not transactional", names.table),
            format!("Make it an ordinary table{fix}"),
        ));
    }
    for position in spec.key.iter().copied().chain(spec.version_column) {
        let (source, name) = (&spec.columns[position], &names.columns[position]);
        let Some(target) = existing.column(dialect, name) else { continue };
        let slot = slot(dialect, spec, position, target);
        let is_text = !source.source.kind.has_one_order() || source.source.kind == Kind::Bytes;
        // Padded values of one length cannot differ in trailing spaces alone.
        let spaces_only = |collation: &&String| {
            collation.ends_with("_bin") && matches!(source.source.kind, Kind::Text { padded: true, .. })
        };
        // The source's own collation merges no keys that the source keeps apart.
        let is_source_s = |collation: &&String| {
            spec.source.engine == dialect.engine() && source.source.declared.ends_with(&format!(" COLLATE {collation}"))
        };
        let merging = target.merging_collation.as_ref();
        let merging = merging.filter(|collation| is_text && !spaces_only(collation) && !is_source_s(collation));
        if let Some(collation) = merging.filter(|_| slot.is_key && !has_same_type(dialect, spec, source, target)) {
            let exact = match dialect {
                Dialect::Postgres | Dialect::Sqlite => "text",
                Dialect::MySql => "CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin",
                Dialect::MariaDb => "CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin",
            };
            return Err(Error::needs_person(
                format!(
                    "the collation {collation} of the target's key column {name:?} would merge keys that differ in letter case, accents or trailing spaces"
                ),
                format!("Change the column to {exact}"),
            ));
        }
        let unusable = if slot.is_key {
            !slot.can_be_key()
        } else {
            matches!(slot.holds, Holds::Text(_) | Holds::Bytes { .. } | Holds::Parsed)
        };
        if unusable || target.generated {
            return Err(Error::needs_person(
                format!(
                    "the target's column {name:?} ({}) cannot identify or guard rows by the source's {}",
                    target.column.declared, source.source.declared
                ),
                "Make it an ordinary column of the source's type",
            ));
        }
    }
    Ok(())
}

pub(super) async fn open(sink: &SqlSink, spec: Arc<TableSpec>, access: Access<'_>) -> Result<SqlTable> {
    let session = &mut sink.pool.session().await?;
    let (dialect, names) = (session.dialect(), Names::of(sink, &session.facts, &spec)?);
    let gate = Gate::new(&names.table, &spec);
    let (mut claim, mut unchanged) = (None, None);
    if let Access::Own { before } = access {
        let survey = survey(sink, session, &spec, &names, before).await?;
        claim = Some(carry_out(sink, session, &spec, &gate, &survey).await?);
        unchanged = survey.existing.filter(|_| survey.statements.is_empty());
    }
    let existing = match unchanged {
        Some(existing) => existing,
        None => sink.flavor.inspect(session, &names.table).await?.ok_or_else(|| {
            Error::needs_person(
                format!("the target has no table {:?}", names.table),
                "Run `rowtide sync`, which creates it",
            )
        })?,
    };
    let design = Design::new(sink.flavor, &session.facts, &spec, &names, Some(&existing))?;
    design.require_key(&existing)?;
    let claim = match claim {
        Some(claim) => Some(claim),
        None => gate.claim(session).await?.filter(|claim| claim.pipeline == sink.pipeline),
    };
    let mapping = Mapping::new(dialect, &spec, &names, &existing)?;
    if !matches!(access, Access::Read) {
        require_safe(dialect, &spec, &names, &existing)?;
        if claim.is_none() || mapping.version.is_none() && mapping.own_version.is_none() {
            return Err(Error::needs_person(
                "this pipeline has not set the target table up",
                "Run `rowtide sync` first",
            ));
        }
    }
    let origin = claim.as_ref().map(|claim| claim.origin);
    let indexes =
        if sink.ddl && origin == Some(Origin::Created) { design.indexes(Some(&existing)) } else { Vec::new() };
    let identity = TargetIdentity {
        id: claim.map(|claim| claim.instance).unwrap_or_default(),
        definition: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(existing.signature.as_bytes())),
        adopted: origin.is_none_or(|origin| origin == Origin::Adopted),
    };
    Ok(SqlTable {
        sink: sink.clone(),
        upsert: Upsert::new(&mapping, session.facts.version),
        spec,
        mapping,
        gate,
        identity,
        name: names.table,
        signature: existing.signature,
        indexes,
        bulk_luck: Default::default(),
        writing: Default::default(),
    })
}

async fn carry_out(
    sink: &SqlSink,
    session: &mut Session,
    spec: &TableSpec,
    gate: &Gate,
    survey: &Survey,
) -> Result<Claim> {
    survey.refusal.clone().map_or(Ok(()), Err)?;
    if !sink.ddl && !survey.statements.is_empty() {
        return Err(Error::needs_person(
            "the target needs DDL, which is switched off",
            format!("Have an administrator run what `rowtide schema` prints{}", quoted(&survey.statements.join(" "))),
        ));
    }
    let own_tables = gate::definitions(session.dialect());
    sink.own_tables.get_or_try_init(|| create_missing(session, &own_tables, sink.ddl)).await?;
    // The claim comes first, so that a crash cannot leave a new table under the old one's identity.
    let claim = match &survey.claim {
        Ok(claim) => claim.clone(),
        Err(origin) => gate.take(session, &sink.pipeline, spec, *origin).await.map_err(raced)?,
    };
    for statement in &survey.statements {
        tracing::debug!(table = %spec.name(), statement, "changing the target");
        sink.flavor.define(session, statement).await.map_err(|error| match error.class {
            Class::Transient | Class::Usage => error,
            class => {
                let next_step =
                    "Mend that or the column's `type`, or have an administrator run what `rowtide schema` prints";
                let failed = Error::needs_person(error.cause, format!("{next_step}{}", quoted(statement)));
                if class == Class::Changed { failed.classed(class) } else { failed }
            }
        })?;
    }
    Ok(claim)
}

/// The end of a message that shows `sql`, unless that would bury the message.
fn quoted(sql: &str) -> String {
    if sql.len() > 1_000 { String::new() } else { format!(": {}", sql.replace("\n  ", " ").replace("\n)", ")")) }
}

/// Another process has claimed the table at the same moment.
fn raced(error: Error) -> Error {
    if error.class == Class::Row { error.classed(Class::Changed) } else { error }
}

//! Temporary values for rows that have swapped unique ones. Unlike removing and inserting them again, this leaves the
//! rows that refer to them alone. Nobody sees these values: the rows are then written, or all is rolled back.

use rowtide_pipeline::{Class, Result};
use rowtide_schemas::{Key, Kind};

use super::deferred::links_to;
use crate::sink::mapping::{Mapped, Mapping};
use crate::sink::table::SqlTable;
use crate::sql::Session;

const ROWS_AT_ONCE: usize = 200;

/// Gives SQL for one row's temporary value.
type Placeholder<'a> = Box<dyn Fn() -> String + Send + Sync + 'a>;

pub(super) async fn free_unique_values(table: &SqlTable, keys: &[Key]) -> Result<()> {
    let (mapping, session) = (&table.mapping, &mut table.session().await?);
    // A change to one of these could cascade.
    let links = links_to(session, table).await?;
    let referenced: Vec<_> = links.into_iter().flat_map(|link| link.columns).map(|(_, own)| own).collect();
    let is_free =
        |position: &usize| !mapping.key.contains(position) && !referenced.contains(&mapping.columns[*position].name);
    for keys in keys.chunks(ROWS_AT_ONCE) {
        for index in &mapping.unique {
            let mut columns: Vec<_> = index.iter().copied().filter(is_free).collect();
            columns.sort_by_key(|position| mapping.parents.iter().any(|link| link.columns.contains(position)));
            let mut is_freed = false;
            for position in columns {
                is_freed = is_freed || try_placeholders(session, mapping, &mapping.columns[position], keys).await?;
            }
            // The index is over an expression, which most likely reads a text.
            let texts =
                mapping.written().filter(|(_, column)| matches!(column.converter.target.kind, Kind::Text { .. }));
            for (_, column) in texts.filter(|(position, _)| !is_freed && is_free(position)).collect::<Vec<_>>() {
                try_placeholders(session, mapping, column, keys).await?;
            }
        }
    }
    Ok(())
}

/// True once the server has taken one kind of value. A check, a foreign key or a length can rule each out.
async fn try_placeholders(session: &mut Session, mapping: &Mapping, column: &Mapped, keys: &[Key]) -> Result<bool> {
    for placeholder in placeholders(mapping, column) {
        let update = |key| {
            let row = mapping.among(&mapping.table, [key]);
            format!("UPDATE {} SET {} = {} WHERE {row}", mapping.table, column.name, placeholder())
        };
        let updates = keys.iter().map(update).collect::<Vec<_>>().join("; ");
        session.begin("SELECT 1").await?;
        match session.run(updates).await {
            Ok(_) => return Ok(session.commit().await.map(|()| true)?),
            Err(failure) if matches!(failure.error.class, Class::Row | Class::NeedsPerson) => {
                session.rollback().await?
            }
            Err(failure) => return Err(failure.error),
        }
    }
    Ok(false)
}

fn placeholders<'a>(mapping: &'a Mapping, column: &'a Mapped) -> Vec<Placeholder<'a>> {
    let (name, target, dialect) = (&column.name, &column.converter.target, mapping.dialect);
    let random = |length: usize| std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect::<String>();
    let shifted = |by: u128| -> Vec<Placeholder<'a>> {
        vec![Box::new(move || format!("{name} + {by}")), Box::new(move || format!("-1 - {name}"))]
    };
    let mut all: Vec<Placeholder<'a>> = Vec::new();
    if target.nullable {
        all.push(Box::new(|| "NULL".into()));
    }
    all.extend(match target.kind {
        Kind::Int { bits, .. } => shifted(1 << (bits.clamp(2, 64) - 2)),
        Kind::Decimal(Some(digits)) => shifted(10_u128.pow(digits.whole.min(30)) / 2),
        Kind::Decimal(None) | Kind::Float32 | Kind::Float64 => shifted(1 << 22),
        Kind::Text { length, .. } => vec![
            // What a check asks of the old value, it mostly grants to a longer one.
            Box::new(move || format!("concat('x{}', {name})", random(7))) as Placeholder<'a>,
            Box::new(move || format!("'{}'", random(length.map_or(16, |length| length.min(16) as usize)))),
        ],
        Kind::Uuid => vec![Box::new(move || {
            let (head, tail) = (fastrand::u32(..), fastrand::u64(..1 << 48));
            dialect.literal(target, format!("{head:08x}-0000-4000-8000-{tail:012x}").as_bytes())
        }) as Placeholder<'a>],
        Kind::Bytes => vec![Box::new(move || dialect.bytes(&fastrand::u64(..).to_le_bytes())) as Placeholder<'a>],
        _ => Vec::new(),
    });
    all
}

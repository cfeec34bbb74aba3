//! The guard: a row is written unless the target holds a higher version of it.
//!
//! PostgreSQL says that with a condition. MySQL has none, so every column is assigned conditionally,
//! the version last, because each assignment sees those before it. MySQL also takes a collision in any
//! unique key for a match, so the first assignment fails the statement unless the keys are equal.

use super::mapping::Mapping;
use crate::sql::{Dialect, Ident, Reply, all_of, list};

/// What follows the rows of an `INSERT`.
pub(super) struct Upsert(pub String);

impl Upsert {
    pub fn new(mapping: &Mapping, server_version: (u16, u16, u16)) -> Self {
        let own_version = mapping.own_version.map(|position| &mapping.columns[position].name);
        let version = mapping.version.as_ref().or(own_version);
        let changing = mapping
            .written()
            .map(|(_, column)| column)
            .filter(|column| !column.insert_only && (!column.slot.is_key || column.respells));
        let mut assigned: Vec<_> = changing.map(|column| &column.name).filter(|name| Some(*name) != version).collect();
        // A row that is written again is no longer marked as deleted: the insert leaves that column NULL.
        assigned.extend(&mapping.deleted_at);
        let Some(version) = version else { return Self(String::new()) };
        assigned.push(version);
        Self(match mapping.dialect {
            Dialect::Postgres => postgres(mapping, &assigned, version),
            dialect => mysql(mapping, &assigned, version, dialect == Dialect::MySql && server_version >= (8, 0, 19)),
        })
    }
}

fn postgres(mapping: &Mapping, assigned: &[&Ident], version: &Ident) -> String {
    let held = format!("_rowtide_old.{version}");
    let assignments = list(assigned.iter().map(|name| format!("{name} = excluded.{name}")));
    let row = |of: &str| format!("ROW({})::text", list(assigned.iter().map(|name| format!("{of}.{name}"))));
    format!(
        " ON CONFLICT ({}) DO UPDATE SET {} WHERE excluded.{version} > {held} \
         OR (excluded.{version} < {held}) IS NOT TRUE AND {} <> {}",
        list(mapping.full_key()),
        assignments,
        row("_rowtide_old"),
        row("excluded"),
    )
}

/// With `by_alias`, it avoids `VALUES()`, of which later servers warn.
fn mysql(mapping: &Mapping, assigned: &[&Ident], version: &Ident, by_alias: bool) -> String {
    let held = |name: &Ident| mapping.table.dot(name);
    let new = |name: &Ident| match &mapping.deleted_at {
        Some(deleted_at) if deleted_at == name => "NULL".to_owned(),
        _ if by_alias => format!("_rowtide_new.{name}"),
        _ => format!("VALUES({name})"),
    };
    let applies = format!("({} < {}) IS NOT TRUE", new(version), held(version));
    let same_key = all_of(mapping.full_key().map(|name| format!("{} = {}", held(name), new(name))));
    // The sum overflows, which is an error in every SQL mode.
    let mut check = Some(format!("~0 + (({same_key}) IS NOT TRUE) > 0 AND "));
    let assignments = assigned.iter().map(|name| {
        format!("{} = IF({}{applies}, {}, {})", held(name), check.take().unwrap_or_default(), new(name), held(name))
    });
    format!("{} ON DUPLICATE KEY UPDATE {}", if by_alias { " AS _rowtide_new" } else { "" }, list(assignments))
}

/// How many rows an upsert inserted or changed. MySQL counts a changed row twice, and lists those as duplicates.
pub(super) fn rows_written(dialect: Dialect, reply: &Reply) -> u64 {
    if !dialect.is_mysql() {
        return reply.affected;
    }
    let counts: Vec<u64> =
        reply.info.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect();
    // A statement of one row has no summary.
    counts.get(1).map_or(reply.affected.min(1), |changed| reply.affected.saturating_sub(*changed))
}

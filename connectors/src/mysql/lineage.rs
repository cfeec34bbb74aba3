//! What shows that a server was replaced or restarted, or that a table was altered, swapped or made anew.
//!
//! Tables and databases have no id that every user may read. A table's `create_time` stands in for one: it is set by
//! every ALTER TABLE too, and counts whole seconds.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use rowtide_pipeline::{Identifies, Lineage, Result, Revision, TableInfo};
use rowtide_schemas::TableName;
use xxhash_rust::xxh3::xxh3_64;

use super::MYSQL;
use crate::sql::{Dialect, Facts, Session, TextRow, list};

/// Both clocks are read as the statement begins, so the difference is exact.
pub(super) fn run_query(dialect: Dialect) -> String {
    let schema = if dialect == MYSQL { "performance_schema" } else { "information_schema" };
    format!(
        "SELECT CONCAT(UNIX_TIMESTAMP() - CAST(variable_value AS SIGNED), '/', CRC32(CONCAT(@@hostname, @@datadir))) \
         FROM {schema}.global_status WHERE variable_name = 'Uptime'"
    )
}

/// Most MariaDB servers have the same `server_id`, so one that has restarted may be another.
pub(super) fn identity_and_role(facts: &Facts) -> String {
    let server = if facts.dialect == MYSQL { "@@server_uuid" } else { &facts.run };
    format!("CONCAT_WS('/', {server}, @@global.read_only, @@global.time_zone)")
}

pub(super) async fn lineage(session: &mut Session, catalog: &[TableInfo]) -> Result<Lineage> {
    let dialect = session.dialect();
    let identifies = if dialect == MYSQL { Identifies::Server } else { Identifies::Nothing };
    let mut lineage = Lineage { run: session.facts.run.clone(), identifies, tables: Default::default() };
    let schemas: BTreeSet<_> = catalog.iter().map(|table| dialect.text(&table.name.schema)).collect();
    if schemas.is_empty() {
        return Ok(lineage);
    }
    // Two MariaDB servers that are set up together make their tables in the same second.
    let place = if dialect == MYSQL { "''" } else { "CRC32(@@datadir)" };
    let query = format!(
        "SELECT table_schema, table_name, CONCAT(create_time, '/', {place}),
                TIMESTAMPDIFF(MICROSECOND, create_time, NOW(6))
         FROM information_schema.tables WHERE table_schema IN ({}) AND create_time IS NOT NULL",
        list(schemas)
    );
    let mut rows = session.run(&query).await?.rows;
    // DDL later in the same second would leave the same time. Once that second is over, what is read cannot miss it.
    if let Some(rest) = rows.iter().filter_map(rest_of_second).max() {
        tokio::time::sleep(rest).await;
        rows = session.run(&query).await?.rows;
    }
    let created: HashMap<_, _> =
        rows.iter().map(|row| (TableName { schema: row.text(0), name: row.text(1) }, row)).collect();
    let likeness = |table: &TableInfo| {
        let columns: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
        Some((created.get(&table.name)?.text(2), xxh3_64(columns.join("\0").as_bytes())))
    };
    let mut alike = HashMap::<_, u32>::new();
    catalog.iter().filter_map(likeness).for_each(|likeness| *alike.entry(likeness).or_default() += 1);
    let renames =
        if dialect == MYSQL && alike.values().any(|tables| *tables > 1) { renames(session).await? } else { None };
    let storage = storage_ids(session).await?;
    for table in catalog {
        let (Some(row), Some(likeness)) = (created.get(&table.name), likeness(table)) else { continue };
        let changed = [
            storage.get(&plain_part(&format!("{}/{}", table.name.schema, table.name.name))).cloned(),
            // MySQL keeps the time through a rename, so twins from one second could trade names unseen.
            renames.clone().filter(|_| alike[&likeness] > 1),
            rest_of_second(row).map(|_| "unsettled".into()),
        ];
        let changed = changed.map(Option::unwrap_or_default).join(" ");
        lineage.tables.insert(table.name.clone(), Revision { created: row.text(2), changed });
    }
    Ok(lineage)
}

/// What is left of the second in which a table was made, with a margin for a file system's coarser clock.
fn rest_of_second(table: &TextRow) -> Option<Duration> {
    Duration::from_millis(1_020).checked_sub(Duration::from_micros(table.number(3).ok()?))
}

async fn renames(session: &mut Session) -> Result<Option<String>> {
    let rows = session.run_if_allowed("SHOW GLOBAL STATUS LIKE 'Com\\_rename\\_table'").await?;
    Ok(rows.and_then(|rows| rows.first()?.optional(1)))
}

/// InnoDB's ids for each table and its partitions, which TRUNCATE and EXCHANGE PARTITION change. They need `PROCESS`.
async fn storage_ids(session: &mut Session) -> Result<HashMap<String, String>> {
    let view = if session.dialect() == MYSQL { "innodb_tables" } else { "innodb_sys_tables" };
    let query = format!("SELECT name, table_id FROM information_schema.{view} ORDER BY name");
    let mut ids = HashMap::<_, String>::new();
    for row in session.run_if_allowed(&query).await?.unwrap_or_default() {
        let name = row.text(0);
        let table = name.split_once("#p#").or_else(|| name.split_once("#P#")).map_or(&*name, |(table, _)| table);
        *ids.entry(plain_part(&without_escapes(table))).or_default() += &format!("{},", row.text(1));
    }
    Ok(ids)
}

/// What is left of a name in every server's spelling of it. Names that share this only cause each other's comparisons.
fn plain_part(name: &str) -> String {
    name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').map(|c| c.to_ascii_lowercase()).collect()
}

/// InnoDB spells a character that is unsafe in a file's name as `@` and four hexadecimal digits, or `@` and two others.
fn without_escapes(name: &str) -> String {
    let (mut rest, mut kept) = (name, String::new());
    while let Some((before, after)) = rest.split_once('@') {
        kept += before;
        let is_hex = after.get(..4).is_some_and(|code| code.bytes().all(|byte| byte.is_ascii_hexdigit()));
        rest = after.get(if is_hex { 4 } else { 2 }..).unwrap_or_default();
    }
    kept + rest
}

/// An expression that changes when `table` is made anew or altered.
pub(super) fn incarnation(facts: &Facts, table: &TableName) -> String {
    format!(
        "(SELECT MAX(create_time) FROM information_schema.tables WHERE table_schema = {} AND table_name = {})",
        facts.dialect.text(&table.schema),
        facts.dialect.text(&table.name)
    )
}

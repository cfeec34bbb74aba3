//! The source's catalog, as this pipeline reads it.

use std::collections::HashSet;
use std::time::Duration;

use rowtide_schemas::TableName;

use crate::config::gather_children;
use crate::engine::Catalog;
use crate::{Class, Engine, Error, Listing, Result, TableInfo};

/// How long the list of the tables that the pipeline has synced is trusted.
const SYNCED_TABLES_AGE: Duration = Duration::from_secs(30);

pub(crate) async fn read(engine: &Engine, previous: Option<Catalog>) -> Result<Vec<TableInfo>> {
    let Some(source) = engine.source.introspection() else { return engine.source.catalog().await };
    let Listing { mut tables, locked, inheritance } = source.list_tables().await?;
    for name in locked {
        // A lock does not change a table. Whoever reads its rows meanwhile waits for them.
        match previous.iter().flat_map(|previous| &previous.value).find(|known| known.name == name) {
            Some(known) => tables.push(known.clone()),
            // After the first look it can only be a new table, which is picked up once it is free.
            None if previous.is_none() && engine.selector().may_need(&name) => return Err(locked_table(&name)),
            None => {}
        }
    }
    if inheritance.is_empty() {
        return Ok(tables);
    }
    let selector = engine.selector();
    let selected = selector.select(&tables).unwrap_or_default();
    let mut apart: Vec<_> = selected.iter().map(|table| table.id.clone()).collect();
    // A command that names only the parent, such as `verify --table`, must still leave a synced child's rows alone.
    let mut children: HashSet<_> = inheritance.iter().map(|(_, child)| child).collect();
    for id in &apart {
        children.remove(id);
    }
    let unselected: Vec<_> =
        tables.iter().filter(|table| children.contains(&table.id) && !selector.excludes(&table.name)).collect();
    if !unselected.is_empty() {
        let synced = engine.synced_tables.recent(SYNCED_TABLES_AGE, |_| synced_tables(engine)).await?;
        apart
            .extend(unselected.iter().filter(|table| synced.value.contains(&table.name)).map(|table| table.id.clone()));
    }
    gather_children(&mut tables, &inheritance, &apart);
    Ok(tables)
}

async fn synced_tables(engine: &Engine) -> Result<Vec<TableName>> {
    let stored = engine.stored_tables().await?;
    Ok(stored.into_iter().filter(|table| table.state.binding.is_some()).map(|table| table.lease.table).collect())
}

/// The failure to read a catalog in which `table` is locked.
pub fn locked_table(table: &TableName) -> Error {
    Error::new(Class::Transient, format!("the source's table {table} is locked, so its definition cannot be read"))
        .next("Run it again when the statement that holds the lock has ended")
}

//! What the server's catalog says of a table.

use rowtide_pipeline::Result;
use rowtide_schemas::TableName;

use super::client::Client;
use super::syntax::text;
use super::types::Type;

pub(super) struct Existing {
    pub engine: String,
    /// The engine with its arguments, and the clauses and settings that follow it.
    pub clauses: String,
    pub sorting_key: String,
    pub partition_key: String,
    pub comment: String,
    pub has_constraints: bool,
    /// New whenever the table is made anew.
    pub uuid: String,
    /// A hash that changes with any of its DDL.
    pub definition: String,
    pub columns: Vec<Found>,
}

pub(super) struct Found {
    pub name: String,
    pub declared: String,
    /// `None` if rowtide cannot fill it.
    pub of: Option<Type>,
    /// An insert cannot set it.
    pub is_computed: bool,
}

impl Existing {
    pub fn column(&self, name: &str) -> Option<&Found> {
        self.columns.iter().find(|column| column.name == name)
    }
}

pub(super) async fn inspect(client: &Client, place: &TableName) -> Result<Option<Existing>> {
    // First, so that DDL which comes between the two queries is noticed later.
    let Some(mut table) = without_columns(client, place).await? else { return Ok(None) };
    let columns = format!(
        "name, type, default_kind NOT IN ('', 'DEFAULT') FROM system.columns \
         WHERE database = {} AND table = {} ORDER BY position",
        text(&place.schema),
        text(&place.name)
    );
    for row in client.texts(&columns).await? {
        let declared = row.text(1);
        table.columns.push(Found { name: row.text(0), of: Type::parse(&declared), declared, is_computed: row.flag(2) });
    }
    Ok(Some(table))
}

pub(super) async fn without_columns(client: &Client, place: &TableName) -> Result<Option<Existing>> {
    let query = format!(
        "engine, engine_full, sorting_key, partition_key, comment, uuid, hex(sipHash64(create_table_query)), \
         create_table_query LIKE '% CONSTRAINT %' FROM system.tables WHERE database = {} AND name = {}",
        text(&place.schema),
        text(&place.name)
    );
    Ok(client.texts(&query).await?.first().map(|row| Existing {
        engine: row.text(0),
        clauses: row.text(1),
        sorting_key: row.text(2),
        partition_key: row.text(3),
        comment: row.text(4),
        has_constraints: row.flag(7),
        uuid: row.text(5),
        definition: row.text(6),
        columns: Vec::new(),
    }))
}

pub(super) async fn has_database(client: &Client, database: &str) -> Result<bool> {
    Ok(!client.texts(&format!("1 FROM system.databases WHERE name = {}", text(database))).await?.is_empty())
}

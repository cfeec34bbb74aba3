//! What a database can tell about its tables beyond [`TableInfo`].

use async_trait::async_trait;
use rowtide_schemas::{KeyRange, TableName};

use crate::catalog::TableInfo;
use crate::config::TableSpec;
use crate::error::Result;
use crate::finding::Finding;

/// The capability to notice locked tables, hidden columns and changes that no cursor shows.
#[async_trait]
pub trait Introspection: Send + Sync {
    /// As [`SourceConnector::catalog`](super::SourceConnector::catalog), but a locked table does not fail the whole.
    async fn list_tables(&self) -> Result<Listing>;

    /// Whether the server says that there is no such table. One that is only hidden from this user is not gone.
    async fn is_gone(&self, table: &TableName) -> Result<bool>;

    /// The columns that the last listing showed, and that the source's user may not read.
    fn unreadable_columns(&self, table: &TableName) -> Vec<String>;

    /// The columns that the last listing showed to have a counter of their own.
    fn numbered_columns(&self, _table: &TableName) -> Vec<String> {
        Vec::new()
    }

    /// The ways in which the source itself changes the table's rows, unseen by its cursor, soft delete or delete log.
    async fn untracked_changes(&self, table: &TableSpec) -> Result<Vec<UntrackedChange>>;

    /// What a person may take for part of the table, but is not copied.
    async fn omissions(&self, table: &TableSpec) -> Result<Vec<Finding>>;

    /// As [`RowSource::faulty_key`](super::RowSource::faulty_key), within one range.
    async fn faulty_key_in(&self, table: &TableSpec, range: &KeyRange) -> Result<Option<String>>;
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    pub tables: Vec<TableInfo>,
    /// Tables that exist, but whose definitions could not be read for a lock.
    pub locked: Vec<TableName>,
    /// The ids of each parent and a table that inherits from it. Partitions are not listed.
    pub inheritance: Vec<(String, String)>,
}

/// Something, such as a foreign key's action, that changes rows behind capture's back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UntrackedChange {
    /// A noun phrase that names it.
    pub cause: String,
    pub deletes: bool,
    pub updates: bool,
}

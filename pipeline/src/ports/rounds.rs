//! What the engine asks of a source and a target in order to change a *group* of tables together.
//!
//! A *round* reads them in one snapshot of the source, and writes them in one transaction of the target. After any
//! failure, that snapshot and that transaction are of no further use. Dropping either ends it.

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_schemas::{Key, Record, SourceTime, TableName};

use super::sink::SinkTable;
use super::source::SourceConnector;
use crate::config::TableSpec;
use crate::error::Result;

/// The capability to read many tables as of one moment, again and again.
#[async_trait]
pub trait SnapshotSource: Send + Sync {
    /// What the table is, if a snapshot does not cover it.
    fn obstacle(&self, table: &TableSpec) -> Option<String>;

    /// Text that changes with DDL on tables and types, and with a restart, if it is much cheaper to read than the catalog.
    async fn catalog_mark(&self) -> Result<Option<String>>;

    /// `tables` are kept from being altered while it is open.
    async fn open_snapshot(&self, tables: &[Arc<TableSpec>]) -> Result<Box<dyn OpenSnapshot>>;
}

#[async_trait]
pub trait OpenSnapshot: Send + Sync {
    /// The source with its rows, counts, digests, blocks and xids as of the snapshot.
    fn source(&self) -> Arc<dyn SourceConnector>;

    /// Ends it, and keeps its connection for the next.
    async fn close(&self) -> Result<()>;
}

/// The capability to write many tables in one transaction, and to tell readers what they show.
///
/// A table that has been in a round refuses every other write. Opening it as its owner outside its group, or altering
/// it, first makes its group's status say that it is not consistent.
#[async_trait]
pub trait GroupSink: Send + Sync {
    /// Statements that create the table of statuses.
    async fn setup(&self) -> Result<Vec<String>>;

    /// Makes this process the only one whose rounds count. If `tables` are not those of the group's last round, it is
    /// no longer consistent. Call this before the tables are opened.
    async fn take(&self, group: &str, tables: &[Arc<TableSpec>]) -> Result<Box<dyn TargetGroup>>;

    /// Those of this pipeline's groups, by name.
    async fn statuses(&self) -> Result<Vec<(String, GroupStatus)>>;
}

#[async_trait]
pub trait TargetGroup: Send + Sync {
    /// Opens a table that its owner has set up. What is returned reads and writes within the current round.
    async fn open(&self, table: Arc<TableSpec>) -> Result<Arc<dyn SinkTable>>;

    /// The open tables that the foreign keys of `table` point at.
    fn parents(&self, table: &TableName) -> Vec<TableName>;

    /// The open tables in which an update may cascade into it, directly or not.
    fn cascading_parents(&self, table: &TableName) -> Vec<TableName>;

    /// Says that the group is not consistent, and lets these of its tables be written outside a round.
    async fn withdraw(&self, tables: &[TableName]) -> Result<()>;

    /// Begins a round, once all other writes to `tables` have ended. Fails as `Changed` if another process has taken
    /// the group, or one of its tables.
    async fn begin(&self, tables: &[TableName]) -> Result<Box<dyn TargetRound>>;
}

/// Besides the commit, what it takes to land rows that wait for each other in a circle.
#[async_trait]
pub trait TargetRound: Send + Sync {
    /// How many rounds the target has had before this one.
    fn rounds_before(&self) -> u64;

    async fn set_savepoint(&mut self) -> Result<()>;

    async fn roll_back_to_savepoint(&mut self) -> Result<()>;

    /// Has these rows give up their unique values for temporary ones, as far as that can be done.
    async fn free_unique_values(&mut self, table: &TableName, keys: &[Key]) -> Result<()>;

    /// Applies `records` by the next [`check_deferred`](Self::check_deferred), and leaves foreign keys to that.
    /// It vouches for nothing, so they must be written again afterwards.
    async fn write_deferred(&mut self, table: &TableName, records: Vec<Record>) -> Result<()>;

    /// Why the deferred records cannot stay, if they cannot. They must then be rolled back.
    async fn check_deferred(&mut self) -> Result<Option<String>>;

    async fn commit(&mut self, status: &GroupStatus) -> Result<()>;
}

/// What the target tells its readers about a group, in the same transaction as the rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupStatus {
    /// All of its tables show one state of the source, but for the parked rows.
    pub is_consistent: bool,
    /// The source's clock just before that state. `None` before the first round.
    pub source_time: Option<SourceTime>,
    pub parked_rows: u64,
    pub rounds: u64,
}

impl GroupStatus {
    pub fn new(is_consistent: bool, source_time: Option<SourceTime>, parked_rows: u64, rounds: u64) -> Self {
        Self { is_consistent, source_time, parked_rows, rounds }
    }
}

//! What the engine asks of a source. A source answers questions; the rules of capture are not its concern.

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_schemas::{Column, SourceTime, TableName, Window};

use super::change_log::ChangeLog;
use super::heap::Heap;
use super::introspection::Introspection;
use super::log::Log;
use super::pressure::Pressure;
use super::rounds::SnapshotSource;
use super::rows::RowSource;
use super::scans::Scans;
use crate::catalog::{SourceInfo, TableInfo};
use crate::config::{MaskKey, TableSpec};
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::lineage::Lineage;

/// The core of a source, and the way to its capabilities. It must offer [`rows`](Self::rows) or a [`log`](Self::log).
///
/// Every method, here and in the capabilities, only reads, and may be called again after a failure.
#[async_trait]
pub trait SourceConnector: Send + Sync {
    /// The answer holds until [`has_changed`](Self::has_changed). Asking again then accepts the server as it is.
    async fn describe(&self) -> Result<SourceInfo>;

    /// Every table and view outside the system schemas. Partitions are part of their parent.
    async fn catalog(&self) -> Result<Vec<TableInfo>>;

    async fn clock(&self) -> Result<SourceTime>;

    /// What `check` reports: privileges, the real query plan, and whether anything keeps the cursor current.
    async fn review(&self, table: &TableSpec) -> Result<Vec<Finding>>;

    /// Statements for a person to run on the source, each ending in a semicolon.
    async fn setup(&self, table: &TableSpec, need: SourceNeed) -> Result<Vec<String>>;

    /// Whether a server was met that is not as described: another one, or the same in another role.
    /// Whatever met it has failed as `Refused`, so nothing is read from it until it has been described.
    fn has_changed(&self) -> bool {
        false
    }

    /// What the server tells of its own past, and of the past of the tables in `catalog`.
    async fn lineage(&self, _catalog: &[TableInfo]) -> Result<Lineage> {
        Ok(Lineage::default())
    }

    async fn pressure(&self) -> Result<Pressure> {
        Ok(Pressure::default())
    }

    /// The sessions whose locks hold up a read of `table`, in words. `None` if none is seen.
    async fn lock_holders(&self, _table: &TableName) -> Result<Option<String>> {
        Ok(None)
    }

    fn masking(&self) -> Option<&dyn Masking> {
        None
    }

    fn rows(&self) -> Option<&dyn RowSource> {
        None
    }

    fn log(&self) -> Option<&dyn Log> {
        None
    }

    fn expressions(&self) -> Option<&dyn Expressions> {
        None
    }

    fn snapshots(&self) -> Option<&dyn Snapshots> {
        None
    }

    fn snapshot_source(&self) -> Option<&dyn SnapshotSource> {
        None
    }

    fn change_probe(&self) -> Option<&dyn ChangeProbe> {
        None
    }

    fn introspection(&self) -> Option<&dyn Introspection> {
        None
    }

    fn scans(&self) -> Option<&dyn Scans> {
        None
    }

    fn heap(&self) -> Option<&dyn Heap> {
        None
    }

    fn change_log(&self) -> Option<&dyn ChangeLog> {
        None
    }
}

impl dyn SourceConnector + '_ {
    /// For work that cannot do without asking for rows.
    pub fn require_rows(&self) -> Result<&dyn RowSource> {
        self.rows().ok_or_else(|| {
            Error::usage(
                "this source has messages, and no rows to ask for",
                "Run this with the database that the producer reads as --source",
            )
        })
    }

    /// For a table whose plan rests on this capability.
    pub(crate) fn require_scans(&self) -> Result<&dyn Scans> {
        self.scans().ok_or_else(|| Error::bug("a source that cannot scan was asked to"))
    }

    /// For a table whose plan rests on this capability.
    pub(crate) fn require_heap(&self) -> Result<&dyn Heap> {
        self.heap().ok_or_else(|| Error::bug("a source without xmin was asked for it"))
    }

    /// For work that rests on this capability.
    pub(crate) fn require_change_log(&self) -> Result<&dyn ChangeLog> {
        self.change_log().ok_or_else(|| Error::bug("a source without a log of its changes was asked for it"))
    }

    /// The type that the SQL `expression` has over a row of `table`. Refused by a source that evaluates none.
    pub(crate) async fn type_of(&self, table: &TableName, expression: &str) -> Result<Column> {
        let Some(expressions) = self.expressions() else {
            return Err(Error::usage(
                format!("this source cannot evaluate the SQL {expression:?}"),
                "Move filters and computed columns to the producer's configuration",
            ));
        };
        expressions.type_of(table, expression).await
    }

    /// From now on rows are read from one snapshot. Refused by a source that can hold none.
    pub(crate) async fn hold_snapshot(&self, tables: &[Arc<TableSpec>]) -> Result<()> {
        let Some(snapshots) = self.snapshots() else {
            return Err(Error::usage("this source cannot hold a snapshot", "Run the backfill without --consistent"));
        };
        snapshots.hold_snapshot(tables).await
    }
}

#[derive(Clone, Copy, Debug)]
pub enum SourceNeed {
    Grant,
    CursorIndex,
    DeleteLog,
}

/// The capability to evaluate the user's SQL, which filters and computed columns need.
#[async_trait]
pub trait Expressions: Send + Sync {
    /// The type that the SQL `expression` has over a row of `table`.
    async fn type_of(&self, table: &TableName, expression: &str) -> Result<Column>;
}

/// The capability to replace the values of each column that has a [`mask`](crate::config::SpecColumn::mask), before anything
/// else sees them.
#[async_trait]
pub trait Masking: Send + Sync {
    /// Comes before any hashed column is read. The key must not reach the server, whose logs would keep it.
    fn use_key(&self, key: &MaskKey);

    /// Whether the names of `table` and its columns still belong to the same ones, as far as the server can tell.
    async fn has_same_names(&self, table: &TableInfo) -> Result<bool>;
}

/// The capability that `backfill --consistent` needs.
#[async_trait]
pub trait Snapshots: Send + Sync {
    /// From now on rows and keys are read from one snapshot, and the source's clock stands just before it.
    /// `tables` are kept from being altered meanwhile.
    async fn hold_snapshot(&self, tables: &[Arc<TableSpec>]) -> Result<()>;
}

/// The capability to tell cheaply that tables have not changed. Without it, each idle table is read at every poll.
#[async_trait]
pub trait ChangeProbe: Send + Sync {
    /// Text that changes whenever anything is committed, where the server has such a thing.
    async fn commit_mark(&self) -> Result<Option<String>>;

    /// The indexes of those `windows` that hold a row, whatever their tables' filters. Gives up soon on a locked table.
    async fn occupied(&self, windows: &[(Arc<TableSpec>, Window)]) -> Result<Vec<usize>>;
}

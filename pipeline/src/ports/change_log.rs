//! What the engine asks of a source that has a log of its changes: PostgreSQL's WAL, or MySQL's binary log.
//!
//! The log gives *hints*, each of which names a changed key. Rows are still read from their tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use rowtide_schemas::{Key, TableName};
use serde::{Deserialize, Serialize};

use crate::config::TableSpec;
use crate::error::Result;
use crate::finding::Finding;

/// The capability that `capture = "log"` needs. `pipeline` is always the pipeline's id.
#[async_trait]
pub trait ChangeLog: Send + Sync {
    /// What is wrong with the server's settings and the user's grants. An error means that the log cannot be read.
    async fn review(&self, pipeline: &str) -> Result<Vec<Finding>>;

    async fn coverage(&self, table: &TableSpec) -> Result<Coverage>;

    /// What an administrator runs, so that the log covers those of `tables` that it safely can.
    async fn setup(&self, tables: &[Arc<TableSpec>]) -> Result<Vec<String>>;

    /// Starts to read at `from`, or as soon after it as the log allows, and says where that is. Without `from`, any
    /// place will do. `Changed`, here or from the stream, means that the log cannot be read on from that position.
    async fn open(&self, request: LogRequest<'_>) -> Result<(LogPosition, Box<dyn LogStream>)>;

    /// An offset that a stream reaches only after it has given every commit that is visible now.
    async fn end(&self) -> Result<u64>;

    /// Whether the log can be begun anew without a stream noticing. Its end then lies before what was read.
    fn can_be_reset(&self) -> bool {
        false
    }

    /// For each of `commits`, whether a statement that begins after this call sees it.
    async fn are_visible(&self, commits: &[Commit]) -> Result<Vec<bool>>;

    /// Returns once each change to `table` that was logged before this call is visible, or was rolled back.
    /// A prepared transaction may be left out, if a stream will show its commit.
    async fn await_writers(&self, table: &TableSpec) -> Result<()>;

    /// `None` if the server keeps no log for this pipeline's sake.
    async fn slot(&self, pipeline: &str) -> Result<Option<Slot>>;

    /// Ends the session that reads the slot, if that is `worker`'s.
    async fn evict(&self, pipeline: &str, worker: &str) -> Result<()>;

    /// Drops the slot, if there is one, whoever reads it.
    async fn drop_slot(&self, pipeline: &str) -> Result<()>;
}

#[async_trait]
pub trait LogStream: Send {
    /// Waits for the next entry. Dropping the call loses nothing.
    async fn next(&mut self) -> Result<LogEntry>;

    /// Lets the server forget the log before `offset`.
    async fn confirm(&mut self, offset: u64) -> Result<()>;

    /// Returns once the server has taken in the last confirmation.
    async fn close(self: Box<Self>) -> Result<()>;
}

pub struct LogRequest<'a> {
    pub pipeline: &'a str,
    /// The reading process, as [`Slot::reader`] names it.
    pub worker: &'a str,
    pub from: Option<&'a LogPosition>,
    pub tables: Watched,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// The log shows all of the table's changes. `revision` changes with anything that may have interrupted that.
    Covered {
        revision: String,
    },
    Uncovered(Finding),
}

impl Coverage {
    pub fn lacking(why: &str, fix: impl Into<String>) -> Self {
        Self::Uncovered(Finding::warning(
            format!("the log cannot cover it, as {why}; it is followed in other ways"),
            fix,
        ))
    }
}

/// A place between two transactions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    /// Rises along the log.
    pub offset: u64,
    /// As the server spells it.
    pub name: String,
    /// What the source needs to go on from here, and to tell that the log is still the same one.
    pub resume: String,
}

pub enum LogEntry {
    /// The hints up to the next position are this commit's.
    Begin(Commit),
    Hint(TableName, Hint),
    Position(LogPosition),
}

#[derive(Clone, Debug)]
pub enum Hint {
    Key(Key),
    /// Any row may have changed, for this reason.
    Doubt(&'static str),
}

/// Names a logged commit to [`ChangeLog::are_visible`]. What it holds is the source's own affair.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    pub origin: String,
    pub number: u64,
}

/// A replication slot, for whose sake the server keeps its log.
#[derive(Clone, Debug)]
pub struct Slot {
    /// The worker that reads it, if one does.
    pub reader: Option<String>,
    pub confirmed: u64,
    pub retained_bytes: u64,
    /// The SQL that drops it.
    pub removal: String,
}

/// The tables whose hints are wanted. They change while a stream runs, which must look them up for each transaction.
#[derive(Clone, Default)]
pub struct Watched(Arc<RwLock<BTreeMap<TableName, Arc<TableSpec>>>>);

impl Watched {
    pub fn find(&self, is_wanted: impl Fn(&TableSpec) -> bool) -> Option<Arc<TableSpec>> {
        self.0.read().values().find(|table| is_wanted(table)).cloned()
    }

    /// A doubt about each of the tables that it `concerns`.
    pub fn doubts(&self, reason: &'static str, concerns: impl Fn(&TableSpec) -> bool) -> Vec<LogEntry> {
        let doubt = |table: &Arc<TableSpec>| LogEntry::Hint(table.name().clone(), Hint::Doubt(reason));
        self.0.read().values().filter(|table| concerns(table)).map(doubt).collect()
    }

    pub(crate) fn insert(&self, table: Arc<TableSpec>) {
        self.0.write().insert(table.name().clone(), table);
    }

    pub(crate) fn remove(&self, table: &TableName) {
        self.0.write().remove(table);
    }
}

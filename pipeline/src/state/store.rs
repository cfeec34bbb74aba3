//! What the engine asks of a state store. One store value serves one pipeline.

use std::time::Duration;

use async_trait::async_trait;
use rowtide_schemas::{Key, KeyRange, Sample, SourceTime, TableName, Version};
use serde::{Deserialize, Serialize};

use super::TableState;
use super::process::is_dead;
use crate::{Rejection, Result, never_run};

/// Every change is durable on return, and may be made again after an unknown outcome.
/// Times are by the store's own clock.
///
/// A lease, on a table or a range, is no longer current once the store may have been restored or failed over since it
/// was taken. Its holder's memory would otherwise be stored over an older state, and claim rows that were taken back.
#[async_trait]
pub trait StateStore: Send + Sync {
    /// `None` if the pipeline has never run. Other methods need it to have been created.
    async fn pipeline(&self) -> Result<Option<PipelineState>>;
    /// Creates the store's tables and the pipeline's entry, where they are missing.
    async fn create(&self) -> Result<()>;
    async fn set_pipeline(&self, state: &PipelineState) -> Result<()>;
    /// Stores `new` if the pipeline's state is still `old`, and says whether it was.
    async fn replace_pipeline(&self, _old: &PipelineState, new: &PipelineState) -> Result<bool> {
        self.set_pipeline(new).await.map(|()| true)
    }
    /// Statements that create the store's tables, each ending in a semicolon.
    async fn setup(&self) -> Result<Vec<String>>;
    /// The statements that remove this pipeline's state, after running them if `really`.
    async fn remove(&self, really: bool) -> Result<Vec<String>>;
    async fn now(&self) -> Result<SourceTime>;
    /// Changes when the store's server restarts, or another takes its place. For writers that hold no lease.
    async fn incarnation(&self) -> Result<String> {
        Ok(String::new())
    }

    async fn register(&self, worker: &WorkerInfo, lifetime: Duration) -> Result<()>;
    /// Extends the worker's life. `None` if it has been dismissed, and so has lost its leases.
    async fn renew(&self, worker: &str, lifetime: Duration, backing_off: Option<&str>)
    -> Result<Option<PipelineState>>;
    /// The worker's leases, and what has been asked of each table.
    async fn held(&self, worker: &str) -> Result<Vec<(Lease, Requests)>>;
    async fn workers(&self) -> Result<Vec<WorkerInfo>>;
    /// Ends a worker's leases. With `only_expired`, not if it has renewed in time.
    async fn dismiss(&self, worker: &str, only_expired: bool) -> Result<()>;

    async fn tables(&self) -> Result<Vec<StoredTable>>;
    async fn table(&self, table: &TableName) -> Result<Option<StoredTable>>;
    /// Leases the table to `worker` under a higher fence, unless another registered worker has it.
    async fn claim(&self, table: &TableName, worker: &str) -> Result<Option<StoredTable>>;
    /// Stores each state if its lease is still the current one, and says whether it was.
    async fn save(&self, states: &[(Lease, TableState)]) -> Result<Vec<bool>>;
    /// Stores a state over the holder's head, if the revision is still `revision`, and raises it.
    async fn edit(&self, table: &TableName, revision: u64, state: &TableState) -> Result<bool>;
    /// Asks the holder to catch up. It has once `TableState::served` reaches the returned number.
    async fn request(&self, table: &TableName, thorough: bool) -> Result<u64>;

    /// Stores the samples under one new checkpoint id, and forgets the oldest checkpoints.
    async fn add_checkpoint(&self, samples: &[(TableName, Sample)]) -> Result<()>;
    /// The newest `limit` checkpoints, or only the one with `id`, oldest first.
    async fn checkpoints(&self, id: Option<u64>, limit: u64) -> Result<Vec<Checkpoint>>;

    /// Replaces the table's ranges, if the lease is still the current one.
    async fn set_ranges(&self, lease: &Lease, backfill: i64, ranges: &[KeyRange]) -> Result<bool>;
    /// Leases an unfinished range that no registered worker has.
    async fn claim_range(&self, table: &TableName, backfill: i64, worker: &str) -> Result<Option<RangeLease>>;
    /// Stores the range's progress, if its lease is still the current one.
    async fn save_range(&self, table: &TableName, range: &RangeLease) -> Result<bool>;
    async fn release_ranges(&self, table: &TableName, worker: &str) -> Result<()>;
    async fn range_progress(&self, table: &TableName, backfill: i64) -> Result<RangeProgress>;

    /// Adds the rows, or counts another attempt. An older version never replaces a newer one.
    async fn park(&self, table: &TableName, rows: &[Rejection]) -> Result<()>;
    /// Clears each key that is parked at the given version or below.
    async fn unpark(&self, table: &TableName, keys: &[(Key, Version)]) -> Result<()>;
    /// Counts no further than `limit`.
    async fn count_parked(&self, table: &TableName, limit: u64) -> Result<u64>;
    /// The tables that have a parked row which waiting can help.
    async fn waiting_tables(&self) -> Result<Vec<TableName>>;
    /// A page in the store's own order, starting past `after`.
    async fn parked(
        &self,
        table: &TableName,
        only_waiting: bool,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<ParkedRow>>;
    async fn parked_among(&self, table: &TableName, keys: &[Key]) -> Result<Vec<ParkedRow>>;
}

/// Changes a table's state from outside. Its holder can store nothing more until it has opened the table again.
/// Gives what `change` gave, or `None` if the table has no state.
pub(crate) async fn edit<T>(
    store: &dyn StateStore,
    table: &TableName,
    change: impl Fn(&mut TableState) -> T,
) -> Result<Option<T>> {
    while let Some(mut stored) = store.table(table).await? {
        let outcome = change(&mut stored.state);
        if store.edit(table, stored.lease.revision, &stored.state).await? {
            return Ok(Some(outcome));
        }
    }
    Ok(None)
}

/// Changes the pipeline's state without undoing another process's change, and gives it as it then is.
pub async fn edit_pipeline(store: &dyn StateStore, change: impl Fn(&mut PipelineState)) -> Result<PipelineState> {
    loop {
        let old = store.pipeline().await?.ok_or_else(never_run)?;
        let mut new = old.clone();
        change(&mut new);
        if new == old || store.replace_pipeline(&old, &new).await? {
            return Ok(new);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PipelineState {
    /// Made at random with the pipeline's entry.
    pub id: String,
    pub sealed_at: Option<SourceTime>,
    pub paused: bool,
    /// The source's, so that tables can be named without reaching it.
    pub default_schema: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// `sync`.
    Follow,
    /// `sync --once`.
    Once,
    Backfill,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkerInfo {
    pub id: String,
    pub role: Role,
    /// Lets a process on the same host see that this one has died.
    pub process: String,
    /// Negative once it has expired. Ignored when registering.
    pub micros_left: i64,
    pub renewals: u64,
    /// Why it has slowed down, if it has.
    pub backing_off: Option<String>,
}

impl WorkerInfo {
    pub fn is_running(&self) -> bool {
        self.micros_left > 0 && !is_dead(&self.process)
    }
}

/// The right to store a table's state. A new holder raises `fence`; an edit from outside raises `revision`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub table: TableName,
    pub fence: u64,
    pub revision: u64,
}

/// The numbers of the latest request to catch up, and of the latest that included deletes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    pub latest: u64,
    pub thorough: u64,
}

#[derive(Clone, Debug)]
pub struct StoredTable {
    pub lease: Lease,
    pub owner: Option<String>,
    pub state: TableState,
}

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub id: u64,
    pub table: TableName,
    pub sample: Sample,
}

#[derive(Clone, Debug)]
pub struct RangeLease {
    pub backfill: i64,
    pub number: u32,
    pub fence: u64,
    /// `None` once it is all copied.
    pub remaining: Option<KeyRange>,
    pub copied: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RangeProgress {
    pub ranges: u64,
    pub unfinished: u64,
    pub copied: u64,
}

#[derive(Clone, Debug)]
pub struct ParkedRow {
    pub rejection: Rejection,
    pub first_seen: SourceTime,
    pub last_seen: SourceTime,
    pub attempts: u64,
}

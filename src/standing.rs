//! How a table stands, by the state alone. `status` prints this, and the status page shows it.

use rowtide_pipeline::{
    Backfill, GroupStatus, PipelineState, Result, Role, Store, StoredTable, Tally, Wait, WorkerInfo,
};
use rowtide_schemas::SourceTime;
use serde::Serialize;

use crate::terminal::Time;

#[derive(Clone, Serialize)]
pub struct TableStatus {
    pub table: String,
    pub phase: &'static str,
    /// The ways in which its inserts and updates are found.
    pub capture: Vec<&'static str>,
    /// The group in whose rounds it changes.
    pub group: Option<String>,
    /// Whether a running process holds it.
    pub running: bool,
    pub backfill: Option<Copied>,
    pub offset: Option<Time>,
    /// Set if it is captured from the source's log.
    pub log_position: Option<String>,
    pub lag_seconds: Option<f64>,
    #[serde(flatten)]
    pub tally: Tally,
    pub parked: u64,
    pub foreign_rows: u64,
    pub last_commit: Option<Time>,
    pub last_error: Option<String>,
    pub last_error_at: Option<Time>,
    /// Whether the table has been opened since, and when.
    pub last_error_over: bool,
    pub last_error_over_at: Option<Time>,
    /// What holds it up.
    pub waiting_for: Option<String>,
    pub waiting_since: Option<Time>,
    pub last_sweep: Option<Time>,
    pub last_comparison: Option<Time>,
    /// The age of the last complete look for deleted rows. `None` if nothing looks for them.
    pub deletes_age_seconds: Option<f64>,
    /// The same for changes that no cursor shows.
    pub unstamped_age_seconds: Option<f64>,
    pub oldest_open_transaction: Option<Time>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Copied {
    pub copied: u64,
    pub expected: u64,
}

/// What the target tells the readers of a consistent group.
#[derive(Serialize)]
pub struct GroupReport {
    pub group: String,
    pub consistent: bool,
    pub source_time: Option<Time>,
    pub lag_seconds: Option<f64>,
    pub parked_rows: u64,
    pub rounds: u64,
}

/// What is read once for all tables of a pipeline.
pub struct Context<'a> {
    pub store: &'a dyn Store,
    pub pipeline: &'a PipelineState,
    pub running: &'a [WorkerInfo],
    pub now: SourceTime,
}

impl Context<'_> {
    pub async fn table_status(&self, table: &StoredTable, parked: u64) -> Result<TableStatus> {
        let (name, state) = (&table.lease.table, &table.state);
        let holder = self.running.iter().find(|worker| Some(&worker.id) == table.owner.as_ref());
        let sample = state.offset.as_ref().map(|offset| offset.sample());
        let backfill = match state.backfill {
            Backfill::Copying { id, rows } => {
                let copied = self.store.range_progress(name, id).await?.copied;
                Some(Copied { copied, expected: rows.max(copied) })
            }
            _ => None,
        };
        let phase = match state.backfill {
            _ if self.pipeline.sealed_at.is_some() => "sealed",
            _ if state.stopped => "stopped",
            _ if self.pipeline.paused => "paused",
            Backfill::Due if holder.is_some() && sample.is_some_and(|sample| !sample.positions.is_empty()) => {
                "backfilling"
            }
            Backfill::Due => "pending",
            Backfill::Copying { .. } => "backfilling",
            Backfill::Finishing => "indexing",
            Backfill::Done if holder.is_some_and(|holder| holder.role != Role::Backfill) => "following",
            Backfill::Done => "idle",
        };
        let age = |time: Option<SourceTime>| {
            time.filter(|time| *time != SourceTime::BEGINNING).map(|time| self.now.since(time).as_secs_f64())
        };
        let trouble = state.trouble();
        let wait = state.wait().filter(|_| holder.is_some() && !state.stopped);
        Ok(TableStatus {
            table: name.to_string(),
            phase,
            capture: state.capture(),
            group: state.group().map(str::to_owned),
            running: holder.is_some(),
            backfill,
            offset: sample.map(|sample| Time(sample.time)),
            log_position: state.log_offset().map(|log| log.position.name.clone()),
            lag_seconds: age(state.current_as_of()),
            tally: state.tally,
            parked,
            foreign_rows: state.foreign_rows,
            last_commit: state.last_commit.map(Time),
            last_error_at: trouble.as_ref().and_then(|last| last.since).map(Time),
            last_error_over: trouble.is_some() && !state.stopped,
            last_error_over_at: trouble.as_ref().and_then(|last| last.over_at).map(Time),
            last_error: trouble.map(|last| last.text),
            waiting_for: wait.map(|wait| wait.reason.clone()),
            waiting_since: wait.map(|wait| Time(wait.since)),
            last_sweep: state.swept_at.map(Time),
            last_comparison: state.compared_at.map(Time),
            deletes_age_seconds: age(state.deletes_checked_at()),
            unstamped_age_seconds: age(state.unstamped_checked_at()),
            oldest_open_transaction: sample
                .and_then(|sample| sample.open.iter().map(|open| open.bound).min())
                .map(Time),
        })
    }
}

impl TableStatus {
    pub fn set_wait(&mut self, wait: Wait) {
        self.waiting_since = Some(Time(wait.since));
        self.waiting_for = Some(wait.reason);
    }
}

impl GroupReport {
    pub fn of(group: String, status: &GroupStatus, now: SourceTime) -> Self {
        Self {
            group,
            consistent: status.is_consistent,
            source_time: status.source_time.map(Time),
            lag_seconds: status.source_time.map(|time| now.since(time).as_secs_f64()),
            parked_rows: status.parked_rows,
            rounds: status.rounds,
        }
    }
}

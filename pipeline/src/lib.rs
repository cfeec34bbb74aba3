//! rowtide's engine. It knows no driver and no SQL: connectors implement [`SourceConnector`], [`Sink`] and [`Store`].
//!
//! Its modules are floors, each of which uses only those before it: the plain ones, such as `error` and `catalog`, and
//! then `config`, `ports`, `state`, `servers`, `planning`, `delivery`, `feeds`, `compat` and `run`.

mod catalog;
mod compat;
mod config;
mod delivery;
mod error;
mod feeds;
mod finding;
#[cfg(test)]
mod floors;
mod latest;
mod lineage;
mod planning;
mod ports;
mod retry;
mod run;
mod servers;
mod state;
mod stopwatch;
mod waits;

pub use catalog::*;
pub use compat::*;
pub use config::*;
pub use delivery::{Progress, ProgressTracker};
pub use error::{Class, Error, Result, never_run};
pub use feeds::{BackfillBound, Listed, ReplayFrom, Verdict, recent_window};
pub use finding::{Finding, Severity};
pub use lineage::{Identifies, Incarnation, Lineage, Revision};
pub use planning::{Planned, RoundMethod, Tracking};
pub use ports::*;
pub use run::*;
pub use servers::Servers;
pub use state::{
    Backfill, CatchUp, Checkpoint, CheckpointStore, Dismissal, ErrorTable, Lease, LogOffset, Notes, Parked, ParkedRow,
    PipelineState, PipelineStore, RangeLease, RangeProgress, RangeStore, Requests, Role, Store, StoredTable,
    TableState, TableStore, Tally, Trouble, WorkerInfo, WorkerRegistry, checkpoint_sample, drop_parked_rows,
    edit_pipeline, forget_table, move_offset,
};
pub use stopwatch::{Activity, Stopwatch};
pub use waits::Wait;

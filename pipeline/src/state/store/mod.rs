//! What the engine asks of a state store, as one trait for each job. One store value serves one pipeline.
//!
//! Every change is durable on return, and may be made again after an unknown outcome. Times are by the store's
//! own clock.
//!
//! A lease, on a table or a range, is no longer current once the store may have been restored or failed over since it
//! was taken. Its holder's memory would otherwise be stored over an older state, and claim rows that were taken back.

mod checkpoints;
mod errors;
mod pipelines;
mod ranges;
mod tables;
mod workers;

pub use checkpoints::{Checkpoint, CheckpointStore};
pub use errors::{ErrorTable, Parked, ParkedRow};
pub(crate) use pipelines::edit_notes;
pub use pipelines::{PipelineState, PipelineStore, edit_pipeline};
pub use ranges::{RangeLease, RangeProgress, RangeStore};
pub(crate) use tables::edit;
pub use tables::{CatchUp, Lease, Requests, StoredTable, TableStore};
pub use workers::{Dismissal, Role, WorkerInfo, WorkerRegistry};

/// A whole state store.
pub trait Store: PipelineStore + WorkerRegistry + TableStore + CheckpointStore + RangeStore + ErrorTable {}

impl<T: PipelineStore + WorkerRegistry + TableStore + CheckpointStore + RangeStore + ErrorTable> Store for T {}

//! What rowtide remembers, and who may change it.

mod binding;
mod ledger;
mod process;
mod provenance;
mod store;
mod table_state;
mod worker;

pub(crate) use binding::{Binding, Fingerprint};
pub(crate) use ledger::{Ledger, Urgency};
pub(crate) use provenance::{Kinship, Provenance};
pub(crate) use store::edit;
pub use store::{
    Checkpoint, Lease, ParkedRow, PipelineState, RangeLease, RangeProgress, Requests, Role, StateStore, StoredTable,
    WorkerInfo, edit_pipeline,
};
pub use table_state::{Backfill, TableState, Tally};
pub(crate) use worker::{Worker, being_restored, lease_lost};

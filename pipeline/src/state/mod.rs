//! What rowtide remembers, and who may change it.

mod binding;
mod comparison;
mod edits;
mod held_lease;
mod lease_keeper;
mod leased_state;
mod notes;
mod process;
mod provenance;
mod scanning;
mod store;
mod table_state;
mod transitions;
mod trouble;

pub use binding::{Binding, Fingerprint};
pub use comparison::Position;
pub(crate) use comparison::Step;
pub use edits::{checkpoint_sample, drop_parked_rows, forget_table, move_offset};
pub(crate) use held_lease::HeldLease;
pub(crate) use lease_keeper::{LeaseKeeper, being_restored, lease_lost};
pub(crate) use leased_state::Urgency;
pub use notes::Notes;
pub(crate) use notes::{ClearColumn, GuardedTable};
pub use provenance::Provenance;
pub(crate) use provenance::SourceMatch;
pub(crate) use scanning::{LastRound, Methods, SerialMark, XminOffset, XminPass};
pub use scanning::{LogOffset, Scanning};
pub use store::{
    CatchUp, Checkpoint, CheckpointStore, Dismissal, ErrorTable, Lease, Parked, ParkedRow, PipelineState,
    PipelineStore, RangeLease, RangeProgress, RangeStore, Requests, Role, Store, StoredTable, TableStore, WorkerInfo,
    WorkerRegistry, edit_pipeline,
};
pub(crate) use store::{edit, edit_notes};
pub use table_state::{Backfill, TableState, Tally};
pub use trouble::Trouble;

//! What each command does with the engine.

mod binding;
mod cut;
mod holder;
mod jobs;
mod offsets;
mod sync;
mod table_task;

use rowtide_schemas::TableName;

pub use cut::{Cut, backfill};
pub use jobs::{Repair, ReplayFrom, replay, retry_parked_rows, seal, verify};
pub(crate) use jobs::{reports, retry_waiting_rows};
pub use offsets::{checkpoint_sample, rebind, require_past, set_offset};
pub use sync::sync;

use crate::{Class, Error, Result, Tally};

/// What a run did for one table.
#[derive(Clone, Debug)]
pub struct TableReport {
    pub name: TableName,
    pub tally: Tally,
    pub parked: u64,
    /// Why the table could not be synced.
    pub error: Option<Error>,
}

/// The failure that made the others stop, if any did fail.
pub(crate) fn first_cause(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = outcomes.into_iter().filter_map(Result::err);
    errors.min_by_key(|error| error.class == Class::Interrupted).map_or(Ok(()), Err)
}

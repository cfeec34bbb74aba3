//! What each command does with the engine.

mod binding;
mod changes;
mod cut;
mod holder;
mod jobs;
mod offsets;
mod replay;
mod swap;
mod sync;
mod table_task;
mod verify;

use rowtide_schemas::TableName;

pub use cut::{Cut, backfill};
pub use jobs::{drop_parked_rows, retry_parked_rows, seal};
pub(crate) use jobs::{reports, retry_waiting_rows};
pub use offsets::{checkpoint_sample, rebind, require_past, set_offset};
pub use replay::{ReplayFrom, replay};
pub use swap::refuse_swap;
pub use sync::sync;
pub use verify::{Repair, verify};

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

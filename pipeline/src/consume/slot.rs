//! One table's standing in a consumer: open, due to be opened, or stopped for a while.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::Positions;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::open::Open;
use crate::{Class, Error, Result};

const SHORTEST_STOP: Duration = Duration::from_secs(2);
const LONGEST_STOP: Duration = Duration::from_secs(30);
/// A table that changes again each time it is opened is not really changing.
const MOST_REOPENS: u32 = 8;

pub(super) type Task = AbortOnDropHandle<Result<()>>;

pub(super) async fn outcome_of(task: &mut Task) -> Result<()> {
    task.await.unwrap_or_else(|error| Err(Error::bug(format!("a task failed: {error}"))))
}

#[derive(Default)]
pub(super) struct Slot {
    pub open: Option<Arc<Open>>,
    /// Why it may not even be opened.
    pub refusal: Option<Error>,
    /// Why it is stopped.
    pub error: Option<Error>,
    /// For a run that ends: the ends that it saw first, and in which epoch.
    pub until: Option<(u64, Positions)>,
    /// The wait for a batch that has stalled, as behind a lock. Until it ends, the others are read without this table.
    pub stalled: Option<Task>,
    stopped_for: Duration,
    retry_at: Option<Instant>,
    reopens: u32,
}

impl Slot {
    pub fn is_due(&self) -> bool {
        self.retry_at.is_none_or(|at| at <= Instant::now())
    }

    /// Closes the table, and says whether it is stopped rather than to be opened again at once.
    pub fn close(&mut self, error: &Error) -> bool {
        let is_again = self.retry_at.is_some_and(|at| at.elapsed() < Duration::from_secs(1));
        (self.open, self.reopens) = (None, if is_again { self.reopens + 1 } else { 0 });
        let stops = error.class != Class::Changed || self.reopens > MOST_REOPENS;
        self.stopped_for =
            if stops { (self.stopped_for * 2).clamp(SHORTEST_STOP, LONGEST_STOP) } else { Duration::ZERO };
        self.retry_at = Some(Instant::now() + self.stopped_for);
        stops
    }
}

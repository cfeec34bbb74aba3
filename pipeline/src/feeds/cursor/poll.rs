//! When a followed table makes its next pass. Nothing here moves an offset, so a wrong guess costs only time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::idle_probe::{IdleProbe, LastSeen};
use super::pass::Capture;
use super::sampler::Sampler;
use crate::delivery::Priority;
use crate::error::Result;
use crate::ports::SourceConnector;

/// What the polled tables of one process share.
pub(crate) struct Poller {
    /// The time between two polls.
    pub every: Duration,
    pub sampler: Arc<Sampler>,
    pub idle_probe: IdleProbe,
}

impl Poller {
    pub fn new(source: Arc<dyn SourceConnector>, sampler: Arc<Sampler>, every: Duration) -> Self {
        Self { every, idle_probe: IdleProbe::new(source, sampler.clone(), every), sampler }
    }
}

impl Capture<'_> {
    /// Makes a pass at every poll. Returns between two passes once `enough` is cancelled.
    pub async fn follow(&mut self, enough: &CancellationToken) -> Result<()> {
        let Self { table, lease, poller, .. } = *self;
        let mut requests = lease.requests.subscribe();
        let mut pace = table.load.budget.pace(Priority::Prompt);
        let mut due = Instant::now();
        let mut changed = Instant::now();
        let mut rows_read = 0;
        loop {
            let (begun, busy) = Box::pin(self.pass(due)).await?;
            // A counter that has just moved can hide a further commit, so the table counts as busy for a while.
            let has_moved = table.has_counter_moved.swap(false, Ordering::Relaxed);
            if std::mem::replace(&mut rows_read, table.tally().read) != rows_read || has_moved {
                changed = begun;
            }
            let last = LastSeen { pass: begun, change: changed };
            let rest = Box::pin(async {
                if self.cursors().next().is_none() {
                    // Nothing to poll, and so no share of the budget to take.
                    std::future::pending().await
                } else if self.cursors().any(|(_, cursor)| cursor.is_costly()) {
                    pace.rest(busy).await;
                } else if let Some(due) = poller.idle_probe.until_due(table, lease.keeper.held(), last).await {
                    return due;
                }
                // After a pass that outlasted the interval, the tick that has just gone by is due at once.
                let after = begun.max(Instant::now() - poller.every.min(begun.elapsed()));
                let due = poller.sampler.tick_after(after, poller.every);
                sleep_until(due).await;
                due
            });
            // A request to catch up, from another process, cuts the rest short.
            let wait = async {
                tokio::select! { biased; _ = requests.changed() => Instant::now(), due = rest => due }
            };
            match table.retry.unless_stopped(enough.run_until_cancelled(wait)).await? {
                Some(next) => due = next,
                None => return Ok(()),
            }
        }
    }
}

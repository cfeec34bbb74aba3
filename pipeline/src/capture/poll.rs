//! When a followed table makes its next pass. Nothing here moves an offset, so a wrong guess costs only time.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Capture;
use crate::Result;

/// An idle table waits this long between polls, for each table of the process.
const DOZE_PER_TABLE: Duration = Duration::from_millis(3);
const LONGEST_DOZE: Duration = Duration::from_millis(1_500);
/// A pass is made after this long without a commit too, so that the offset follows the clock.
const LONGEST_STILLNESS: Duration = Duration::from_secs(60);

impl Capture<'_> {
    /// Makes a pass at every poll, and between passes gives way to `enough`.
    pub async fn follow(&mut self, enough: &CancellationToken) -> Result<()> {
        let (table, engine) = (self.table, &self.table.engine);
        let poll = engine.settings.poll;
        let mut requests = self.stamper.ledger.requests.subscribe();
        let mut pace = engine.budget.pace();
        let (mut due, mut changed, mut read) = (Instant::now(), Instant::now(), 0);
        loop {
            let (begun, busy) = self.pass(due).await?;
            if std::mem::replace(&mut read, table.tally().read) != read {
                changed = begun;
            }
            let rest = async {
                if self.cursors().next().is_none() {
                    // Nothing to poll, and so no share of the budget to take.
                    std::future::pending().await
                } else if self.cursors().any(|(_, cursor)| cursor.is_costly()) {
                    pace.rest(busy).await;
                } else if let Some(due) = self.doze(begun, changed).await {
                    return due;
                }
                // After a long pass, the poll that has just gone by.
                let due = engine.sampler.tick_after(begun.max(Instant::now() - poll.min(begun.elapsed())), poll);
                sleep_until(due).await;
                due
            };
            // Somebody who is waiting for this table cuts the rest short.
            let wait = async {
                tokio::select! { biased; _ = requests.changed() => Instant::now(), due = rest => due }
            };
            match table.retry.unless_stopped(enough.run_until_cancelled(wait)).await? {
                Some(next) => due = next,
                None => return Ok(()),
            }
        }
    }

    /// Sits polls out while many tables are idle. Returns when a pass is due, or `None` for the next poll.
    async fn doze(&self, passed: Instant, changed: Instant) -> Option<Instant> {
        let (table, engine) = (self.table, &self.table.engine);
        let longest = self.stamper.worker.spaced(DOZE_PER_TABLE, Duration::ZERO).min(LONGEST_DOZE);
        let (doze, poll) = (longest.min(changed.elapsed() / 2), engine.settings.poll);
        let every = poll * doze.as_nanos().checked_div(poll.as_nanos()).filter(|polls| *polls > 0)? as u32;
        // A view can change without a commit in this server.
        if doze < longest || table.spec.source.is_view {
            let due = engine.sampler.tick_after(Instant::now(), every);
            sleep_until(due).await;
            return Some(due);
        }
        let deadline = engine.sampler.tick_after(passed + LONGEST_STILLNESS, every);
        // The deadline first, as a statement that is given up costs its connection.
        tokio::select! {
            biased;
            () = sleep_until(deadline) => Some(deadline),
            due = self.await_commit(passed, every) => Some(due),
        }
    }

    /// Returns a moment at which something may have been committed since `passed`.
    async fn await_commit(&self, passed: Instant, every: Duration) -> Instant {
        let engine = &self.table.engine;
        let (mut due, mut on_watch) = (engine.sampler.tick_after(Instant::now(), every), None);
        loop {
            sleep_until(due).await;
            let since = match engine.lookout.still_since(due).await {
                Some(since) if since <= passed => since,
                since => return since.map_or(due, |since| since.max(due)),
            };
            if on_watch.is_none() {
                on_watch = Some(engine.lookout.watch.lock().await);
            } else {
                engine.board.note_stillness(since, due);
                due = engine.sampler.tick_after(Instant::now(), every);
            }
        }
    }
}

//! What a followed table needs besides capture and looks: comparisons, retries, and answers to other processes.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rowtide_schemas::SourceTime;
use tokio::time::{Instant, timeout};

use super::runner::{CHECK_PER_TABLE, SECOND, TARGET_CHECK_PER_TABLE, TableRunner};
use crate::delivery::{Pace, Priority, retry_parked};
use crate::error::Result;
use crate::feeds::compare::{Resume, compare_in_full, repair_rows_beyond_cursor, sweep};
use crate::feeds::hints::Subscription;
use crate::ports::Scope;
use crate::state::{Parked, Urgency};

impl TableRunner<'_> {
    /// Catches up for `sync --once`, `verify` and `finish` in other processes.
    pub(super) async fn serve_requests(&self) -> Result<()> {
        let (table, retry, pace) = (&self.table, &self.table.retry, &mut Pace::flat_out());
        let mut requests = self.lease.requests.subscribe();
        loop {
            let served = self.lease.read(|state| state.served);
            retry.unless_stopped(requests.wait_for(|requests| requests.latest > served)).await?.ok();
            let request = *requests.borrow();
            let asked = Instant::now();
            Box::pin(self.require_unchanged(asked)).await?;
            self.catch_up_cursor().await?;
            if table.tracking.by_xmin {
                retry.unless_stopped(self.hurry.look_since(asked)).await?;
            }
            // A repair that read its rows before the request must not land after the answer.
            drop(retry.unless_stopped(table.repairing.write()).await?);
            Box::pin(repair_rows_beyond_cursor(table, pace)).await?;
            if request.thorough > served {
                let is_owed = self.owes_comparison.load(Ordering::Relaxed);
                if table.relies_on_comparison() || table.tracking.is_compared_in_each_run || is_owed {
                    Box::pin(compare_in_full(table, pace, Resume::Never)).await?;
                } else if table.relies_on_sweep() {
                    Box::pin(sweep(table, pace)).await?;
                }
                while Box::pin(retry_parked(table, Parked::Waiting)).await? > 0 {}
            }
            self.lease.update(Urgency::Soon, |state| state.served = request.latest);
            retry.drain(|| self.lease.commit()).await?;
        }
    }

    /// Makes the regular comparisons, and those that are owed. A table whose audits are comparisons needs no others.
    pub(super) async fn keep_comparing(&self) -> Result<()> {
        let table = &self.table;
        if self.audit_scope() == Some(Scope::Rows) {
            return Ok(());
        }
        let (mut clock, mut read_at) = (table.clock().await?, Instant::now());
        let interval = table.spec.rules.compare_every.unwrap_or(Duration::MAX);
        loop {
            if self.comparison_is_due(clock.plus(read_at.elapsed())) {
                let is_owed = self.owes_comparison.load(Ordering::Relaxed);
                let pace = &mut table.load.budget.pace(if is_owed { Priority::Prompt } else { Priority::Background });
                Box::pin(compare_in_full(table, pace, Resume::FromStored)).await?;
                self.note_compared();
                (clock, read_at) = (table.clock().await?, Instant::now());
            }
            table
                .retry
                .sleep(interval.max(self.shared.poller.every).min(self.lease.keeper.spaced(CHECK_PER_TABLE, SECOND)))
                .await?;
        }
    }

    /// A comparison has ended. Another may have become due meanwhile.
    pub(super) fn note_compared(&self) {
        self.owes_comparison.store(self.lease.read(|state| state.comparison_due), Ordering::Relaxed);
    }

    pub(super) fn comparison_is_due(&self, now: SourceTime) -> bool {
        self.lease.read(|state| state.is_comparison_due(self.table.spec.rules.compare_every, now))
    }

    /// A function that has capture make a pass at once, if it is resting.
    pub(super) fn capture_waker(&self) -> impl FnOnce() + Send + use<> {
        let requests = self.lease.requests.clone();
        move || requests.send_modify(|_| ())
    }

    /// Returns once the cursor or the log has delivered all that was committed before this was first awaited.
    pub(super) async fn catch_up_cursor(&self) -> Result<()> {
        let (asked, mut caught_up) = (Instant::now(), self.caught_up.subscribe());
        self.capture_waker()();
        self.hints.iter().for_each(Subscription::request_mark);
        let until_caught_up = async { drop(caught_up.wait_for(|at| at.is_some_and(|at| at >= asked)).await) };
        self.table.retry.unless_stopped(until_caught_up).await
    }

    /// Retries the parked rows that waiting can help, less and less often while it does not.
    pub(super) async fn keep_retrying(&self) -> Result<()> {
        const SOONEST: Duration = Duration::from_millis(500);
        const LATEST: Duration = Duration::from_secs(30);
        let table = &self.table;
        Box::pin(retry_parked(table, if self.target_was_altered { Parked::All } else { Parked::Waiting })).await?;
        let rejected = || self.lease.read(|state| state.tally.rejected);
        let latest = || self.lease.keeper.spaced(TARGET_CHECK_PER_TABLE, LATEST);
        let has_parked = table.retry.run(|| table.store.count_parked(table.name(), 1)).await? > 0;
        // With none parked, only another process can park a row unnoticed, so the first check can wait.
        // Jitter, so that the tables do not all query the error table together.
        let mut wait = if has_parked { SOONEST } else { SOONEST + latest().mul_f64(fastrand::f64()) };
        loop {
            let known = rejected();
            let more_rejected = async {
                while rejected() == known {
                    table.rejections.notified().await;
                }
            };
            if table.retry.unless_stopped(timeout(wait, more_rejected)).await?.is_ok() {
                wait = SOONEST;
                table.retry.sleep(wait).await?;
            }
            let began = Instant::now();
            let waiting = table
                .retry
                .run(|| self.shared.waiting_tables.recent(wait / 8, |_| table.store.waiting_tables()))
                .await?;
            let helped =
                waiting.value.contains(table.name()) && Box::pin(retry_parked(table, Parked::Waiting)).await? > 0;
            wait = if helped { SOONEST } else { (wait * 2).min(latest()).max(began.elapsed() * 10) };
        }
    }
}

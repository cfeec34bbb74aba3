//! What a followed table needs besides capture: sweeps, comparisons, retries, and answers to other processes.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rowtide_schemas::SourceTime;
use tokio::time::{Instant, timeout};

use super::runner::{CHECK_PER_TABLE, SECOND, TARGET_CHECK_PER_TABLE, TableRunner};
use crate::delivery::{Pace, retry_parked};
use crate::error::Result;
use crate::feeds::compare::{Resume, compare_in_full, repair_rows_beyond_cursor, sweep};
use crate::state::{Parked, Urgency};

impl TableRunner<'_> {
    /// Catches up for `sync --once`, `verify` and `finish` in other processes.
    pub(super) async fn serve_requests(&self) -> Result<()> {
        let (table, retry, pace) = (&self.table, &self.table.retry, &mut Pace::flat_out());
        let (mut requests, mut caught_up) = (self.lease.requests.subscribe(), self.caught_up.subscribe());
        loop {
            let served = self.lease.read(|state| state.served);
            retry.unless_stopped(requests.wait_for(|requests| requests.latest > served)).await?.ok();
            let request = *requests.borrow();
            let asked = Instant::now();
            self.require_unchanged(asked).await?;
            // Wakes capture if it is resting.
            self.lease.requests.send_modify(|_| ());
            retry.unless_stopped(caught_up.wait_for(|at| at.is_some_and(|at| at >= asked))).await?.ok();
            // A repair that read its rows before the request must not land after the answer.
            drop(retry.unless_stopped(table.repairing.write()).await?);
            repair_rows_beyond_cursor(table, pace).await?;
            if request.thorough > served {
                if table.relies_on_comparison() || self.owes_comparison.load(Ordering::Relaxed) {
                    compare_in_full(table, pace, Resume::Never).await?;
                } else if table.spec.rules.sweep {
                    sweep(table, pace).await?;
                }
                while retry_parked(table, Parked::Waiting).await? > 0 {}
            }
            self.lease.update(Urgency::Soon, |state| state.served = request.latest);
            retry.drain(|| self.lease.commit()).await?;
        }
    }

    pub(super) async fn keep_sweeping(&self) -> Result<()> {
        let (table, rules) = (&self.table, &self.table.spec.rules);
        let mut pace = table.load.budget.pace();
        // Comparing a table sweeps it too.
        let sweeps = rules.sweep && !table.relies_on_comparison();
        if !sweeps && !rules.deletes && rules.compare_every.is_none() {
            return Ok(());
        }
        let since_last = self.lease.read(|state| state.swept_at);
        let since_last = table.clock().await?.since(since_last.unwrap_or(SourceTime::BEGINNING));
        let (mut wait, mut purged) = (rules.sweep_every.saturating_sub(since_last), None::<Instant>);
        loop {
            table.retry.sleep(wait.max(self.shared.poller.every)).await?;
            wait = rules.sweep_every;
            if rules.compare_every.is_some() {
                repair_rows_beyond_cursor(table, &mut pace).await?;
            }
            if sweeps {
                sweep(table, &mut pace).await?;
            }
            if rules.deletes && purged.is_none_or(|at| at.elapsed() >= rules.tombstone_retention / 24) {
                self.purge_tombstones(table.clock().await?).await?;
                purged = Some(Instant::now());
            }
        }
    }

    pub(super) async fn purge_tombstones(&self, now: SourceTime) -> Result<()> {
        let before = now.minus(self.table.spec.rules.tombstone_retention).into();
        self.table.retry.run(|| self.table.target.purge_tombstones(before)).await
    }

    pub(super) async fn keep_comparing(&self) -> Result<()> {
        let table = &self.table;
        let mut pace = table.load.budget.pace();
        let (mut clock, mut read_at) = (table.clock().await?, Instant::now());
        let interval = table.spec.comparison_interval().unwrap_or(Duration::MAX);
        loop {
            if self.comparison_is_due(clock.plus(read_at.elapsed())) {
                compare_in_full(table, &mut pace, Resume::FromStored).await?;
                self.owes_comparison.store(false, Ordering::Relaxed);
                (clock, read_at) = (table.clock().await?, Instant::now());
            }
            table
                .retry
                .sleep(interval.max(self.shared.poller.every).min(self.lease.keeper.spaced(CHECK_PER_TABLE, SECOND)))
                .await?;
        }
    }

    pub(super) fn comparison_is_due(&self, now: SourceTime) -> bool {
        let interval = self.table.spec.comparison_interval();
        self.lease.read(|state| state.is_comparison_due(interval, now))
    }

    /// Retries the parked rows that waiting can help, less and less often while it does not.
    pub(super) async fn keep_retrying(&self) -> Result<()> {
        const SOONEST: Duration = Duration::from_millis(500);
        const LATEST: Duration = Duration::from_secs(30);
        let table = &self.table;
        retry_parked(table, if self.target_was_altered { Parked::All } else { Parked::Waiting }).await?;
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
            let helped = waiting.value.contains(table.name()) && retry_parked(table, Parked::Waiting).await? > 0;
            wait = if helped { SOONEST } else { (wait * 2).min(latest()).max(began.elapsed() * 10) };
        }
    }
}

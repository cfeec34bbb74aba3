//! An *audit* is a sweep or a comparison that stands behind a table's looks. It asks the target, which they do not.
//!
//! One is due when a look asks for it, and now and then anyway, for what other processes or people did to the target.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rowtide_schemas::SourceTime;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::runner::{SECOND, TableRunner};
use crate::delivery::{Pace, Priority};
use crate::error::Result;
use crate::feeds::compare::{Resume, compare_in_full, repair_rows_beyond_cursor, sweep};
use crate::ports::Scope;
use crate::state::Urgency;

const LONGEST_INTERVAL: Duration = Duration::from_secs(30 * 60);
const TICK_PER_TABLE: Duration = Duration::from_millis(20);
/// The budget's savings pay for a look or an audit that follows no more changes than this.
pub(super) const LONE_CHANGES: u64 = 16;

/// What a look or an audit that `took` so long should cost next time. A wait for a lock says nothing about that.
pub(super) fn usual_cost(took: Duration, rows: u64) -> Duration {
    took.min(Duration::from_micros(rows.saturating_add(1_000).saturating_mul(10)))
}

#[derive(Default)]
pub(super) struct Audits {
    requests: watch::Sender<Requests>,
    has_looked: AtomicBool,
    expects_request: AtomicBool,
}

/// Requests are numbered from 1.
#[derive(Clone, Copy, Default)]
struct Requests {
    last: u64,
    last_for_rows: u64,
    done: u64,
    /// The source's time spent on request `done`.
    cost: Duration,
}

impl Audits {
    /// `scope` is that of the manifest which needs it. Gives the request's number.
    pub fn request(&self, scope: Option<Scope>) -> u64 {
        self.requests.send_modify(|requests| {
            requests.last += 1;
            if scope == Some(Scope::Rows) {
                requests.last_for_rows = requests.last;
            }
        });
        self.requests.borrow().last
    }

    pub fn is_done(&self, request: u64) -> bool {
        self.requests.borrow().done >= request
    }

    /// Gives the source's time that it took.
    pub async fn until_done(&self, request: u64) -> Duration {
        let mut requests = self.requests.subscribe();
        requests.wait_for(|requests| requests.done >= request).await.map_or(Duration::ZERO, |requests| requests.cost)
    }

    /// A manifest's first look ends with a request, so an audit by the timer before that would be wasted.
    pub fn expect_request(&self) {
        self.expects_request.store(true, Ordering::Relaxed);
    }

    pub fn note_look(&self) {
        self.expects_request.store(false, Ordering::Relaxed);
        self.has_looked.store(true, Ordering::Relaxed);
    }
}

impl TableRunner<'_> {
    /// What the table's regular audits cover, if it has any. A keyless table's keys stand for its rows.
    pub(super) fn audit_scope(&self) -> Option<Scope> {
        let spec = &self.table.spec;
        if self.table.relies_on_comparison() && !spec.is_keyless() {
            return Some(Scope::Rows);
        }
        (self.table.relies_on_sweep() || spec.is_keyless()).then_some(Scope::Keys)
    }

    pub(super) async fn keep_auditing(&self) -> Result<()> {
        let (table, rules) = (&self.table, &self.table.spec.rules);
        let mut requests = self.audits.requests.subscribe();
        let mut background = table.load.budget.pace(Priority::Background);
        let (mut last_audit, mut cost, mut done) = (Instant::now(), Duration::ZERO, 0);
        let (mut last_chores, mut purged) = (Instant::now(), None::<Instant>);
        loop {
            let per_table = if table.tracking.has_fixed_interval { Duration::ZERO } else { TICK_PER_TABLE };
            let tick = self.lease.keeper.spaced(per_table, rules.sweep_every.max(self.shared.poller.every));
            let is_owed = self.audit_scope() == Some(Scope::Rows) && self.lease.read(|state| state.owes_comparison());
            let wait = if is_owed { Duration::ZERO } else { tick.saturating_sub(last_chores.elapsed()) };
            let request = async { requests.wait_for(|requests| requests.last > done).await.is_ok() };
            let pay = async {
                background.settle().await;
                std::future::pending().await
            };
            let request = async {
                tokio::select! { biased; is_requested = request => is_requested, never = pay => never }
            };
            let is_requested = table.retry.unless_stopped(timeout(wait, request)).await?.is_ok();
            let Requests { last, last_for_rows, .. } = *requests.borrow();
            if is_requested || is_owed {
                let mut pace = table.load.budget.burst();
                // To a sweep, a row that a killed process may have sent to a log is there. No offset would send it again.
                let may_be_unsent = done == 0 && table.spec.is_keyless();
                let scope = if last_for_rows > done || may_be_unsent { Some(Scope::Rows) } else { self.audit_scope() };
                let delivered_before = self.delivered();
                let rows = Box::pin(self.audit(scope, &mut pace)).await?;
                (last_audit, cost, done) = (Instant::now(), usual_cost(pace.spent(), rows), last);
                tracing::debug!(table = %table.name(), ?scope, rows, "audited the table");
                self.audits.requests.send_modify(|requests| (requests.done, requests.cost) = (done, cost));
                if done == 1 {
                    // Every table has one at the start, and looks must not wait until all those are paid for.
                    background.assume_debt(&mut pace);
                    background.draw_on_savings();
                } else if self.delivered() - delivered_before <= LONE_CHANGES {
                    pace.draw_on_savings();
                }
                table.retry.unless_stopped(pace.settle()).await?;
            } else if last_audit.elapsed() >= self.audit_interval(cost) && !self.may_await_request().await? {
                tracing::debug!(table = %table.name(), "auditing the table by its timer");
                let spent_before = background.spent();
                let rows = Box::pin(self.audit(self.audit_scope(), &mut background)).await?;
                (last_audit, cost) = (Instant::now(), usual_cost(background.spent() - spent_before, rows));
            }
            if last_chores.elapsed() < tick {
                continue;
            }
            if rules.compare_every.is_some() && self.audits.has_looked.swap(false, Ordering::Relaxed) {
                Box::pin(repair_rows_beyond_cursor(table, &mut background)).await?;
            }
            if rules.deletes && purged.is_none_or(|at| at.elapsed() >= rules.tombstone_retention / 24) {
                self.purge_tombstones(table.clock().await?).await?;
                purged = Some(Instant::now());
            }
            last_chores = Instant::now();
        }
    }

    /// A first look starts anew with each process, and might never end. A comparison that is due resumes, so it does not wait.
    async fn may_await_request(&self) -> Result<bool> {
        if !self.audits.expects_request.load(Ordering::Relaxed) {
            return Ok(false);
        }
        Ok(self.audit_scope() != Some(Scope::Rows) || !self.comparison_is_due(self.table.clock().await?))
    }

    /// About a thousandth of the source's time goes to audits that nothing asked for.
    fn audit_interval(&self, cost: Duration) -> Duration {
        let least = self.table.spec.rules.sweep_every;
        if self.table.tracking.has_fixed_interval {
            return least;
        }
        let regular = self.table.spec.rules.compare_every.filter(|_| self.audit_scope() == Some(Scope::Rows));
        let longest = regular.unwrap_or(Duration::MAX).min(LONGEST_INTERVAL);
        self.lease.keeper.spaced(2 * SECOND, cost * 1_000).min(longest).max(least)
    }

    /// Gives the target's rows.
    async fn audit(&self, scope: Option<Scope>, pace: &mut Pace<'_>) -> Result<u64> {
        let table = &self.table;
        match scope {
            None => Ok(0),
            Some(Scope::Keys) if table.spec.is_keyless() => {
                let began = table.clock().await?;
                let rows = sweep(table, pace).await?;
                self.lease.update(Urgency::Idle, |state| state.note_scan(began));
                // That frees the room of its copy.
                table.read_afresh();
                Ok(rows)
            }
            Some(Scope::Keys) => sweep(table, pace).await,
            Some(Scope::Rows) if self.audit_scope() == scope => {
                // One that is resumed passed its first rows before it was asked for.
                if self.lease.read(|state| state.comparison.is_some() && !state.comparison_due) {
                    compare_in_full(table, pace, Resume::FromStored).await?;
                }
                let rows = compare_in_full(table, pace, Resume::FromStored).await?;
                self.note_compared();
                table.read_afresh();
                Ok(rows)
            }
            Some(Scope::Rows) => compare_in_full(table, pace, Resume::Never).await.inspect(|_| table.read_afresh()),
        }
    }

    pub(super) async fn purge_tombstones(&self, now: SourceTime) -> Result<()> {
        let before = now.minus(self.table.spec.rules.tombstone_retention).into();
        self.table.retry.run(|| self.table.target.purge_tombstones(before)).await
    }
}

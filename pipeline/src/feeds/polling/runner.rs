//! What the holder of a table's lease does: backfill, capture, and the upkeep that goes with them.
//!
//! A task is as large as the largest thing that it can wait for, and a process may hold thousands of tables. So the loops
//! here and in the files beside this one box the work that they do only now and then.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::FutureExt;
use rowtide_schemas::TableName;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::audits::Audits;
use crate::config::TableSpec;
use crate::delivery::{Pace, Table, retry_parked};
use crate::error::Result;
use crate::feeds::backfill::complete_backfill;
use crate::feeds::backfill_bound::BackfillBound;
use crate::feeds::compare::{Resume, compare_in_full, remove_extras, repair_rows_beyond_cursor, sweep};
use crate::feeds::cursor::{Capture, CaptureReader, Poller};
use crate::feeds::hints::{LogReader, Subscription};
use crate::feeds::key_file::KeyFile;
use crate::feeds::scan::{ActivityWatcher, Hurry, Look, Scanner};
use crate::latest::Latest;
use crate::planning::Planner;
use crate::state::{HeldLease, LeaseKeeper, Parked, Role, TableState, Urgency};

/// Periodic checks are spaced by this much for each table held. This is for those of the shared catalog or the state.
pub(super) const CHECK_PER_TABLE: Duration = Duration::from_millis(60);
/// The same for a check that takes statements of its own in the target, of a table that has had no writes.
pub(super) const TARGET_CHECK_PER_TABLE: Duration = Duration::from_millis(500);
pub(super) const SECOND: Duration = Duration::from_secs(1);

/// What the table runners of one process share.
pub(super) struct Shared {
    pub keeper: Arc<LeaseKeeper>,
    pub poller: Poller,
    pub activity: ActivityWatcher,
    pub key_file: Arc<KeyFile>,
    /// Set if the source has a log of its changes, be that used or not.
    pub log: Option<LogReader>,
    /// Some table has already waited for the log in vain.
    pub has_waited: AtomicBool,
    pub bound: BackfillBound,
    /// The tables that have a parked row which waiting can help.
    pub waiting_tables: Latest<Vec<TableName>>,
}

pub(super) struct TableRunner<'a> {
    pub table: Arc<Table>,
    pub lease: &'a HeldLease,
    pub shared: &'a Shared,
    pub planner: Arc<Planner>,
    /// The table's plan, before it was fitted to the way in which it is followed.
    pub planned: Arc<TableSpec>,
    /// Set if it is captured from the log.
    pub hints: Option<Subscription<'a>>,
    pub reader: CaptureReader,
    pub hurry: Hurry,
    pub audits: Audits,
    /// Everything committed before this instant has been delivered.
    pub caught_up: watch::Sender<Option<Instant>>,
    /// This run copies the table from its start into an empty target, so there is nothing old to find.
    pub is_first_copy: bool,
    /// The target's definition has changed, so any parked row may fit now.
    pub target_was_altered: bool,
    /// A comparison was due or under way when the table was opened, and none has ended since.
    pub owes_comparison: AtomicBool,
}

impl TableRunner<'_> {
    pub async fn run(&self) -> Result<()> {
        let done = CancellationToken::new();
        let work = async {
            let outcome = match self.lease.keeper.role {
                Role::Follow => self.with_hints(self.follow().boxed()).await,
                Role::Once => self.with_hints(self.once().boxed()).await,
                Role::Backfill => Box::pin(self.backfill_only()).await,
            };
            done.cancel();
            outcome
        };
        let watch = done.run_until_cancelled(self.watch().boxed()).map(|ended| ended.unwrap_or(Ok(())));
        self.table.retry.together([work.boxed(), watch.boxed()]).await?;
        Box::pin(self.require_target()).await
    }

    async fn backfill(&self) -> Result<()> {
        Box::pin(complete_backfill(&self.table, self.lease, self.shared.bound.until)).await
    }

    async fn backfill_only(&self) -> Result<()> {
        let table = &self.table;
        let bound = self.shared.bound;
        if bound.until.is_some() && self.lease.read(TableState::is_backfilled) {
            tracing::warn!(table = %table.name(), "it is backfilled already, so --until changes nothing");
        } else if bound.until.is_some() && table.spec.stamp().is_none() {
            tracing::warn!(table = %table.name(), "it has no cursor, so --until leaves nothing out");
        }
        self.backfill().await?;
        // An earlier copy may have left rows that the snapshot lacks, or older states of a keyless table's rows.
        if table.spec.is_keyless() && !self.is_first_copy {
            sweep(table, &mut Pace::flat_out()).await?;
        } else if bound.consistent && !self.is_first_copy && table.spec.removes_extra_rows() {
            remove_extras(table, &mut Pace::flat_out()).await?;
        }
        // Only a comparison removes the rows that were there before.
        if table.target.is_overwritten() && bound.until.is_none() && self.lease.read(TableState::owes_comparison) {
            compare_in_full(table, &mut Pace::flat_out(), Resume::FromStored).await?;
        }
        Ok(())
    }

    fn capture(&self) -> Capture<'_> {
        Capture::new(&self.table, self.lease, &self.shared.poller, &self.reader, &self.caught_up)
    }

    pub(super) fn scanner(&self) -> Scanner<'_> {
        Scanner::new(&self.table, self.lease, &self.reader)
    }

    /// Copies the table if that is due, and delivers what its cursor or the log then shows.
    async fn copy_and_capture(&self) -> Result<()> {
        if self.hints.is_some() {
            self.backfill().await?;
            return self.catch_up_cursor().await;
        }
        let mut capture = self.capture();
        if self.lease.read(|state| !state.is_backfilled()) {
            let copied = CancellationToken::new();
            let copy = self.backfill().inspect(|_| copied.cancel());
            self.table.retry.together([copy.boxed(), capture.follow(&copied).boxed()]).await?;
        }
        capture.pass(Instant::now()).await.map(drop)
    }

    async fn once(&self) -> Result<()> {
        self.copy_and_capture().await?;
        let table = &self.table;
        let pace = &mut Pace::flat_out();
        if !self.is_first_copy {
            if table.tracking.by_xmin {
                let look = &mut Look::new(table, Pace::flat_out(), &self.hurry);
                let began = self.scanner().look(look, async { Ok(()) }).await?.began;
                if table.is_covered_by_xmin() {
                    self.lease.update(Urgency::Idle, |state| state.note_scan(began));
                }
            }
            let now = table.clock().await?;
            if table.relies_on_comparison() || table.tracking.is_compared_in_each_run {
                self.lease.update(Urgency::Idle, TableState::request_comparison);
            }
            repair_rows_beyond_cursor(table, pace).await?;
            // A comparison that is resumed has passed some keys already, so it cannot stand for the sweep.
            let resumed = self.lease.read(|state| state.comparison.is_some() && !state.comparison_due);
            let compares = self.comparison_is_due(now);
            if compares {
                compare_in_full(table, pace, Resume::FromStored).await?;
            }
            if table.relies_on_sweep() && (resumed || !compares) {
                sweep(table, pace).await?;
            }
            self.purge_tombstones(now).await?;
        }
        table.read_afresh();
        if self.target_was_altered {
            retry_parked(table, Parked::All).await?;
        }
        Ok(())
    }

    async fn follow(&self) -> Result<()> {
        let mut capture = self.capture();
        let never = CancellationToken::new();
        let upkeep = async {
            let copies = self.lease.read(|state| !state.is_backfilled());
            self.backfill().await?;
            if copies {
                Box::pin(self.require_target()).await?;
            }
            let chores = [
                self.serve_requests().boxed(),
                self.keep_looking().boxed(),
                self.keep_auditing().boxed(),
                self.keep_comparing().boxed(),
            ];
            self.table.retry.together(chores).await
        };
        let poll = self.hints.is_none().then(|| capture.follow(&never).boxed());
        let others = [upkeep.boxed(), self.keep_retrying().boxed(), self.keep_checking_coverage().boxed()];
        self.table.retry.together(poll.into_iter().chain(others)).await
    }
}

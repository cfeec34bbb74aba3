//! When a followed table is looked at, and what each look leads to.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rowtide_schemas::SourceTime;
use tokio::time::{Instant, sleep};

use super::audits::{LONE_CHANGES, usual_cost};
use super::runner::{SECOND, TableRunner};
use crate::delivery::Priority;
use crate::error::Result;
use crate::feeds::scan::{Findings, Look, Reason, Scanner, Seen, Wish};
use crate::ports::Scope;
use crate::state::Urgency;

/// A look that takes longer is not made twice for one change.
const COSTLY: Duration = Duration::from_millis(20);
const LONGEST_TIMER: Duration = Duration::from_secs(5 * 60);

/// What a table's looks have shown so far.
struct Schedule {
    seen: Option<Seen>,
    last_look: Instant,
    /// The end of the last look that its counter led to.
    last_move: Option<Instant>,
    /// Of the last look.
    cost: Duration,
    /// Of the last few looks that followed many changes.
    mean_debt: Duration,
    /// How long after a look a commit that no counter explains leads to another.
    doubt: Duration,
    /// Whether the last look found a change.
    is_changing: bool,
    /// Whether the last look followed many changes. The next then comes before older looks are paid for.
    is_after_burst: bool,
    /// Whether keys were written since the last look. Its counter may then never settle.
    is_written: bool,
    /// The rows that had been written or deleted at the end of the last look.
    delivered: u64,
    /// The audit that must have ended before a look is a complete one.
    audit: u64,
}

#[derive(Clone, Copy)]
enum Due {
    /// `None` if the counters had no part in it.
    Look(Option<Reason>),
    WrittenKeys,
}

impl TableRunner<'_> {
    pub(super) async fn keep_looking(&self) -> Result<()> {
        let (table, rules) = (&self.table, &self.table.spec.rules);
        if table.tracking.by_log {
            return Ok(());
        }
        let mut scanner = self.scanner();
        Box::pin(scanner.choose_manifest(&self.shared.key_file)).await?;
        let mut schedule = Schedule {
            seen: None,
            last_look: Instant::now(),
            last_move: None,
            cost: Duration::ZERO,
            mean_debt: Duration::ZERO,
            doubt: Duration::ZERO,
            is_changing: false,
            is_after_burst: false,
            is_written: false,
            delivered: self.delivered(),
            audit: 0,
        };
        let looks_beyond_cursor = table.spec.stamp().is_some() && rules.compare_every.is_some();
        if !table.tracking.by_xmin && scanner.scope().is_none() && self.audit_scope().is_none() && !looks_beyond_cursor
        {
            return Ok(());
        }
        let mut wait = Duration::ZERO;
        if table.tracking.has_fixed_interval {
            let last = self.lease.read(|state| state.swept_at).unwrap_or(SourceTime::BEGINNING);
            wait = rules.sweep_every.saturating_sub(table.clock().await?.since(last));
        }
        // A look that nothing asked for, and that found nothing, is paid for while the table waits for its counter.
        let mut unpaid = table.load.budget.pace(Priority::Background);
        loop {
            let due = async {
                if !table.tracking.has_fixed_interval {
                    tokio::select! {
                        biased;
                        () = unpaid.settle() => {}
                        due = self.until_due(&mut schedule, wait, false) => return due,
                    }
                }
                self.until_due(&mut schedule, wait, true).await
            };
            let due =
                table.retry.unless_stopped(self.hurry.unless_wanted(Box::pin(due))).await?.unwrap_or(Due::Look(None));
            let mut look = Look::new(table, table.load.budget.burst(), &self.hurry);
            let (delivered_before, is_first) = (self.delivered(), schedule.cost.is_zero());
            match due {
                Due::Look(reason) => Box::pin(self.look(&mut scanner, &mut look, &mut schedule, reason)).await?,
                Due::WrittenKeys if Box::pin(scanner.check_written_keys(&mut look)).await? => {
                    // The manifest must have the forgotten keys first, or their deletes after the audit would be missed.
                    Box::pin(self.look(&mut scanner, &mut look, &mut schedule, None)).await?;
                    schedule.audit = self.audits.request(scanner.scope());
                }
                Due::WrittenKeys => schedule.is_written = true,
            }
            let delivered = self.delivered();
            let was_asked_for =
                schedule.is_after_burst || !matches!(due, Due::Look(Some(Reason::Doubt | Reason::Timer)));
            if !was_asked_for && delivered == delivered_before {
                unpaid.assume_debt(&mut look.pace);
                unpaid.draw_on_savings();
            } else if matches!(due, Due::Look(_)) {
                let changes = delivered - std::mem::replace(&mut schedule.delivered, delivered);
                schedule.is_after_burst = changes > LONE_CHANGES && !is_first;
                if schedule.is_after_burst {
                    look.pace.even_out(&mut schedule.mean_debt);
                } else {
                    look.pace.draw_on_savings();
                }
            }
            table.retry.unless_stopped(self.hurry.unless_wanted(look.pace.settle())).await?;
            wait = if table.tracking.has_fixed_interval { rules.sweep_every } else { Duration::ZERO };
        }
    }

    /// Until the last looks are paid for, only the table's counter or the end of a burst leads to another.
    async fn until_due(&self, schedule: &mut Schedule, wait: Duration, is_paid: bool) -> Due {
        let (table, keeper) = (&self.table, &self.lease.keeper);
        if table.tracking.has_fixed_interval {
            sleep(wait.max(self.shared.poller.every)).await;
            return Due::Look(None);
        }
        let least = table.spec.rules.sweep_every;
        // A quiet table gets about a thousandth of the source's time.
        let when_quiet = keeper.spaced(SECOND / 2, schedule.cost * 1_000).min(LONGEST_TIMER);
        // A counter can miss a slow transaction that a quick one overtook, so after a move the looks thin out by doubling.
        let after_move = schedule.last_move.map(|moved| (schedule.last_look - moved).max(schedule.cost * 100));
        let timer = after_move.unwrap_or(when_quiet).min(when_quiet).max(least);
        // Many tables that looked at one moment would hold up the one that has changed.
        let spread = keeper.spaced(SECOND / 10, Duration::ZERO).mul_f64(fastrand::f64());
        let after = |interval| schedule.last_look + if is_paid { interval } else { LONGEST_TIMER };
        // A costly cursor is never probed, and its rests are what keeps it within the budget.
        let is_probed = table.spec.cursor.as_ref().is_some_and(|cursor| !cursor.is_costly());
        let relies_on_counter = is_probed && !self.shared.poller.idle_probe.slack_for_counter(keeper.held()).is_zero();
        // When writes to a table stop, the last ones can be counted 10 s late.
        let doubt = if schedule.is_changing { Duration::ZERO } else { schedule.doubt + spread };
        let (moved, wake_capture) = (table.clone(), self.capture_waker());
        let on_move = move || {
            moved.has_counter_moved.store(true, Ordering::Relaxed);
            wake_capture();
        };
        let wish = Wish {
            table: table.name().clone(),
            seen: schedule.seen.clone(),
            waits_to_settle: schedule.cost > COSTLY && !schedule.is_written,
            doubt_at: if schedule.is_after_burst && schedule.is_changing { schedule.last_look } else { after(doubt) },
            timer_at: after(if table.spec.has_expressions() { least } else { timer.saturating_sub(spread).max(least) }),
            uncounted_at: after(least),
            on_move: relies_on_counter.then(|| Box::new(on_move) as _),
        };
        table.is_counted.store(schedule.seen.as_ref().is_some_and(Seen::has_counter), Ordering::Relaxed);
        // Nobody watches the counter during a look, or during the rest after it.
        scopeguard::defer!(table.is_counted.store(false, Ordering::Relaxed));
        // A write can land after the look that followed its row's delete.
        let written = async {
            table.written_keys.until_any().await;
            sleep(2 * SECOND).await;
        };
        tokio::select! {
            biased;
            (reason, seen) = self.shared.activity.until_due(wish) => {
                schedule.seen = Some(seen);
                Due::Look(Some(reason))
            }
            () = written => Due::WrittenKeys,
        }
    }

    async fn look(
        &self,
        scanner: &mut Scanner<'_>,
        look: &mut Look<'_>,
        schedule: &mut Schedule,
        reason: Option<Reason>,
    ) -> Result<()> {
        let table = &self.table;
        let (started, delivered_before) = (Instant::now(), self.delivered());
        let is_first = schedule.cost.is_zero();
        if is_first && scanner.scope().is_some() {
            self.audits.expect_request();
        }
        let Findings { began, needs_audit } = scanner.look(look, self.catch_up_cursor()).await?;
        self.hurry.note_look(started);
        self.audits.note_look();
        let mut cost = usual_cost(look.pace.spent(), look.rows);
        table.load.budget.save_for_looks_of(cost);
        table.load.budget.set_share(self.planner.scan_share(self.lease.keeper.held()));
        let scope = scanner.scope();
        if needs_audit || scope.is_none() && self.audit_scope().is_some() {
            schedule.audit = self.audits.request(scope);
        }
        // Without a manifest the audit is the look. xmin does not wait for it.
        if scope.is_none() && !table.tracking.by_xmin {
            cost += table.retry.unless_stopped(self.audits.until_done(schedule.audit)).await?;
        }
        let is_complete = self.audits.is_done(schedule.audit);
        self.lease.update(Urgency::Idle, |state| {
            if table.is_covered_by_xmin() || scope == Some(Scope::Rows) && is_complete {
                state.note_scan(began);
            }
            if scope.is_some() && is_complete {
                state.note_sweep(began);
            }
        });
        tracing::debug!(table = %table.name(), ?reason, ?cost, "looked at the table");

        let delivered = self.delivered();
        // The first look lists every key, and says little of what the next will cost.
        schedule.cost = if is_first && scope.is_some() { cost / 4 } else { cost }.max(Duration::from_micros(1));
        schedule.last_look = Instant::now();
        schedule.is_changing = delivered > delivered_before;
        schedule.is_written = false;
        let keeper = &self.lease.keeper;
        match reason {
            Some(Reason::Counter) => schedule.last_move = Some(schedule.last_look),
            Some(Reason::Doubt | Reason::Timer) if schedule.is_changing => schedule.doubt = Duration::ZERO,
            Some(Reason::Doubt) => {
                let longest = keeper.spaced(SECOND / 2, schedule.cost * 200);
                schedule.doubt = keeper.spaced(SECOND / 10, schedule.doubt.max(schedule.cost * 2) * 2).min(longest);
            }
            _ => {}
        }
        if scanner.has_outgrown_manifest() {
            scanner.choose_manifest(&self.shared.key_file).await?;
            schedule.seen = None;
        }
        Ok(())
    }

    pub(super) fn delivered(&self) -> u64 {
        let tally = self.table.tally();
        tally.written + tally.deleted
    }
}

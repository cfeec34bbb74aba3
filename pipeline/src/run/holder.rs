//! What the holder of a table's lease does: backfill, capture, and the upkeep that goes with them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use rowtide_schemas::{KeyRange, Offset, SourceTime};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::binding::{Opened, rebind};
use super::first_cause;
use crate::capture::{Capture, Stamper};
use crate::compare::{compare_in_full, mend_strays, remove_extras, sweep};
use crate::engine::Catalog;
use crate::flow::{Pace, retry_parked};
use crate::state::{Fingerprint, Kinship, Ledger, Provenance, Urgency, Worker};
use crate::table::Table;
use crate::{Access, Backfill, Engine, Error, Result, Role, TableState, backfill};

/// For a look at the shared catalog, or at the table's own state.
pub(super) const GLANCE_PER_TABLE: Duration = Duration::from_millis(60);
/// For a look that takes statements of its own in the target, at a table that has had no writes.
pub(super) const TARGET_LOOK_PER_TABLE: Duration = Duration::from_millis(500);
pub(super) const SECOND: Duration = Duration::from_secs(1);

pub(super) struct Holder {
    pub table: Arc<Table>,
    pub worker: Arc<Worker>,
    pub ledger: Arc<Ledger>,
    caught_up: watch::Sender<Option<Instant>>,
    /// This run copies the table from its start into an empty target, so there is nothing old to find.
    fresh: bool,
    /// The target's definition has changed, so any parked row may fit now.
    refitted: bool,
    /// A comparison was due or under way when the table was opened, and none has ended since.
    owes_comparison: AtomicBool,
}

impl Holder {
    pub async fn open(
        engine: &Arc<Engine>,
        worker: &Arc<Worker>,
        ledger: &Arc<Ledger>,
        catalog: &Catalog,
    ) -> Result<Self> {
        let (retry, name) = (&engine.retry, &ledger.lease.table);
        let (before, binding) = ledger.read(|state| (state.columns.clone(), state.binding.clone()));
        let mut spec = retry.run(|| engine.plan_one(catalog, name, &before)).await.map_err(Error::for_one_table)?;
        if let Some(log) = spec.delete_log.as_ref().filter(|log| log.spec.is_none()) {
            return Err(Error::needs_person(
                format!("its delete log {} does not exist", log.name),
                "Run the statements that `rowtide schema` prints for the source",
            ));
        }
        let fingerprint = Fingerprint::of(&spec, &engine.info.identity);
        binding.iter().try_for_each(|binding| binding.fingerprint.admit(&fingerprint))?;
        let lineage = retry.run(|| engine.lineage_since(catalog.begun)).await?;
        let kinship = binding.as_ref().map(|binding| binding.admit_lineage(name, &lineage.value)).transpose()?;
        let mut zones = Vec::new();
        if let Some(cursor) = Arc::make_mut(&mut spec).cursor.as_mut().filter(|cursor| cursor.zone_is_guessed()) {
            let stored = binding.as_ref().and_then(|binding| binding.provenance.as_ref());
            zones = Provenance::zones_after(stored, &engine.info, &lineage.value);
            cursor.guess_zone_among(&zones);
        }
        engine.reserve_target(&spec).await?;
        // Reading no rows proves the privileges before anything is created.
        let nothing = KeyRange::default();
        retry.run(|| engine.source.nth_key(&spec, &nothing, 1)).await?;

        if binding.is_some() {
            ledger.read(|state| engine.sampler.resume(state.offset.iter().map(Offset::sample)));
        }
        let held = Stamper { worker: worker.clone(), ledger: ledger.clone() };
        let table = Table::open(engine, spec, Access::Own { before: &before }, Some(held)).await?;
        table.require_rows_if(kinship.unwrap_or(Kinship::Same)).await?;
        let incarnation = retry.run(|| table.target.incarnation()).await?;
        let mut provenance = Provenance::of(&table.spec, &engine.info, zones, &lineage.value, incarnation);
        // A locked table tells nothing. What was stored stays, so that the DDL which holds the lock is still noticed.
        provenance.revision = provenance.revision.or_else(|| binding.as_ref()?.provenance.as_ref()?.revision.clone());
        let target_is_empty = retry.run(|| table.target.witnesses()).await?.is_empty();
        let opened_at = Instant::now();
        let sample = retry.run(|| engine.sampler.since(opened_at)).await?;
        let target = table.target.identity();
        let opened =
            Opened { spec: &table.spec, fingerprint, provenance, target, target_is_empty, sample: &sample.value };
        if let Some(reason) = ledger.update(Urgency::Soon, |state| rebind(state, opened)) {
            tracing::info!(table = %name, reason, "backfilling again");
        }
        let mut holder = Self {
            refitted: binding.is_some_and(|binding| binding.target_definition != target.definition),
            fresh: false,
            owes_comparison: AtomicBool::default(),
            table: table.clone(),
            worker: worker.clone(),
            ledger: ledger.clone(),
            caught_up: watch::Sender::default(),
        };
        holder.check_witnesses().await?;
        holder.fresh = target_is_empty && ledger.read(|state| state.backfill == Backfill::Due);
        ledger.update(Urgency::Soon, |state| {
            state.stopped = false;
            // Rows were checked against the old definition until the change was noticed.
            state.comparison_due |= holder.refitted && table.spec.rules.compare_every.is_some();
            engine.cut().hold_back(state);
            holder.owes_comparison = (state.comparison_due || state.comparison.is_some()).into();
        });
        retry.drain(|| worker.commit(ledger)).await?;
        Ok(holder)
    }

    pub async fn run(&self) -> Result<()> {
        let done = CancellationToken::new();
        let work = async {
            let outcome = match self.worker.role {
                Role::Follow => self.follow().await,
                Role::Once => self.once().await,
                Role::Backfill => self.backfill_only().await,
            };
            done.cancel();
            outcome
        };
        let watch = done.run_until_cancelled(self.watch()).map(|ended| ended.unwrap_or(Ok(())));
        self.together([work.boxed(), watch.boxed()]).await?;
        self.require_target().await
    }

    /// Runs all `parts`. When one fails, the others finish what they have begun and stop.
    async fn together<const N: usize>(&self, parts: [BoxFuture<'_, Result<()>>; N]) -> Result<()> {
        let stop = &self.table.retry.stop;
        first_cause(join_all(parts.map(|part| part.map(|outcome| outcome.inspect_err(|_| stop.cancel())))).await)
    }

    async fn backfill(&self) -> Result<()> {
        backfill::complete(&self.table, &self.worker, &self.ledger).await
    }

    async fn backfill_only(&self) -> Result<()> {
        let (table, cut) = (&self.table, self.table.engine.cut());
        if cut.until.is_some() && self.ledger.read(|state| state.backfill == Backfill::Done) {
            tracing::warn!(table = %table.name(), "it is backfilled already, so --until changes nothing");
        } else if cut.until.is_some() && table.spec.cursor.is_none() {
            tracing::warn!(table = %table.name(), "it has no cursor, so --until leaves nothing out");
        }
        self.backfill().await?;
        // An earlier copy may have left rows that the snapshot lacks.
        if cut.consistent && !self.fresh && table.spec.removes_extra_rows() {
            remove_extras(table, &mut Pace::flat_out()).await?;
        }
        Ok(())
    }

    fn capture(&self) -> Capture<'_> {
        Capture::new(&self.table, Stamper { worker: self.worker.clone(), ledger: self.ledger.clone() }, &self.caught_up)
    }

    async fn once(&self) -> Result<()> {
        let mut capture = self.capture();
        if self.ledger.read(|state| state.backfill != Backfill::Done) {
            let copied = CancellationToken::new();
            let copy = self.backfill().inspect(|_| copied.cancel());
            self.together([copy.boxed(), capture.follow(&copied).boxed()]).await?;
        }
        capture.pass(Instant::now()).await?;
        let (table, pace) = (&self.table, &mut Pace::flat_out());
        if !self.fresh {
            let now = table.clock().await?;
            if table.relies_on_comparison() {
                self.ledger.update(Urgency::Idle, |state| state.comparison_due = true);
            }
            mend_strays(table, pace).await?;
            // A comparison that is resumed has passed some keys already, so it cannot stand for the sweep.
            let resumed = self.ledger.read(|state| state.comparison.is_some() && !state.comparison_due);
            let compares = self.comparison_is_due(now);
            if compares {
                compare_in_full(table, pace, true).await?;
            }
            if table.spec.rules.sweep && (resumed || !compares) {
                sweep(table, pace).await?;
            }
            self.purge_tombstones(now).await?;
        }
        if self.refitted {
            retry_parked(table, false).await?;
        }
        Ok(())
    }

    async fn follow(&self) -> Result<()> {
        let (mut capture, never) = (self.capture(), CancellationToken::new());
        let upkeep = async {
            let copies = self.ledger.read(|state| state.backfill != Backfill::Done);
            self.backfill().await?;
            if copies {
                self.require_target().await?;
            }
            self.together([self.serve_requests().boxed(), self.keep_sweeping().boxed(), self.keep_comparing().boxed()])
                .await
        };
        self.together([capture.follow(&never).boxed(), upkeep.boxed(), self.keep_retrying().boxed()]).await
    }

    /// Catches up for `sync --once`, `verify` and `finish` in other processes.
    async fn serve_requests(&self) -> Result<()> {
        let (table, retry, pace) = (&self.table, &self.table.retry, &mut Pace::flat_out());
        let (mut requests, mut caught_up) = (self.ledger.requests.subscribe(), self.caught_up.subscribe());
        loop {
            let served = self.ledger.read(|state| state.served);
            retry.unless_stopped(requests.wait_for(|requests| requests.latest > served)).await?.ok();
            let request = *requests.borrow();
            let asked = Instant::now();
            self.require_unchanged(asked).await?;
            // Wakes capture if it is resting.
            self.ledger.requests.send_modify(|_| ());
            retry.unless_stopped(caught_up.wait_for(|at| at.is_some_and(|at| at >= asked))).await?.ok();
            // A repair that read its rows before the request must not land after the answer.
            drop(retry.unless_stopped(table.mending.write()).await?);
            mend_strays(table, pace).await?;
            if request.thorough > served {
                if table.relies_on_comparison() || self.owes_comparison.load(Ordering::Relaxed) {
                    compare_in_full(table, pace, false).await?;
                } else if table.spec.rules.sweep {
                    sweep(table, pace).await?;
                }
                while retry_parked(table, true).await? > 0 {}
            }
            self.ledger.update(Urgency::Soon, |state| state.served = request.latest);
            retry.drain(|| self.worker.commit(&self.ledger)).await?;
        }
    }

    async fn keep_sweeping(&self) -> Result<()> {
        let (table, rules) = (&self.table, &self.table.spec.rules);
        let mut pace = table.engine.budget.pace();
        // Comparing a table sweeps it too.
        let sweeps = rules.sweep && !table.relies_on_comparison();
        if !sweeps && !rules.deletes && rules.compare_every.is_none() {
            return Ok(());
        }
        let since_last = self.ledger.read(|state| state.swept_at);
        let since_last = table.clock().await?.since(since_last.unwrap_or(SourceTime::BEGINNING));
        let (mut wait, mut purged) = (rules.sweep_every.saturating_sub(since_last), None::<Instant>);
        loop {
            table.retry.sleep(wait.max(table.engine.settings.poll)).await?;
            wait = rules.sweep_every;
            if rules.compare_every.is_some() {
                mend_strays(table, &mut pace).await?;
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

    async fn purge_tombstones(&self, now: SourceTime) -> Result<()> {
        let before = now.minus(self.table.spec.rules.tombstone_retention).into();
        self.table.retry.run(|| self.table.target.purge_tombstones(before)).await
    }

    async fn keep_comparing(&self) -> Result<()> {
        let table = &self.table;
        let mut pace = table.engine.budget.pace();
        let (mut clock, mut read_at) = (table.clock().await?, Instant::now());
        let interval = table.spec.comparison_interval().unwrap_or(Duration::MAX);
        loop {
            if self.comparison_is_due(clock.plus(read_at.elapsed())) {
                compare_in_full(table, &mut pace, true).await?;
                self.owes_comparison.store(false, Ordering::Relaxed);
                (clock, read_at) = (table.clock().await?, Instant::now());
            }
            table
                .retry
                .sleep(interval.max(table.engine.settings.poll).min(self.worker.spaced(GLANCE_PER_TABLE, SECOND)))
                .await?;
        }
    }

    fn comparison_is_due(&self, now: SourceTime) -> bool {
        let interval = self.table.spec.comparison_interval();
        self.ledger.read(|state: &TableState| {
            let overdue = |interval| state.compared_at.is_none_or(|at| now.since(at) >= interval || now < at);
            state.comparison_due || state.comparison.is_some() || interval.is_some_and(overdue)
        })
    }

    /// Retries the parked rows that waiting can help, less and less often while it does not.
    async fn keep_retrying(&self) -> Result<()> {
        const SOONEST: Duration = Duration::from_millis(500);
        const LATEST: Duration = Duration::from_secs(30);
        let table = &self.table;
        retry_parked(table, !self.refitted).await?;
        let rejected = || self.ledger.read(|state| state.tally.rejected);
        let latest = || self.worker.spaced(TARGET_LOOK_PER_TABLE, LATEST);
        let has_parked = table.retry.run(|| table.engine.store.count_parked(table.name(), 1)).await? > 0;
        // Only another process can then park a row unnoticed. Chance keeps the tables from all looking at once.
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
            let has_waiting = table.retry.run(|| table.engine.has_waiting_rows(table.name(), wait / 8)).await?;
            let helped = has_waiting && retry_parked(table, true).await? > 0;
            wait = if helped { SOONEST } else { (wait * 2).min(latest()).max(began.elapsed() * 10) };
        }
    }
}

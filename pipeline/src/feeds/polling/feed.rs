//! The feed for a source whose rows can be read. One process holds each table; the others stand by and help it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use rowtide_schemas::TableName;
use tokio::time::Instant;

use super::opening_order::{OpeningOrder, Turn};
use super::runner::{Shared, TableRunner};
use crate::delivery::{Table, TableOpener};
use crate::error::{Class, Error, Result};
use crate::feeds::backfill::copy_free_ranges;
use crate::feeds::backfill_bound::BackfillBound;
use crate::feeds::catch_up::await_catch_up;
use crate::feeds::cursor::Poller;
use crate::feeds::feed::{Feed, Together};
use crate::feeds::hints::LogReader;
use crate::feeds::scan::ActivityWatcher;
use crate::feeds::visit::visit;
use crate::latest::Latest;
use crate::planning::Planned;
use crate::ports::Access;
use crate::retry::Retry;
use crate::state::{Backfill, CatchUp, HeldLease, LeaseKeeper, Role, StoredTable, Urgency, WorkerInfo, being_restored};
use crate::waits::Wait;

const STANDBY_CHECK_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct PollingFeed {
    pub(super) opener: TableOpener,
    pub(super) shared: Shared,
    /// Every table's state, read once for all that stand by.
    stored: Latest<Vec<StoredTable>>,
    opening_order: OpeningOrder,
}

pub(crate) struct PollingClaim {
    pub(super) lease: HeldLease,
    /// When this process stopped standing by, if it had to. The other holder may have seen a newer catalog.
    pub(super) took_over_at: Option<Instant>,
    /// Held until the table is open.
    turn: Mutex<Option<Turn>>,
}

#[async_trait]
impl Feed for PollingFeed {
    type Claim = PollingClaim;

    async fn claim(&self, table: &TableName) -> Result<Option<PollingClaim>> {
        let retry = &self.opener.retry;
        let mut took_over_at = None;
        loop {
            let turn = retry.unless_stopped(self.opening_order.turn(table)).await?;
            if self.await_log(table).await?
                && let Some(lease) = retry.run(|| HeldLease::claim(&self.shared.keeper, table)).await?
            {
                return Ok(Some(PollingClaim { lease, took_over_at, turn: Mutex::new(turn) }));
            }
            drop(turn);
            if retry.run(|| async { Box::pin(self.stand_by(table)).await.map_err(being_restored) }).await? {
                return Ok(None);
            }
            took_over_at = Some(Instant::now());
        }
    }

    async fn run(&self, claim: &PollingClaim, retry: &Retry, catalog_after: Instant) -> Result<Arc<Table>> {
        let opener = &self.opener.under(retry);
        let catalog_after = catalog_after.max(claim.took_over_at.unwrap_or(catalog_after));
        let catalog = opener.retry.run(|| opener.planner.catalog.since(catalog_after)).await?;
        let turn = claim.turn.lock().take();
        // Boxed, so that a table does not keep the memory that opening it took.
        let runner = Box::pin(TableRunner::open(opener, &self.shared, &claim.lease, &catalog, false)).await?;
        drop((turn, catalog));
        runner.run().await?;
        Ok(runner.table)
    }

    async fn close(&self, PollingClaim { lease, .. }: &PollingClaim, stopped_by: Option<&Error>) -> Result<()> {
        if let Some(error) = stopped_by {
            lease.update(Urgency::Soon, |state| state.mark_stopped(error));
            self.shared.log.iter().for_each(|log| log.release(&lease.lease.table));
        }
        self.opener.retry.drain(|| lease.flush()).await
    }

    async fn note_wait(&self, table: &TableName, wait: Option<&Wait>) -> Result<()> {
        self.shared.keeper.update(table, |state| state.note_wait(wait));
        Ok(())
    }

    fn together(&self) -> Option<&dyn Together<PollingClaim>> {
        Some(self)
    }

    async fn until_revoked(&self, claim: &PollingClaim) {
        claim.lease.revoked.cancelled().await;
    }

    async fn serve(&self) -> Result<()> {
        let watch_counters = async {
            let order = self.opening_order.run(&self.opener, self.shared.keeper.role == Role::Follow);
            tokio::join!(order, self.shared.activity.run(&self.opener, self.shared.poller.every));
        };
        match &self.shared.log {
            Some(log) => {
                tokio::select! { biased; () = watch_counters => {}, Err(error) = log.run() => return Err(error) }
            }
            None => watch_counters.await,
        }
        Ok(())
    }

    async fn leave(&self) {
        if let Some(log) = &self.shared.log
            && let Err(error) = log.leave().await
        {
            tracing::debug!(%error, "the replication slot was left as it is");
        }
    }
}

impl PollingFeed {
    pub fn new(
        opener: TableOpener,
        keeper: Arc<LeaseKeeper>,
        poller: Poller,
        log: Option<LogReader>,
        bound: BackfillBound,
        opening_order: OpeningOrder,
    ) -> Self {
        let shared = Shared {
            keeper,
            poller,
            activity: ActivityWatcher::default(),
            key_file: Arc::default(),
            log,
            has_waited: AtomicBool::default(),
            bound,
            waiting_tables: Latest::default(),
        };
        Self { opener, shared, stored: Latest::default(), opening_order }
    }

    /// Has the log's reader keep the hints of all these tables from its start, whichever is opened first.
    pub async fn watch_log(&self, planned: &[Planned]) -> Result<()> {
        let Some(log) = self.shared.usable_log() else { return Ok(()) };
        for spec in planned.iter().filter_map(|table| table.spec.as_ref().ok()) {
            let watched = async {
                if self.opener.tracking(spec).await?.wants_log {
                    log.watch(spec, &self.opener.retry).await?;
                }
                Ok(())
            };
            // The table meets the same trouble when it is opened.
            watched.await.or_else(|error: Error| if error.is_about_one_table() { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    /// A slot has one reader, so its tables should have one holder. A free table is therefore claimed only once this
    /// process reads the log, or has tried for long. False if another process holds the table.
    async fn await_log(&self, table: &TableName) -> Result<bool> {
        let Some(log) = self.shared.usable_log().filter(|log| log.is_watching(table)) else { return Ok(true) };
        let (retry, began) = (&self.opener.retry, Instant::now());
        while !log.is_connected() {
            let asked = Instant::now().checked_sub(STANDBY_CHECK_EVERY / 2).map_or(began, |at| at.max(began));
            if retry.run(|| self.is_held_elsewhere(table, asked).map_err(being_restored)).await? {
                return Ok(false);
            }
            if began.elapsed() >= LogReader::PATIENCE {
                self.shared.has_waited.store(true, Ordering::Relaxed);
                break;
            }
            log.set_wanted(table, true);
            retry.sleep(STANDBY_CHECK_EVERY / 25).await?;
        }
        Ok(true)
    }

    pub(super) async fn is_held_elsewhere(&self, name: &TableName, not_before: Instant) -> Result<bool> {
        let keeper = &self.shared.keeper;
        let tables = self.stored.since(not_before, |_| self.opener.servers.store.tables()).await?;
        let stored = tables.value.iter().find(|stored| stored.lease.table == *name);
        let Some(owner) = stored.and_then(|stored| stored.owner.as_ref()) else { return Ok(false) };
        Ok(*owner != keeper.id() && keeper.live_workers().await?.iter().any(|worker| worker.id == *owner))
    }

    /// Waits while another process holds the table. True if that process has done this one's job.
    pub(super) async fn stand_by(&self, name: &TableName) -> Result<bool> {
        let (store, retry, keeper) = (&*self.opener.servers.store, &self.opener.retry, &self.shared.keeper);
        let mut first_seen = None::<WorkerInfo>;
        let since = Instant::now();
        retry.run(|| self.stored.since(since, |_| store.tables())).await?;
        loop {
            let tables = retry.run(|| self.stored.recent(STANDBY_CHECK_EVERY, |_| store.tables())).await?;
            let stored = tables.value.iter().find(|stored| stored.lease.table == *name);
            let workers = retry.run(|| keeper.live_workers()).await?;
            let owner =
                stored.and_then(|stored| workers.iter().find(|worker| Some(&worker.id) == stored.owner.as_ref()));
            let (Some(stored), Some(owner)) = (stored, owner.filter(|owner| owner.id != keeper.id())) else {
                retry.sleep(STANDBY_CHECK_EVERY / 10).await?;
                return Ok(false);
            };
            if first_seen.is_none() {
                tracing::info!(table = %name, "another process holds this table; standing by");
                self.shared.log.iter().for_each(|log| log.set_wanted(name, false));
            }
            // Until it has renewed its lease, the holder may be a process that died on another host.
            let alive = first_seen.get_or_insert_with(|| owner.clone()).renewals != owner.renewals;
            let state = &stored.state;
            match (keeper.role, owner.role) {
                (Role::Once, Role::Once) if alive && owner.id < keeper.id() => {
                    return Err(Error::new(Class::Refused, format!("{name} is held by another `sync --once`"))
                        .next("Run this again when that has finished"));
                }
                (Role::Once, Role::Once) => {}
                (Role::Once | Role::Backfill, _) if alive && state.stopped => {
                    return Err(Error::new(
                        Class::NeedsPerson,
                        state.trouble().map(|last| last.text).unwrap_or_default(),
                    ));
                }
                (Role::Backfill, _) if state.binding.is_some() && state.is_backfilled() => {
                    return self.require_holder_s_target(name).await.map(|()| true);
                }
                (Role::Once, Role::Follow) if await_catch_up(store, retry, name, CatchUp::Thorough).await? => {
                    return self.require_holder_s_target(name).await.map(|()| true);
                }
                // The holder's offset would not cover the rows that a bounded backfill leaves out.
                _ if self.shared.bound != BackfillBound::default() => {}
                _ => self.help(stored).await?,
            }
            retry.sleep(STANDBY_CHECK_EVERY).await?;
        }
    }

    /// The holder has done this process's job only if it writes the same table. Two targets may have been given one state.
    async fn require_holder_s_target(&self, name: &TableName) -> Result<()> {
        let TableOpener { planner, retry, servers, .. } = &self.opener;
        let Some(StoredTable { state, .. }) = retry.run(|| servers.store.table(name)).await? else { return Ok(()) };
        let catalog = retry.run(|| planner.catalog.recent()).await?;
        let spec = retry.run(|| planner.plan_one(&catalog, name, &state)).await?;
        let why = match retry.run(|| servers.sink.open(spec.clone(), Access::Read)).await {
            Ok(target) if state.binding.is_none_or(|binding| binding.target_table == target.identity().id) => {
                return Ok(());
            }
            Ok(_) => "this target's table is not the one that it writes".to_owned(),
            Err(error) if error.is_about_one_table() => error.cause,
            Err(error) => return Err(error),
        };
        Err(Error::needs_person(
            format!("a running `sync` with the same state holds it, but {why}"),
            "If that process has another target, give this pipeline another --name or --state",
        ))
    }

    /// Copies the backfill ranges that the holder has not got to.
    async fn help(&self, StoredTable { lease, state, .. }: &StoredTable) -> Result<()> {
        let TableOpener { planner, retry, .. } = &self.opener;
        let (Backfill::Copying { id, rows }, false) = (&state.backfill, state.stopped) else { return Ok(()) };
        let helped = async {
            let catalog = retry.run(|| planner.catalog.recent()).await?;
            let spec = retry.run(|| planner.plan_one(&catalog, &lease.table, state)).await?;
            // Two processes would read a keyless table at two moments, between which a row can change its key.
            if spec.columns == state.columns && !spec.is_read_whole() {
                let table = visit(&self.opener, spec, state).await?;
                copy_free_ranges(&table, &self.shared.keeper, *id, *rows, None).await?;
            }
            Ok(())
        };
        // The holder meets the same trouble, and reports it.
        helped.await.or_else(|error: Error| if error.is_about_one_table() { Ok(()) } else { Err(error) })
    }
}

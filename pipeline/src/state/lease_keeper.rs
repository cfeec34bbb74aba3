//! This process's entry in the store, as a *worker*, which keeps all its leases alive.
//!
//! A lease ends only when its worker's entry is removed, and the store removes an entry only once
//! it has expired or its process is dead. This side counts the lifetime from before each renewal
//! was sent, so it stops trusting its leases before anyone else can take them. A worker that finds
//! itself removed registers under a new id, so a lost lease never comes back to life.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use parking_lot::Mutex;
use rowtide_schemas::TableName;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::leased_state::{LeasedState, Urgency};
use super::process::{is_dead, this_process};
use super::store::{Dismissal, Lease, PipelineState, Role, Store, WorkerInfo};
use super::table_state::TableState;
use crate::error::{Class, Error, Result};
use crate::retry::Retry;

const SAVE_EVERY: Duration = Duration::from_millis(250);
const SAVE_IDLE_EVERY: Duration = Duration::from_secs(10);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
/// Saving copies each state, which for thousands of tables would take much memory.
const SAVED_AT_ONCE: usize = 250;
const RENEW_EVERY: Duration = Duration::from_millis(500);
/// With many tables, their offsets are stored, and their leases renewed, less often.
const SAVE_PER_TABLE: Duration = Duration::from_millis(2);
const SAVE_IDLE_PER_TABLE: Duration = Duration::from_millis(120);
const RENEW_PER_TABLE: Duration = Duration::from_millis(6);
/// After a request or a lost lease, renewals stay quick for this long, as more is likely to come.
const ATTENTION: Duration = Duration::from_secs(10);
/// A rehearsal's request is followed by that of the cut-over, during which an application is down. So for this long,
/// requests are looked for several times between two renewals.
const CUT_OVER_WITHIN: Duration = Duration::from_secs(30 * 60);
const LISTENS_BEFORE_CUT_OVER: u32 = 5;

#[derive(Clone)]
struct Registration {
    id: String,
    trusted_until: Instant,
}

pub(crate) struct LeaseKeeper {
    pub role: Role,
    store: Arc<dyn Store>,
    lifetime: Duration,
    registration: Mutex<Registration>,
    /// Not a `watch`, which wakes its tasks in random order: a simulated run must be repeatable.
    renewed: Notify,
    tables: Mutex<BTreeMap<TableName, Arc<LeasedState>>>,
    /// Keeps an older copy of a state from being stored after a newer one.
    saving: tokio::sync::Mutex<()>,
    /// When another process last asked for the quicker kind of catch-up, as a rehearsal does.
    changes_requested: Mutex<Option<Instant>>,
    live_workers: tokio::sync::Mutex<Option<(Instant, Vec<WorkerInfo>)>>,
}

impl LeaseKeeper {
    pub async fn register(store: Arc<dyn Store>, role: Role, lifetime: Duration) -> Result<Self> {
        let registration = register_anew(&*store, role, lifetime).await?;
        Ok(Self {
            role,
            store,
            lifetime,
            registration: Mutex::new(registration),
            renewed: Notify::new(),
            tables: Mutex::default(),
            saving: tokio::sync::Mutex::default(),
            changes_requested: Mutex::default(),
            live_workers: tokio::sync::Mutex::default(),
        })
    }

    pub fn id(&self) -> String {
        self.registration.lock().id.clone()
    }

    /// How many tables this worker holds.
    pub fn held(&self) -> usize {
        self.tables.lock().len()
    }

    /// Does nothing unless this worker holds the table.
    pub fn update(&self, table: &TableName, change: impl FnOnce(&mut TableState)) {
        let leased = self.tables.lock().get(table).cloned();
        leased.inspect(|leased| leased.update(Urgency::Soon, change));
    }

    /// The time between two rounds of a chore that costs something for each table held.
    pub fn spaced(&self, per_table: Duration, least: Duration) -> Duration {
        least.max(per_table * self.held() as u32)
    }

    /// The live workers, after dismissing the others. The answer is cached for a moment, as all tables ask at once.
    pub async fn live_workers(&self) -> Result<Vec<WorkerInfo>> {
        let mut live_workers = self.live_workers.lock().await;
        if let Some((seen, workers)) = &*live_workers
            && seen.elapsed() < SAVE_EVERY
        {
            return Ok(workers.clone());
        }
        let mut live = Vec::new();
        for worker in self.store.workers().await? {
            if is_dead(&worker.process) {
                self.store.dismiss(&worker.id, Dismissal::Now).await?;
            } else if worker.micros_left < 0 {
                self.store.dismiss(&worker.id, Dismissal::IfExpired).await?;
            } else {
                live.push(worker);
            }
        }
        *live_workers = Some((Instant::now(), live.clone()));
        Ok(live)
    }

    pub(super) async fn claim(&self, table: &TableName) -> Result<Option<Arc<LeasedState>>> {
        self.live_workers().await.map_err(being_restored)?;
        let id = self.trusted_id().await;
        // What is still being stored under an earlier lease must not land after the state has been read anew.
        let former = self.tables.lock().remove(table);
        if let Some(former) = former {
            former.revoked.cancel();
            drop(self.saving.lock().await);
        }
        let leased = self
            .store
            .claim(table, &id)
            .await
            .map_err(being_restored)?
            .map(|stored| Arc::new(LeasedState::new(stored, id)));
        self.tables.lock().extend(leased.clone().map(|leased| (table.clone(), leased)));
        Ok(leased)
    }

    /// The id, at a moment when it is certainly registered. What is claimed under a lapsed one still counts as free.
    pub async fn trusted_id(&self) -> String {
        loop {
            let renewed = self.renewed.notified();
            let Registration { id, trusted_until } = self.registration.lock().clone();
            if trusted_until > Instant::now() {
                return id;
            }
            renewed.await;
        }
    }

    /// Returns at a moment when the lease certainly holds.
    pub(super) async fn confirm(&self, leased: &LeasedState) -> Result<()> {
        if self.trusted_id().await == leased.worker && !leased.revoked.is_cancelled() {
            Ok(())
        } else {
            Err(lease_lost())
        }
    }

    /// Stores one table's state now. Fails if the lease is no longer the current one.
    pub(super) async fn commit(&self, leased: &Arc<LeasedState>) -> Result<()> {
        self.flush(leased).await?;
        if leased.revoked.is_cancelled() { Err(lease_lost()) } else { Ok(()) }
    }

    /// Stores one table's state now, if the lease still allows it.
    pub(super) async fn flush(&self, leased: &Arc<LeasedState>) -> Result<()> {
        self.save(std::slice::from_ref(leased), Urgency::Idle).await
    }

    /// Renews the registration, and passes on what the store says, such as whether the pipeline is `paused`.
    /// `backing_off` tells why the process has slowed down, for `status`. Ends only with an error.
    pub async fn keep_renewing(
        &self,
        retry: &Retry,
        paused: &watch::Sender<bool>,
        backing_off: impl Fn() -> Option<String>,
    ) -> Result<()> {
        let mut heard = Instant::now();
        loop {
            let every =
                if heard.elapsed() < ATTENTION { RENEW_EVERY } else { self.spaced(RENEW_PER_TABLE, RENEW_EVERY) };
            let had_news = self.rest(every.min(self.lifetime / 4)).await;
            let renew = || self.renew(backing_off()).map_err(being_restored);
            let Some(pipeline) = retry.run(renew).await? else { continue };
            pipeline.admit(self.role)?;
            let turned =
                paused.send_if_modified(|paused| std::mem::replace(paused, pipeline.paused) != pipeline.paused);
            if retry.run(|| self.listen().map_err(being_restored)).await? || turned || had_news {
                heard = Instant::now();
            }
        }
    }

    /// True if there was news meanwhile.
    async fn rest(&self, time: Duration) -> bool {
        let (due, mut has_news) = (Instant::now() + time, false);
        let awaits_cut_over = self.changes_requested.lock().is_some_and(|at| at.elapsed() < CUT_OVER_WITHIN);
        let step = time / LISTENS_BEFORE_CUT_OVER;
        while awaits_cut_over && Instant::now() + step < due {
            sleep(step).await;
            // The renewal must not wait for a retry, and meets a failure too.
            has_news |= self.listen().await.unwrap_or(false);
        }
        sleep_until(due).await;
        has_news
    }

    async fn renew(&self, backing_off: Option<String>) -> Result<Option<PipelineState>> {
        let (tables, asked) = (self.tables(), Instant::now());
        let Some(pipeline) = self.store.renew(&self.id(), self.lifetime, backing_off.as_deref()).await? else {
            tracing::warn!("this process was silent for longer than its lease; claiming its tables anew");
            *self.registration.lock() = register_anew(&*self.store, self.role, self.lifetime).await?;
            self.renewed.notify_waiters();
            tables.iter().for_each(|leased| leased.revoked.cancel());
            return Ok(None);
        };
        self.registration.lock().trusted_until = trusted_until(asked, self.lifetime);
        self.renewed.notify_waiters();
        Ok(Some(pipeline))
    }

    /// Learns of lost leases and of requests. True if there are any.
    async fn listen(&self) -> Result<bool> {
        let (tables, mut has_news) = (self.tables(), false);
        let held = self.store.held(&self.id()).await?;
        let held: HashMap<_, _> = held.iter().map(|held| (&held.0.table, held)).collect();
        for leased in tables {
            has_news |= match held.get(&leased.lease.table) {
                Some((lease, requests)) if *lease == leased.lease => {
                    let is_new =
                        leased.requests.send_if_modified(|known| std::mem::replace(known, *requests) != *requests);
                    if is_new && requests.latest > requests.thorough.max(leased.read(|state| state.served)) {
                        *self.changes_requested.lock() = Some(Instant::now());
                    }
                    is_new
                }
                _ => {
                    leased.revoked.cancel();
                    true
                }
            };
        }
        Ok(has_news)
    }

    /// Stores changed states, and now and then a checkpoint. Ends only with an error.
    pub async fn keep_saving(&self, retry: &Retry) -> Result<()> {
        let (mut idle_saved, mut checkpointed) = (Instant::now(), Instant::now());
        let mut tallies = HashMap::new();
        loop {
            sleep(self.spaced(SAVE_PER_TABLE, SAVE_EVERY).min(4 * SAVE_EVERY)).await;
            let mut urgency = Urgency::Soon;
            if idle_saved.elapsed() >= self.spaced(SAVE_IDLE_PER_TABLE, SAVE_IDLE_EVERY).min(CHECKPOINT_EVERY) {
                (urgency, idle_saved) = (Urgency::Idle, Instant::now());
            }
            let mut tables = self.tables();
            retry.run(|| self.save(&tables, urgency)).await?;
            if checkpointed.elapsed() >= CHECKPOINT_EVERY {
                checkpointed = Instant::now();
                tables.retain(|leased| {
                    let moved = leased.read(|state| state.tally.written + state.tally.deleted);
                    tallies.insert(leased.lease.table.clone(), moved) != Some(moved)
                });
                retry.run(|| self.checkpoint(&tables).map_err(being_restored)).await?;
            }
        }
    }

    pub async fn save_all(&self) -> Result<()> {
        self.save(&self.tables(), Urgency::Idle).await
    }

    /// Stores everything and gives up all leases.
    pub async fn retire(&self) -> Result<()> {
        let tables = self.tables();
        self.save(&tables, Urgency::Idle).await?;
        self.checkpoint(&tables).await?;
        self.store.dismiss(&self.id(), Dismissal::Now).await
    }

    fn tables(&self) -> Vec<Arc<LeasedState>> {
        self.tables.lock().values().filter(|leased| !leased.revoked.is_cancelled()).cloned().collect()
    }

    async fn save(&self, tables: &[Arc<LeasedState>], urgency: Urgency) -> Result<()> {
        let _in_order = self.saving.lock().await;
        let mut rest = tables.iter();
        loop {
            let current = rest.by_ref().filter(|leased| !leased.revoked.is_cancelled());
            let changed = current.filter_map(|leased| Some((leased, (leased.lease.clone(), leased.take(urgency)?))));
            let (tables, states): (Vec<_>, Vec<_>) = changed.take(SAVED_AT_ONCE).unzip();
            if states.is_empty() {
                return Ok(());
            }
            self.save_taken(&tables, &states).await?;
        }
    }

    async fn save_taken(&self, tables: &[&Arc<LeasedState>], states: &[(Lease, TableState)]) -> Result<()> {
        // Also when this future is dropped, what was taken must count as unsaved again.
        let unsaved = scopeguard::guard((), |()| tables.iter().for_each(|leased| leased.update(Urgency::Soon, |_| ())));
        let accepted = self.store.save(states).await.map_err(being_restored)?;
        scopeguard::ScopeGuard::into_inner(unsaved);
        for ((leased, (_, state)), is_accepted) in tables.iter().zip(states).zip(accepted) {
            if is_accepted { leased.note_stored(state) } else { leased.revoked.cancel() }
        }
        Ok(())
    }

    async fn checkpoint(&self, tables: &[Arc<LeasedState>]) -> Result<()> {
        let sample = |leased: &Arc<LeasedState>| {
            let sample = leased.read(|state| Some(state.offset.as_ref()?.sample().clone()))?;
            Some((leased.lease.table.clone(), sample))
        };
        let samples: Vec<_> = tables.iter().filter_map(sample).collect();
        if samples.is_empty() { Ok(()) } else { self.store.add_checkpoint(&samples).await }
    }
}

pub(crate) fn lease_lost() -> Error {
    Error::new(Class::Changed, "its state was restored, or changed by another process")
}

/// The state's tables were there when the worker registered. While a dump is loaded they are gone for a time.
pub(crate) fn being_restored(error: Error) -> Error {
    if error.class != Class::Changed {
        return error;
    }
    error.classed(Class::Transient).next("If the state is not being restored, start rowtide again")
}

async fn register_anew(store: &dyn Store, role: Role, lifetime: Duration) -> Result<Registration> {
    // Ids sort by age, which settles who gives way.
    let (id, asked) = (format!("{:014x}{:08x}", store.now().await?.0, fastrand::u32(..)), Instant::now());
    let worker =
        WorkerInfo { id: id.clone(), role, process: this_process(), micros_left: 0, renewals: 0, backing_off: None };
    store.register(&worker, lifetime).await?;
    Ok(Registration { id, trusted_until: trusted_until(asked, lifetime) })
}

/// Leaves a margin for clocks that run at different speeds.
fn trusted_until(asked: Instant, lifetime: Duration) -> Instant {
    asked + lifetime * 4 / 5
}

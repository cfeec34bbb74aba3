//! A state store with leases, fences and the error table.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use rowtide_pipeline::{
    Backfill, CatchUp, Checkpoint, CheckpointStore, Dismissal, ErrorTable, Lease, Parked, ParkedRow, PipelineState,
    PipelineStore, RangeLease, RangeProgress, RangeStore, Rejection, Requests, Result, StoredTable, TableState,
    TableStore, WorkerInfo, WorkerRegistry,
};
use rowtide_schemas::{Key, KeyRange, Offset, Sample, SourceTime, TableName, Version};
use tokio::time::{Instant, sleep};

use crate::checks::Violation;
use crate::link::{Link, Server, unmodelled};
use crate::planted::Bug;
use crate::recall::{Leased, Recall};
use crate::world::{World, id_of, table_of};

#[derive(Clone, Default)]
pub struct Stored {
    pub tables: Vec<Entry>,
    pub checkpoints: u32,
    /// While a dump is loaded, the store's tables are gone.
    pub is_being_loaded: bool,
    /// How long the list of workers is on its way back, and so how outdated it may be.
    pub listing_time: Duration,
    pipeline: Option<PipelineState>,
    workers: BTreeMap<String, Registered>,
    /// The last lease that each worker got on each table.
    granted: BTreeMap<(String, usize), Lease>,
    /// How often each leased row was saved.
    saves: BTreeMap<Leased, u64>,
}

#[derive(Clone)]
struct Registered {
    info: WorkerInfo,
    process: u32,
    expires: i64,
}

#[derive(Clone, Default)]
pub struct Entry {
    pub stored: Option<StoredTable>,
    pub parked: BTreeMap<u32, Rejection>,
    requests: Requests,
    /// Each with its owner.
    ranges: Vec<(RangeLease, Option<String>)>,
}

impl Stored {
    pub fn new(tables: usize) -> Self {
        Self { tables: vec![Entry::default(); tables], ..Self::default() }
    }

    pub fn has_workers(&self) -> bool {
        !self.workers.is_empty()
    }

    /// Whether every table has been opened, which creates it in the target.
    pub fn all_are_bound(&self) -> bool {
        self.tables.iter().all(|entry| entry.stored.as_ref().is_some_and(|stored| stored.state.binding.is_some()))
    }

    pub fn state(&mut self, table: usize) -> &mut TableState {
        &mut self.tables[table].stored.as_mut().expect("it was claimed").state
    }

    pub fn is_held_by(&self, table: usize, process: u32) -> bool {
        let owner = self.tables[table].stored.as_ref().and_then(|stored| self.workers.get(stored.owner.as_ref()?));
        owner.is_some_and(|owner| owner.process == process)
    }

    pub fn is_backfilled(&self, table: usize) -> bool {
        self.tables[table].stored.as_ref().is_some_and(|stored| stored.state.backfill == Backfill::Done)
    }

    /// Whether some table's indexes are being built, or may be at any moment.
    pub fn may_build_indexes(&self) -> bool {
        self.tables.iter().any(|entry| match entry.stored.as_ref().map(|stored| &stored.state) {
            None => false,
            Some(state) => match state.backfill {
                Backfill::Due => matches!(state.offset, Some(Offset::Logged { .. })),
                Backfill::Copying { .. } => entry.ranges.iter().all(|(range, _)| range.remaining.is_none()),
                Backfill::Finishing => true,
                Backfill::Done => false,
            },
        })
    }

    /// What a successor does on seeing that `process` is dead, or has expired.
    pub fn dismiss_process(&mut self, process: u32) {
        self.workers.retain(|_, worker| worker.process != process);
    }
}

impl World {
    fn is_current(&self, lease: &Lease) -> bool {
        let stored = self.store.tables[table_of(&lease.table)].stored.as_ref();
        stored.is_some_and(|stored| stored.lease == *lease) || self.scenario.bug == Some(Bug::NoFencing)
    }

    fn saves(&self, leased: Leased) -> u64 {
        self.store.saves.get(&leased).copied().unwrap_or_default()
    }

    fn store_run(&self) -> u32 {
        if self.scenario.bug == Some(Bug::StoreHidesItsRestore) { 0 } else { self.runs.store }
    }

    /// False if the row has been restored since the process with this `recall` claimed it.
    fn is_as_recalled(&self, recall: &Recall, leased: Leased) -> bool {
        let entry = &self.store.tables[leased.0];
        let owner = match leased.1 {
            None => entry.stored.as_ref().and_then(|stored| stored.owner.as_ref()),
            Some(number) => {
                entry.ranges.iter().find(|(range, _)| range.number == number).and_then(|(_, owner)| owner.as_ref())
            }
        };
        let is_taken =
            self.scenario.bug != Some(Bug::NoFencing) && owner.is_some_and(|owner| recall.is_another(leased, owner));
        self.scenario.bug == Some(Bug::StoreHidesItsRestore)
            || !is_taken && recall.still_holds(leased, self.store_run(), self.saves(leased))
    }

    /// Counts a save, and gives the new count.
    fn count_save(&mut self, link: &Link, leased: Leased) -> u64 {
        let count = link.recall.lock().next_count(leased);
        self.store.saves.insert(leased, count);
        count
    }

    fn store_state(&mut self, process: u32, table: usize, state: &TableState) {
        let TableState { offset, backfill, others_until, .. } = state;
        self.note(format_args!("process {process} stores for {table}: {backfill:?} {offset:?} {others_until:?}"));
        *self.store.state(table) = state.clone();
        self.check_state(table, state);
    }

    fn may_save(&self, link: &Link, lease: &Lease) -> bool {
        let table = table_of(&lease.table);
        self.store.tables[table].stored.is_some()
            && self.is_current(lease)
            && self.is_as_recalled(&link.recall.lock(), (table, None))
    }

    /// The new count of saves, if the state is accepted.
    fn save(&mut self, link: &Link, lease: &Lease, state: &TableState) -> Option<u64> {
        let table = table_of(&lease.table);
        self.may_save(link, lease).then(|| {
            self.check_progress(table, state);
            self.store_state(link.process, table, state);
            self.count_save(link, (table, None))
        })
    }

    fn renew(&mut self, worker: &str, lifetime: Duration) -> Option<PipelineState> {
        let expires = self.micros() + lifetime.as_micros() as i64;
        self.witness.renewals.push(Instant::now());
        match self.store.workers.get_mut(worker) {
            Some(known) => (known.expires, known.info.renewals) = (expires, known.info.renewals + 1),
            None if self.scenario.bug == Some(Bug::NoFencing) => {}
            None => return None,
        }
        self.store.pipeline.clone()
    }

    fn held(&self, worker: &str, recall: &Recall) -> Vec<(Lease, Requests)> {
        let listed = |((to, table), granted): (&(String, usize), &Lease)| {
            let entry = &self.store.tables[*table];
            // An edit from outside leaves the owner as it is, and shows only in the lease's revision.
            let edited = entry.stored.as_ref().map(|stored| &stored.lease).filter(|now| now.fence == granted.fence);
            let lease = if self.is_current(granted) { granted } else { edited? };
            (to == worker && self.is_as_recalled(recall, (*table, None))).then(|| (lease.clone(), entry.requests))
        };
        self.store.granted.iter().filter_map(listed).collect()
    }
}

impl Link {
    async fn entry<T>(&self, table: &TableName, act: impl FnOnce(&mut Entry) -> T) -> Result<T> {
        self.call(Server::Store, |world| act(&mut world.store.tables[table_of(table)])).await
    }
}

fn parked_row(rejection: &Rejection) -> ParkedRow {
    ParkedRow { rejection: rejection.clone(), first_seen: SourceTime(0), last_seen: SourceTime(0), attempts: 1 }
}

#[async_trait]
impl PipelineStore for Link {
    async fn pipeline(&self) -> Result<Option<PipelineState>> {
        self.call(Server::Store, |world| world.store.pipeline.clone()).await
    }

    async fn create(&self) -> Result<()> {
        self.call(Server::Store, |world| _ = world.store.pipeline.get_or_insert_default()).await
    }

    async fn set_pipeline(&self, state: &PipelineState) -> Result<()> {
        self.call(Server::Store, |world| world.store.pipeline = Some(state.clone())).await
    }

    async fn setup(&self) -> Result<Vec<String>> {
        unmodelled()
    }

    async fn remove(&self, _: bool) -> Result<Vec<String>> {
        unmodelled()
    }

    async fn now(&self) -> Result<SourceTime> {
        self.call(Server::Store, |world| SourceTime(world.micros())).await
    }

    async fn incarnation(&self) -> Result<String> {
        self.call(Server::Store, |world| world.store_run().to_string()).await
    }
}

#[async_trait]
impl WorkerRegistry for Link {
    async fn register(&self, worker: &WorkerInfo, lifetime: Duration) -> Result<()> {
        self.call(Server::Store, |world| {
            // All simulated processes share one real one, whose name would mean nothing.
            let info = WorkerInfo { process: String::new(), ..worker.clone() };
            let expires = world.micros() + lifetime.as_micros() as i64;
            world.store.workers.insert(worker.id.clone(), Registered { info, process: self.process, expires });
        })
        .await
    }

    async fn renew(&self, worker: &str, lifetime: Duration, _: Option<&str>) -> Result<Option<PipelineState>> {
        self.call(Server::Store, |world| world.renew(worker, lifetime)).await
    }

    async fn held(&self, worker: &str) -> Result<Vec<(Lease, Requests)>> {
        let recall = self.recall.lock().clone();
        self.call(Server::Store, |world| world.held(worker, &recall)).await
    }

    async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        let list = |world: &mut World| {
            world.witness.looks_at_workers += 1;
            let listed = |worker: &Registered| WorkerInfo {
                micros_left: worker.expires - world.micros(),
                ..worker.info.clone()
            };
            (world.store.workers.values().map(listed).collect(), world.store.listing_time)
        };
        let (workers, listing_time) = self.call(Server::Store, list).await?;
        if !listing_time.is_zero() {
            sleep(listing_time).await;
        }
        Ok(workers)
    }

    async fn dismiss(&self, worker: &str, when: Dismissal) -> Result<()> {
        self.call(Server::Store, |world| {
            let now = world.micros();
            let only_expired = when == Dismissal::IfExpired;
            let is_alive = |known: &Registered| known.process != self.process && known.expires >= now;
            if !only_expired && world.store.workers.get(worker).is_some_and(is_alive) {
                world.fail(Violation::DismissedInTime, format!("by process {}", self.process));
            }
            world.store.workers.retain(|id, known| id != worker || only_expired && known.expires >= now);
        })
        .await
    }
}

#[async_trait]
impl TableStore for Link {
    async fn tables(&self) -> Result<Vec<StoredTable>> {
        self.call(Server::Store, |world| world.store.tables.iter().filter_map(|entry| entry.stored.clone()).collect())
            .await
    }

    async fn table(&self, table: &TableName) -> Result<Option<StoredTable>> {
        self.entry(table, |entry| entry.stored.clone()).await
    }

    async fn claim(&self, table: &TableName, worker: &str) -> Result<Option<StoredTable>> {
        self.call(Server::Store, |world| {
            let Stored { tables, workers, granted, .. } = &mut world.store;
            let lease = Lease { table: table.clone(), fence: 0, revision: 0 };
            let new = StoredTable { lease, owner: None, state: TableState::default() };
            let stored = tables[table_of(table)].stored.get_or_insert(new);
            if stored.owner.as_ref().is_some_and(|owner| owner != worker && workers.contains_key(owner)) {
                return None;
            }
            (stored.owner, stored.lease.fence) = (Some(worker.into()), stored.lease.fence + 1);
            granted.insert((worker.into(), table_of(table)), stored.lease.clone());
            let claimed = stored.clone();
            let leased = (table_of(table), None);
            self.recall.lock().claimed(leased, world.store_run(), worker, world.saves(leased));
            world.note(format_args!("process {} claims {table}", self.process));
            Some(claimed)
        })
        .await
    }

    async fn save(&self, states: &[(Lease, TableState)]) -> Result<Vec<bool>> {
        let save_all = |world: &mut World| states.iter().map(|(lease, state)| world.save(self, lease, state)).collect();
        let counts: Vec<_> = self.call(Server::Store, save_all).await?;
        for ((lease, _), count) in states.iter().zip(&counts) {
            count.inspect(|count| self.recall.lock().confirm((table_of(&lease.table), None), *count));
        }
        Ok(counts.iter().map(Option::is_some).collect())
    }

    async fn edit(&self, table: &TableName, revision: u64, state: &TableState) -> Result<bool> {
        self.call(Server::Store, |world| {
            let stored = world.store.tables[table_of(table)].stored.as_mut();
            let Some(stored) = stored.filter(|stored| stored.lease.revision == revision) else { return false };
            stored.lease.revision += 1;
            if world.scenario.consumes() {
                world.check_progress(table_of(table), state);
            }
            world.store_state(self.process, table_of(table), state);
            true
        })
        .await
    }

    async fn request(&self, table: &TableName, depth: CatchUp) -> Result<u64> {
        self.entry(table, |Entry { requests, .. }| {
            requests.latest += 1;
            requests.thorough = if depth == CatchUp::Thorough { requests.latest } else { requests.thorough };
            requests.latest
        })
        .await
    }
}

#[async_trait]
impl CheckpointStore for Link {
    async fn add_checkpoint(&self, _: &[(TableName, Sample)]) -> Result<()> {
        self.call(Server::Store, |world| world.store.checkpoints += 1).await
    }

    async fn checkpoints(&self, _: Option<u64>, _: u64) -> Result<Vec<Checkpoint>> {
        unmodelled()
    }
}

#[async_trait]
impl RangeStore for Link {
    async fn set_ranges(&self, lease: &Lease, backfill: i64, ranges: &[KeyRange]) -> Result<bool> {
        self.call(Server::Store, |world| {
            let free = |(range, number): (&KeyRange, u32)| {
                (RangeLease { backfill, number, fence: 0, remaining: Some(range.clone()), copied: 0 }, None)
            };
            let ranges = ranges.iter().zip(0..).map(free).collect();
            let (table, may_save) = (table_of(&lease.table), world.may_save(self, lease));
            if may_save {
                world.store.tables[table].ranges = ranges;
                world.store.saves.retain(|(own, range), _| *own != table || range.is_none());
            }
            may_save
        })
        .await
    }

    async fn claim_range(&self, table: &TableName, backfill: i64, worker: &str) -> Result<Option<RangeLease>> {
        self.call(Server::Store, |world| {
            let fences = world.scenario.bug != Some(Bug::NoFencing);
            let Stored { tables, workers, .. } = &mut world.store;
            let (range, owner) = tables[table_of(table)].ranges.iter_mut().find(|(range, owner)| {
                let is_taken =
                    owner.as_ref().is_some_and(|owner| workers.contains_key(owner) || !fences && owner == worker);
                range.backfill == backfill && range.remaining.is_some() && !is_taken
            })?;
            (range.fence, *owner) = (range.fence + 1, Some(worker.into()));
            let claimed = range.clone();
            let leased = (table_of(table), Some(claimed.number));
            self.recall.lock().claimed(leased, world.store_run(), worker, world.saves(leased));
            Some(claimed)
        })
        .await
    }

    async fn save_range(&self, table: &TableName, range: &RangeLease) -> Result<bool> {
        let lease = |range: &RangeLease| (range.backfill, range.number, range.fence);
        let leased = (table_of(table), Some(range.number));
        let save = |world: &mut World| {
            let is_as_recalled = world.is_as_recalled(&self.recall.lock(), leased);
            let ranges = &mut world.store.tables[leased.0].ranges;
            let (stored, _) = ranges.iter_mut().find(|(stored, _)| is_as_recalled && lease(stored) == lease(range))?;
            *stored = range.clone();
            Some(world.count_save(self, leased))
        };
        let count = self.call(Server::Store, save).await?;
        Ok(count.inspect(|count| self.recall.lock().confirm(leased, *count)).is_some())
    }

    async fn release_ranges(&self, table: &TableName, worker: &str) -> Result<()> {
        self.entry(table, |entry| entry.ranges.iter_mut().for_each(|(_, owner)| _ = owner.take_if(|id| id == worker)))
            .await
    }

    async fn range_progress(&self, table: &TableName, backfill: i64) -> Result<RangeProgress> {
        self.entry(table, |entry| {
            let ranges = entry.ranges.iter().map(|(range, _)| range).filter(|range| range.backfill == backfill);
            RangeProgress {
                ranges: ranges.clone().count() as u64,
                unfinished: ranges.clone().filter(|range| range.remaining.is_some()).count() as u64,
                copied: ranges.map(|range| range.copied).sum(),
            }
        })
        .await
    }
}

#[async_trait]
impl ErrorTable for Link {
    async fn park(&self, table: &TableName, rows: &[Rejection]) -> Result<()> {
        self.call(Server::Store, |world| {
            for row in rows {
                world.note(format_args!("process {} parks {table} {} at {:?}", self.process, row.key, row.version));
                let parked = world.store.tables[table_of(table)].parked.entry(id_of(&row.key)).or_insert(row.clone());
                if row.version >= parked.version {
                    *parked = row.clone();
                }
            }
            world.check_offset(table_of(table));
        })
        .await
    }

    async fn unpark(&self, table: &TableName, keys: &[(Key, Version)]) -> Result<()> {
        self.call(Server::Store, |world| {
            if !self.recall.lock().still_holds((table_of(table), None), world.store_run(), u64::MAX) {
                return;
            }
            for (key, version) in keys {
                let parked = &mut world.store.tables[table_of(table)].parked;
                if parked.get(&id_of(key)).is_some_and(|row| row.version <= *version) {
                    parked.remove(&id_of(key));
                    world.note(format_args!("process {} unparks {table} {key} at {version:?}", self.process));
                }
            }
            world.check_offset(table_of(table));
        })
        .await
    }

    async fn count_parked(&self, table: &TableName, limit: u64) -> Result<u64> {
        self.entry(table, |entry| limit.min(entry.parked.len() as u64)).await
    }

    async fn waiting_tables(&self) -> Result<Vec<TableName>> {
        self.call(Server::Store, |world| {
            let waiting = world.store.tables.iter().filter(|entry| entry.parked.values().any(|row| row.waits));
            waiting.filter_map(|entry| Some(entry.stored.as_ref()?.lease.table.clone())).collect()
        })
        .await
    }

    async fn parked(
        &self,
        table: &TableName,
        which: Parked,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<ParkedRow>> {
        self.entry(table, |entry| {
            let rest = entry.parked.range(after.map_or(0, |key| id_of(key) + 1)..).map(|(_, row)| row);
            rest.filter(|row| row.waits || which == Parked::All).take(limit).map(parked_row).collect()
        })
        .await
    }

    async fn parked_among(&self, table: &TableName, keys: &[Key]) -> Result<Vec<ParkedRow>> {
        self.entry(table, |entry| entry.parked.values().filter(|row| keys.contains(&row.key)).map(parked_row).collect())
            .await
    }
}

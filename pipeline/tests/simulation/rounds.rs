//! A source's snapshots, a target's transactions, and the promise that a group shows one past state of the source.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::swap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rowtide_pipeline::{
    Class, Error, GroupSink, GroupStatus, OpenSnapshot, Result, SinkTable, SnapshotSource, SourceConnector, TableSpec,
    TargetGroup, TargetRound,
};
use rowtide_schemas::{Key, Record, TableName};
use tokio::time::Instant;

use crate::checks::Violation;
use crate::heap::Xids;
use crate::link::{Link, Server, unmodelled};
use crate::planted::Bug;
use crate::sink::{OpenTable, TargetTable};
use crate::source::SourceTable;
use crate::world::{Values, World, id_of, table_of};

/// The target ends a transaction that is silent for so long, as a frozen process's is.
const IDLE_LIMIT: Duration = Duration::from_secs(2);

/// The live rows of all tables, by table and id.
type State = BTreeMap<(usize, u32), Values>;

#[derive(Default)]
pub struct Rounds {
    pub row: GroupRow,
    open: Option<Transaction>,
    ids: u32,
    /// The source after each of its commits.
    history: Vec<State>,
    /// How often a round was committed as consistent.
    pub promises: u32,
}

/// What is stored in the target, and so is restored with it.
#[derive(Clone, Default)]
pub struct GroupRow {
    status: GroupStatus,
    holder: u32,
    /// The tables that take only rounds.
    tables: BTreeSet<usize>,
}

struct Transaction {
    id: u32,
    link: Link,
    used_at: Instant,
    members: BTreeSet<usize>,
    tables: Vec<TargetTable>,
    savepoint: Vec<TargetTable>,
}

/// What a link's calls see in place of the present.
#[derive(Clone, Default)]
pub enum View {
    #[default]
    Present,
    Snapshot(Arc<Mutex<(Vec<SourceTable>, Xids)>>),
    /// The id of its group's latest transaction.
    Round(Arc<Mutex<u32>>),
}

impl View {
    pub fn act<T>(&self, world: &mut World, act: impl FnOnce(&mut World) -> T) -> Result<T> {
        let exchange = |world: &mut World| match self {
            Self::Present => {}
            Self::Snapshot(frozen) => {
                let (tables, xids) = &mut *frozen.lock();
                swap(&mut world.source.tables, tables);
                swap(&mut world.source.xids, xids);
            }
            Self::Round(_) => {
                world.rounds.open.iter_mut().for_each(|open| swap(&mut world.target.tables, &mut open.tables))
            }
        };
        if let Self::Round(id) = self {
            let open = world.rounds.open.as_mut().filter(|open| open.id == *id.lock());
            open.ok_or_else(|| Error::new(Class::Transient, "the transaction was lost"))?.used_at = Instant::now();
        }
        exchange(world);
        let outcome = act(world);
        exchange(world);
        Ok(outcome)
    }
}

impl World {
    pub fn note_source_state(&mut self) {
        let tables = self.source.tables.iter().enumerate();
        let live = tables
            .flat_map(|(table, own)| own.rows.iter().filter_map(move |(id, row)| Some(((table, *id), row.live()?))));
        self.rounds.history.push(live.collect());
    }

    pub fn restore_group(&mut self, row: GroupRow) {
        (self.rounds.row, self.rounds.open) = (row, None);
    }

    /// Fails as a wait for a lock does, while a round is open.
    pub fn require_no_round(&mut self) -> Result<()> {
        self.rounds.open.take_if(|open| open.link.crash.is_cancelled() || open.used_at.elapsed() > IDLE_LIMIT);
        if self.rounds.open.is_some() { Err(Error::new(Class::Transient, "a lock was not granted")) } else { Ok(()) }
    }

    pub fn admit_other_write(&mut self, table: usize) -> Result<()> {
        if self.rounds.row.tables.contains(&table) && self.scenario.bug != Some(Bug::GroupTakesOtherWrites) {
            return Err(Error::needs_person("it has joined a consistent group meanwhile", "Run this again"));
        }
        if self.rounds.open.as_ref().is_some_and(|open| open.members.contains(&table)) {
            self.require_no_round()?;
        }
        Ok(())
    }

    /// Runs when a process that has taken no group opens the table as its owner.
    pub fn leave_group(&mut self, table: usize) -> Result<()> {
        if self.rounds.row.tables.contains(&table) && self.scenario.bug != Some(Bug::GroupTakesOtherWrites) {
            self.require_no_round()?;
            self.note(format_args!("table {table} leaves its group"));
            let row = &mut self.rounds.row;
            (row.status.is_consistent, row.holder) = (false, 0);
            row.tables.remove(&table);
        }
        Ok(())
    }

    /// Runs after every commit in the target. But for as many rows as its readers are told of, the group must equal the
    /// source after one commit, and have all that was committed before the time that they are told.
    pub fn check_group(&mut self) {
        let status = &self.rounds.row.status;
        let Some(time) = status.source_time.filter(|_| status.is_consistent) else { return };
        let tables = self.target.tables.iter().enumerate();
        let shown: State =
            tables.flat_map(|(table, own)| own.live().map(move |(id, _, values)| ((table, id), values))).collect();
        let differences = |state: &State| {
            let keys: BTreeSet<_> = state.keys().chain(shown.keys()).collect();
            keys.into_iter().filter(|key| state.get(key) != shown.get(key)).count() as u64
        };
        let commits = self.witness.samples.get(&time.0).map_or(1, |(before, _)| *before as usize);
        let earliest = if self.witness.clock_lost.is_zero() { commits - 1 } else { 0 };
        if self.rounds.history[earliest..].iter().all(|state| differences(state) > status.parked_rows) {
            self.fail(Violation::TornGroup, format!("{status:?} is said of {shown:?}"));
        }
    }
}

struct Snapshot(Link);

#[async_trait]
impl SnapshotSource for Link {
    fn obstacle(&self, _: &TableSpec) -> Option<String> {
        None
    }

    async fn catalog_mark(&self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn open_snapshot(&self, _: &[Arc<TableSpec>]) -> Result<Box<dyn OpenSnapshot>> {
        let freeze = |world: &mut World| {
            world.note(format_args!("process {} takes a snapshot", self.process));
            match world.scenario.bug {
                Some(Bug::RoundWithoutSnapshot) => View::Present,
                _ => View::Snapshot(Arc::new(Mutex::new((world.source.tables.clone(), world.source.xids.clone())))),
            }
        };
        Ok(Box::new(Snapshot(Self { view: self.call(Server::Source, freeze).await?, ..self.clone() })))
    }
}

#[async_trait]
impl OpenSnapshot for Snapshot {
    fn source(&self) -> Arc<dyn SourceConnector> {
        Arc::new(self.0.clone())
    }

    async fn close(&self) -> Result<()> {
        self.0.step(Server::Source).await
    }
}

struct Group {
    link: Link,
    holder: u32,
    transaction: Arc<Mutex<u32>>,
}

#[async_trait]
impl GroupSink for Link {
    async fn setup(&self) -> Result<Vec<String>> {
        unmodelled()
    }

    async fn take(&self, _: &str, _: &[Arc<TableSpec>]) -> Result<Box<dyn TargetGroup>> {
        self.has_taken_group.cancel();
        let take = |world: &mut World| {
            world.require_no_round()?;
            world.note(format_args!("process {} takes the group", self.process));
            world.rounds.ids += 1;
            world.rounds.row.holder = world.rounds.ids;
            Ok(world.rounds.ids)
        };
        let holder = self.call(Server::Target, take).await??;
        Ok(Box::new(Group { link: self.clone(), holder, transaction: Arc::default() }))
    }

    async fn statuses(&self) -> Result<Vec<(String, GroupStatus)>> {
        self.call(Server::Target, |world| vec![("default".into(), world.rounds.row.status.clone())]).await
    }
}

impl Group {
    fn within_round(&self) -> Link {
        Link { view: View::Round(self.transaction.clone()), ..self.link.clone() }
    }
}

#[async_trait]
impl TargetGroup for Group {
    async fn open(&self, table: Arc<TableSpec>) -> Result<Arc<dyn SinkTable>> {
        Ok(Arc::new(OpenTable::new(self.within_round(), &table)))
    }

    fn parents(&self, _: &TableName) -> Vec<TableName> {
        Vec::new()
    }

    fn cascading_parents(&self, _: &TableName) -> Vec<TableName> {
        Vec::new()
    }

    async fn withdraw(&self, tables: &[TableName]) -> Result<()> {
        let withdraw = |world: &mut World| {
            world.require_no_round()?;
            world.note(format_args!("process {} withdraws the promise", self.link.process));
            let row = &mut world.rounds.row;
            row.status.is_consistent = false;
            row.tables.retain(|own| tables.iter().all(|table| table_of(table) != *own));
            Ok(())
        };
        self.link.call(Server::Target, withdraw).await?
    }

    async fn begin(&self, tables: &[TableName]) -> Result<Box<dyn TargetRound>> {
        let mut round = Round { link: self.within_round(), id: 0, rounds_before: 0 };
        let begin = |world: &mut World| {
            world.require_no_round()?;
            if world.rounds.row.holder != self.holder {
                return Err(Error::new(Class::Changed, "another process has taken the group"));
            }
            world.note(format_args!("process {} begins a round", self.link.process));
            world.rounds.ids += 1;
            (round.id, round.rounds_before) = (world.rounds.ids, world.rounds.row.status.rounds);
            *self.transaction.lock() = round.id;
            world.rounds.open = Some(Transaction {
                id: round.id,
                link: self.link.clone(),
                used_at: Instant::now(),
                members: tables.iter().map(table_of).collect(),
                tables: world.target.tables.clone(),
                savepoint: Vec::new(),
            });
            Ok(())
        };
        self.link.call(Server::Target, begin).await??;
        Ok(Box::new(round))
    }
}

struct Round {
    link: Link,
    id: u32,
    rounds_before: u64,
}

impl Drop for Round {
    fn drop(&mut self) {
        self.link.world.lock().rounds.open.take_if(|open| open.id == self.id);
    }
}

#[async_trait]
impl TargetRound for Round {
    fn rounds_before(&self) -> u64 {
        self.rounds_before
    }

    async fn set_savepoint(&mut self) -> Result<()> {
        let set = |World { rounds, target, .. }: &mut World| {
            rounds.open.iter_mut().for_each(|open| open.savepoint.clone_from(&target.tables));
        };
        self.link.call(Server::Target, set).await
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<()> {
        let roll_back = |World { rounds, target, .. }: &mut World| {
            rounds.open.iter().for_each(|open| target.tables.clone_from(&open.savepoint));
        };
        self.link.call(Server::Target, roll_back).await
    }

    /// Leaves values that no row of the source has, so that one which outlasts its round is seen.
    async fn free_unique_values(&mut self, table: &TableName, keys: &[Key]) -> Result<()> {
        let free = |world: &mut World| {
            let rows = &mut world.target.tables[table_of(table)].rows;
            for id in keys.iter().map(id_of) {
                rows.get_mut(&id).and_then(|held| held.values.as_mut()).into_iter().for_each(|own| own.stamp = -1);
            }
        };
        self.link.call(Server::Target, free).await
    }

    async fn write_deferred(&mut self, _: &TableName, _: Vec<Record>) -> Result<()> {
        self.link.step(Server::Target).await
    }

    async fn check_deferred(&mut self) -> Result<Option<String>> {
        self.link.call(Server::Target, |world| world.mishap(300).then(|| "a foreign key forbids it".into())).await
    }

    async fn commit(&mut self, status: &GroupStatus) -> Result<()> {
        let commit = |world: &mut World| {
            let open = world.rounds.open.take_if(|open| open.id == self.id);
            let open = open.ok_or_else(|| Error::new(Class::Transient, "the transaction was lost"))?;
            world.note(format_args!("process {} commits {status:?}", self.link.process));
            open.members.iter().for_each(|table| world.target.tables[*table].clone_from(&open.tables[*table]));
            world.rounds.row.status.clone_from(status);
            world.rounds.row.tables.extend(open.members);
            world.rounds.promises += u32::from(status.is_consistent);
            world.check_group();
            Ok(())
        };
        Link { view: View::Present, ..self.link.clone() }.call(Server::Target, commit).await?
    }
}

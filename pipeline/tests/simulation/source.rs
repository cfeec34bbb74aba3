//! A source with snapshots, open and prepared transactions, and a clock of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use rowtide_pipeline::{
    ChangeLog, ChangeProbe, Chunk, Class, Content, Digest, DigestOf, Error, Expressions, Fetch, Finding, Found, Heap,
    Index, Lineage, Log, Observation, Pressure, Read, Result, RowSource, Scans, Scope, Selection, SnapshotSource,
    Snapshots, SourceConnector, SourceInfo, SourceNeed, TableInfo, TableSpec,
};
use rowtide_schemas::{Column, Edge, Key, KeyRange, Kind, Row, SourceTime, TableName, Window};
use tokio::time::{Instant, sleep};

use crate::failover::Standing;
use crate::heap::{Tuple, Xids};
use crate::link::{Link, Server, unmodelled};
use crate::planted::Bug;
use crate::scenario::{Deleting, Scenario};
use crate::world::{Values, World, id_of, ids_in, key, number, table_name, table_of};

const EPOCH: i64 = 1_000_000_000_000;
/// Time stands still between timers, yet no two readings of a real clock are the same.
const MICROS_BETWEEN_READINGS: i64 = 20;

#[derive(Default)]
pub struct Database {
    pub tables: Vec<SourceTable>,
    /// By session.
    pub open: BTreeMap<usize, Transaction>,
    pub commits: i64,
    pub xids: Xids,
    pub standing: Standing,
    pub strangers_table: SourceTable,
    pub pressure: Pressure,
    pub large_row_bytes: u64,
    pub digest_time: Duration,
    /// A key that two rows have.
    pub twin: Option<u32>,
    clock_error: i64,
    last_reading: i64,
}

#[derive(Clone, Default)]
pub struct SourceTable {
    /// The last state of every key, also of those that are deleted.
    pub rows: BTreeMap<u32, Committed>,
    pub last_deleted: BTreeMap<u32, i64>,
    pub log: Vec<(u32, Committed)>,
    pub tuples: BTreeMap<u32, Tuple>,
    pub written_at: Vec<Instant>,
}

#[derive(Clone, Copy, Debug)]
pub struct Committed {
    pub values: Values,
    pub deleted: bool,
    pub commit: i64,
}

impl Committed {
    /// What the target should hold.
    pub fn live(&self) -> Option<Values> {
        (!self.deleted).then_some(self.values)
    }
}

pub struct Transaction {
    pub name: String,
    pub prepared: bool,
    pub locks: Vec<(usize, u32)>,
}

impl Database {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            tables: vec![SourceTable::default(); scenario.tables],
            xids: Xids::starting_at(scenario.first_xid),
            large_row_bytes: 2 << 20,
            ..Self::default()
        }
    }

    fn transactions(&self, prepared: bool) -> Vec<String> {
        let listed = self.open.values().filter(|open| open.prepared == prepared && self.standing == Standing::Primary);
        listed.map(|open| format!("{}{}", if prepared { "prepared " } else { "" }, open.name)).collect()
    }
}

impl World {
    pub fn source_clock(&mut self) -> SourceTime {
        let now = EPOCH + self.micros() + self.source.clock_error;
        self.source.last_reading = now.max(self.source.last_reading + MICROS_BETWEEN_READINGS);
        SourceTime(self.source.last_reading)
    }

    pub fn step_source_clock(&mut self, micros: i64) {
        self.note(format_args!("the source's clock steps by {micros} µs"));
        self.witness.clock_lost += Duration::from_micros(micros.min(0).unsigned_abs());
        self.source.clock_error += micros;
        self.source.last_reading += micros;
    }

    /// The rows of a table or delete log that a statement starting now selects, in its order.
    pub fn select(&self, spec: &TableSpec, selection: &Selection) -> Vec<(u32, Committed)> {
        let table = match self.source.standing {
            Standing::Stranger => &self.source.strangers_table,
            _ => &self.source.tables[table_of(spec.name())],
        };
        let mut rows: Vec<_> = if spec.name().name.starts_with("deleted") {
            table.log.iter().map(|(id, entry)| (*id, Committed { deleted: false, ..*entry })).collect()
        } else {
            let keeps_deleted = self.scenario.deleting == Deleting::Soft;
            table.rows.iter().filter(|(_, row)| keeps_deleted || !row.deleted).map(|(id, row)| (*id, *row)).collect()
        };
        let twin = rows.iter().find(|(id, _)| Some(*id) == self.source.twin);
        rows.extend(twin.map(|(id, row)| (*id, Committed { commit: 0, ..*row })));
        match selection {
            Selection::Range(range) => {
                let ids = ids_in(range);
                rows.retain(|(id, _)| ids.contains(id));
            }
            Selection::Keys(keys) => {
                let ids: BTreeSet<_> =
                    keys.iter().filter_map(|key| self.id_under(table_of(spec.name()), key)).collect();
                rows.retain(|(id, _)| ids.contains(id));
            }
            Selection::Keyset(window) | Selection::Ticks(window) | Selection::Unordered(window) => {
                let (from, to) = (place(&window.from, true), place(&window.to, false));
                rows.retain(|(id, row)| (from..=to).contains(&(row.values.stamp, *id)));
                if !matches!(selection, Selection::Unordered(_)) {
                    rows.sort_by_key(|(id, row)| (row.values.stamp, *id));
                }
            }
            Selection::Unstamped(_) => rows.clear(),
        }
        rows
    }
}

/// The first or the last `(stamp, id)` that is within an edge.
fn place(edge: &Edge, is_start: bool) -> (i64, u32) {
    let (inwards, id) = if is_start { (1, 0) } else { (-1, u32::MAX) };
    match edge {
        Edge::Open => (-inwards * i64::MAX, id),
        Edge::Including(stamp) => (number(stamp.as_bytes()), id),
        Edge::Excluding(stamp) => (number(stamp.as_bytes()) + inwards, id),
        Edge::AfterRow(stamp, key) => (number(stamp.as_bytes()), id_of(key) + 1),
    }
}

pub fn digest(rows: impl Iterator<Item = (u32, Values)>, of: DigestOf) -> Digest {
    let rows: Vec<_> = rows.map(|(id, values)| (id, (of.scope == Scope::Rows).then_some(values))).collect();
    let mut hasher = DefaultHasher::new();
    rows.hash(&mut hasher);
    Digest { rows: rows.len() as u64, hash: hasher.finish().to_string() }
}

fn column(name: &str) -> Column {
    let kind = Kind::Int { bits: 64, unsigned: false };
    Column { name: name.into(), kind, declared: "bigint".into(), nullable: false, id: None }
}

fn table_info(scenario: &Scenario, name: TableName, cursor: &str) -> TableInfo {
    let index = |columns: &[&str], primary| Index {
        name: columns.concat(),
        columns: columns.iter().map(ToString::to_string).collect(),
        unique: primary,
        primary,
    };
    let mut columns = vec![column("id"), column(cursor), column("value")];
    if cursor == "deleted_at" {
        // A delete log's stamp has no unit to set.
        columns[1].kind = Kind::Timestamp { precision: 6 - scenario.tick().ilog10() as u8, zoned: true };
    }
    TableInfo {
        id: name.name.clone(),
        name,
        engine: "simulated".into(),
        is_view: false,
        is_partitioned: false,
        columns,
        indexes: scenario
            .key_is_enforced
            .then(|| index(&["id"], true))
            .into_iter()
            .chain(scenario.indexed.then(|| index(&[cursor, "id"], false)))
            .collect(),
        types: Vec::new(),
    }
}

/// A delete log's window, with its times spelt as the numbers that the model holds.
fn in_ticks(window: &Window, tick: i64) -> Window {
    let ticks = |text: &String| match format!("{text}Z").parse::<jiff::Timestamp>() {
        Ok(time) => (time.as_microsecond() / tick).to_string(),
        Err(_) => text.clone(),
    };
    let edge = |edge: &Edge| match edge {
        Edge::Including(time) => Edge::Including(ticks(time)),
        other => other.clone(),
    };
    Window { from: edge(&window.from), to: edge(&window.to) }
}

fn within_time_limit(link: &Link, opened: Instant) -> Result<()> {
    let world = &mut *link.world.lock();
    if world.scenario.time_limit.is_some_and(|limit| opened.elapsed() > limit) {
        world.note(format_args!("a statement of process {} times out", link.process));
        return Err(Error::new(Class::Transient, "the statement timed out"));
    }
    Ok(())
}

/// Takes a snapshot, and a little later reads the clock. Also gives the moment of the snapshot.
async fn statement(link: &Link, spec: &TableSpec, mut read: Read) -> Result<(Vec<Chunk>, Instant)> {
    let snapshot = |world: &mut World| {
        if let (Selection::Keyset(window) | Selection::Ticks(window), true) =
            (&mut read.selection, spec.name().name.starts_with("deleted"))
        {
            *window = in_ticks(window, world.scenario.tick());
        }
        let mut rows = world.select(spec, &read.selection);
        if world.scenario.bug == Some(Bug::WholeWindowInOneStatement) && read.stamp {
            read.limit = None;
            if let Selection::Keys(_) = read.selection {
                rows = world.select(spec, &Selection::Range(KeyRange::default()));
            }
        }
        rows.truncate(read.limit.unwrap_or(usize::MAX));
        let (process, name, found) = (link.process, spec.name(), rows.len());
        world.note(format_args!("process {process} finds {found} in {name} by {:?}", read.selection));
        let mut toil = if world.mishap(3 * world.scenario.holdups) { world.millis(20..400) } else { Duration::ZERO };
        if read.fetch != Fetch::KeyOnly {
            toil += world.scenario.row_time * rows.len() as u32;
        }
        let tuples = &world.source.tables[table_of(name)].tuples;
        let with_xmin = rows.iter().filter(|_| world.scenario.scans && !name.name.starts_with("deleted"));
        let xids: BTreeMap<_, _> =
            with_xmin.filter_map(|(id, _)| Some((*id, u64::from(tuples.get(id)?.xid as u32)))).collect();
        (rows, xids, world.source_clock(), world.source.commits, toil, Instant::now())
    };
    let (rows, xids, began, commits, toil, opened) = link.call(Server::Source, snapshot).await?;
    if !toil.is_zero() {
        sleep(toil).await;
    }
    let world = &mut *link.world.lock();
    let clock = world.source_clock();
    let stamps_too = !read.stamp && world.scenario.bug == Some(Bug::TwoReadersStampAfterTheirSnapshots);
    world.witness.readings.extend([(began.0, None), (clock.0, read.stamp.then_some(commits))]);
    if read.stamp && !world.store.is_held_by(table_of(spec.name()), link.process) {
        world.witness.stamps_without_lease.insert(clock.0);
    }
    let stamp = read.stamp.then_some(clock).or(read.stamp_start.then_some(began));

    let large = world.source.large_row_bytes;
    let mut chunks = vec![];
    for rows in rows.chunks(read.chunk_rows) {
        let mut chunk = Chunk { clock: stamp, ..Chunk::default() };
        for (id, row) in rows {
            let is_large = world.scenario.large_rows && row.values.value % 3 == 1;
            let cells = [i64::from(*id), row.values.stamp, row.values.value];
            let cells: Vec<_> = cells.iter().chain(stamps_too.then_some(&clock.0)).map(i64::to_string).collect();
            let content = match read.fetch {
                _ if row.deleted => Content::Excluded,
                Fetch::KeyOnly => Content::Row(Row::from_cells([])),
                Fetch::UpTo(limit) if is_large && limit < large => Content::Large(large),
                Fetch::UpTo(_) => Content::Row(Row::from_cells(cells.iter().map(|cell| Some(cell.as_bytes())))),
            };
            let writer = world.scenario.names_writers.then(|| xids.get(id).copied().unwrap_or(row.commit as u64));
            chunk.push(Found { key: key(*id), content, writer });
            chunk.last_cursor = Some(row.values.stamp.to_string());
        }
        chunks.push(chunk);
    }
    let last = Chunk { last: true, ..chunks.pop().unwrap_or_default() };
    chunks.push(last);
    Ok((chunks, opened))
}

#[async_trait]
impl SourceConnector for Link {
    async fn describe(&self) -> Result<SourceInfo> {
        self.pin.forget();
        let standing = self.call(Server::Source, |world| world.source.standing).await?;
        self.pin.accept(standing);
        Ok(SourceInfo {
            product: "model".into(),
            identity: if standing == Standing::Stranger { "stranger" } else { "model" }.into(),
            default_schema: "public".into(),
            zones: Vec::new(),
            blind: (standing == Standing::Standby).then(|| Finding::warning("it is a standby", "Use the primary")),
            blind_to_prepared: None,
        })
    }

    async fn catalog(&self) -> Result<Vec<TableInfo>> {
        self.call(Server::Source, |World { scenario, .. }| {
            let tables = (0..scenario.tables).map(|table| (table_name("table", table), "updated_at"));
            let logs = (0..scenario.tables).map(|table| (table_name("deleted", table), "deleted_at"));
            let logs = logs.filter(|_| scenario.deleting == Deleting::Logged);
            tables.chain(logs).map(|(name, cursor)| table_info(scenario, name, cursor)).collect()
        })
        .await
    }

    async fn clock(&self) -> Result<SourceTime> {
        self.call(Server::Source, |world| {
            let clock = world.source_clock();
            world.witness.readings.insert(clock.0, None);
            clock
        })
        .await
    }

    async fn review(&self, _: &TableSpec) -> Result<Vec<Finding>> {
        unmodelled()
    }

    async fn setup(&self, _: &TableSpec, _: SourceNeed) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn has_changed(&self) -> bool {
        self.pin.has_changed()
    }

    async fn lineage(&self, _: &[TableInfo]) -> Result<Lineage> {
        self.call(Server::Source, |world| Lineage { run: world.runs.source.to_string(), ..Lineage::default() }).await
    }

    async fn pressure(&self) -> Result<Pressure> {
        self.call(Server::Source, |world| world.source.pressure).await
    }

    fn log(&self) -> Option<&dyn Log> {
        self.world.lock().scenario.consumes().then_some(self)
    }

    fn rows(&self) -> Option<&dyn RowSource> {
        (!self.world.lock().scenario.consumes()).then_some(self)
    }

    fn expressions(&self) -> Option<&dyn Expressions> {
        Some(self)
    }

    fn snapshots(&self) -> Option<&dyn Snapshots> {
        Some(self)
    }

    fn snapshot_source(&self) -> Option<&dyn SnapshotSource> {
        Some(self)
    }

    fn scans(&self) -> Option<&dyn Scans> {
        self.world.lock().scenario.scans.then_some(self)
    }

    fn heap(&self) -> Option<&dyn Heap> {
        let scenario = &self.world.lock().scenario;
        (scenario.scans && scenario.names_writers).then_some(self)
    }

    fn change_log(&self) -> Option<&dyn ChangeLog> {
        self.world.lock().scenario.logs.then_some(self)
    }

    fn change_probe(&self) -> Option<&dyn ChangeProbe> {
        Some(self)
    }
}

#[async_trait]
impl RowSource for Link {
    async fn observe(&self) -> Result<Observation> {
        let read_clock = |world: &mut World| (world.source_clock(), world.source.commits);
        let (time, commits) = self.send(Server::Source, read_clock).await?;
        let mut open = self.send(Server::Source, |world| world.source.transactions(false)).await?;
        let mut prepared = self.call(Server::Source, |world| world.source.transactions(true)).await?;
        let world = &mut *self.world.lock();
        world.witness.samples.insert(time.0, (commits, world.source.commits));
        world.note(format_args!("process {} samples {} {open:?} {prepared:?}", self.process, time.0));
        if world.scenario.bug == Some(Bug::PreparedBoundTakenTooLate) {
            open.append(&mut prepared);
        }
        Ok(Observation { time, open, prepared, grown_from: Vec::new() })
    }

    fn read(&self, table: Arc<TableSpec>, read: Read) -> BoxStream<'static, Result<Chunk>> {
        let link = self.clone();
        let chunks = async move {
            let (chunks, opened) = statement(&link, &table, read).await?;
            let arrive = move |chunk| {
                let link = link.clone();
                async move {
                    link.step(Server::Source).await?;
                    within_time_limit(&link, opened).map(|()| chunk)
                }
            };
            Result::Ok(stream::iter(chunks).then(arrive))
        };
        stream::once(chunks).try_flatten().boxed()
    }

    async fn nth_key(&self, table: &TableSpec, range: &KeyRange, n: u64) -> Result<Option<Key>> {
        let rows = self.call(Server::Source, |world| world.select(table, &Selection::Range(range.clone()))).await?;
        let world = &mut *self.world.lock();
        world.witness.steps_asked.push(n);
        Ok(rows.get(n.div_ceil(world.scenario.key_weight) as usize - 1).map(|(id, _)| key(*id)))
    }

    async fn last_key(&self, table: &TableSpec, range: &KeyRange) -> Result<Option<(Key, u64)>> {
        let rows = self.call(Server::Source, |world| world.select(table, &Selection::Range(range.clone()))).await?;
        Ok(rows.last().map(|(id, _)| (key(*id), rows.len() as u64)))
    }

    async fn nth_cursor(&self, table: &TableSpec, window: &Window, n: u64) -> Result<Option<String>> {
        let select =
            |world: &mut World| world.select(table, &Selection::Ticks(in_ticks(window, world.scenario.tick())));
        Ok(self.call(Server::Source, select).await?.get(n as usize - 1).map(|(_, row)| row.values.stamp.to_string()))
    }

    async fn faulty_key(&self, _: &TableSpec) -> Result<Option<String>> {
        self.call(Server::Source, |world| world.source.twin.map(|id| id.to_string())).await
    }

    async fn digest(&self, table: &TableSpec, range: &KeyRange, of: DigestOf) -> Result<Option<Digest>> {
        let rows = self.call(Server::Source, |world| world.select(table, &Selection::Range(range.clone()))).await?;
        let time = self.world.lock().source.digest_time;
        if !time.is_zero() {
            sleep(time).await;
        }
        Ok(Some(digest(rows.iter().filter_map(|(id, row)| Some((*id, row.live()?))), of)))
    }

    async fn count(&self, table: &TableSpec) -> Result<Option<u64>> {
        let rows =
            self.call(Server::Source, |world| world.select(table, &Selection::Range(KeyRange::default()))).await?;
        Ok(Some(rows.iter().filter(|(_, row)| !row.deleted).count() as u64))
    }

    fn names_writers(&self, _: &TableInfo) -> bool {
        self.world.lock().scenario.names_writers
    }
}

#[async_trait]
impl Expressions for Link {
    async fn type_of(&self, _: &TableName, expression: &str) -> Result<Column> {
        Ok(column(expression))
    }
}

#[async_trait]
impl Snapshots for Link {
    /// Only for a source that nobody writes to meanwhile.
    async fn hold_snapshot(&self, _: &[Arc<TableSpec>]) -> Result<()> {
        if self.world.lock().stormy { unmodelled() } else { Ok(()) }
    }
}

#[async_trait]
impl ChangeProbe for Link {
    async fn commit_mark(&self) -> Result<Option<String>> {
        self.call(Server::Source, |world| world.scenario.names_writers.then(|| world.source.commits.to_string())).await
    }

    async fn occupied(&self, windows: &[(Arc<TableSpec>, Window)]) -> Result<Vec<usize>> {
        let probe = |world: &mut World| {
            let has_rows = |(table, window): &(Arc<TableSpec>, Window)| {
                !world.select(table, &Selection::Ticks(in_ticks(window, world.scenario.tick()))).is_empty()
            };
            (0..windows.len()).filter(|position| has_rows(&windows[*position])).collect()
        };
        self.call(Server::Source, probe).await
    }
}

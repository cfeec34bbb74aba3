//! How soon deletes and unstamped updates show with default settings, and what looking for them costs the source.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::{Instant, interval, sleep};

use crate::{
    cpu::{peak_bytes, percent_for_user, percent_of_a_core},
    measure::{self, Sample},
    support::{Flavor, World},
};

const LONE_CHANGES: usize = 7;
/// Before each lone change, with up to a second more.
const QUIET: Duration = Duration::from_secs(3);
const CHANGES_A_SECOND: u32 = 100;
const STEADY: Duration = Duration::from_secs(45);
const GIVE_UP: Duration = Duration::from_secs(900);
const SMALL_TABLES: u64 = 500;
const SMALL_ROWS: u64 = 100;
/// Of the small table that gets the steady changes, each to another row.
const BUSY_ROWS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Integer,
    Uuid,
    /// In mixed letter case, which the two servers order differently.
    Text,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Delete,
    Update,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub source: Flavor,
    pub key: Key,
    pub has_cursor: bool,
    /// Made in turn.
    pub changes: &'static [Change],
    pub size: Size,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Tenth,
    Whole,
    Tenfold,
    /// The lone changes fall on any of them, and the steady ones on one.
    SmallTables,
    /// All changes fall on any of them.
    SpreadOverSmallTables,
}

/// A table's number and a key in it.
type Row = (u64, String);

struct Load<'a> {
    world: &'a World,
    case: Case,
    /// In random order. None is changed twice.
    unchanged: RefCell<Vec<Row>>,
    awaited: RefCell<BTreeMap<Row, Instant>>,
    made: Cell<usize>,
}

pub async fn run(case: Case, rows: u64) -> Sample {
    let world = World::between(case.source, case.source.either(Flavor::MySql, Flavor::Postgres)).await;
    let (tables, rows) = match case.size {
        Size::Tenth => (1, rows / 10),
        Size::Whole => (1, rows),
        Size::Tenfold => (1, rows * 10),
        Size::SmallTables | Size::SpreadOverSmallTables => (SMALL_TABLES, SMALL_ROWS),
    };
    let cache = (case.size == Size::Tenfold && case.source != Flavor::Postgres).then_some(&world.source);
    if let Some(server) = cache {
        // The smaller tables are cached too. This one would otherwise measure the disk.
        server.execute("SET GLOBAL innodb_buffer_pool_size = @@innodb_buffer_pool_size * 2").await;
    }
    let steady = if case.size == Size::Tenfold { STEADY * 6 } else { STEADY };
    let needed = steady.as_secs() * u64::from(CHANGES_A_SECOND) * 6 / 5;
    let mut unchanged = Vec::new();
    for table in 0..tables {
        let is_busy = case.size == Size::SmallTables && table == 0;
        create(&world, case, table, if is_busy { BUSY_ROWS } else { rows }).await;
        let every = if is_busy { 1 } else { (rows * tables / needed).max(1) };
        let some = format!("SELECT id FROM t{table} WHERE n % {every} = 0");
        unchanged.extend(world.source.lines(&some).await.into_iter().map(|key| (table, key)));
    }
    fastrand::shuffle(&mut unchanged);
    if case.size == Size::SmallTables {
        let others: Vec<_> = unchanged.extract_if(.., |(table, _)| *table > 0).collect();
        // Rows are taken from the end.
        unchanged.extend(others.into_iter().take(LONE_CHANGES * case.changes.len()));
    }
    let load =
        Load { world: &world, case, unchanged: unchanged.into(), awaited: RefCell::default(), made: Cell::new(0) };
    if case.source == Flavor::Postgres {
        world.source.execute("VACUUM (FREEZE, ANALYZE)").await;
        world.source.execute("CHECKPOINT").await;
    }
    measure::rowtide(world.rowtide("backfill --indexes none"));

    let sync = world.spawn("sync --indexes none");
    // The first look and audit have ended by then.
    sleep(if case.size == Size::Tenfold { QUIET * 40 } else { QUIET * 3 }).await;
    let mut lone = Vec::new();
    for _ in 0..LONE_CHANGES * case.changes.len() {
        let quiet = if case.size == Size::Tenfold { QUIET * 10 } else { QUIET };
        sleep(quiet + Duration::from_millis(fastrand::u64(..1_000))).await;
        load.change().await;
        lone.extend(load.watch(&Cell::new(true)).await);
    }
    let is_over = Cell::new(false);
    let write = async {
        let mut own = [0.0];
        let write = async { own = percent_of_a_core([sync.id().cast_signed()], load.write(steady)).await };
        let in_source = percent_for_user(case.source, &world.source, &world.name, write).await;
        is_over.set(true);
        [in_source, own[0]]
    };
    let ([in_source, own], mut delays) = tokio::join!(write, load.watch(&is_over));
    let peak_bytes = Some(peak_bytes(sync.id().cast_signed()));
    sync.stop().await.succeeds();
    for table in 0..tables {
        let digest = |flavor: Flavor| digest(flavor, table);
        let (source, target) = (digest(case.source), digest(world.flavor));
        assert_eq!(world.source.value(&source).await, world.target.value(&target).await, "t{table} differs");
    }
    if let Some(server) = cache {
        server.execute("SET GLOBAL innodb_buffer_pool_size = @@innodb_buffer_pool_size DIV 2").await;
    }

    // Each kind of change has its own median, and the slowest counts.
    let median_of = |kind: usize| {
        let mut delays: Vec<_> = lone.iter().copied().skip(kind).step_by(case.changes.len()).collect();
        delays.sort_by(f64::total_cmp);
        delays[LONE_CHANGES / 2]
    };
    delays.sort_by(f64::total_cmp);
    let figures = vec![
        (delays[(delays.len() - 1) * 99 / 100], "s p99 under steady changes"),
        (in_source, "% of a core in the source"),
        (own, "% rowtide"),
    ];
    let seconds = (0..case.changes.len()).map(median_of).fold(0.0, f64::max);
    Sample { seconds, peak_bytes, figures, ..Sample::default() }
}

/// About 200 bytes a row, as in `orders.sql`.
pub async fn create(world: &World, case: Case, table: u64, rows: u64) {
    let flavor = case.source;
    let hash = |number: &str| flavor.either(format!("md5(({number})::text)"), format!("md5({number})"));
    let part = |from, length| format!("substr({}, {from}, {length})", hash("n"));
    let uuid = format!(
        "concat({}, '-', {}, '-4', {}, '-8', {}, '-', {})",
        part(1, 8),
        part(9, 4),
        part(13, 3),
        part(16, 3),
        part(19, 12)
    );
    let (key_type, key) = match case.key {
        Key::Integer => ("bigint", "n".into()),
        Key::Uuid if flavor == Flavor::MySql => ("char(36)", uuid),
        Key::Uuid => ("uuid", flavor.either(format!("{uuid}::uuid"), uuid)),
        Key::Text => (
            flavor.either("varchar(40) COLLATE \"und-x-icu\"", "varchar(40)"),
            format!("concat(substr('aBcDeFgH', 1 + n % 8, 1), {})", part(1, 23)),
        ),
    };
    let stamp = if case.has_cursor { "updated_at" } else { "seen_at" };
    // Rows in the order of their keys load several times as fast in InnoDB.
    let order = flavor.either("", " ORDER BY 1");
    let create = format!(
        "CREATE TABLE t{table} (id {key_type} PRIMARY KEY, n int NOT NULL, amount int NOT NULL, email varchar(120) NOT NULL,
             note text, {stamp} {} NOT NULL DEFAULT '2025-06-01 00:00:00');
         INSERT INTO t{table} (id, n, amount, email, note)
         SELECT {key}, n, n % 9973, concat('customer', n, '@example.com'), concat({}, {}, {}) FROM {}{order};
         CREATE INDEX t{table}_stamp ON t{table} ({stamp}, id)",
        flavor.instant(6),
        hash("n + 1"),
        hash("n + 2"),
        hash("n + 3"),
        flavor.series(rows),
    );
    world.source.execute(&create).await;
}

pub fn digest(flavor: Flavor, table: u64) -> String {
    let hash = "left(md5(concat_ws('|', id, n, amount, email, note)), 15)";
    let number =
        flavor.either(format!("('x' || {hash})::bit(60)::bigint"), format!("CAST(conv({hash}, 16, 10) AS UNSIGNED)"));
    format!("SELECT count(*), sum({number}) FROM t{table}")
}

impl Load<'_> {
    async fn change(&self) {
        let (table, key) = self.unchanged.borrow_mut().pop().expect("rows enough for this load; raise --rows");
        let sql = match self.case.changes[self.made.replace(self.made.get() + 1) % self.case.changes.len()] {
            Change::Delete => format!("DELETE FROM t{table} WHERE id = '{key}'"),
            Change::Update => format!("UPDATE t{table} SET amount = -1 WHERE id = '{key}'"),
        };
        self.awaited.borrow_mut().insert((table, key), Instant::now());
        self.world.source.execute(&sql).await;
    }

    async fn write(&self, time: Duration) {
        let mut ticks = interval(Duration::from_secs(1) / CHANGES_A_SECOND);
        for _ in 0..time.as_secs() as u32 * CHANGES_A_SECOND {
            self.change().await;
            ticks.tick().await;
        }
    }

    /// The seconds that each change took to show.
    async fn watch(&self, is_over: &Cell<bool>) -> Vec<f64> {
        let mut delays = Vec::new();
        while !(is_over.get() && self.awaited.borrow().is_empty()) {
            let began = Instant::now();
            let mut by_table = BTreeMap::<_, Vec<_>>::new();
            let asked: Vec<_> = self.awaited.borrow().keys().cloned().collect();
            asked.iter().for_each(|(table, key)| by_table.entry(table).or_default().push(format!("'{key}'")));
            let as_before = |(table, keys): (_, Vec<_>)| {
                format!("SELECT {table}, id FROM t{table} WHERE id IN ({}) AND amount >= 0", keys.join(","))
            };
            let query = by_table.into_iter().map(as_before).collect::<Vec<_>>().join(" UNION ALL ");
            if !asked.is_empty() {
                let as_before = BTreeSet::from_iter(self.world.target.lines(&query).await);
                let awaited = &mut *self.awaited.borrow_mut();
                let arrived = asked.iter().filter(|(table, key)| !as_before.contains(&format!("{table}|{key}")));
                delays.extend(arrived.filter_map(|row| awaited.remove(row)).map(|sent| sent.elapsed().as_secs_f64()));
                assert!(awaited.values().all(|sent| sent.elapsed() < GIVE_UP), "a change never arrived");
            }
            sleep((began.elapsed() * 9).max(Duration::from_millis(20))).await;
        }
        delays
    }
}

//! A running `sync` under a steady load: how soon a commit shows, and how many rows are written for it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use tokio::time::{Instant, interval, sleep};

use crate::{
    bed::Bed,
    measure::Sample,
    support::{Flavor, World},
};

const COMMITS_A_SECOND: u64 = 200;
const ROWS_IN_A_COMMIT: u64 = 10;
const LOAD: Duration = Duration::from_secs(20);
const LONG_TRANSACTION: Duration = Duration::from_secs(60);
const SLOW_TRANSACTION: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(5);
/// A prime, so that no row is changed twice before all have been. Two changes that arrived as one would flatter the count of writes.
const STRIDE: u64 = 7_919;

pub struct Load<'a> {
    world: &'a World,
    rows: u64,
    /// This run's changes set `customer_id` to it, less one for each time that they have been through all rows.
    tag: i32,
    pub changes: Cell<u64>,
    /// For each commit that does not show yet: one of its rows as `id|customer_id`, and when it was sent.
    awaited: RefCell<BTreeMap<String, Instant>>,
    pub is_over: Cell<bool>,
}

/// With `slow`, one transaction is open for a minute of the run, beside a series of shorter ones.
pub async fn run(bed: &Bed, slow: bool) -> Sample {
    let world = &bed.world;
    let sync = world.spawn("sync --indexes none --poll 100ms");
    let load = Load::begin(world, bed.rows).await;
    let (changes_before, written_before) = (load.changes.get(), rows_written(bed).await);

    let others = async {
        if slow {
            let series = async {
                for _ in 0..LONG_TRANSACTION.as_secs() / SLOW_TRANSACTION.as_secs() {
                    load.hold_transaction(SLOW_TRANSACTION).await;
                }
            };
            tokio::join!(load.hold_transaction(LONG_TRANSACTION), series);
        }
        sleep(if slow { LOAD / 4 } else { LOAD }).await;
        load.is_over.set(true);
    };
    let began = Instant::now();
    let ((), (), mut delays) = tokio::join!(others, load.write(), load.watch());
    let changes = (load.changes.get() - changes_before) as f64;
    assert!(load.changes.get() <= bed.rows, "the table has too few rows for this load; raise --rows");
    let rate = changes / began.elapsed().as_secs_f64();
    sync.stop().await.succeeds();
    bed.tidy_source().await;

    let written = rows_written(bed).await - written_before;
    assert!(written >= changes, "the target's performance schema does not count every write");
    delays.sort_by(f64::total_cmp);
    let percentile = |n: usize| delays[(delays.len() - 1) * n / 100];
    let figures = vec![
        (percentile(50), "s median"),
        (written / changes, "rows written per change"),
        (rate / 1_000.0, "thousand changes a second"),
    ];
    Sample { seconds: percentile(99), longest_delay: Some(percentile(100)), figures, ..Sample::default() }
}

/// As the target counts them. An upsert counts as an insert, also when it changes nothing.
async fn rows_written(bed: &Bed) -> f64 {
    let count = "SELECT count_insert FROM performance_schema.table_io_waits_summary_by_table
        WHERE object_schema = database() AND object_name = 'orders'";
    bed.world.target.value(count).await.parse().expect("a count")
}

impl<'a> Load<'a> {
    /// Returns once a first change has arrived.
    pub async fn begin(world: &'a World, rows: u64) -> Self {
        let tag = fastrand::i32(-1_000_000_000..0);
        let load =
            Self { world, rows, tag, changes: Cell::new(0), awaited: RefCell::default(), is_over: Cell::new(false) };
        world.source.execute(&load.change(1).1).await;
        world.target.wait_count(&format!("orders WHERE id = 1 AND customer_id = {tag}"), 1).await;
        load
    }

    /// The first of the `rows` rows that are changed next, as it will be, and the statement that changes them.
    fn change(&self, rows: u64) -> (String, String) {
        let first = self.changes.replace(self.changes.get() + rows);
        let tag = self.tag - (first / self.rows) as i32;
        let ids: Vec<_> = (first..first + rows).map(|number| (number * STRIDE % self.rows + 1).to_string()).collect();
        let update =
            format!("UPDATE orders SET customer_id = {tag}, updated_at = now() WHERE id IN ({})", ids.join(","));
        (format!("{}|{tag}", ids[0]), update)
    }

    pub async fn write(&self) {
        let mut ticks = interval(Duration::from_secs(1) / COMMITS_A_SECOND as u32);
        while !self.is_over.get() {
            let (id, update) = self.change(ROWS_IN_A_COMMIT);
            self.awaited.borrow_mut().insert(id, Instant::now());
            self.world.source.execute(&update).await;
            ticks.tick().await;
        }
    }

    async fn hold_transaction(&self, duration: Duration) {
        let (id, update) = self.change(ROWS_IN_A_COMMIT);
        let session = self.world.begin(&update).await;
        sleep(duration).await;
        self.awaited.borrow_mut().insert(id, Instant::now());
        session.execute("COMMIT").await;
    }

    /// The seconds that each commit took to show.
    pub async fn watch(&self) -> Vec<f64> {
        let mut delays = Vec::new();
        let look = async |rows: &[(Instant, String)]| {
            let ids: String = rows.iter().filter_map(|(_, row)| Some(format!(",{}", row.split_once('|')?.0))).collect();
            self.world.target.lines(&format!("SELECT id, customer_id FROM orders WHERE id IN (0{ids})")).await
        };
        loop {
            sleep(LOOK_EVERY).await;
            let mut awaited: Vec<_> = self.awaited.borrow().iter().map(|(row, sent)| (*sent, row.clone())).collect();
            awaited.sort();
            if awaited.is_empty() && self.is_over.get() {
                return delays;
            }
            // There, a look at scattered rows reads most of the table. So it waits until the oldest has come.
            if let Some(oldest) = awaited.first().filter(|_| self.world.flavor == Flavor::ClickHouse)
                && !look(&awaited[..1]).await.contains(&oldest.1)
            {
                awaited.clear();
                sleep(LOOK_EVERY * 4).await;
            }
            for row in if awaited.is_empty() { Vec::new() } else { look(&awaited).await } {
                let sent = self.awaited.borrow_mut().remove(&row);
                delays.extend(sent.map(|sent| sent.elapsed().as_secs_f64()));
            }
            assert!(
                self.awaited.borrow().values().all(|sent| sent.elapsed() < LONG_TRANSACTION),
                "a change never arrived"
            );
        }
    }
}

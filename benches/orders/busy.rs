//! A running `sync`, with default settings, under a stream of inserts while another session waits for a lock.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use tokio::time::{Instant, interval, sleep};

use crate::{
    measure::Sample,
    support::{Flavor, World},
};

const COMMITS_A_SECOND: u64 = 100;
const ROWS_IN_A_COMMIT: u64 = 50;
const SECONDS: u64 = 30;
const LOOK_EVERY: Duration = Duration::from_millis(20);
const LONGEST_DELAY: Duration = Duration::from_secs(120);

// The servers compare, as rows that were loaded into this process would count towards the peak memory of every program
// that it starts later.
const POSTGRES_DIGEST: &str = "
    SELECT count(*), sum(('x' || left(md5(line), 15))::bit(60)::bigint) FROM (
      SELECT concat_ws('|', id, note, to_char(updated_at, 'YYYY-MM-DD HH24:MI:SS.US')) AS line FROM events) printed";
const MYSQL_DIGEST: &str = "
    SELECT count(*), sum(CAST(conv(left(md5(concat_ws('|', id, note, updated_at)), 15), 16, 10) AS UNSIGNED)) FROM events";

/// For each commit that does not show yet: its last row, and when it was sent.
type Awaited = RefCell<BTreeMap<u64, Instant>>;

pub async fn run(source: Flavor) -> Sample {
    let world = World::between(source, source.either(Flavor::MySql, Flavor::Postgres)).await;
    let tables = format!(
        "CREATE TABLE events (id bigint PRIMARY KEY, note varchar(80), updated_at {} NOT NULL DEFAULT CURRENT_TIMESTAMP(6));
         CREATE INDEX by_stamp ON events (updated_at, id);
         INSERT INTO events (id) VALUES (0);
         CREATE TABLE contended (id int PRIMARY KEY);
         INSERT INTO contended VALUES (1)",
        source.instant(6)
    );
    world.source.execute(&tables).await;
    let sync = world.spawn("sync --table events");
    world.target.wait_count("events", 1).await;

    let holder = world.begin("DELETE FROM contended").await;
    let waiter = world.source_session().await;
    waiter.execute(source.either("SET lock_timeout = 0", "SET innodb_lock_wait_timeout = 3600")).await;
    let (awaited, is_over) = (Awaited::default(), Cell::new(false));
    let load = async {
        let measured = tokio::join!(write(&world, &awaited, &is_over), watch(&world, &awaited, &is_over));
        holder.execute("ROLLBACK").await;
        measured
    };
    let ((), (rate, mut delays)) = tokio::join!(waiter.execute("DELETE FROM contended"), load);
    sync.stop().await.succeeds();
    let digest = |flavor: Flavor| flavor.either(POSTGRES_DIGEST, MYSQL_DIGEST);
    assert_eq!(world.source.value(digest(source)).await, world.target.value(digest(world.flavor)).await);

    delays.sort_by(f64::total_cmp);
    let percentile = |n: usize| delays[(delays.len() - 1) * n / 100];
    let figures = vec![(percentile(50), "s median"), (rate / 1_000.0, "thousand inserts a second")];
    Sample { seconds: percentile(99), longest_delay: Some(percentile(100)), figures, ..Sample::default() }
}

/// Returns the rows a second that the source took.
async fn write(world: &World, awaited: &Awaited, is_over: &Cell<bool>) -> f64 {
    let began = Instant::now();
    let mut ticks = interval(Duration::from_secs(1) / COMMITS_A_SECOND as u32);
    let commits = COMMITS_A_SECOND * SECONDS;
    for last in (1..=commits).map(|commit| commit * ROWS_IN_A_COMMIT) {
        ticks.tick().await;
        let rows: Vec<_> = (last - ROWS_IN_A_COMMIT + 1..=last).map(|id| format!("({id}, 'event {id}')")).collect();
        awaited.borrow_mut().insert(last, Instant::now());
        world.source.execute(&format!("INSERT INTO events (id, note) VALUES {}", rows.join(", "))).await;
    }
    is_over.set(true);
    (commits * ROWS_IN_A_COMMIT) as f64 / began.elapsed().as_secs_f64()
}

/// The seconds that each commit took to show.
async fn watch(world: &World, awaited: &Awaited, is_over: &Cell<bool>) -> Vec<f64> {
    let mut delays = Vec::new();
    while !is_over.get() || !awaited.borrow().is_empty() {
        sleep(LOOK_EVERY).await;
        let ids = awaited.borrow().keys().fold("-1".to_owned(), |ids, id| format!("{ids}, {id}"));
        for id in world.target.lines(&format!("SELECT id FROM events WHERE id IN ({ids})")).await {
            let sent = awaited.borrow_mut().remove(&id.parse().expect("a key"));
            delays.extend(sent.map(|sent| sent.elapsed().as_secs_f64()));
        }
        assert!(awaited.borrow().values().all(|sent| sent.elapsed() < LONGEST_DELAY), "an insert never arrived");
    }
    delays
}

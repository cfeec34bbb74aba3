//! `--capture log` on a table with no cursor: what it costs while idle, how soon a commit shows, and a huge transaction.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use tokio::time::{Instant, interval, sleep};

use crate::{
    cpu::{peak_bytes, percent_for_user, percent_of_a_core},
    measure::{self, Sample},
    support::{Flavor, World},
    unstamped::{self, Case, Key, Size},
};

const COMMITS_A_SECOND: u64 = 200;
const ROWS_IN_A_COMMIT: u64 = 10;
const LOAD: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(5);
/// A prime, so that no row is changed twice.
const STRIDE: u64 = 7_919;
const FLAGS: &str = "--capture log --indexes none";

/// For each commit that does not show yet: one of its rows, whether that is deleted, and when it was sent.
type Awaited = RefCell<BTreeMap<u64, (bool, Instant)>>;

pub async fn live(source: Flavor, rows: u64) -> Sample {
    let world = World::between(source, source.either(Flavor::MySql, Flavor::Postgres)).await;
    let case = Case { source, key: Key::Integer, has_cursor: false, changes: &[], size: Size::Whole };
    unstamped::create(&world, case, 0, rows).await;
    prepare(&world, &["OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"]).await;
    measure::rowtide(world.rowtide(&format!("backfill {FLAGS}")));
    let sync = world.spawn(&format!("sync {FLAGS}"));
    sleep(IDLE / 6).await;

    let mut own = [0.0];
    let rest = async { own = percent_of_a_core([sync.id().cast_signed()], sleep(IDLE)).await };
    let idle = percent_for_user(source, &world.source, &world.name, rest).await;
    let (awaited, is_over) = (Awaited::default(), Cell::new(false));
    let (rate, mut delays) = tokio::join!(write(&world, rows, &awaited, &is_over), watch(&world, &awaited, &is_over));
    let peak_bytes = Some(peak_bytes(sync.id().cast_signed()));
    world.run(&format!("sync --once {FLAGS}")).await.succeeds();
    sync.stop().await.succeeds().never_mentions("other ways").never_mentions("comparing");
    let digest = |flavor| unstamped::digest(flavor, 0);
    assert_eq!(world.source.value(&digest(source)).await, world.target.value(&digest(world.flavor)).await);
    set_gtid_mode(&world, &["ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF"]).await;

    delays.sort_by(f64::total_cmp);
    let percentile = |n: usize| delays[(delays.len() - 1) * n / 100];
    let figures = vec![
        (percentile(50) * 1_000.0, "ms median"),
        (percentile(99) * 1_000.0, "ms p99"),
        (rate / 1_000.0, "thousand changes a second"),
        (idle, "% of a core in the idle source"),
        (own[0], "% idle rowtide"),
    ];
    Sample { seconds: percentile(99), longest_delay: Some(percentile(100)), peak_bytes, figures, ..Sample::default() }
}

/// One transaction updates every row of a narrow table. `flags` are those of the `sync` that follows it.
pub async fn huge_transaction(rows: u64, capture: &str, flags: &str) -> Sample {
    let world = World::new().await;
    let table = "CREATE TABLE counts (id bigint PRIMARY KEY, n int NOT NULL)";
    world.source.execute(&format!("{table}; INSERT INTO counts SELECT generate_series(1, {rows}), 0")).await;
    prepare(&world, &[]).await;
    let backfill = measure::rowtide(world.rowtide(&format!("backfill --indexes none --capture {capture}")));
    let sync = format!("sync --once --indexes none --capture {capture} {flags}");
    world.source.execute("UPDATE counts SET n = id % 1000 + 1").await;
    let sample = measure::rowtide(world.rowtide(&sync));
    let digest = "SELECT count(*), sum(n * id) FROM counts";
    assert_eq!(world.source.value(digest).await, world.target.value(digest).await);
    let memory = |sample: &Sample| sample.peak_bytes.unwrap_or_default() as f64;
    Sample { figures: vec![(memory(&sample) / memory(&backfill), "× the backfill's memory")], ..sample }
}

pub async fn prepare(world: &World, gtid_modes: &[&str]) {
    set_gtid_mode(world, gtid_modes).await;
    world.set_up_log().await;
    if world.source_flavor == Flavor::Postgres {
        world.source.execute("VACUUM (FREEZE, ANALYZE)").await;
        world.source.execute("CHECKPOINT").await;
    }
}

/// The other scenarios have MySQL's default, which is off.
pub async fn set_gtid_mode(world: &World, steps: &[&str]) {
    for step in steps.iter().filter(|_| world.source_flavor == Flavor::MySql) {
        world.source.execute(&format!("SET GLOBAL enforce_gtid_consistency = ON; SET GLOBAL gtid_mode = {step}")).await;
    }
}

/// Commits insert, update and delete in turn. Gives the changes in a second.
async fn write(world: &World, rows: u64, awaited: &Awaited, is_over: &Cell<bool>) -> f64 {
    let (began, commits) = (Instant::now(), COMMITS_A_SECOND * LOAD.as_secs());
    assert!(commits * ROWS_IN_A_COMMIT <= rows, "the table has too few rows for this load; raise --rows");
    let mut ticks = interval(Duration::from_secs(1) / COMMITS_A_SECOND as u32);
    for commit in 0..commits {
        ticks.tick().await;
        let id = |number: u64| if commit % 3 == 0 { rows + 1 + number } else { number * STRIDE % rows + 1 };
        let ids: Vec<_> = (0..ROWS_IN_A_COMMIT).map(|row| id(commit * ROWS_IN_A_COMMIT + row)).collect();
        let list = |item: fn(&u64) -> String| ids.iter().map(item).collect::<Vec<_>>().join(", ");
        let change = match commit % 3 {
            0 => format!("INSERT INTO t0 (id, n, amount, email) VALUES {}", list(|id| format!("({id}, 0, -1, 'new')"))),
            1 => format!("UPDATE t0 SET amount = -1 WHERE id IN ({})", list(u64::to_string)),
            _ => format!("DELETE FROM t0 WHERE id IN ({})", list(u64::to_string)),
        };
        awaited.borrow_mut().insert(ids[0], (commit % 3 == 2, Instant::now()));
        world.source.execute(&change).await;
    }
    is_over.set(true);
    (commits * ROWS_IN_A_COMMIT) as f64 / began.elapsed().as_secs_f64()
}

/// The seconds that each commit took to show.
async fn watch(world: &World, awaited: &Awaited, is_over: &Cell<bool>) -> Vec<f64> {
    let mut delays = Vec::new();
    while !is_over.get() || !awaited.borrow().is_empty() {
        sleep(LOOK_EVERY).await;
        let asked = awaited.borrow().clone();
        let ids = asked.keys().fold("0".to_owned(), |ids, id| format!("{ids}, {id}"));
        let found =
            world.target.lines(&format!("SELECT id, greatest(least(amount, 0), -1) FROM t0 WHERE id IN ({ids})")).await;
        for (id, (is_deleted, sent)) in asked {
            let is_found = found.contains(&format!("{id}|{}", if is_deleted { 0 } else { -1 }));
            if is_found != is_deleted {
                delays.push(sent.elapsed().as_secs_f64());
                awaited.borrow_mut().remove(&id);
            }
            assert!(sent.elapsed() < IDLE, "a change never arrived");
        }
    }
    delays
}

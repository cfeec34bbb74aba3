//! `sync --consistent` on ten tables with no cursor: how soon a commit shows, and what the rounds cost the source.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    time::Duration,
};

use tokio::time::{Instant, interval, sleep};

use crate::{
    change_log,
    cpu::{peak_bytes, percent_for_user},
    measure::{self, Sample},
    support::{Flavor, World},
    unstamped::{self, Case, Key, Size},
};

const TABLES: u64 = 10;
const COMMITS_A_SECOND: u64 = 500;
const LOAD: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// A prime, so that the changed rows are spread over each table.
const STRIDE: u64 = 7_919;

/// When each commit that does not show yet was sent.
type Awaited = RefCell<VecDeque<Instant>>;

/// `rows` are those of all tables together.
pub async fn live(rows: u64, flags: &str) -> Sample {
    let (world, rows) = (World::new().await, rows / TABLES);
    let case = Case { source: Flavor::Postgres, key: Key::Integer, has_cursor: false, changes: &[], size: Size::Whole };
    for table in 0..TABLES {
        unstamped::create(&world, case, table, rows).await;
    }
    world.source.execute("UPDATE t0 SET n = 0 WHERE id = 1").await;
    change_log::prepare(&world, &[]).await;
    let command = format!("sync --consistent --indexes none {flags}");
    measure::rowtide(world.rowtide(&format!("{command} --once")));
    let mut sync = world.spawn(&command);
    sync.wait_for_log("the group is consistent").await;

    let idle = percent_for_user(Flavor::Postgres, &world.source, &world.name, sleep(IDLE)).await;
    let (awaited, is_over, mut measured) = (Awaited::default(), Cell::new(false), (0.0, Vec::new()));
    let rounds =
        async || world.target.value("SELECT rounds FROM _rowtide_groups").await.parse::<f64>().expect("a count");
    let rounds_before = rounds().await;
    let load =
        async { measured = tokio::join!(write(&world, rows, &awaited, &is_over), watch(&world, &awaited, &is_over)) };
    let busy = percent_for_user(Flavor::Postgres, &world.source, &world.name, load).await;
    let rounds = (rounds().await - rounds_before) / LOAD.as_secs_f64();
    let peak_bytes = Some(peak_bytes(sync.id().cast_signed()));
    sync.stop().await.succeeds().never_mentions("other ways");
    for table in 0..TABLES {
        let digest = |flavor| unstamped::digest(flavor, table);
        assert_eq!(
            world.source.value(&digest(Flavor::Postgres)).await,
            world.target.value(&digest(world.flavor)).await
        );
    }

    let (rate, mut delays) = measured;
    delays.sort_by(f64::total_cmp);
    let percentile = |n: usize| delays[(delays.len() - 1) * n / 100];
    let figures = vec![
        (percentile(50), "s median"),
        (rate, "commits a second"),
        (rounds, "rounds a second"),
        (busy, "% of a core in the source"),
        (idle, "% in the idle source"),
    ];
    Sample { seconds: percentile(99), longest_delay: Some(percentile(100)), peak_bytes, figures, ..Sample::default() }
}

/// Each commit moves an amount from one table to another, and counts itself in a row of `t0`. One in ten instead
/// deletes a row in the one, and inserts a row into the other. Gives the commits in a second.
async fn write(world: &World, rows: u64, awaited: &Awaited, is_over: &Cell<bool>) -> f64 {
    let (began, commits) = (Instant::now(), COMMITS_A_SECOND * LOAD.as_secs());
    let (session, mut random) = (world.source_session().await, fastrand::Rng::with_seed(1));
    let mut ticks = interval(Duration::from_secs(1) / COMMITS_A_SECOND as u32);
    for commit in 1..=commits {
        ticks.tick().await;
        let [from, to] = [(); 2].map(|()| random.u64(..TABLES));
        let id = commit * STRIDE % (rows - 1) + 2;
        let changes = if commit % 10 == 0 {
            let insert = format!("INSERT INTO t{to} (id, n, amount, email) VALUES ({}, 0, 0, 'new')", rows + commit);
            format!("DELETE FROM t{from} WHERE id = {id}; {insert}")
        } else {
            format!(
                "UPDATE t{from} SET amount = amount - 1 WHERE id = {id}; UPDATE t{to} SET amount = amount + 1 WHERE id = {id}"
            )
        };
        awaited.borrow_mut().push_back(Instant::now());
        session.execute(&format!("{changes}; UPDATE t0 SET n = {commit} WHERE id = 1")).await;
    }
    is_over.set(true);
    commits as f64 / began.elapsed().as_secs_f64()
}

/// The seconds that each commit took to show.
async fn watch(world: &World, awaited: &Awaited, is_over: &Cell<bool>) -> Vec<f64> {
    let mut delays = Vec::new();
    while !is_over.get() || !awaited.borrow().is_empty() {
        sleep(LOOK_EVERY).await;
        let shown: usize = world.target.value("SELECT n FROM t0 WHERE id = 1").await.parse().expect("a count");
        let awaited = &mut *awaited.borrow_mut();
        delays.extend(awaited.drain(..shown - delays.len()).map(|sent| sent.elapsed().as_secs_f64()));
        assert!(awaited.front().is_none_or(|sent| sent.elapsed() < 4 * LOAD), "a commit never arrived");
    }
    delays
}

//! What many idle tables cost, and how soon a change in one of them shows.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    cpu::{peak_bytes, percent_of_a_core, server},
    measure::{self, Sample},
    support::World,
};

/// Until the work of starting, in rowtide and in the servers, has died down.
const SETTLE_PER_TABLE: Duration = Duration::from_millis(40);
/// Covers a round of storing every offset. Rarer chores are spread evenly, so they count at their usual rate.
const MEASURE_PER_TABLE: Duration = Duration::from_millis(60);
const LEAST_MEASURE: Duration = Duration::from_secs(120);
const BESIDE_COMMITS: Duration = Duration::from_secs(60);
const CHANGES: usize = 10;

pub async fn run(tables: u32, flags: &str) -> Sample {
    let world = World::new().await;
    for n in 0..tables {
        let create = format!(
            "CREATE TABLE t{n} (id bigint PRIMARY KEY, note text, updated_at timestamptz NOT NULL DEFAULT now());
             CREATE INDEX ON t{n} (updated_at, id);
             INSERT INTO t{n} SELECT generate_series(1, 20), 'first', now() - interval '1 hour'"
        );
        world.source.execute(&create).await;
    }
    world.source.execute("VACUUM ANALYZE").await;
    world.source.execute("CHECKPOINT").await;
    let first_copy = measure::rowtide(world.rowtide(&format!("sync --once {flags}"))).seconds;
    write_out_dirty_pages(&world).await;
    let sync = world.spawn(&format!("sync {flags}"));
    // By its name, this table is the last to be opened.
    let last = (0..tables).max_by_key(u32::to_string).expect("a table");
    let first_change = delay_of_change(&world, last, "early").await;
    sleep(SETTLE_PER_TABLE * tables).await;

    let processes = [
        sync.id().cast_signed(),
        server(world.source_flavor, &world.source).await,
        server(world.flavor, &world.target).await,
    ];
    let [own, source, target] =
        percent_of_a_core(processes, sleep(LEAST_MEASURE.max(MEASURE_PER_TABLE * tables))).await;
    world.source.execute("CREATE SCHEMA unsynced; CREATE TABLE unsynced.log (at timestamptz)").await;
    let commit_elsewhere = async {
        for _ in 0..BESIDE_COMMITS.as_secs() {
            world.source.execute("INSERT INTO unsynced.log VALUES (now())").await;
            sleep(Duration::from_secs(1)).await;
        }
    };
    let beside_commits = percent_of_a_core(processes, commit_elsewhere).await.iter().sum();

    let mut delays = Vec::new();
    for n in fastrand::choose_multiple(0..tables, CHANGES) {
        sleep(Duration::from_millis(fastrand::u64(..1_500))).await;
        delays.push(delay_of_change(&world, n, "second").await);
    }
    let peak_bytes = Some(peak_bytes(sync.id().cast_signed()));
    sync.stop().await.succeeds();
    for n in 0..tables {
        world.assert_equal(&format!("t{n}")).await;
    }
    let figures = vec![
        (own + source + target, "% of a core in all"),
        (own, "% rowtide"),
        (source, "% PostgreSQL"),
        (target, "% MySQL"),
        (beside_commits, "% in all if the source commits elsewhere"),
        (first_change, "s for the first change after a start"),
        (first_copy, "s for the first copy"),
    ];
    delays.sort_by(f64::total_cmp);
    Sample {
        seconds: delays[CHANGES / 2],
        longest_delay: delays.last().copied(),
        figures,
        peak_bytes,
        cpu_seconds: None,
    }
}

async fn delay_of_change(world: &World, table: u32, note: &str) -> f64 {
    let sent = Instant::now();
    world.source.execute(&format!("UPDATE t{table} SET note = '{note}', updated_at = now() WHERE id = 1")).await;
    world.target.wait_count(&format!("t{table} WHERE note = '{note}'"), 1).await;
    sent.elapsed().as_secs_f64()
}

/// MySQL would otherwise still be writing what earlier scenarios left in its buffer pool.
async fn write_out_dirty_pages(world: &World) {
    let usual = world.target.value("SELECT @@innodb_max_dirty_pages_pct").await;
    let limit = |percent: &str| format!("SET GLOBAL innodb_max_dirty_pages_pct = {percent}");
    let low_mark = world.target.value("SELECT @@innodb_max_dirty_pages_pct_lwm").await;
    world.target.execute(&limit("0")).await;
    let dirty = "performance_schema.global_status WHERE variable_name = 'Innodb_buffer_pool_pages_dirty' AND variable_value > 0";
    world.target.wait_count(dirty, 0).await;
    world.target.execute(&format!("{}; SET GLOBAL innodb_max_dirty_pages_pct_lwm = {low_mark}", limit(&usual))).await;
}

//! What hundreds of idle tables cost, and how soon a change in one of them shows.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    cpu::{percent_of_a_core, server},
    measure::Sample,
    support::World,
};

const TABLES: u64 = 500;
/// Until the work of starting, in rowtide and in the servers, has died down.
const SETTLE: Duration = Duration::from_secs(20);
/// Covers two rounds of storing every offset. Rarer chores are spread evenly, so they count at their usual rate.
const MEASURE: Duration = Duration::from_secs(120);
const CHANGES: usize = 10;

pub async fn run() -> Sample {
    let world = World::new().await;
    for n in 0..TABLES {
        let create = format!(
            "CREATE TABLE t{n} (id bigint PRIMARY KEY, note text, updated_at timestamptz NOT NULL DEFAULT now());
             CREATE INDEX ON t{n} (updated_at, id);
             INSERT INTO t{n} SELECT generate_series(1, 20), 'first'"
        );
        world.source.execute(&create).await;
    }
    world.source.execute("VACUUM ANALYZE").await;
    world.source.execute("CHECKPOINT").await;
    let flags = "--deletes off --compare-every off";
    world.run(&format!("sync --once {flags}")).await.succeeds();
    write_out_dirty_pages(&world).await;
    let sync = world.spawn(&format!("sync {flags}"));
    sleep(SETTLE).await;

    let processes = [
        sync.id().cast_signed(),
        server(world.source_flavor, &world.source).await,
        server(world.flavor, &world.target).await,
    ];
    let [own, source, target] = percent_of_a_core(processes, sleep(MEASURE)).await;
    world.source.execute("CREATE SCHEMA unsynced; CREATE TABLE unsynced.log (at timestamptz)").await;
    let commit_elsewhere = async {
        for _ in 0..MEASURE.as_secs() / 2 {
            world.source.execute("INSERT INTO unsynced.log VALUES (now())").await;
            sleep(Duration::from_secs(1)).await;
        }
    };
    let beside_commits = percent_of_a_core(processes, commit_elsewhere).await.iter().sum();

    let mut delays = Vec::new();
    for n in fastrand::choose_multiple(0..TABLES, CHANGES) {
        sleep(Duration::from_millis(fastrand::u64(..1_500))).await;
        let sent = Instant::now();
        world.source.execute(&format!("UPDATE t{n} SET note = 'second', updated_at = now() WHERE id = 1")).await;
        world.target.wait_count(&format!("t{n} WHERE note = 'second'"), 1).await;
        delays.push(sent.elapsed().as_secs_f64());
    }
    sync.stop().await.succeeds();
    for n in 0..TABLES {
        world.assert_equal(&format!("t{n}")).await;
    }
    let figures = vec![
        (own + source + target, "% of a core in all"),
        (own, "% rowtide"),
        (source, "% PostgreSQL"),
        (target, "% MySQL"),
        (beside_commits, "% in all if the source commits elsewhere"),
    ];
    delays.sort_by(f64::total_cmp);
    Sample { seconds: delays[CHANGES / 2], longest_delay: delays.last().copied(), figures, ..Sample::default() }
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

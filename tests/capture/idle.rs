//! Many idle tables, which share one probe and sit polls out.

use crate::items::{CAPTURE_ONLY, outlast_the_lag};
use crate::support::{Flavor, Process, World, on_every_server};

on_every_server!(a_slow_commit_to_an_idle_table_arrives, a_locked_or_dropped_table_holds_up_no_idle_one);

const TABLES: usize = 8;

async fn create_tables(world: &World, tables: usize) {
    let instant = world.source_flavor.instant(6);
    for n in 0..tables {
        let create = format!(
            "CREATE TABLE t{n} (id int PRIMARY KEY, note varchar(20), updated_at {instant} NOT NULL DEFAULT \
             CURRENT_TIMESTAMP(6));
             CREATE INDEX t{n}_cursor ON t{n} (updated_at, id);
             INSERT INTO t{n} (id, note) VALUES (1, 'first')"
        );
        world.source.execute(&create).await;
    }
}

/// The poll is so short that these few tables count as many.
async fn idle_sync(world: &World) -> Process {
    create_tables(world, TABLES).await;
    world.run("sync --once").await.succeeds();
    let mut sync = world.spawn(&format!("sync {CAPTURE_ONLY} --poll 20ms --log-level trace"));
    sync.wait_for_log(&format!("probed idle tables tables={TABLES}")).await;
    sync
}

fn change(table: usize) -> String {
    format!("UPDATE t{table} SET note = 'second', updated_at = CURRENT_TIMESTAMP(6)")
}

async fn a_slow_commit_to_an_idle_table_arrives(world: World) {
    let sync = idle_sync(&world).await;
    let slow = world.begin(&change(0)).await;
    for table in 1..=2 {
        outlast_the_lag().await;
        world.source.execute(&change(table)).await;
        world.wait_equal(&format!("t{table}")).await;
    }

    slow.execute("COMMIT").await;

    world.wait_equal("t0").await;
    sync.stop().await.succeeds();
}

async fn a_locked_or_dropped_table_holds_up_no_idle_one(world: World) {
    let mut sync = idle_sync(&world).await;
    let lock = world.begin(world.source_flavor.either("LOCK TABLE t0", "LOCK TABLES t0 WRITE")).await;
    world.source.execute(&change(1)).await;
    sync.wait_for_log("a probe of idle tables failed").await;
    world.wait_equal("t1").await;

    world.source.execute(&format!("DROP TABLE t2; {}", change(3))).await;
    world.wait_equal("t3").await;

    lock.execute(&format!("{}; {}", change(0), world.source_flavor.either("COMMIT", "UNLOCK TABLES"))).await;
    world.wait_equal("t0").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn among_many_tables_one_that_has_changed_is_opened_out_of_turn() {
    let world = World::on(Flavor::Postgres).await;
    create_tables(&world, 50).await;
    world.run("sync --once").await.succeeds();
    world.source.execute(&format!("{}; DELETE FROM t8", change(9))).await;

    let sync = world.spawn("sync --log-level debug");

    world.wait_equal("t9").await;
    world.wait_equal("t8").await;
    let log = sync.log();
    let out_of_turn: Vec<_> = log.lines().filter(|line| line.contains("out of turn")).collect();
    // A counter that lags can bring another one forward too.
    assert!(out_of_turn.len() <= 2 && out_of_turn.iter().any(|line| line.contains("public.t9")), "{out_of_turn:?}");
    sync.stop().await.succeeds();
}

//! Processes that are killed or frozen.

use super::{change, change_and_await, create_items};
use crate::items::{CAPTURE_ONLY, more_items_than};
use crate::support::{Proxy, Signal, World, eventually, on_pairs};

#[tokio::test]
async fn three_workers_finish_a_backfill_although_one_is_killed_and_one_frozen() {
    let world = World::new().await;
    world.config("lease = '3s'");
    create_items(&world, 40_000).await;
    let mut workers = Vec::new();
    for holders in 1..=2 {
        workers.push(world.spawn("backfill --workers 1 --max-rows-per-second 50"));
        world.target.wait_count("(SELECT DISTINCT owner FROM _rowtide_ranges WHERE copied > 0) holders", holders).await;
    }
    let (mut frozen, killed) = (workers.remove(0), workers.remove(0));
    let survivor = world.spawn("backfill");
    frozen.signal(Signal::STOP);
    let _killed = killed.kill().await;

    survivor.wait().await.succeeds();
    world.assert_equal("items").await;

    // What the frozen one had read is out of date when it wakes.
    world.source.execute("UPDATE items SET note = 'second', updated_at = now() WHERE id <= 2000").await;
    world.run(&format!("sync --once {CAPTURE_ONLY}")).await.succeeds();
    frozen.signal(Signal::CONT);
    frozen.wait().await.succeeds();
    world.assert_equal("items").await;
}

on_pairs!(
    a_worker_frozen_in_mid_write_frees_its_locks_and_changes_nothing_when_it_wakes,
    mysql: Postgres -> MySql,
    postgres: Postgres -> Postgres,
);

async fn a_worker_frozen_in_mid_write_frees_its_locks_and_changes_nothing_when_it_wakes(world: World) {
    world.config("lease = '3s'");
    create_items(&world, 2).await;
    world.run("sync --once").await.succeeds();
    let (source, arguments) = (Proxy::to(&world.source_url).await, format!("sync {CAPTURE_ONLY}"));
    let rival = world.target_session().await;
    rival.execute("BEGIN; SELECT id FROM items WHERE id = 2 FOR UPDATE").await;
    world.source.execute("UPDATE items SET note = 'second', updated_at = now()").await;
    let mut frozen = world.rowtide(&arguments).source(&source.url).spawn();
    let first_row = "SELECT 1 FROM items WHERE id = 1 FOR UPDATE SKIP LOCKED";
    eventually("rowtide has locked the first row", async || world.target.lines(first_row).await.is_empty()).await;
    frozen.signal(Signal::STOP);
    rival.execute("ROLLBACK").await;

    let successor = world.spawn(&arguments);
    change_and_await(&world, 1, "third").await;
    world.target.execute("ALTER TABLE items ADD own int").await;
    successor.stop().await.succeeds();
    let offset = async || world.run("status --json").await.succeeds().json()["tables"][0]["offset"].clone();
    let before = offset().await;

    // Without its source it has only what it knew before.
    source.go_down();
    frozen.signal(Signal::CONT);
    frozen.wait_for_log("silent for longer than its lease").await;
    frozen.stop().await.succeeds();
    assert!(before.is_string() && offset().await == before);
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_restart_after_a_kill_does_not_wait_out_its_lease() {
    let world = World::new().await;
    world.config("lease = '1h'");
    create_items(&world, 2).await;
    let killed = world.spawn("sync");
    more_items_than(&world, 1).await;
    let _killed = killed.kill().await;

    world.source.execute(&change(1, "second")).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("items").await;
}

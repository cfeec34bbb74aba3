//! Two processes on one pipeline.

use crate::items::{CAPTURE_ONLY, create_items, more_items_than, synced_items};
use crate::support::{Invocation, Process, Proxy, World};

/// Starts a `sync`, and returns once it has captured a new row.
async fn holding(world: &World, sync: Invocation) -> Process {
    let sync = sync.spawn();
    insert_and_await(world).await;
    sync
}

async fn insert_and_await(world: &World) {
    world.source.execute("INSERT INTO items SELECT max(id) + 1, 'new' FROM items").await;
    world.wait_equal("items").await;
}

#[tokio::test]
async fn a_second_sync_stands_by_and_takes_over_from_a_killed_one() {
    let world = World::new().await;
    synced_items(&world, 1).await;
    let source = Proxy::to(&world.source_url).await;
    let arguments = format!("sync {CAPTURE_ONLY}");
    let first = holding(&world, world.rowtide(&arguments).source(&source.url)).await;
    let mut second = world.spawn(&arguments);
    second.wait_for_log("standing by").await;

    // The holder cannot read now, and keeps its lease through two renewals. Nobody else may capture.
    source.go_down();
    world.source.execute("INSERT INTO items VALUES (10, 'waits')").await;
    let renewals = world.target.value("SELECT MAX(renewals) + 2 FROM _rowtide_workers").await;
    world
        .target
        .wait_count(&format!("(SELECT 1 FROM _rowtide_workers WHERE renewals >= {renewals} LIMIT 1) renewed"), 1)
        .await;
    assert_eq!(world.target.count("items").await, 2);

    let _killed = first.kill().await;
    world.wait_equal("items").await;
    second.stop().await.succeeds();
}

#[tokio::test]
async fn a_holder_that_is_cut_off_loses_its_lease_and_writes_nothing_old_when_it_is_back() {
    let world = World::new().await;
    world.config("lease = '3s'");
    synced_items(&world, 1).await;
    let target = Proxy::to(&world.target_url).await;
    let arguments = format!("sync {CAPTURE_ONLY}");
    let mut first = holding(&world, world.rowtide(&arguments).target(&target.url)).await;

    target.go_down();
    world.source.execute("UPDATE items SET note = 'second', updated_at = now()").await;
    let second = holding(&world, world.rowtide(&arguments)).await;
    world.source.execute("UPDATE items SET note = 'third', updated_at = now()").await;
    world.wait_equal("items").await;
    target.restore();

    first.wait_for_log("standing by").await;
    world.assert_equal("items").await;
    second.stop().await.succeeds();
    insert_and_await(&world).await;
    first.stop().await.succeeds();
}

#[tokio::test]
async fn a_single_run_beside_a_sync_returns_once_that_has_caught_up_with_deletes() {
    let world = World::new().await;
    world.config("[defaults]\nsweep_every = '1h'");
    synced_items(&world, 10).await;
    let sync = holding(&world, world.rowtide("sync")).await;

    world.source.execute("DELETE FROM items WHERE id = 5; INSERT INTO items VALUES (20, 'new')").await;
    world.run("sync --once").await.succeeds();

    world.assert_equal("items").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_single_run_beside_another_is_refused() {
    let world = World::new().await;
    create_items(&world, 10_000).await;
    let first = world.spawn("sync --once --max-rows-per-second 20");
    more_items_than(&world, 0).await;

    world.run("sync --once").await.exits_with(1).logs("held by another");

    first.stop().await.exits_with(1);
}

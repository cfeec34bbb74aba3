//! The first copy: resumed, shared, and raced by writers.

use crate::items::{CAPTURE_ONLY, create_items, more_items_than, synced_items, versions};
use crate::support::{Signal, World, on_both_targets};

on_both_targets!(an_interrupted_backfill_resumes_without_copying_a_row_twice);

async fn an_interrupted_backfill_resumes_without_copying_a_row_twice(world: World) {
    create_items(&world, 25_000).await;
    let mut backfill = world.spawn("backfill --max-rows-per-second 500");
    more_items_than(&world, 200).await;
    backfill.signal(Signal::INT);
    backfill.wait().await.exits_with(1);
    let before = versions(&world, "items").await;

    world.run("backfill").await.succeeds();

    let after = versions(&world, "items").await;
    assert!(before.len() < after.len() && before.iter().all(|(id, version)| after[id] == *version));
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_killed_backfill_copies_again_only_the_pages_that_were_in_flight() {
    let world = World::new().await;
    create_items(&world, 10_000).await;
    let backfill = world.spawn("backfill --batch-rows 20 --max-rows-per-second 300");
    more_items_than(&world, 200).await;
    let _killed = backfill.kill().await;
    let before = versions(&world, "items").await;

    world.run("backfill").await.succeeds();

    let after = versions(&world, "items").await;
    let again = before.iter().filter(|(id, version)| after[id] != **version).count();
    assert!(before.len() < after.len() && again <= 40, "{again} of {} rows were copied again", before.len());
    world.assert_equal("items").await;
}

#[tokio::test]
async fn ranges_hold_equal_numbers_of_rows_and_a_second_process_takes_the_free_ones() {
    let world = World::new().await;
    create_items(&world, 0).await;
    // Sparse keys, of which ranges of equal width would hold very different numbers.
    world
        .source
        .execute("INSERT INTO items SELECT n * n, 'first', '2020-01-01' FROM generate_series(1, 40000) n")
        .await;
    let slow = world.spawn("backfill --workers 1 --max-rows-per-second 20");
    more_items_than(&world, 0).await;

    let helper = world.spawn("backfill");
    world.target.wait_count("items WHERE id > 10000 * 10000", 30_000).await;
    assert!(world.target.count("items").await < 40_000, "the first range is still the slow process's");
    let _killed = slow.kill().await;

    helper.wait().await.succeeds();
    assert_eq!(world.target.count("items").await, 40_000);
}

#[tokio::test]
async fn changes_arrive_while_the_backfill_is_still_running() {
    let world = World::new().await;
    create_items(&world, 9_000).await;
    let sync = world.spawn(&format!("sync {CAPTURE_ONLY} --max-rows-per-second 50"));
    more_items_than(&world, 0).await;

    let changes = "UPDATE items SET note = 'new', updated_at = now() WHERE id IN (1, 9000); INSERT INTO items VALUES (9001, 'new')";
    world.source.execute(changes).await;
    world.target.wait_count("items WHERE note = 'new'", 3).await;

    assert!(world.target.count("items").await < 9_000);
    sync.stop().await.succeeds();
    world.run("backfill").await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_restart_copies_again_without_emptying_the_target() {
    let world = World::new().await;
    synced_items(&world, 3).await;
    world.target.execute("ALTER TABLE items ADD own text; UPDATE items SET note = 'damaged', own = 'kept'").await;

    world.run("backfill --restart").await.succeeds();

    world.assert_equal("items").await;
    assert_eq!(world.target.count("items WHERE own = 'kept'").await, 3);
}

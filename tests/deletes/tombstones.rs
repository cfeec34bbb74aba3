//! An upsert that was read before a delete, and written after it.

use crate::items::{held_up_replay, synced_items};
use crate::support::{World, on_both_targets};

on_both_targets!(
    an_old_upsert_brings_back_neither_a_deleted_nor_a_changed_key,
    nor_does_it_once_the_tombstones_are_purged,
);

async fn an_old_upsert_brings_back_neither_a_deleted_nor_a_changed_key(world: World) {
    delete_before_an_old_upsert_lands(&world, 2).await;
}

async fn nor_does_it_once_the_tombstones_are_purged(world: World) {
    world.config("[tables.items]\ntombstone_retention = '1ms'");
    delete_before_an_old_upsert_lands(&world, 0).await;
}

async fn delete_before_an_old_upsert_lands(world: &World, tombstones: u64) {
    synced_items(world, 10).await;
    let (replay, target) = held_up_replay(world).await;
    world
        .source
        .execute("DELETE FROM items WHERE id = 4; UPDATE items SET id = 50, updated_at = now() WHERE id = 5")
        .await;
    // The second run purges what the first left.
    for _ in 0..2 {
        world.run("sync --once").await.succeeds();
    }
    assert_eq!(world.target.count("_rowtide_tombstones").await, tombstones);

    target.restore();
    replay.wait().await.succeeds();
    world.assert_equal("items").await;

    world.source.execute("INSERT INTO items VALUES (4, 'back')").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("items").await;
}

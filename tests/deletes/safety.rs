//! What a sweep must not remove.

use crate::items::{create_items, synced_items};
use crate::support::{Difference, World};

#[tokio::test]
async fn rows_that_rowtide_did_not_write_are_kept() {
    let world = World::new().await;
    synced_items(&world, 3).await;
    world.target.execute("INSERT INTO items (id, note, updated_at) VALUES (9, 'theirs', NOW())").await;
    world.source.execute("DELETE FROM items WHERE id = 2").await;

    for arguments in ["sync --once", "sync --once --compare-every 1ms"] {
        world.run(arguments).await.succeeds();
        assert_eq!(world.differences("items").await, [Difference::Extra { key: "9".into() }]);
    }
}

#[tokio::test]
async fn a_parked_row_is_cleared_when_its_key_is_gone() {
    let world = World::new().await;
    create_items(&world, 3).await;
    world.source.execute("ALTER TABLE items ADD score float8; UPDATE items SET score = 'NaN' WHERE id = 2").await;
    world.run("sync --once").await.exits_with(3);

    world.source.execute("DELETE FROM items WHERE id = 2").await;

    world.run("sync --once").await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn removing_most_of_a_large_table_needs_a_flag() {
    let world = World::new().await;
    // More deleted rows than a sweep keeps in memory.
    synced_items(&world, 21_000).await;
    world.source.execute("DELETE FROM items WHERE id > 10").await;

    for arguments in ["sync --once", "sync --once --compare-every 1ms", "verify --repair"] {
        world.run(arguments).await.exits_with(3).prints("--allow-mass-delete");
        assert_eq!(world.target.count("items").await, 21_000);
    }

    world.run("sync --once --allow-mass-delete").await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn half_of_a_large_table_and_all_of_a_small_one_go_unasked() {
    let world = World::new().await;
    synced_items(&world, 1_200).await;
    for delete in ["DELETE FROM items WHERE id % 2 = 0", "TRUNCATE items"] {
        world.source.execute(delete).await;
        world.run("sync --once").await.succeeds();
        world.assert_equal("items").await;
    }
}

#[tokio::test]
async fn a_source_that_is_truncated_late_in_a_comparison_is_noticed() {
    let world = World::new().await;
    world.config("[defaults]\nsweep_every = '1h'");
    synced_items(&world, 2_000).await;
    world.target.execute("UPDATE items SET note = 'damaged' WHERE id = 1250").await;
    let sync = world.spawn("sync --compare-every 1ms --max-rows-per-second 1000");
    world.target.wait_count("items WHERE note = 'damaged'", 0).await;
    sync.stop().await.succeeds();

    world.source.execute("TRUNCATE items").await;

    world.run("sync --once").await.exits_with(3).logs("--allow-mass-delete");
    assert_eq!(world.target.count("items").await, 2_000);
}

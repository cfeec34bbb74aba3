//! The background comparison, which heals what neither a cursor nor a sweep shows.

use crate::items::{synced_items, versions};
use crate::support::World;

async fn drift(world: &World) {
    world.source.execute("UPDATE items SET note = 'unstamped' WHERE id = 100").await;
    world.target.execute("UPDATE items SET note = 'edited' WHERE id = 2000; DELETE FROM items WHERE id = 4500").await;
}

#[tokio::test]
async fn a_running_sync_heals_unstamped_updates_and_edits_in_the_target() {
    let world = World::new().await;
    synced_items(&world, 5_000).await;
    let before = versions(&world, "items").await;
    drift(&world).await;

    let sync = world.spawn("sync --capture cursor --compare-every 200ms");
    world.wait_equal("items").await;
    sync.stop().await.succeeds();

    let mut written = versions(&world, "items").await;
    written.retain(|id, version| before[id] != *version);
    assert_eq!(written.into_keys().collect::<Vec<_>>(), [100, 2000, 4500]);
}

#[tokio::test]
async fn a_single_run_compares_only_when_that_is_due() {
    let world = World::new().await;
    synced_items(&world, 5_000).await;
    drift(&world).await;

    world.run("sync --once --capture cursor").await.succeeds();
    // The sweep has brought the missing key, and knows nothing of values.
    assert_eq!(world.target.count("items WHERE id = 4500").await, 1);
    assert_eq!(world.differences("items").await.len(), 2);

    world.run("sync --once --capture cursor --compare-every 1ms").await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_table_with_no_cursor_is_compared_by_every_single_run() {
    let world = World::new().await;
    let create = "CREATE TABLE items (id int PRIMARY KEY, note text); INSERT INTO items SELECT generate_series(1, 20)";
    world.source.execute(create).await;
    for change in [
        "SELECT 1",
        "UPDATE items SET note = '' WHERE id = 7",
        "DELETE FROM items WHERE id = 8; INSERT INTO items VALUES (0, 'new')",
    ] {
        world.source.execute(change).await;
        world.run("sync --once --compare-every off").await.succeeds();
        world.assert_equal("items").await;
    }
}

#[tokio::test]
async fn a_comparison_resumes_from_its_stored_position() {
    let world = World::new().await;
    synced_items(&world, 10_000).await;
    world.target.execute("UPDATE items SET note = 'edited' WHERE id IN (50, 10000)").await;
    let once = world.spawn("sync --once --compare-every 1ms --max-rows-per-second 100");
    world.target.wait_count("items WHERE note = 'edited'", 1).await;
    once.stop().await.exits_with(1);
    world.target.execute("UPDATE items SET note = 'edited' WHERE id = 20").await;

    world.run("sync --once").await.succeeds();

    assert_eq!(world.target.lines("SELECT id FROM items WHERE note = 'edited'").await, ["20"]);
}

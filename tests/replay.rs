//! Sending again from a time or a checkpoint.

use crate::items::{CAPTURE_ONLY, capture_once, create_items, held_up_replay, outlast_the_lag, synced_items};
use crate::support::{World, on_both_targets};

on_both_targets!(a_late_replay_makes_no_row_older_beside_a_running_sync);

const DAMAGE: &str = "UPDATE items SET note = 'damaged'";
const MENDED: &str = "SELECT id FROM items WHERE note <> 'damaged' ORDER BY id";

#[tokio::test]
async fn a_replay_from_a_time_sends_the_rows_since_then_and_the_overlap() {
    let world = World::new().await;
    create_items(&world, 0).await;
    let stamps = "(1, '10:00:00'), (2, '10:59:58.9'), (3, '10:59:59.1'), (4, '11:00:00'), (5, '12:00:00')";
    let insert = format!(
        "INSERT INTO items SELECT id, 'first', ('2024-05-01 ' || at)::timestamptz FROM (VALUES {stamps}) s(id, at)"
    );
    world.source.execute(&insert).await;
    capture_once(&world).await;
    world.target.execute(DAMAGE).await;

    world.run("replay --since 2024-05-01T13:00:00+02:00 --lag 1s").await.succeeds();

    assert_eq!(world.target.lines(MENDED).await, ["3", "4", "5"]);
}

#[tokio::test]
async fn a_replay_from_a_checkpoint_sends_what_was_committed_since() {
    let world = World::new().await;
    synced_items(&world, 3).await;
    world.source.execute("INSERT INTO items VALUES (4, 'before')").await;
    outlast_the_lag().await;
    capture_once(&world).await;
    let slow = world.begin("INSERT INTO items VALUES (5, 'stamped before, committed after')").await;
    outlast_the_lag().await;
    capture_once(&world).await;
    let checkpoint = world.target.value("SELECT MAX(id) FROM _rowtide_checkpoints").await;
    slow.execute("COMMIT").await;
    world.source.execute("UPDATE items SET note = 'after', updated_at = now() WHERE id = 2").await;
    capture_once(&world).await;
    world.target.execute(DAMAGE).await;

    world.run(&format!("replay --checkpoint {checkpoint} --lag 200ms")).await.succeeds();

    assert_eq!(world.target.lines(MENDED).await, ["2", "5"]);
}

async fn a_late_replay_makes_no_row_older_beside_a_running_sync(world: World) {
    synced_items(&world, 10).await;
    world.target.execute(DAMAGE).await;
    let (replay, target) = held_up_replay(&world).await;
    let sync = world.spawn(&format!("sync {CAPTURE_ONLY}"));
    world.source.execute("UPDATE items SET note = 'newer', updated_at = now() WHERE id <= 3").await;
    world.target.wait_count("items WHERE note = 'newer'", 3).await;
    sync.stop().await.succeeds();

    target.restore();
    let report = replay.wait().await.succeeds().json();

    world.assert_equal("items").await;
    let table = &report["tables"][0];
    assert_eq!([&table["read"], &table["written"], &table["stale"]], [10, 7, 3], "{report}");
}

/// Capture's own write may follow a replay's fresher one, so the test asks who took a row back.
#[tokio::test]
async fn replays_beside_a_running_sync_and_a_writer_never_take_a_row_back() {
    let world = World::new().await;
    create_items(&world, 20).await;
    world.source.execute("UPDATE items SET note = '0'").await;
    capture_once(&world).await;
    let record = "INSERT INTO writes SELECT NEW.note - OLD.note FROM DUAL
        WHERE SUBSTRING_INDEX(USER(), '@', 1) <> DATABASE() AND NEW._rowtide_version <> OLD._rowtide_version";
    world.target.execute("CREATE TABLE writes (step int)").await;
    world.target.execute(&format!("CREATE TRIGGER by_replay AFTER UPDATE ON items FOR EACH ROW {record}")).await;
    let sync = world.spawn(&format!("sync {CAPTURE_ONLY} --poll 20ms"));

    for _ in 0..5 {
        // Under another account than the sync's, by which the trigger knows it.
        let mut replay = world.rowtide("replay --since 2000-01-01").target(world.target_admin_url()).spawn();
        while replay.is_running() {
            world.source.execute("UPDATE items SET note = note::int + 1, updated_at = now() WHERE id > 1").await;
        }
        replay.wait().await.succeeds();
    }

    world.wait_equal("items").await;
    sync.stop().await.succeeds();
    assert!(world.target.count("writes").await >= 5, "each replay writes at least the row that stands still");
    assert_eq!(world.target.count("writes WHERE step < 0").await, 0);
}

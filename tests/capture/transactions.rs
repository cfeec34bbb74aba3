//! Transactions that commit long after their stamps, and the two textbook settings that lose their rows.

use crate::items::{CAPTURE_ONLY, capture_once, create_items, outlast_the_lag, synced_items, versions};
use crate::support::{Difference, World};

#[tokio::test]
async fn an_open_transaction_delays_no_other_row_and_arrives_when_it_commits() {
    let world = World::new().await;
    synced_items(&world, 1).await;
    let sync = world.spawn(&format!("sync {CAPTURE_ONLY}"));
    let slow = world.begin("SAVEPOINT inner_work; INSERT INTO items VALUES (2, 'slow')").await;

    for id in 3..=5 {
        outlast_the_lag().await;
        world.source.execute(&format!("INSERT INTO items VALUES ({id}, 'quick')")).await;
        world.target.wait_count("items", id - 1).await;
    }
    slow.execute("COMMIT").await;

    world.wait_equal("items").await;
    sync.stop().await.succeeds();
}

/// Three transactions commit after two passes have gone by their stamps.
async fn commit_behind_the_offset(world: &World) -> Vec<Difference> {
    synced_items(world, 1).await;
    let open = world.begin("INSERT INTO items VALUES (2, 'open')").await;
    let yet_to_write = world.begin("SELECT 1").await;
    let preparing = world.begin("INSERT INTO items VALUES (4, 'prepared')").await;
    outlast_the_lag().await;
    capture_once(world).await;
    let prepared = preparing.prepare_transaction().await;
    capture_once(world).await;

    // One at a time, so that reading the stretch of one does not bring the row of another along.
    world.source.execute(&format!("COMMIT PREPARED '{prepared}'")).await;
    capture_once(world).await;
    let mut lost = world.differences("items").await;
    yet_to_write.execute("INSERT INTO items VALUES (3, 'late'); COMMIT").await;
    capture_once(world).await;
    lost.extend(world.differences("items").await);
    open.execute("COMMIT").await;
    capture_once(world).await;
    lost.extend(world.differences("items").await);
    lost
}

#[tokio::test]
async fn open_idle_and_prepared_transactions_are_followed_across_restarts() {
    assert_eq!(commit_behind_the_offset(&World::new().await).await, []);
}

#[tokio::test]
async fn without_tracking_those_transactions_are_lost() {
    let world = World::new().await;
    world.config("track_transactions = false");
    let lost = commit_behind_the_offset(&world).await;
    assert!(lost.ends_with(&["2", "3", "4"].map(|key| Difference::Missing { key: key.into() })), "{lost:?}");
}

/// A transaction that began earlier updates the row later, so its stamp goes backwards.
async fn note_after_a_stamp_goes_backwards(world: &World) -> String {
    synced_items(world, 1).await;
    let earlier = world.begin("SELECT 1").await;
    outlast_the_lag().await;
    world.source.execute("UPDATE items SET note = 'second', updated_at = now()").await;
    capture_once(world).await;
    earlier.execute("UPDATE items SET note = 'third', updated_at = now(); COMMIT").await;
    capture_once(world).await;
    world.target.value("SELECT note FROM items").await
}

#[tokio::test]
async fn the_newest_state_wins_although_its_stamp_is_older() {
    assert_eq!(note_after_a_stamp_goes_backwards(&World::new().await).await, "third");
}

#[tokio::test]
async fn guarded_by_updated_at_that_state_is_rejected() {
    let world = World::new().await;
    world.config("[defaults]\nversion_column = 'updated_at'");
    assert_eq!(note_after_a_stamp_goes_backwards(&world).await, "second");
}

#[tokio::test]
async fn the_offset_advances_although_some_transaction_is_always_open() {
    let world = World::new().await;
    synced_items(&world, 0).await;
    let mut open = world.begin("INSERT INTO items VALUES (1, 'new')").await;
    let mut sent = Vec::new();
    for id in 2..=11 {
        let next = world.begin(&format!("INSERT INTO items VALUES ({id}, 'new')")).await;
        std::mem::replace(&mut open, next).execute("COMMIT").await;
        world.run("sync --once --capture cursor --lag 0").await.succeeds();
        world.assert_equal("items").await;
        sent.push(versions(&world, "items").await);
    }
    // A row is met by the run that follows its commit, and at most by the next.
    for (id, runs) in (1..).zip(sent.windows(3)) {
        assert_eq!(runs[1][&id], runs[2][&id], "row {id} was sent a third time");
    }
}

#[tokio::test]
async fn a_transaction_older_than_the_pipeline_arrives() {
    let world = World::new().await;
    create_items(&world, 1).await;
    let old = world.begin("INSERT INTO items VALUES (2, 'old')").await;
    world.run(&format!("sync --once {CAPTURE_ONLY}")).await.succeeds().logs("older than this pipeline");
    old.execute("COMMIT").await;
    capture_once(&world).await;
    world.assert_equal("items").await;
}

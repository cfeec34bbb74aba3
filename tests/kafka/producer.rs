//! The producer's state, and what it makes of its topics.

use std::collections::HashMap;

use serde_json::Value;

use super::{Route, under_live_writes};
use crate::items::create_items;
use crate::support::Flavor;

async fn follows_changes_and_hard_deletes(route: &Route, state: &str) {
    let world = &route.world;
    let sync = async || {
        let sent = route.produce(&format!("sync --once --lag 0s --json {state}")).await.succeeds().json();
        route.consume("sync --once").await.succeeds();
        world.assert_equal("notes").await;
        ["written", "deleted"].map(|count| sent["tables"][0][count].as_u64().expect("a count"))
    };
    let create = "CREATE TABLE notes (id text PRIMARY KEY, n int);
        INSERT INTO notes VALUES ('e', 1), ('E', 2), ('e ', 3), ('é''', 4), ('', 5), (repeat('k', 300), 6), \
        (repeat('k', 301), 7)";
    world.source.execute(create).await;
    assert_eq!(sync().await, [7, 0]);
    world.source.execute("DELETE FROM notes WHERE n IN (2, 5, 6); UPDATE notes SET n = 0 WHERE n = 3").await;
    assert_eq!(sync().await, [1, 3]);
    world.source.execute("INSERT INTO notes VALUES ('E', 2)").await;
    assert_eq!(sync().await, [1, 0]);
    assert_eq!(sync().await, [0, 0]);
    route.produce(&format!("verify {state}")).await.succeeds();
    assert_eq!(world.directory().join("rowtide.sqlite").exists(), state.is_empty());
}

#[tokio::test]
async fn the_state_is_in_sqlite_by_default() {
    follows_changes_and_hard_deletes(&Route::to(Flavor::MySql).await, "").await;
}

#[tokio::test]
async fn the_state_can_be_in_postgres() {
    let route = Route::to(Flavor::MySql).await;
    let state = route.other_target(Flavor::Postgres).await;
    follows_changes_and_hard_deletes(&route, &format!("--state {}", state.target_url)).await;
}

#[tokio::test]
async fn the_state_can_be_in_mysql() {
    let route = Route::to(Flavor::Postgres).await;
    let state = route.other_target(Flavor::MySql).await;
    follows_changes_and_hard_deletes(&route, &format!("--state {}", state.target_url)).await;
}

#[tokio::test]
async fn a_backfill_of_many_batches_at_once_confirms_them_all() {
    let (route, state) = Route::with_state_in_postgres(20_000).await;
    route.producer_with(&state, "backfill --workers 8 --batch-rows 100").run().await.succeeds();
    assert_eq!(state.target.value("SELECT count(*) FROM _rowtide_sending").await, "0");
    assert_eq!(route.topics.messages("items").len(), 20_000);
    route.consume("sync --once").await.succeeds();
    route.world.assert_equal("items").await;
}

#[tokio::test]
async fn each_key_stays_in_version_order_while_other_processes_send_too() {
    let route = Route::synced(Flavor::MySql, "format=json&topic-config.cleanup.policy=delete", 200).await;
    let producer = route.producer("sync --compare-every off").spawn();
    under_live_writes(route.world.source_session().await, 200, async {
        for job in ["replay --since 2000-01-01 --batch-rows 100", "backfill --restart"] {
            route.produce(job).await.succeeds();
        }
    })
    .await;
    route.sync().await;
    producer.stop().await.succeeds();
    route.world.assert_equal("items").await;

    let (mut newest, messages) = (HashMap::new(), route.topics.messages("items"));
    assert!(messages.len() > 400);
    for (key, value) in messages {
        let message: Value = serde_json::from_slice(&value).expect("JSON");
        let version = message["source"]["rowtide_version"].as_i64().expect("a version");
        assert!(newest.insert(key, version) <= Some(version), "{message} follows a newer one");
    }
}

#[tokio::test]
async fn a_deleted_topic_is_sent_again_with_the_deletes_that_consumers_have_missed() {
    let route = Route::synced(Flavor::MySql, "", 10).await;
    let world = &route.world;
    world.source.execute("DELETE FROM items WHERE id = 1").await;
    route.send().await;
    route.topics.delete("items").await;
    world.source.execute("DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (11, 'new')").await;
    route.consume("sync --once").await.exits_with(3).prints("does not exist");
    route.sync().await;
    world.assert_equal("items").await;

    let _running = [route.producer("sync").spawn(), route.consumer("sync").spawn()];
    world.source.execute("INSERT INTO items VALUES (12, 'running')").await;
    world.wait_equal("items").await;
    route.topics.delete("items").await;
    world.source.execute("DELETE FROM items WHERE id = 3; INSERT INTO items VALUES (13, 'newer')").await;
    world.wait_equal("items").await;
}

#[tokio::test]
async fn a_topic_that_the_state_does_not_know_is_refused_unless_adopted() {
    let route = Route::synced(Flavor::MySql, "", 3).await;
    route.world.source.execute("UPDATE items SET note = 'second'").await;
    route.produce("sync --once --state sqlite:other.sqlite").await.exits_with(3).prints("--adopt");
    assert_eq!(route.topics.messages("items").len(), 3);
    route.produce("sync --once --state sqlite:other.sqlite --adopt").await.succeeds();
    route.consume("sync --once").await.succeeds();
    route.world.assert_equal("items").await;
}

#[tokio::test]
async fn a_new_key_needs_consent_and_new_targets_read_only_its_messages() {
    let route = Route::to(Flavor::MySql).await;
    let world = &route.world;
    create_items(world, 3).await;
    route.send().await;
    let rekey =
        "DELETE FROM items WHERE id = 1; ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id, note)";
    world.source.execute(rekey).await;
    route.produce("sync --once").await.exits_with(3).prints("--restart");
    route.produce("backfill --restart").await.exits_with(3).prints("--adopt");
    route.produce("backfill --restart --adopt").await.succeeds();
    route.sync().await;
    world.assert_equal("items").await;
}

//! What a topic's past is good for: new targets and replays, after compaction and retention.

use std::collections::HashSet;

use super::{Route, under_live_writes};
use crate::items::{create_items, versions};
use crate::support::{Flavor, eventually};

#[tokio::test]
async fn a_new_target_is_built_from_a_compacted_topic_and_a_replay_changes_nothing() {
    let eager = ["segment.ms=100", "min.cleanable.dirty.ratio=0.001", "delete.retention.ms=1"];
    let parameters = format!("partitions=2&topic-config.{}", eager.join("&topic-config."));
    let route = Route::to(Flavor::MySql).await.with(&parameters);
    let world = &route.world;
    create_items(world, 900).await;
    world.source.execute("INSERT INTO items SELECT id, 'tick' FROM generate_series(1001, 1010) id").await;
    world.config("[defaults]\nsweep_every = '200ms'\ncompare_every = 'off'");
    let producer = route.producer("sync --batch-rows 50 --max-rows-per-second 1000 --lag 100ms").spawn();
    under_live_writes(world.source_session().await, 950, async {
        eventually("the backfill is done", async || {
            let status = route.produce("status --json").await;
            status.code == Some(0) && status.json()["tables"][0]["phase"] == "following"
        })
        .await;
    })
    .await;
    world.source.execute("UPDATE items SET note = 'last', updated_at = now() WHERE id < 50").await;
    world.source.execute("DELETE FROM items WHERE id BETWEEN 40 AND 60").await;
    route.produce("sync --once").await.succeeds();

    // Only a new message closes a segment, and only closed ones are compacted.
    eventually("each key is left once", async || {
        world.source.execute("UPDATE items SET updated_at = now() WHERE id > 1000").await;
        let mut keys = HashSet::new();
        route.topics.messages("items").into_iter().all(|(key, _)| key[0] == 4 || keys.insert(key))
    })
    .await;
    producer.stop().await.succeeds();
    route.sync().await;
    world.assert_equal("items").await;

    let before = versions(world, "items").await;
    let replay = route.report("replay --offset 0").await;
    assert!(replay["read"] == replay["stale"] && replay["read"].as_u64() > Some(before.len() as u64), "{replay}");
    assert_eq!(versions(world, "items").await, before);
    world.assert_equal("items").await;
}

#[tokio::test]
async fn old_messages_bring_no_key_back_and_still_refill_an_emptied_table() {
    let route = Route::synced(Flavor::MySql, "partitions=1&topic-config.cleanup.policy=delete", 6).await;
    let world = &route.world;
    world.config("[defaults]\ntombstone_retention = '1ms'");
    let between = world.source.value("SELECT now()").await;
    world
        .source
        .execute("DELETE FROM items WHERE id = 1; UPDATE items SET id = 7, updated_at = now() WHERE id = 2")
        .await;
    route.sync().await;
    world.source.execute("INSERT INTO items VALUES (8, 'long after the deletes')").await;
    route.sync().await;

    let replay = route.consumer("replay --offset 0 --batch-rows 1 --json --until").arg(between).run().await;
    assert_eq!(replay.succeeds().json()["tables"][0]["stale"], 6, "{replay}");
    world.assert_equal("items").await;

    world.target.execute("TRUNCATE items").await;
    route.consume("sync --once").await.succeeds().logs("emptied");
    world.assert_equal("items").await;
}

#[tokio::test]
async fn tombstones_are_forgotten_once_the_topic_has_nothing_older() {
    let route = Route::synced(Flavor::MySql, "partitions=1&topic-config.cleanup.policy=delete", 3).await;
    route.world.config("[defaults]\ntombstone_retention = '1ms'");
    route.world.source.execute("DELETE FROM items WHERE id = 1").await;
    route.sync().await;
    assert_eq!(route.world.target.count("_rowtide_tombstones").await, 1);
    route.topics.expire("items").await;
    route.world.source.execute("INSERT INTO items VALUES (4, 'later')").await;
    route.sync().await;
    assert_eq!(route.world.target.count("_rowtide_tombstones").await, 0);
}

#[tokio::test]
async fn a_replay_starts_at_a_time_a_checkpoint_or_an_offset() {
    let route = Route::synced(Flavor::Postgres, "partitions=1", 3).await;
    let world = &route.world;
    let checkpoint = route.consume("offsets history --json").await.succeeds().json()["checkpoints"][0].clone();
    let between = world.source.value("SELECT to_json(now()) #>> '{}'").await;
    world.source.execute("INSERT INTO items VALUES (4, 'first'), (5, 'first')").await;
    route.sync().await;
    let offsets = route.report("offsets list").await["partitions"].clone();
    assert_eq!(offsets, serde_json::json!(route.topics.committed("items")));

    let (id, offset) = (&checkpoint["id"], &checkpoint["partitions"]["0"]);
    let starts = [
        format!("--since {between} --lag 0s"),
        format!("--checkpoint {id}"),
        format!("--offset {offset} --partition 0"),
    ];
    for start in starts {
        world.target.execute("UPDATE items SET note = 'damaged'").await;
        assert_eq!(route.report(&format!("replay {start}")).await["read"], 2, "{start}");
        assert_eq!(world.target.lines("SELECT id FROM items WHERE note = 'first' ORDER BY id").await, ["4", "5"]);
    }
    assert_eq!(route.report("offsets list").await["partitions"], offsets);
    route.consume("replay --offset 0 --partition 1").await.exits_with(3).prints("no partition 1");
    route.consume("replay --offset 1000").await.exits_with(3).prints("past the end");

    for (place, read) in [(format!("--to {between}"), 2), (format!("--checkpoint {id}"), 2), ("--offset 1".into(), 4)] {
        route.consume(&format!("offsets set {place}")).await.succeeds();
        assert_eq!(route.report("sync --once").await["read"], read, "{place}");
    }
    route.consume("offsets set --offset 1000").await.exits_with(2).logs("holds the offsets from 0");
    let _consumer = route.consumer("sync").spawn();
    route.consume("offsets set --earliest").await.succeeds();
    world.wait_equal("items").await;
}

#[tokio::test]
async fn messages_that_retention_has_removed_stop_the_table_until_the_gap_is_accepted() {
    let route = Route::synced(Flavor::MySql, "topic-config.cleanup.policy=delete", 5).await;
    let world = &route.world;
    world.source.execute("UPDATE items SET note = 'missed', updated_at = now(); DELETE FROM items WHERE id = 1").await;
    route.send().await;
    route.topics.expire("items").await;
    world.source.execute("INSERT INTO items VALUES (6, 'after the gap')").await;
    route.send().await;

    route.consume("sync --once").await.exits_with(3).prints("retention").prints("offsets set --earliest");
    assert_eq!(world.target.count("items WHERE note = 'first'").await, 5);
    assert_eq!(route.report("status").await["phase"], "stopped");
    let new = route.other_target(Flavor::MySql).await;
    route.consumer_for(&new, "sync --once").run().await.exits_with(3).prints("retention");

    let mut consumer = route.consumer("sync").spawn();
    consumer.wait_for_log("this table is stopped").await;
    route.consume("offsets set --earliest").await.succeeds().logs("skipped");
    world.target.wait_count("items WHERE id = 6", 1).await;
    world.run("verify").await.exits_with(3);
    world.run("verify --repair").await.succeeds();
    world.assert_equal("items").await;

    world.source.execute("UPDATE items SET note = 'flows again', updated_at = now()").await;
    route.send().await;
    world.wait_equal("items").await;
}

#[tokio::test]
async fn two_targets_that_name_one_group_each_get_every_row() {
    let route = Route::to(Flavor::MySql).await;
    let group = format!("group={}", route.topics.prefix);
    let route = route.with(&group);
    let targets = [&route.world, &route.other_target(Flavor::MariaDb).await];
    let mut consumers = targets.map(|target| route.consumer_for(target, "sync").spawn());
    for consumer in &mut consumers {
        consumer.wait_for_log("waiting for a producer").await;
    }
    create_items(&route.world, 40).await;
    for change in ["SELECT 1", "UPDATE items SET note = 'second', updated_at = now()"] {
        route.world.source.execute(change).await;
        route.send().await;
        for target in targets {
            target.wait_equal("items").await;
        }
    }
}

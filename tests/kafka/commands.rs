//! The other commands with a Kafka URL, and settings that cannot work.

use std::fs;

use super::Route;
use crate::items::create_items;
use crate::support::{Flavor, eventually};

#[tokio::test]
async fn init_check_and_schema_work_on_both_sides_and_change_nothing() {
    let route = Route::to(Flavor::MySql).await.with("format=json");
    let world = &route.world;
    create_items(world, 3).await;
    route.produce("init -c producer.toml").await.succeeds();
    route.produce("check -c producer.toml").await.succeeds().prints("Target: Kafka");
    route.produce("schema").await.succeeds().prints(&route.topics.name("items"));
    route.produce("sync --once --no-ddl --state sqlite:other.sqlite").await.exits_with(2).logs("rowtide schema");
    assert!(!route.topics.exist() && !world.directory().join("rowtide.sqlite").exists());
    route.consume("sync --once").await.exits_with(2).logs("producer");

    route.producer("sync --once -c producer.toml").without_env("ROWTIDE_TARGET").run().await.succeeds();
    route.consume("init -c consumer.toml").await.succeeds();
    let written = fs::read_to_string(world.directory().join("consumer.toml")).expect("the file");
    assert!(!written.contains("cursor"), "{written}");
    route.consume("check -c consumer.toml").await.succeeds().prints("0 errors, 0 warnings");
    route.consume("schema").await.succeeds().prints("`items` (");
    route.consumer("sync --once -c consumer.toml").without_env("ROWTIDE_SOURCE").run().await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn comparing_needs_the_database() {
    let route = Route::synced(Flavor::MySql, "", 3).await;
    for command in ["verify", "verify --repair", "finish"] {
        route.consume(command).await.exits_with(2).logs("no rows to compare").logs("--source");
    }
    route.world.run("verify").await.succeeds();
    route.world.source.execute("UPDATE items SET note = 'unstamped' WHERE id = 2").await;
    route.produce("verify --lag 0s").await.exits_with(3).prints("(2) is different");
    route.produce("verify --repair").await.succeeds();
    route.produce("finish").await.succeeds().prints("sealed");
    route.produce("sync --once").await.exits_with(1).logs("sealed");
    route.consume("sync --once").await.succeeds();
    route.world.assert_equal("items").await;
}

#[tokio::test]
async fn a_paused_consumer_applies_nothing_until_it_is_resumed() {
    let route = Route::synced(Flavor::MySql, "", 3).await;
    let mut consumer = route.consumer("sync").spawn();
    consumer.wait_for_log("divided").await;
    route.consume("pause").await.succeeds();
    route.world.source.execute("INSERT INTO items VALUES (4, 'held')").await;
    route.send().await;
    route.consume("sync --once").await.exits_with(1).logs("paused");
    assert_eq!(route.world.target.count("items").await, 3);
    route.consume("resume").await.succeeds();
    route.world.wait_equal("items").await;
}

#[tokio::test]
async fn a_url_that_cannot_work_is_refused() {
    let route = Route::to(Flavor::MySql).await;
    create_items(&route.world, 1).await;
    let (url, broker) = (&route.topics.url, route.topics.broker());
    for (target, words) in [
        (format!("kafka://{broker}"), "topic prefix"),
        (format!("kafka://{broker}/a/b"), "topic prefix"),
        (format!("kafka://{broker},{broker}/shop"), "bootstrap.servers"),
        (format!("{url}?format=avro"), "binary or json"),
        (format!("{url}?partitions=0"), "from 1"),
        (format!("{url}?acks=1"), "to lose nothing"),
        (format!("{url}?lingr.ms=1"), "lingr.ms"),
    ] {
        route.world.rowtide("sync --once").target(target).run().await.exits_with(2).logs(words);
    }
    route.producer("sync --once").source(url).run().await.exits_with(2).logs("both Kafka");
    route.produce(&format!("sync --once --state {url}")).await.exits_with(2).logs("cannot hold the state");
    assert!(!route.topics.exist());
    for (parameter, words) in [("topic-config.retention=1", "topic-config"), ("replication=3", "replication")] {
        let target = format!("{url}?{parameter}");
        route.world.rowtide("sync --once").target(target).run().await.exits_with(2).logs(words);
    }
}

#[tokio::test]
async fn a_setting_for_the_other_side_is_refused() {
    let route = Route::synced(Flavor::MySql, "", 1).await;
    route.world.config("[tables.items.column.note]\ntype = 'TEXT'");
    route.produce("sync --once").await.exits_with(3).prints("consumer's configuration");
    for (setting, code, words) in [
        ("filter = 'id > 1'", 2, "producer's configuration"),
        ("key = ['id', 'updated_at']", 3, "producer's configuration"),
        ("version_column = 'updated_at'", 3, "their own versions"),
    ] {
        route.world.config(&format!("[tables.items]\n{setting}"));
        route.consume("sync --once").await.exits_with(code).logs(words);
    }
}

#[tokio::test]
async fn status_shows_the_consumer_that_is_left_as_following() {
    let route = Route::synced(Flavor::Postgres, "", 1).await;
    let is_following = async || route.report("status").await["phase"] == "following";
    let first = route.consumer("sync").spawn();
    eventually("the first follows", is_following).await;
    let _second = route.consumer("sync").spawn();
    route.world.target.wait_count("_rowtide_workers", 2).await;

    first.stop().await.succeeds();

    eventually("the second follows", is_following).await;
}

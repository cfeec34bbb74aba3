//! Masks on a producer.

use std::fs;

use super::Route;
use crate::masks::{CLEAR, KEY, hmac, holds};
use crate::support::Flavor;

const MASKS: &str = "[tables.people.column]\nemail.mask = 'hash'\nname.mask = 'redact'\n\
    [tables.cards.column]\nholder.mask = 'hash'\nnumber.mask = 'null'";

async fn no_masked_value_is_in_the_target_the_topics_the_state_or_the_logs(parameters: &str) {
    let route = Route::to(Flavor::MySql).await.with(parameters);
    let Route { world, topics } = &route;
    fs::write(world.directory().join("producer.toml"), MASKS).expect("a writable directory");
    let sql = "CREATE TABLE people (email text PRIMARY KEY, name text, score numeric(5, 2));
         CREATE TABLE cards (code text PRIMARY KEY, holder text, number text, balance numeric(5, 2),
             updated_at timestamptz NOT NULL DEFAULT now());
         INSERT INTO people VALUES ('private-a', 'private-b', 1), ('private-c', 'private-d', 'NaN'), ('private-e', NULL, 3);
         INSERT INTO cards VALUES ('public-1', 'private-a', 'private-f', 1), ('public-2', 'private-c', 'private-g', 'NaN')";
    world.source.execute(sql).await;
    let mut logs = String::new();
    for change in
        ["SELECT 1", "DELETE FROM people WHERE score = 3; UPDATE cards SET number = 'private-h', updated_at = now()"]
    {
        world.source.execute(change).await;
        for command in ["sync --once", "verify", "check", "status"] {
            let producer = route.producer(&format!("{command} -c producer.toml --log-level debug"));
            logs += &producer.env("ROWTIDE_MASK_KEY", KEY).run().await.succeeds().to_string();
        }
        // The rows with NaN are parked, each with its message.
        logs += &route.consume("sync --once --log-level debug").await.exits_with(3).to_string();
        logs += &route.consume("errors list").await.succeeds().to_string();
    }
    assert_eq!(
        world.target.value("SELECT email, name FROM people").await,
        format!("{}|[redacted]", hmac(KEY, "private-a"))
    );

    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let messages = ["people", "cards", "_rowtide_shapes"].into_iter().flat_map(|table| topics.messages(table));
    let files =
        fs::read_dir(world.directory()).expect("the directory").flatten().flat_map(|file| fs::read(file.path()));
    let places = [
        ("the target and its state", world.target.dump().await),
        ("the topics", messages.flat_map(|(key, value)| [text(key), text(value)]).collect()),
        ("the producer's state", files.map(text).collect()),
        ("the logs", logs),
    ];
    for (place, content) in places {
        assert!(holds(&content, "public-2"), "the search does not even find a clear key in {place}");
        assert!(!holds(&content, CLEAR) && !holds(&content, KEY), "{place}: {content}");
    }
}

#[tokio::test]
async fn no_masked_value_gets_anywhere_in_binary() {
    no_masked_value_is_in_the_target_the_topics_the_state_or_the_logs("partitions=1").await;
}

#[tokio::test]
async fn no_masked_value_gets_anywhere_in_json() {
    no_masked_value_is_in_the_target_the_topics_the_state_or_the_logs("partitions=1&format=json").await;
}

#[tokio::test]
async fn a_consumer_refuses_masks_and_a_producer_names_the_topic_that_has_clear_values() {
    let route = Route::synced(Flavor::MySql, "partitions=1", 3).await;
    route.world.config("[tables.items.column]\nnote.mask = 'redact'");
    route.consume("sync --once").await.exits_with(2).logs("Move the masks to the producer");
    route.send().await;
    route.consume("sync --once -c /dev/null").await.succeeds();
    assert_eq!(route.world.target.count("items WHERE note = '[redacted]'").await, 3);
    route.produce("verify").await.exits_with(3).prints("rowtide purge");
    route
        .produce("purge --yes")
        .await
        .exits_with(3)
        .prints(&format!("delete the topic {}", route.topics.name("items")));
}

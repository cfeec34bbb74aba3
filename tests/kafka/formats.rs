//! Topics, and the state of their producer and consumer, as earlier runs left them.

use xxhash_rust::xxh3::xxh3_128;

use super::Route;
use super::topics::Sent;
use crate::formats::{Fixtures, SETTINGS, additions, lines};
use crate::items::versions;
use crate::support::Flavor;

/// With the source and the topics as they were.
async fn restore(flavor: Flavor) -> (Route, Fixtures) {
    let route = Route::to(flavor).await;
    let (topics, cluster) = (&route.topics, route.topics.cluster_id());
    let packed =
        [&cluster, &topics.name("orders")].map(|part| [&(part.len() as u32).to_le_bytes(), part.as_bytes()].concat());
    let topic_id = format!("{:032x}", xxh3_128(&packed.concat()));
    let fixtures = Fixtures::restore_source(&route.world).await;
    let fixtures = fixtures.with("prefix", &topics.prefix).with("cluster", cluster).with("topic_id", &topic_id[..12]);
    for (table, partitions) in [("_rowtide_shapes", 1), ("orders", 2), ("kinds", 2)] {
        topics.create(table, partitions).await;
        topics.append(table, &messages(&fixtures, table)).await;
    }
    (route, fixtures)
}

fn messages(fixtures: &Fixtures, table: &str) -> Vec<Sent> {
    let bytes = |text: &str| hex::decode(text.replace(' ', "")).unwrap_or_else(|_| text.into());
    let message = |paragraph: &str| {
        let mut lines = paragraph.lines();
        let partition = lines.next()?.strip_prefix(table)?.trim().parse().expect("a partition");
        Some(Sent { partition, key: bytes(lines.next()?), value: bytes(&lines.collect::<String>()) })
    };
    fixtures.read("topics.txt").split("\n\n").filter_map(message).collect()
}

fn restore_producer(route: &Route, sql: &str) {
    let file = rusqlite::Connection::open(route.world.directory().join("rowtide.sqlite")).expect("a new file");
    file.execute_batch(sql).expect("the producer's state");
}

#[tokio::test]
async fn a_new_target_is_built_from_stored_topics() {
    let (route, fixtures) = restore(Flavor::Postgres).await;
    let world = &route.world;
    world.source.execute(&fixtures.read("kinds.sql")).await;
    route.consume("sync --once").await.succeeds();
    world.assert_equal("orders").await;
    world.assert_equal("kinds").await;
    let columns = "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute
        WHERE attrelid = 'kinds'::regclass AND attnum > 0 AND attname <> '_rowtide_version' ORDER BY attnum";
    assert_eq!(world.target.lines(columns).await, world.source.lines(columns).await);
    assert_eq!(world.target.count("pg_indexes WHERE tablename = 'kinds' AND indexdef LIKE '%(day)'").await, 1);
}

#[tokio::test]
async fn a_stored_table_without_a_key_arrives_in_its_announced_schema() {
    let route = Route::to(Flavor::Postgres).await;
    let (world, topics) = (&route.world, &route.topics);
    let fixtures = additions::restore_source(world).await.with("prefix", &topics.prefix);
    for table in ["_rowtide_shapes", "public.keyless"] {
        topics.create(table, 1).await;
        topics.append(table, &messages(&fixtures, table)).await;
    }
    route.consume("sync --once").await.succeeds();
    let rows = "SELECT n, note FROM public.keyless ORDER BY n";
    assert_eq!(world.target.lines(rows).await, world.source.lines(rows).await);
}

#[tokio::test]
async fn a_producer_goes_on_from_its_stored_state() {
    let (route, fixtures) = restore(Flavor::MySql).await;
    restore_producer(&route, &fixtures.read("producer.sql"));
    let report = async |command: &str| route.produce(&format!("{command} --json")).await.succeeds().json();
    assert_eq!(
        lines(&report("status").await["tables"], "phase offset written deleted"),
        ["idle|2025-06-15T13:00:00.000000Z|4|1"]
    );
    assert_eq!(lines(&report("offsets history").await["checkpoints"], "id"), ["1", "2"]);

    // The comparison that is long overdue finds every stored hash right.
    let stored = messages(&fixtures, "orders");
    route.produce("sync --once --table orders").await.succeeds();
    assert_eq!(route.topics.read("orders"), stored);

    let changes = "UPDATE orders SET note = 'later', updated_at = now() WHERE id < 4; DELETE FROM orders WHERE id = 4";
    route.world.source.execute(changes).await;
    route.produce("sync --once --table orders").await.succeeds();
    // Compaction needs a row's messages under one key, in one partition.
    let place = |sent: &Sent| (sent.partition, sent.key.clone());
    let mut news: Vec<_> =
        route.topics.read("orders").iter().filter(|sent| !stored.contains(sent)).map(place).collect();
    news.sort();
    assert_eq!(news, [0, 1, 3].map(|position| place(&stored[position])));
    route.consume("sync --once --table orders").await.succeeds();
    route.world.assert_equal("orders").await;
}

#[tokio::test]
async fn a_consumer_goes_on_from_its_stored_state() {
    let (route, fixtures) = restore(Flavor::MySql).await;
    let (world, topics) = (&route.world, &route.topics);
    world.config(SETTINGS);
    fixtures.restore_target(world, "consumer.sql").await;
    let sync = async || {
        lines(&route.consume("sync --once --table orders --json").await.exits_with(3).json()["tables"], "read")
    };
    let before = versions(world, "orders").await;
    assert_eq!(route.report("offsets list").await["partitions"].to_string(), r#"{"0":0,"1":5}"#);
    assert_eq!(route.report("status").await["parked"], 1);

    // Order 3 arrives again as it was before its delete, and meets the tombstone.
    topics.append("orders", &messages(&fixtures, "orders")[2..3]).await;
    // Where MariaDB stands in, the table's definition is a new one, so the parked row is read too.
    assert_eq!(sync().await, [if world.target_is_mariadb().await { "2" } else { "1" }]);
    assert_eq!(versions(world, "orders").await, before);

    // Offsets in the group count only if their metadata names this target table and epoch.
    let group = fixtures.read("group.txt");
    let [_, name, metadata] = group.lines().collect::<Vec<_>>()[..] else { panic!("group.txt has three lines") };
    topics.rewind(name, "orders", metadata).await;
    assert_eq!(sync().await, ["6"]);
}

#[tokio::test]
async fn a_stored_parked_message_is_applied_without_its_topic() {
    let (route, fixtures) = restore(Flavor::MySql).await;
    let world = &route.world;
    world.config(SETTINGS);
    fixtures.restore_target(world, "consumer.sql").await;
    let parked = route.consume("errors list --json").await.succeeds().json();
    assert_eq!(lines(&parked["rows"], "key column"), [r#"["4"]|note"#]);
    route.topics.configure("orders", "cleanup.policy", "delete").await;
    route.topics.expire("orders").await;
    world.target.execute("ALTER TABLE orders MODIFY note varchar(40)").await;
    route.consume("errors retry --table orders").await.succeeds();
    world.assert_equal("orders").await;
}

#[tokio::test]
async fn newer_formats_of_the_producer_s_state_and_of_shapes_are_refused() {
    let (route, fixtures) = restore(Flavor::MySql).await;
    restore_producer(&route, &(fixtures.read("producer.sql") + "UPDATE _rowtide_pipelines SET format = 1000"));
    route.topics.publish("_rowtide_shapes", Some(br#"{"format": 1000, "shape": "unheard of"}"#)).await;
    for command in ["sync", "sync --once", "check"] {
        for outcome in [route.produce(command).await, route.consume(command).await] {
            outcome.exits_with(1).logs("has format 1000").logs("Upgrade rowtide");
        }
    }
    assert_eq!(route.topics.read("orders"), messages(&fixtures, "orders"));
    assert_eq!(route.world.target.lines("SHOW TABLES").await, [""; 0]);
}

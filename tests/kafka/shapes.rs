//! Tables and their changes travel through Kafka too.

use super::Route;
use crate::support::{Flavor, World};

const CHANGES: [&str; 4] = [
    "ALTER TABLE items ADD w int NOT NULL DEFAULT 5",
    "ALTER TABLE items ALTER w TYPE bigint; INSERT INTO items (id, w) VALUES (102, 1e12); DELETE FROM items \
     WHERE id = 1",
    "ALTER TABLE items DROP note; INSERT INTO items (id) VALUES (103)",
    r#"CREATE TABLE "Größe 1" (id int PRIMARY KEY); INSERT INTO "Größe 1" VALUES (1)"#,
];

#[tokio::test]
async fn changes_of_shape_reach_a_running_a_lagging_and_a_new_consumer() {
    let route = Route::synced(Flavor::MySql, "topic-config.cleanup.policy=delete", 20).await;
    let (world, lagging) = (&route.world, route.other_target(Flavor::Postgres).await);
    route.consumer_for(&lagging, "sync --once").run().await.succeeds();
    let consumer = route.consumer("sync").spawn();
    for change in CHANGES {
        world.source.execute(change).await;
        route.send().await;
        world.wait_equal("items").await;
    }
    world.wait_equal("Größe 1").await;
    consumer.stop().await.succeeds().never_mentions("ERROR");

    for target in [lagging, route.other_target(Flavor::MariaDb).await] {
        route.consumer_for(&target, "sync --once --batch-rows 7").run().await.succeeds();
        target.assert_equal("items").await;
        target.assert_equal("Größe 1").await;
    }
}

#[tokio::test]
async fn a_renamed_column_stops_a_consumer_until_the_target_has_the_new_name() {
    let route = Route::synced(Flavor::Postgres, "topic-config.cleanup.policy=delete", 3).await;
    let (world, rename) = (&route.world, "ALTER TABLE items RENAME COLUMN note TO remark");
    let mut consumer = route.consumer("sync").spawn();
    world.source.execute(&format!("{rename}; INSERT INTO items VALUES (4, 'renamed')")).await;
    route.send().await;
    consumer.wait_for_log("RENAME COLUMN").await;
    world.target.execute(rename).await;
    world.wait_equal("items").await;

    let new = route.other_target(Flavor::MySql).await;
    route.consumer_for(&new, "sync --once").run().await.succeeds();
    new.assert_equal("items").await;
}

#[tokio::test]
async fn a_column_that_goes_and_comes_back_gets_its_new_values() {
    let route = Route::of(World::between(Flavor::MySql, Flavor::Postgres).await);
    let world = &route.world;
    world
        .source
        .execute("CREATE TABLE items (id int PRIMARY KEY, w int); INSERT INTO items VALUES (1, 1), (2, 2)")
        .await;
    route.send().await;
    let _consumer = route.consumer("sync").spawn();
    for change in [
        "ALTER TABLE items DROP w; INSERT INTO items VALUES (3)",
        "ALTER TABLE items ADD w int; UPDATE items SET w = 9",
    ] {
        world.wait_equal("items").await;
        world.source.execute(change).await;
        route.send().await;
    }
    world.wait_equal("items").await;
}

#[tokio::test]
async fn a_consumer_takes_no_notice_of_cursors() {
    let route = Route::to(Flavor::MySql).await;
    let world = &route.world;
    world.source.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)").await;
    route.sync().await;
    world.source.execute("ALTER TABLE items ADD updated_at timestamptz NOT NULL DEFAULT now()").await;
    route.produce("backfill --restart").await.succeeds();
    route.sync().await;
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_column_that_a_consumer_had_left_out_is_filled_from_the_topic() {
    let route = Route::synced(Flavor::MySql, "", 3).await;
    let other = route.other_target(Flavor::MySql).await;
    for config in ["[tables.items]\nexclude_columns = ['note']", ""] {
        other.config(config);
        route.consumer_for(&other, "sync --once").run().await.succeeds();
        assert_eq!(other.differences("items").await.is_empty(), config.is_empty());
    }
}

//! The kinds of table that a group can have, and those that it refuses.

use super::{ONCE, SYNC, assert_round_lands, await_promise, create_family, transact};
use crate::support::{Flavor, World, on_every_server};

on_every_server!(keyless_filtered_and_computed_tables_follow_in_rounds);

async fn keyless_filtered_and_computed_tables_follow_in_rounds(world: World) {
    let series = world.source_flavor.series(30);
    let sql = format!(
        "CREATE TABLE events (n int, note varchar(10)); INSERT INTO events SELECT n % 10, 'first' FROM {series};
         CREATE TABLE limits (id int PRIMARY KEY, most int); INSERT INTO limits VALUES (1, 10);
         CREATE TABLE filtered (id int PRIMARY KEY); INSERT INTO filtered SELECT n FROM {series};
         CREATE TABLE computed (id int PRIMARY KEY); INSERT INTO computed SELECT n FROM {series}"
    );
    world.source.execute(&sql).await;
    let limit = "(SELECT most FROM limits)";
    world.config(&format!(
        "[tables.filtered]\nfilter = 'id <= {limit}'\n[tables.computed.column.most]\nsql = '{limit}'"
    ));
    let sync = world.spawn(SYNC);
    await_promise(&world).await;

    for most in [20, 5] {
        transact(&world, &format!("UPDATE limits SET most = {most}; UPDATE events SET note = '{most}' WHERE n < 3"))
            .await;
        world.wait_equal("limits").await;
        world.assert_equal("events").await;
        assert_eq!(world.target.count("filtered").await, most);
        assert_eq!(world.target.count(&format!("computed WHERE most = {most}")).await, 30);
    }
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn partitions_rewrites_and_marked_deletes_follow_in_rounds() {
    let world = World::new().await;
    let sql = "CREATE TABLE parts (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (1000); INSERT INTO parts SELECT generate_series(1, 600), 0;
        CREATE TABLE marked (id int PRIMARY KEY); INSERT INTO marked VALUES (1), (2);
        CREATE SCHEMA apart; CREATE TABLE apart.high (LIKE parts); INSERT INTO apart.high VALUES (1001, 0)";
    world.source.execute(sql).await;
    world.config("[tables.marked]\nmark_deleted = true");
    let sync = world.spawn(SYNC);
    await_promise(&world).await;
    let changes = [
        "UPDATE parts SET n = 1 WHERE id % 7 = 0; DELETE FROM parts WHERE id % 50 = 0; DELETE FROM marked WHERE id = 1",
        "ALTER TABLE parts ATTACH PARTITION apart.high FOR VALUES FROM (1000) TO (2000)",
        "VACUUM FULL parts",
        "UPDATE parts SET id = id + 1000 WHERE id BETWEEN 10 AND 20",
    ];
    for change in changes {
        world.source.execute(change).await;
        world.wait_equal("parts").await;
    }
    assert_eq!(world.target.lines("SELECT id FROM marked WHERE _rowtide_deleted_at IS NOT NULL").await, ["1"]);
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_table_that_would_break_the_promise_is_refused_with_the_reason() {
    let world = World::between(Flavor::MySql, Flavor::Postgres).await;
    create_family(&world, 3).await;
    world.source.execute("CREATE TABLE old (id int PRIMARY KEY) ENGINE = MyISAM").await;
    for command in ["check --consistent", ONCE] {
        world.run(command).await.exits_with(3).prints("MyISAM engine, which no snapshot covers");
    }
    world.source.execute("DROP TABLE old").await;
    world.run(&format!("{ONCE} --deletes off")).await.exits_with(3).prints("with deletes off");
    world.config("[tables.children]\nversion_column = 'place'");
    world.run(ONCE).await.exits_with(3).prints("`version_column` could keep");
    world.config("");
    assert_round_lands(&world, &["parents", "children"]).await;
}

#[tokio::test]
async fn a_refused_table_that_vanishes_lets_its_group_go_on() {
    let world = World::between(Flavor::MySql, Flavor::Postgres).await;
    create_family(&world, 3).await;
    let mut sync = world.spawn(SYNC);
    await_promise(&world).await;
    world.source.execute("CREATE TABLE scratch (id int PRIMARY KEY) ENGINE = MyISAM").await;
    sync.wait_for_log("MyISAM").await;
    world.source.execute("DROP TABLE scratch; DELETE FROM children WHERE id = 1").await;
    world.wait_equal("children").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_renamed_label_or_a_column_that_is_made_anew_never_shows_in_only_some_rows() {
    let world = World::new().await;
    let sql = "CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE moods (id int PRIMARY KEY, mood mood, size int, n int);
        INSERT INTO moods SELECT n, 'calm', 1, 0 FROM generate_series(1, 5) n";
    world.source.execute(sql).await;
    let sync = world.spawn(SYNC);
    await_promise(&world).await;
    let changes =
        ["ALTER TYPE mood RENAME VALUE 'calm' TO 'wild'", "ALTER TABLE moods DROP size, ADD size int DEFAULT 2"];
    for (n, change) in (1..).zip(changes) {
        transact(&world, &format!("{change}; UPDATE moods SET n = {n} WHERE id = 1")).await;
        world.target.wait_count(&format!("moods WHERE n = {n}"), 1).await;
        assert_eq!(world.target.value("SELECT COUNT(DISTINCT mood, size) FROM moods").await, "1");
    }
    sync.stop().await.succeeds();
}

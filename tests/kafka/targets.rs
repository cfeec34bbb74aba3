//! Odd targets behind a consumer, which cannot read a row afresh.

use serde_json::Value;

use super::Route;
use crate::changes::while_stopped;
use crate::items::create_items;
use crate::support::{Flavor, OwnServers, Session, World};
use crate::targets::{encoded_in, prepare};

#[tokio::test]
async fn rows_that_swap_a_unique_value_land_however_many_and_large() {
    let route = Route::to(Flavor::Postgres).await;
    let world = &route.world;
    let table = "CREATE TABLE t (id int PRIMARY KEY, place int, body text, updated_at timestamptz DEFAULT now())";
    let rows = "INSERT INTO t SELECT n, n, repeat('x', CASE WHEN n <= 2 THEN 300000 ELSE 1 END) FROM generate_series(1, 500) n";
    world.source.execute(&format!("{table}; {rows}")).await;
    prepare(world, &format!("{table}; ALTER TABLE t ADD UNIQUE (place)")).await;
    route.sync().await;

    world.source.execute("UPDATE t SET place = place + id % 2 * 2 - 1, updated_at = now()").await;
    route.sync().await;
    world.assert_equal("t").await;
}

#[tokio::test]
async fn a_value_without_an_exact_text_keeps_its_bytes_in_either_format() {
    for format in ["", "format=json"] {
        let route = Route::of(World::between(Flavor::MySql, Flavor::MySql).await).with(format);
        let world = &route.world;
        let create = "CREATE TABLE t (id int PRIMARY KEY, v text CHARSET cp932); INSERT INTO t VALUES (1, x'8790'), (2, x'81E0')";
        world.source.execute(create).await;
        route.sync().await;
        assert_eq!(world.target.lines("SELECT hex(v) FROM t ORDER BY id").await, ["8790", "81E0"]);
    }
}

#[tokio::test]
async fn a_target_that_is_restored_without_its_state_gets_the_topic_again() {
    let servers = OwnServers::new();
    let (source, target) = (servers.start("postgres-source").await, servers.start("postgres").await);
    let mut route = Route::of(servers.world(&source, &target).await);
    create_items(&route.world, 20).await;
    route.send().await;
    let consumer = route.consumer("sync --state sqlite:consumer.sqlite").spawn();
    route.world.wait_equal("items").await;
    while_stopped(&servers, "postgres", "back-up").await;
    route.world.reconnect().await;
    route.world.source.execute("UPDATE items SET note = 'second', updated_at = now() WHERE id = 10").await;
    route.send().await;
    route.world.wait_equal("items").await;
    consumer.stop().await.succeeds();

    while_stopped(&servers, "postgres", "restore").await;

    route.consume("sync --once --state sqlite:consumer.sqlite").await.succeeds().logs("may have been restored");
    route.world.reconnect().await;
    route.world.assert_equal("items").await;

    // A changed column excuses a table that is made anew, but not a restarted server.
    while_stopped(&servers, "postgres", "restore").await;
    route.world.source.execute("ALTER TABLE items ALTER note SET NOT NULL").await;
    route.send().await;
    route.consume("sync --once --state sqlite:consumer.sqlite").await.succeeds().logs("may have been restored");
    route.world.reconnect().await;
    route.world.assert_equal("items").await;
}

#[tokio::test]
async fn what_the_target_refuses_or_skips_is_parked() {
    let route = Route::of(encoded_in("LATIN1").await);
    let world = &route.world;
    let table = "CREATE TABLE t (k text PRIMARY KEY, v text, updated_at timestamptz DEFAULT now())";
    let rows = "INSERT INTO t SELECT n, CASE n WHEN 70 THEN 'Ł' ELSE 'é' END FROM generate_series(1, 100) n; INSERT INTO t VALUES ('Ł')";
    world.source.execute(&format!("{table}; {rows}")).await;
    let trigger = "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER skip BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.k = '5') EXECUTE FUNCTION skip()";
    prepare(world, &format!("{table}; {trigger}")).await;
    route.send().await;

    route.consume("sync --once").await.exits_with(3);
    let parked = route.consume("errors list --json").await.succeeds().json();
    let label = |row: &Value| format!("{}:{}", row["key"][0], row["column"]).replace('"', "");
    let mut labels: Vec<_> = parked["rows"].as_array().expect("rows").iter().map(label).collect();
    labels.sort();
    assert_eq!(labels, ["5:null", "70:v", "Ł:k"]);
    assert_eq!(world.differences("t").await.len(), 3);
}

#[tokio::test]
async fn a_table_whose_rows_all_waited_for_a_parent_is_filled_again_when_emptied() {
    let route = Route::to(Flavor::Postgres).await;
    let world = &route.world;
    let tables = "CREATE TABLE parents (id int PRIMARY KEY, updated_at timestamptz DEFAULT now());
        CREATE TABLE children (id int PRIMARY KEY, parent int REFERENCES parents, updated_at timestamptz DEFAULT now())";
    world
        .source
        .execute(&format!("{tables}; INSERT INTO parents VALUES (1); INSERT INTO children VALUES (1, 1)"))
        .await;
    prepare(world, tables).await;
    route.produce("sync --once").await.succeeds();
    let _parked = route.consume("sync --once --table children").await;
    assert_eq!(world.target.count("_rowtide_errors").await, 1);
    route.consume("sync --once").await.succeeds();

    world.target.execute("TRUNCATE children").await;

    route.consume("sync --once").await.succeeds().logs("emptied");
    world.assert_equal("children").await;
}

#[tokio::test]
async fn a_changed_column_excuses_only_rowtide_s_own_rebuild_of_the_table() {
    for flavor in [Flavor::Postgres, Flavor::MySql] {
        let route = Route::synced(flavor, "", 5).await;
        let world = &route.world;
        world.source.execute("ALTER TABLE items ADD first int").await;
        route.send().await;
        route.consume("sync --once").await.succeeds().never_mentions("may have been restored");
        let like = flavor.either("(LIKE items INCLUDING ALL)", "LIKE items");
        let columns = "id, note, updated_at, _rowtide_version";
        let backup = format!("CREATE TABLE backup {like}; INSERT INTO backup ({columns}) SELECT {columns} FROM items");
        // MySQL tells tables apart by the second in which they were made.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        Session::open(&world.target_url).await.execute(&backup).await;
        world.source.execute("UPDATE items SET note = 'second', updated_at = now()").await;
        route.sync().await;
        world.source.execute("ALTER TABLE items ALTER first TYPE bigint").await;
        route.send().await;

        world.target.execute("DROP TABLE items; ALTER TABLE backup RENAME TO items").await;

        route.consume("sync --once").await.succeeds().logs("may have been restored");
        world.assert_equal("items").await;
    }
}

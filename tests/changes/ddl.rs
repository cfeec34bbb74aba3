//! Statements that change a source table's rows and leave their stamps alone.

use crate::items::{CAPTURE_ONLY, capture_once};
use crate::operations::create_items;
use crate::operations::metrics::{get, metrics_address};
use crate::support::{Flavor, World, eventually, from_both_mysql_sources, on_every_server};

from_both_mysql_sources!(
    mysql_s_ddl_is_followed_by_a_comparison,
    an_exchanged_partition_is_compared_whatever_the_table_s_name
);
on_every_server!(
    a_key_that_changes_without_a_stamp_arrives_with_the_sweep,
    a_vanished_temporary_table_holds_nothing_up
);

async fn mysql_s_ddl_is_followed_by_a_comparison(world: World) {
    create_items(&world, 5).await;
    let twin = |name: &str| {
        format!("CREATE TABLE {name} LIKE items; INSERT INTO {name} SELECT id, '{name}', updated_at FROM items")
    };
    // As a rule in the same second as `items`.
    world.source.execute(&twin("shadow")).await;
    let once = format!("sync --once {CAPTURE_ONLY} --table items");
    world.run(&once).await.succeeds();

    for ddl in [
        "RENAME TABLE items TO aside, shadow TO items, aside TO shadow".to_owned(),
        format!("{}; DROP TABLE items; RENAME TABLE anew TO items", twin("anew")),
        "ALTER TABLE items DROP note; ALTER TABLE items ADD note text AFTER id".to_owned(),
    ] {
        world.source.execute(&ddl).await;
        world.run(&once).await.succeeds();
        world.assert_equal("items").await;
    }

    // Only a user with PROCESS sees this one, as the tests' user on MariaDB does.
    world.source.execute(&format!("GRANT PROCESS ON *.* TO {}", world.name)).await;
    world.run(&once).await.succeeds();
    world.source.execute("TRUNCATE items; INSERT INTO items SELECT * FROM shadow").await;
    world.run(&once).await.succeeds();
    world.assert_equal("items").await;
}

async fn an_exchanged_partition_is_compared_whatever_the_table_s_name(world: World) {
    let columns = "(id int PRIMARY KEY, note text, updated_at datetime(6) NOT NULL DEFAULT '2020-01-01')";
    let create = format!(
        "GRANT PROCESS ON *.* TO {};
         CREATE TABLE `Bücher-2` {columns} PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN MAXVALUE);
         CREATE TABLE staged {columns};
         INSERT INTO `Bücher-2` (id, note) VALUES (1, 'old'); INSERT INTO staged (id, note) VALUES (1, 'new')",
        world.name
    );
    world.source.execute(&create).await;
    world.config("exclude = ['staged']\n[tables.'Bücher-2']\ntarget = 'books'");
    capture_once(&world).await;

    for (ddl, note) in [
        ("ALTER TABLE `Bücher-2` EXCHANGE PARTITION p WITH TABLE staged", "new"),
        ("TRUNCATE `Bücher-2`; INSERT INTO `Bücher-2` SELECT * FROM staged", "old"),
    ] {
        world.source.execute(ddl).await;
        capture_once(&world).await;
        assert_eq!(world.target.value("SELECT note FROM books").await, note);
    }
}

#[tokio::test]
async fn postgres_s_ddl_is_followed_by_a_comparison() {
    let world = World::on(Flavor::Postgres).await;
    world.config("[tables.seen]\nkey = ['id']");
    let create = "CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE prices (id int PRIMARY KEY, v numeric(10, 2), m mood, updated_at timestamptz NOT NULL)
            PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF prices FOR VALUES FROM (0) TO (10);
        INSERT INTO prices VALUES (1, 1.5, 'sad', '2020-01-01');
        CREATE VIEW seen AS SELECT id, v::float8, updated_at FROM prices";
    world.source.execute(create).await;
    let once = format!("sync --once {CAPTURE_ONLY} --table prices --table seen");
    world.run(&once).await.succeeds();

    for ddl in [
        "DROP VIEW seen; ALTER TABLE prices ALTER v TYPE numeric(10, 2) USING v * 100;
         CREATE VIEW seen AS SELECT id, v::float8, updated_at FROM prices",
        "CREATE OR REPLACE VIEW seen AS SELECT id, v::float8 + 1 v, updated_at FROM prices",
        "TRUNCATE low; INSERT INTO prices VALUES (1, 7, 'sad', '2020-01-01')",
        "CREATE TABLE high (LIKE prices); INSERT INTO high VALUES (11, 2, 'glad', '2020-01-01');
         ALTER TABLE prices ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
    ] {
        world.source.execute(ddl).await;
        world.run(&once).await.succeeds();
        world.assert_equal("prices").await;
        world.assert_equal("seen").await;
    }
}

#[tokio::test]
async fn a_running_sync_notices_a_rewrite_before_it_answers_another_process() {
    let world = World::new().await;
    create_items(&world, 3).await;
    world.source.execute("CREATE TYPE mood AS ENUM ('sad'); ALTER TABLE items ADD m mood DEFAULT 'sad'").await;
    let sync = world.spawn(&format!("sync {CAPTURE_ONLY}"));
    world.wait_equal("items").await;

    for ddl in
        ["ALTER TABLE items ALTER note TYPE text USING note || id", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"]
    {
        world.source.execute(ddl).await;
        capture_once(&world).await;
        world.assert_equal("items").await;
    }
    sync.stop().await.succeeds();
}

async fn a_key_that_changes_without_a_stamp_arrives_with_the_sweep(world: World) {
    create_items(&world, 3).await;
    let words = "CREATE TABLE words (id varchar(9) PRIMARY KEY, updated_at timestamp NOT NULL DEFAULT '2020-01-01');
        INSERT INTO words (id) VALUES ('1'), ('2'), ('3')";
    world.source.execute(words).await;
    world.run("sync --once").await.succeeds();

    world.source.execute("UPDATE items SET id = 9 WHERE id = 2; UPDATE words SET id = '9' WHERE id = '2'").await;

    world.run("sync --once --compare-every off").await.succeeds();
    world.assert_equal("items").await;
    world.assert_equal("words").await;
}

async fn a_vanished_temporary_table_holds_nothing_up(world: World) {
    create_items(&world, 3).await;
    world.source.execute("CREATE TABLE _items_gho (id int PRIMARY KEY); CREATE TABLE tags (id int PRIMARY KEY)").await;
    let mut sync = world.spawn("sync --metrics 0");
    sync.wait_for_log("syncing").await;
    let address = &metrics_address(&sync);
    world.wait_equal("items").await;
    world.wait_equal("_items_gho").await;
    world.wait_equal("tags").await;
    let await_stopped = async |tables| {
        let status = async || world.run("status").await.stdout;
        eventually("it is stopped", async || status().await.matches("no longer in the source").count() == tables).await;
    };

    world.source.execute("DROP TABLE _items_gho").await;
    await_stopped(1).await;
    eventually("it has left the metrics", async || !get(address, "/metrics").await.1.contains("_items_gho")).await;
    assert_eq!(get(address, "/readyz").await.0, 200);

    world.source.execute("DROP TABLE tags").await;
    await_stopped(2).await;
    eventually("a real table counts", async || get(address, "/readyz").await.0 == 503).await;
    sync.stop().await.succeeds();
    world.run("finish").await.exits_with(2).logs("tags is part of this pipeline");
    world.run("finish --exclude tags").await.succeeds().logs("_items_gho");
}

#[tokio::test]
async fn an_altered_composite_type_is_followed_by_a_comparison() {
    let world = World::new().await;
    let create = "CREATE TYPE pair AS (a int, b int);
        CREATE TABLE one (id int PRIMARY KEY, v pair, updated_at timestamptz DEFAULT '2020-01-01');
        CREATE TABLE many (id int PRIMARY KEY, v pair[], updated_at timestamptz DEFAULT '2020-01-01');
        CREATE DOMAIN checked AS pair; CREATE TYPE nest AS (inner_pair checked);
        CREATE TABLE wrapped (id int PRIMARY KEY, v checked[], updated_at timestamptz DEFAULT '2020-01-01');
        CREATE TABLE nested (id int PRIMARY KEY, v nest, updated_at timestamptz DEFAULT '2020-01-01');
        CREATE SCHEMA other; CREATE TABLE other.model (a int, b int);
        CREATE TABLE modelled (id int PRIMARY KEY, v other.model, updated_at timestamptz DEFAULT '2020-01-01');
        INSERT INTO wrapped VALUES (1, ARRAY['(1,2)'::checked]); INSERT INTO nested VALUES (1, ROW('(1,2)'));
        INSERT INTO modelled VALUES (1, '(1,2)');
        INSERT INTO one VALUES (1, '(1,2)'); INSERT INTO many VALUES (1, ARRAY['(1,2)'::pair])";
    world.source.execute(create).await;
    capture_once(&world).await;

    world.source.execute("ALTER TYPE pair DROP ATTRIBUTE b, ADD ATTRIBUTE b int").await;
    world.source.execute("ALTER TABLE other.model DROP b, ADD b int").await;
    capture_once(&world).await;

    for table in ["one", "many", "wrapped", "nested", "modelled"] {
        assert_eq!(world.target.count(&format!("{table} WHERE v LIKE '%(1,)%'")).await, 1, "{table}");
    }
}

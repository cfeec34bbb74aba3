//! What is found in a source's catalog, and what is printed for it.

use crate::conformance::orders::{create_orders, stamped};
use crate::support::{World, from_both_mysql_sources};

from_both_mysql_sources!(
    odd_names_and_a_unique_key_are_discovered,
    a_datetime_cursor_in_the_server_s_zone_is_followed,
    the_printed_delete_log_and_soft_deletes_remove_rows,
    old_rows_get_the_default_of_a_new_column,
);

async fn odd_names_and_a_unique_key_are_discovered(world: World) {
    let sql = "CREATE TABLE `Odd ``name'` (`select` int NOT NULL UNIQUE, `é \"x` text, `xmin` int, UpdatedAt datetime);
               INSERT INTO `Odd ``name'` VALUES (1, 'a', 2, NOW());
               CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 3;
               CREATE TABLE old (id int PRIMARY KEY) ENGINE = MyISAM;
               CREATE TABLE keyless (id int UNIQUE);
               INSERT INTO parts VALUES (1), (2), (3); INSERT INTO old VALUES (1)";
    world.source.execute(sql).await;

    world.run("sync --once").await.succeeds().logs("no key; each change has the whole table read");

    assert_eq!(world.target.value(r#"SELECT "select", "é ""x", xmin_ FROM "Odd `name'""#).await, "1|a|2");
    world.assert_equal("parts").await;
    world.assert_equal("old").await;
}

async fn a_datetime_cursor_in_the_server_s_zone_is_followed(world: World) {
    let sql = "SET time_zone = DEFAULT;
        CREATE TABLE t (id int PRIMARY KEY, n int, updated_at datetime DEFAULT NOW() ON UPDATE NOW(), \
        INDEX (updated_at));
        INSERT INTO t VALUES (1, 0, '2020-01-01'), (2, 0, DEFAULT)";
    world.source.execute(sql).await;
    world.run("sync --once").await.succeeds();

    world.source.execute("UPDATE t SET n = 1").await;
    world.run("sync --once --compare-every off").await.succeeds();

    world.assert_equal("t").await;
    world.run("check").await.succeeds().never_mentions("nothing in the database keeps").never_mentions("may be wrong");
}

async fn the_printed_delete_log_and_soft_deletes_remove_rows(world: World) {
    create_orders(&world, 5).await;
    world.source.execute("ALTER TABLE orders ADD gone bit(1)").await;
    world.config("[tables.orders]\ndelete_log = \"orders_gone\"\nsoft_delete = \"gone\"\ncompare_every = \"off\"");
    world.source.execute(&world.run("schema --for source").await.succeeds().stdout).await;
    world.run("sync --once").await.succeeds();

    let changes = [stamped("id = 20", "id = 2"), stamped("gone = 1", "id = 3"), stamped("gone = 0", "id = 4")];
    world.source.execute(&format!("DELETE FROM orders WHERE id = 1; {}", changes.join(";"))).await;
    world.run("sync --once").await.succeeds();

    assert_eq!(world.target.lines("SELECT id FROM orders ORDER BY id").await, ["4", "5", "20"]);
}

async fn old_rows_get_the_default_of_a_new_column(world: World) {
    create_orders(&world, 5).await;
    let sync = world.spawn("sync");
    world.wait_equal("orders").await;

    let alter = "ALTER TABLE orders ADD w int NOT NULL DEFAULT 5 AFTER id, MODIFY note varchar(90);";
    world.source.execute(&(alter.to_owned() + &stamped("note = repeat('x', 90)", "id = 1"))).await;

    world.wait_equal("orders").await;
    sync.stop().await.succeeds();
}

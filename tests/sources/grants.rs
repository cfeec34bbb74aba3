//! What is synced, and what is said, when the source's user may read only part of a table.

use crate::conformance::orders::{TIGHT, create_orders, stamped};
use crate::support::{Flavor, World, on_every_server};

on_every_server!(the_granted_columns_sync_and_the_others_are_named, a_running_sync_takes_up_a_newly_granted_column);

async fn grant_only(world: &World, columns: &str) {
    let name = &world.name;
    let all = world.source_flavor.either("orders".into(), format!("{name}.*"));
    world
        .source
        .execute(&format!("REVOKE SELECT ON {all} FROM {name}; GRANT SELECT ({columns}) ON orders TO {name}"))
        .await;
}

async fn the_granted_columns_sync_and_the_others_are_named(world: World) {
    create_orders(&world, 20).await;
    world.source.execute("ALTER TABLE orders ADD secret int").await;
    grant_only(&world, "id, note, amount, updated_at").await;
    world.run("check").await.succeeds().prints("columns are not copied").prints("GRANT SELECT ON");
    world.run("backfill --consistent").await.succeeds();

    world.source.execute(&stamped("note = 'new'", "id < 5")).await;
    world.run(&format!("sync --once {TIGHT}")).await.succeeds();

    let rows = "SELECT id, note, amount FROM orders ORDER BY id";
    assert_eq!(world.target.lines(rows).await, world.source.lines(rows).await);
    world.run("finish").await.succeeds().prints("columns are not copied");
}

async fn a_running_sync_takes_up_a_newly_granted_column(world: World) {
    create_orders(&world, 3).await;
    grant_only(&world, "id, amount, updated_at").await;
    let mut sync = world.spawn("sync");
    sync.wait_for_log("backfill finished").await;

    world.source.execute(&format!("GRANT SELECT ON orders TO {}", world.name)).await;

    world.wait_equal("orders").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_column_that_was_copied_is_not_dropped_with_its_grant() {
    let world = World::new().await;
    create_orders(&world, 3).await;
    world.run("sync --once").await.succeeds();

    grant_only(&world, "id, amount, updated_at").await;

    world.run("sync --once").await.exits_with(3).prints("permission denied");
    world.config("tables.orders.exclude_columns = [\"note\"]");
    world.run("sync --once").await.succeeds();
}

#[tokio::test]
async fn large_objects_are_said_to_stay_behind() {
    let world = World::on(Flavor::Postgres).await;
    let sql = "CREATE EXTENSION lo; CREATE TABLE t (id int PRIMARY KEY, scan oid, photo lo, n bigint);
               INSERT INTO t VALUES (1, lo_from_bytea(0, 'a'), lo_from_bytea(0, 'b'), 1)";
    world.source.execute(sql).await;
    world.run("sync --once").await.succeeds();

    for command in ["check", "finish"] {
        let outcome = world.run(command).await;
        outcome.succeeds().prints("\"scan\" is copied as a number").prints("\"photo\" is copied as a number");
        outcome.never_mentions("\"n\" is copied");
    }
}

//! Locked tables. MariaDB leaves one that is locked exclusively out of parts of `information_schema`.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::sleep;

use crate::operations::{change_and_await, create_items};
use crate::support::{Flavor, Session, World, eventually};

/// `CREATE TABLE ... SELECT` keeps its new table locked while it waits for the row that the returned session holds.
async fn lock_new_table(world: &World) -> (Session, tokio::task::JoinHandle<()>) {
    let holder = world.begin("SELECT * FROM plain FOR UPDATE").await;
    let creator = world.source_session().await;
    let create = "SET innodb_lock_wait_timeout = 600;
                  CREATE TABLE locked (id int PRIMARY KEY) SELECT id FROM plain LOCK IN SHARE MODE";
    let creating = tokio::spawn(async move { creator.execute(create).await });
    let waiting =
        "information_schema.processlist WHERE db = DATABASE() AND state = 'Sending data' AND info LIKE 'CREATE%'";
    world.source.wait_count(waiting, 1).await;
    (holder, creating)
}

#[tokio::test]
async fn a_locked_table_is_waited_for_and_holds_up_no_run_that_leaves_it_out() {
    let world = World::between(Flavor::MariaDb, Flavor::Postgres).await;
    world.source.execute("CREATE TABLE plain (id int PRIMARY KEY); INSERT INTO plain VALUES (1)").await;
    let (holder, creating) = lock_new_table(&world).await;

    let mut sync = world.spawn("sync --once");
    sync.wait_for_log("locked is locked").await;
    holder.execute("COMMIT").await;
    creating.await.expect("a table");

    sync.wait().await.succeeds();
    world.assert_equal("locked").await;

    world.source.execute("DROP TABLE locked").await;
    let (holder, creating) = lock_new_table(&world).await;
    world.run("verify --table plain").await.succeeds();
    holder.execute("COMMIT").await;
    creating.await.expect("a table");
}

#[tokio::test]
async fn a_new_table_that_is_locked_holds_up_no_running_sync() {
    let world = World::between(Flavor::MariaDb, Flavor::Postgres).await;
    world.source.execute("CREATE TABLE plain (id int PRIMARY KEY); INSERT INTO plain VALUES (1)").await;
    let sync = world.spawn("sync");
    world.wait_equal("plain").await;
    let (holder, creating) = lock_new_table(&world).await;

    world.source.execute("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)").await;

    world.wait_equal("later").await;
    holder.execute("COMMIT").await;
    creating.await.expect("a table");
    world.wait_equal("locked").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn many_locked_tables_leave_connections_for_the_others() {
    let world = World::on(Flavor::Postgres).await;
    create_items(&world, 1).await;
    let tables: Vec<_> = (0..6).map(|number| format!("locked{number}")).collect();
    for table in &tables {
        world.source.execute(&format!("CREATE TABLE {table} (LIKE items INCLUDING ALL)")).await;
    }
    let sync = world.spawn("sync");
    world.wait_equal("items").await;
    world.target.wait_count("pg_tables WHERE tablename LIKE 'locked_'", 6).await;

    for (id, (server, holder, mode)) in [
        (&world.source, world.source_session().await, "ACCESS EXCLUSIVE"),
        (&world.target, world.target_session().await, "SHARE"),
    ]
    .into_iter()
    .enumerate()
    {
        holder.execute(&format!("BEGIN; LOCK TABLE {} IN {mode} MODE", tables.join(", "))).await;
        let inserts: Vec<_> = tables.iter().map(|table| format!("INSERT INTO {table} VALUES ({id})")).collect();
        (if mode == "SHARE" { &world.source } else { &holder }).execute(&inserts.join("; ")).await;
        let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually("all workers wait", async || server.count(waiting).await >= 4).await;

        let calm_looks = Cell::new(0);
        eventually("half of them stay free", async || {
            calm_looks.set(if server.count(waiting).await <= 2 { calm_looks.get() + 1 } else { 0 });
            sleep(Duration::from_millis(200)).await;
            calm_looks.get() == 20
        })
        .await;
        change_and_await(&world, 1, mode).await;
        holder.execute("COMMIT").await;
        for table in &tables {
            world.wait_equal(table).await;
        }
    }
    sync.stop().await.succeeds();
}

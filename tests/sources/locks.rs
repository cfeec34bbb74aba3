//! MariaDB leaves a table that is locked exclusively out of parts of `information_schema`.

use crate::support::{Flavor, Session, World};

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

//! What the other tests take for granted about the harness, and would not notice if it broke.

use crate::support::{Proxy, Session, World, on_both_targets};

on_both_targets!(a_global_is_changed_and_restored, a_later_statement_s_error_is_reported);

#[tokio::test]
async fn rowtide_s_role_can_read_new_tables_and_change_nothing() {
    let world = World::new().await;
    world.source.execute("CREATE SCHEMA later; CREATE TABLE later.t AS SELECT 1 AS id").await;
    let reader = Session::open(&world.source_url).await;
    assert_eq!(reader.count("later.t").await, 1);
    for sql in ["DELETE FROM later.t", "CREATE TABLE later.u ()", "CREATE TEMPORARY TABLE u ()"] {
        assert!(reader.try_execute(sql).await.unwrap_err().contains("permission denied"), "{sql}");
    }
}

#[tokio::test]
async fn a_world_is_removed_despite_open_and_prepared_transactions() {
    let (world, witness) = (World::new().await, World::new().await);
    let name = world.name.clone();
    world.source.execute("CREATE TABLE t (id int)").await;
    world.begin("INSERT INTO t VALUES (1)").await.prepare_transaction().await;
    let _open = world.begin("INSERT INTO t VALUES (2)").await;
    world.target.execute("CREATE TABLE t (id int); BEGIN; INSERT INTO t VALUES (1)").await;

    drop(world);

    assert_eq!(witness.source.count(&format!("pg_database WHERE datname = '{name}'")).await, 0);
    assert_eq!(witness.target.count(&format!("information_schema.schemata WHERE schema_name = '{name}'")).await, 0);
}

async fn a_global_is_changed_and_restored(world: World) {
    let read = "SELECT @@GLOBAL.max_allowed_packet, @@GLOBAL.sql_mode";
    let packet = world.set_global("max_allowed_packet", "4194304").await;
    let mode = world.set_global("sql_mode", "''").await;
    assert_eq!(world.target.value(read).await, "4194304|");

    drop((packet, mode));

    // The session still has the values from before.
    assert_eq!(world.target.value(read).await, world.target.value(&read.replace("GLOBAL", "SESSION")).await);
}

async fn a_later_statement_s_error_is_reported(world: World) {
    for sql in ["DO 1; DO 2; SELECT * FROM absent", "SELECT 1; SELECT * FROM absent; DO 1"] {
        let error = world.target.try_execute(sql).await.expect_err(sql);
        assert!(error.contains("absent"), "{error}");
    }
}

#[tokio::test]
async fn the_proxy_counts_bytes_and_cuts_connections() {
    let world = World::new().await;
    for url in [&world.source_url, &world.target_url] {
        let proxy = Proxy::to(url).await;
        let session = Session::open(&proxy.url).await;
        let before = proxy.bytes();
        session.execute("SELECT repeat('x', 100000)").await;
        assert!((100_000..102_000).contains(&(proxy.bytes() - before)));

        proxy.cut();
        assert!(session.try_execute("SELECT 1").await.is_err());
        Session::open(&proxy.url).await.wait_count("(SELECT 1) one", 1).await;
        assert_eq!(proxy.connections(), 2);
    }
}

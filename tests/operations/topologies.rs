//! Poolers, and replicas as the source.

use url::Url;

use super::{STUCK_READS, await_stuck_read, change, change_and_await, create_items};
use crate::items::{CAPTURE_ONLY, outlast_the_lag};
use crate::support::{OwnServers, Session, World, eventually};

fn by_way_of(server: &Url, url: &Url) -> Url {
    let mut url = url.clone();
    url.set_port(server.port()).expect("a URL with a host");
    url
}

#[tokio::test]
async fn pgbouncer_in_transaction_mode_can_front_the_source_and_the_target() {
    let servers = OwnServers::new();
    let (postgres, pooler) = (servers.start("postgres").await, servers.start("pgbouncer").await);
    let mut world = servers.world(&postgres, &postgres).await;
    (world.source_url, world.target_url) =
        (by_way_of(&pooler, &world.source_url), by_way_of(&pooler, &world.target_url));
    create_items(&world, 3_000).await;
    let sync = world.spawn(&format!("sync {CAPTURE_ONLY} --batch-rows 200"));
    world.wait_equal("items").await;

    let slow = Session::open(&by_way_of(&pooler, &world.source_admin_url())).await;
    slow.execute(&format!("BEGIN; {}", change(1, "slow"))).await;
    for id in 2..=3 {
        outlast_the_lag().await;
        change_and_await(&world, id, "quick").await;
    }
    slow.execute("COMMIT").await;
    world.wait_equal("items").await;
    sync.stop().await.succeeds();

    world.source.execute("DELETE FROM items WHERE id = 5").await;
    for command in ["sync --once", "backfill --consistent", "verify"] {
        world.run(command).await.succeeds();
    }
    world.assert_equal("items").await;
    let next_client = Session::open(&world.source_url).await;
    assert_eq!(
        next_client.value("SELECT current_setting('lock_timeout'), current_setting('transaction_read_only')").await,
        "0|off"
    );
    let wrong = world.source_url.as_str().replace(&world.password, "wrong");
    world.rowtide("sync").source(wrong).run().await.exits_with(2).logs("password");
}

/// Changes a row while the replica applies nothing, and stays so for several times the lag.
async fn fall_behind(world: &World, replica: &Session, [pause, resume]: [&str; 2]) {
    replica.execute(pause).await;
    world.source.execute(&change(2, "held back")).await;
    for _ in 0..10 {
        outlast_the_lag().await;
    }
    assert_eq!(replica.count("items WHERE note = 'held back'").await, 0);
    replica.execute(resume).await;
    world.wait_equal("items").await;
}

const FROM_A_REPLICA: &str = "sync --capture cursor --lag 1s --compare-every off --deletes off";

#[tokio::test]
async fn nothing_is_lost_to_a_standby_that_cancels_a_read_pauses_replay_or_is_promoted() {
    let servers = OwnServers::new();
    let primary = servers.start("postgres").await;
    let world = servers.world(&primary, &primary).await;
    world.config(STUCK_READS);
    create_items(&world, 3).await;
    world.source.execute("ALTER SYSTEM SET max_standby_streaming_delay = '200ms'").await;
    let server = servers.start("standby").await;
    let standby = Session::open(&by_way_of(&server, &world.source_admin_url())).await;
    let mut sync = world.rowtide(FROM_A_REPLICA).source(by_way_of(&server, &world.source_url)).spawn();
    sync.wait_for_log("standby").await;
    world.wait_equal("items").await;

    world.source.execute(&change(1, "stuck")).await;
    await_stuck_read(&standby).await;
    world.source.execute(&format!("BEGIN; LOCK TABLE items; {}; COMMIT", change(1, "second"))).await;
    sync.wait_for_log("conflict with recovery").await;
    world.wait_equal("items").await;

    let pause = "DO $$ BEGIN PERFORM pg_wal_replay_pause();
        WHILE pg_get_wal_replay_pause_state() <> 'paused' LOOP PERFORM pg_sleep(0.01); END LOOP; END $$";
    fall_behind(&world, &standby, [pause, "SELECT pg_wal_replay_resume()"]).await;

    standby.execute("SELECT pg_promote()").await;
    standby.execute(&change(3, "promoted")).await;
    standby.wait_equal("items", &world.target, "items").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_watched_replica_that_falls_behind_slows_a_backfill_down() {
    let servers = OwnServers::new();
    let primary = servers.start("postgres").await;
    let world = servers.world(&primary, &primary).await;
    create_items(&world, 9_000).await;
    let server = servers.start("standby").await;
    let watched = by_way_of(&server, &world.target_url);
    world.config(&format!("watch_replicas = ['{watched}']\nmax_replica_lag = '1s'\nbatch_time = '1m'"));
    let sync = world.spawn("sync --max-rows-per-second 20");
    let standby = Session::open(&server).await;
    world.target.wait_count("(SELECT 1 FROM items LIMIT 1) begun", 1).await;

    standby.execute("SELECT pg_wal_replay_pause()").await;

    let status = async || world.run("status").await.stdout;
    eventually("status says why", async || status().await.contains("s) on a watched replica")).await;
    standby.execute("SELECT pg_wal_replay_resume()").await;
    eventually("it has recovered", async || !status().await.contains("Backing off")).await;
    sync.stop().await.succeeds();
}

/// Runs `follow` on the replica, with `{login}` standing for the primary, and waits until it has `items`.
async fn replicate(world: &World, replica: &Url, follow: &str) -> Session {
    world.source.execute("CREATE TABLE ready (id int PRIMARY KEY)").await;
    let primary = world.source_admin_url();
    let (port, password) = (primary.port().expect("a port"), primary.password().expect("a password"));
    let login = format!(
        "MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'admin', MASTER_PASSWORD = '{password}'"
    );
    let replica = Session::open(replica).await;
    let login =
        if replica.is_mariadb().await { login } else { login.replace("MASTER_", "SOURCE_") + ", SOURCE_SSL = 1" };
    replica.execute(&follow.replace("{login}", &login)).await;
    let ready = format!("USE {}; SELECT * FROM ready", world.name);
    eventually("the replica has caught up", async || replica.try_execute(&ready).await.is_ok()).await;
    replica
}

#[tokio::test]
async fn nothing_is_lost_to_a_mariadb_replica_that_stops_applying() {
    let servers = OwnServers::new();
    let primary = servers.start("mariadb --log-bin=log --server-id=1").await;
    let server = servers.start("mariadb-replica --server-id=2 --read-only").await;
    let world = servers.world(&primary, &primary).await;
    create_items(&world, 3).await;
    world.source.execute(&format!("GRANT REPLICA MONITOR ON *.* TO {}", world.name)).await;
    let replica = replicate(&world, &server, "CHANGE MASTER TO {login}; START REPLICA").await;
    let mut sync = world.rowtide(FROM_A_REPLICA).source(by_way_of(&server, &world.source_url)).spawn();
    sync.wait_for_log("replica").await;
    change_and_await(&world, 1, "second").await;

    fall_behind(&world, &replica, ["STOP REPLICA SQL_THREAD", "START REPLICA"]).await;
    sync.stop().await.succeeds();
}

/// With no `--lag`, which only a source that is known for a replica makes long enough.
async fn a_slow_transaction_arrives_from(replica: &Url, world: &World, primary: &Session) {
    let mut sync = world.rowtide("sync --capture cursor --compare-every off --deletes off").source(replica).spawn();
    sync.wait_for_log("replica").await;
    primary.wait_equal("items", &world.target, "items").await;
    primary.execute(&format!("BEGIN; {}", change(1, "slow"))).await;
    for _ in 0..6 {
        outlast_the_lag().await;
    }
    primary.execute("COMMIT").await;
    primary.wait_equal("items", &world.target, "items").await;
    sync.stop().await.succeeds();
}

/// `delay` makes `replica` stay an hour behind.
async fn an_intended_delay_is_no_strain(world: &World, replica: &Session, source: &Url, delay: &str) {
    replica.execute(delay).await;
    world.source.execute("INSERT INTO ready VALUES (1)").await;
    world.config("max_replica_lag = '1s'");
    let copy = "backfill --restart --table items --max-rows-per-second 1 --batch-pause 1s";
    world.rowtide(copy).source(source).run().await.succeeds().never_mentions("replica lag");
}

#[tokio::test]
async fn a_writable_mariadb_replica_with_a_named_connection_is_known_and_waited_for() {
    let servers = OwnServers::new();
    let primary = servers.start("mariadb --log-bin=log --server-id=1").await;
    let server = servers.start("mariadb-replica --server-id=2").await;
    let world = servers.world(&primary, &primary).await;
    create_items(&world, 3).await;
    let replica = replicate(&world, &server, "CHANGE MASTER 'shop' TO {login}; START REPLICA 'shop'").await;
    let source = by_way_of(&server, &world.source_url);
    a_slow_transaction_arrives_from(&source, &world, &world.source).await;

    replica.execute(&format!("GRANT REPLICA MONITOR ON *.* TO {}", world.name)).await;
    let mut sync = world.rowtide(FROM_A_REPLICA).source(&source).spawn();
    change_and_await(&world, 1, "second").await;
    fall_behind(&world, &replica, ["STOP REPLICA 'shop'", "START REPLICA 'shop'"]).await;
    sync.wait_for_log("has stopped replicating").await;
    sync.stop().await.succeeds();
    let delay = "STOP REPLICA 'shop'; CHANGE MASTER 'shop' TO MASTER_DELAY = 3600; START REPLICA 'shop'";
    an_intended_delay_is_no_strain(&world, &replica, &source, delay).await;

    servers.stop("mariadb-replica").await;
    servers.stop("mariadb").await;
    servers.start("mariadb --innodb-read-only=1").await;
    let state = format!("--state=sqlite:{}", world.directory().join("state").display());
    world.rowtide("check").arg(state).run().await.prints("the source is read-only");
}

#[tokio::test]
async fn a_writable_mysql_replica_is_known_whatever_the_grants() {
    let servers = OwnServers::new();
    let primary = servers.start("mysql --log-bin=binlog --server-id=1").await;
    let world = servers.world(&primary, &primary).await;
    if world.source.is_mariadb().await {
        return;
    }
    let server = servers.start("mysql-replica --server-id=2").await;
    create_items(&world, 3).await;
    let replica = replicate(&world, &server, "CHANGE REPLICATION SOURCE TO {login}; START REPLICA").await;
    let source = by_way_of(&server, &world.source_url);
    a_slow_transaction_arrives_from(&source, &world, &world.source).await;

    // Only the replica's status shows one that is stopped.
    replica.execute(&format!("STOP REPLICA; GRANT REPLICATION CLIENT ON *.* TO {}", world.name)).await;
    world.rowtide("check").source(&source).run().await.prints("the source is a replica");

    let delay = "CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 3600; START REPLICA";
    an_intended_delay_is_no_strain(&world, &replica, &source, delay).await;
}

#[tokio::test]
async fn a_logical_replica_is_known_and_nothing_is_lost_while_its_subscription_is_off() {
    let servers = OwnServers::new();
    let server = servers.start("postgres --wal_level=logical --wal_retrieve_retry_interval=100ms").await;
    let (published, world) = (servers.world(&server, &server).await, servers.world(&server, &server).await);
    create_items(&published, 3).await;
    create_items(&world, 3).await;
    let publisher = &published.source;
    publisher.execute("CREATE PUBLICATION shop FOR TABLE items").await;
    // Within one server, a subscription would wait for itself to make its slot.
    publisher.execute("SELECT pg_create_logical_replication_slot('shop', 'pgoutput')").await;
    let url = published.source_admin_url();
    let options = "create_slot = false, copy_data = false";
    world
        .source
        .execute(&format!("CREATE SUBSCRIPTION shop CONNECTION '{url}' PUBLICATION shop WITH ({options})"))
        .await;
    a_slow_transaction_arrives_from(&world.source_url, &world, publisher).await;

    let sync = world.spawn(FROM_A_REPLICA);
    world.source.execute("ALTER SUBSCRIPTION shop DISABLE").await;
    world.source.wait_count("pg_stat_subscription WHERE pid IS NOT NULL", 0).await;
    publisher.execute(&change(2, "held back")).await;
    for _ in 0..10 {
        outlast_the_lag().await;
    }
    change_and_await(&world, 3, "written on the replica").await;
    world.source.execute("ALTER SUBSCRIPTION shop ENABLE").await;
    world.target.wait_count("items WHERE note = 'held back'", 1).await;
    world.assert_equal("items").await;
    sync.stop().await.succeeds();
}

/// Aurora's readers refuse these functions to everyone.
#[tokio::test]
async fn a_standby_that_does_not_tell_how_far_it_has_replayed_is_still_followed() {
    let servers = OwnServers::new();
    let primary = servers.start("postgres").await;
    let world = servers.world(&primary, &primary).await;
    create_items(&world, 3).await;
    let functions = "pg_last_xact_replay_timestamp, pg_last_wal_receive_lsn, pg_last_wal_replay_lsn";
    world.source.execute(&format!("REVOKE EXECUTE ON FUNCTION {functions} FROM PUBLIC")).await;
    let source = by_way_of(&servers.start("standby").await, &world.source_url);

    let mut sync = world.rowtide("sync --capture cursor --compare-every off --deletes off").source(source).spawn();

    sync.wait_for_log("does not tell how far it has replayed").await;
    world.wait_equal("items").await;
    change_and_await(&world, 1, "second").await;
    sync.stop().await.succeeds();
}

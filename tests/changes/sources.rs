//! A source that is another server than it was, or the same in another role.

use url::Url;

use super::{add_items, while_stopped};
use crate::items::outlast_the_lag;
use crate::operations::metrics::{get, metrics_address};
use crate::operations::{change, change_and_await, create_items};
use crate::support::{OwnServers, Session, World, eventually, from_both_mysql_sources};

from_both_mysql_sources!(a_database_that_is_made_anew_empties_no_table);

/// Gives `server` a database and an account like the world's source, with five other items.
async fn imitate_source(world: &World, server: &Url) {
    let (name, admin) = (&world.name, Session::open(server).await);
    let with = world.source_flavor.either("PASSWORD", "IDENTIFIED BY");
    admin.execute(&format!("CREATE DATABASE {name}")).await;
    admin.execute(&format!("CREATE USER {name} {with} '{}'", world.password)).await;
    let instant = world.source_flavor.instant(6);
    let grant = world.source_flavor.either("ON items", "ON *.*");
    let privileges = world.source_flavor.either("SELECT", "SELECT, PROCESS");
    let sql = format!(
        "CREATE TABLE items (id int PRIMARY KEY, note text, updated_at {instant} NOT NULL DEFAULT CURRENT_TIMESTAMP(6));
         CREATE INDEX items_cursor ON items (updated_at, id);
         INSERT INTO items (id, note) SELECT n, 'other' FROM {};
         GRANT {privileges} {grant} TO {name}",
        world.source_flavor.series(5)
    );
    Session::open(&server.join(name).expect("a URL")).await.execute(&sql).await;
}

async fn trade_places(servers: &OwnServers, [one, other]: [&str; 2]) {
    servers.stop(one).await;
    servers.stop(other).await;
    servers.rearrange(&format!("trade {one} {other}")).await;
    servers.start(one).await;
    servers.start(other).await;
}

#[tokio::test]
async fn another_server_at_the_source_s_address_stops_its_tables_until_the_first_is_back() {
    let servers = OwnServers::new();
    let target = servers.start("postgres-target").await;
    for pair in [["postgres", "postgres-other"], ["mariadb", "mariadb-other"]] {
        let (source, other) = (servers.start(pair[0]).await, servers.start(pair[1]).await);
        let mut world = servers.world(&source, &target).await;
        world.config("[defaults]\nsweep_every = '100ms'");
        create_items(&world, 900).await;
        imitate_source(&world, &other).await;
        let mut sync = world.spawn("sync");
        world.wait_equal("items").await;

        trade_places(&servers, pair).await;

        sync.wait_for_log("another source database").await;
        world.run("verify --repair").await.exits_with(3).prints("another source database");
        world.run("check").await.exits_with(3).prints("another source database");
        assert_eq!(world.target.count("items WHERE note = 'first'").await, 900);

        trade_places(&servers, pair).await;
        world.reconnect().await;
        change_and_await(&world, 1, "back").await;
        sync.stop().await.succeeds();
    }
}

#[tokio::test]
async fn a_source_that_comes_back_as_a_standby_is_read_as_one() {
    const STREAMING: &str = "pg_stat_replication WHERE state = 'streaming' AND application_name = 'walreceiver'";
    let servers = OwnServers::new();
    let (first, target) = (servers.start("postgres").await, servers.start("postgres-target").await);
    let mut world = servers.world(&first, &target).await;
    create_items(&world, 3).await;
    let mut sync = world.spawn("sync --capture cursor --compare-every off --deletes off");
    world.wait_equal("items").await;
    let mut promoted = servers.start("standby").await;
    promoted.set_path(&world.name);
    // A standby that misses the primary's shutdown forks the log too early for the old primary to follow it.
    world.source.wait_count(STREAMING, 1).await;

    servers.stop("postgres").await;
    let primary = Session::open(&promoted).await;
    primary.execute("SELECT pg_promote()").await;
    servers.rearrange("demote postgres standby").await;
    servers.start("postgres").await;
    primary.wait_count(STREAMING, 1).await;

    sync.wait_for_log("the source is a standby").await;
    world.reconnect().await;
    let slow = Session::open(&promoted).await;
    slow.execute(&format!("BEGIN; {}", change(1, "slow"))).await;
    // Longer than a primary's lag, with commits that move the standby's clock.
    for round in 0..6 {
        outlast_the_lag().await;
        primary.execute(&change(2, &round.to_string())).await;
        world.target.wait_count(&format!("items WHERE note = '{round}'"), 1).await;
    }
    slow.execute("COMMIT").await;
    world.target.wait_count("items WHERE note = 'slow'", 1).await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn commits_that_a_restored_source_has_lost_are_taken_back() {
    let servers = OwnServers::new();
    let (source, target) = (servers.start("postgres").await, servers.start("postgres-target").await);
    let mut world = servers.world(&source, &target).await;
    create_items(&world, 3).await;
    while_stopped(&servers, "postgres", "back-up").await;
    world.reconnect().await;
    let sync = world.spawn("sync");
    change_and_await(&world, 2, "lost").await;

    while_stopped(&servers, "postgres", "restore").await;

    world.target.wait_count("items WHERE note = 'first'", 3).await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_server_that_is_made_read_only_is_noticed_on_a_live_connection() {
    let servers = OwnServers::new();
    let (source, target) = (servers.start("mariadb").await, servers.start("postgres").await);
    let world = servers.world(&source, &target).await;
    create_items(&world, 3).await;
    let mut sync = world.spawn("sync --metrics 0");
    world.wait_equal("items").await;

    world.source.execute("SET GLOBAL read_only = 1").await;

    sync.wait_for_log("the guarantee is weaker").await;
    change_and_await(&world, 1, "second").await;
    let address = &metrics_address(&sync);
    let is_counted = |line: &str| line.starts_with("rowtide_rows_written_total") && !line.ends_with(" 3");
    eventually("the metrics go on", async || get(address, "/metrics").await.1.lines().any(is_counted)).await;
    sync.stop().await.succeeds();
}

async fn a_database_that_is_made_anew_empties_no_table(world: World) {
    world.config("[defaults]\nsweep_every = '50ms'");
    create_items(&world, 50).await;
    let mut sync = world.spawn("sync");
    world.wait_equal("items").await;

    let name = &world.name;
    let anew = format!("DROP DATABASE {name}; CREATE DATABASE {name} CHARACTER SET utf8mb4; USE {name}");
    world.source.execute(&anew).await;
    // One statement, so that the table is never seen without its rows. They are many, and only one key is an old one.
    let (instant, series) = (world.source_flavor.instant(6), world.source_flavor.series(40));
    let items = format!(
        "CREATE TABLE items (id int PRIMARY KEY, note text, updated_at {instant} NOT NULL DEFAULT CURRENT_TIMESTAMP(6))
         SELECT n + 49 id, 'other' note FROM {series}"
    );
    world.source.execute(&items).await;

    sync.wait_for_log("may be another source").await;
    sync.stop().await.succeeds();
    for arguments in ["sync --once", "verify --repair"] {
        world.run(arguments).await.exits_with(3).prints("may be another source");
    }
    assert_eq!(world.target.count("items WHERE id < 50").await, 49);

    world.run("offsets rebind").await.succeeds();
    add_items(&world, 2, 2).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("items").await;
}

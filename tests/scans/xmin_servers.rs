//! xmin on servers that wrap around, crash, or are standbys.

use url::Url;

use super::{XMIN_ONLY, create_plain, report};
use crate::items::synced_items;
use crate::support::{OwnServers, Session, eventually};

const WRAPAROUND: u64 = 1 << 32;

#[tokio::test]
async fn it_crosses_a_real_wraparound() {
    let servers = OwnServers::new();
    Session::open(&servers.start("postgres --autovacuum=off").await).await.execute("VACUUM FREEZE").await;
    servers.stop("postgres").await;
    servers.rearrange(&format!("wind postgres {}", WRAPAROUND - 1_500)).await;
    let server = servers.start("postgres --autovacuum=off").await;
    let world = servers.world(&server, &server).await;
    create_plain(&world, 1_000).await;
    let once = format!("sync --once {XMIN_ONLY}");
    assert_eq!(report(&world, &once).await["read"], 1_000);
    let last_comparison = report(&world, "status").await["last_comparison"].clone();
    let next_xid = async || world.source.value("SELECT pg_current_xact_id()").await.parse::<u64>().expect("an xid");
    let use_xids_up_to = async |xid: u64| {
        let burn =
            format!("DO $$ BEGIN WHILE pg_current_xact_id()::text::bigint < {xid} LOOP COMMIT; END LOOP; END $$");
        world.source.execute(&burn).await;
    };

    use_xids_up_to(WRAPAROUND - 200).await;
    let across = world.begin("UPDATE plain SET note = 'across' WHERE id = 1").await;
    world.source.execute("UPDATE plain SET note = 'before' WHERE id = 2").await;
    assert_eq!(report(&world, &once).await["read"], 1);
    world.source.execute("UPDATE plain SET note = 'just before' WHERE id = 3").await;
    assert!(next_xid().await < WRAPAROUND);
    use_xids_up_to(WRAPAROUND + 10).await;
    across.execute("SAVEPOINT later; UPDATE plain SET note = 'in a savepoint' WHERE id = 4").await;
    world.source.execute("UPDATE plain SET note = 'after' WHERE id = 5").await;
    assert_eq!(report(&world, &once).await["read"], 2);
    across.execute("COMMIT").await;
    assert_eq!(report(&world, &once).await["read"], 5);

    assert_eq!(world.source.count("plain WHERE xmin::text::bigint < 1000").await, 2);
    world.assert_equal("plain").await;
    assert_eq!(report(&world, "status").await["last_comparison"], last_comparison);
}

#[tokio::test]
async fn it_follows_a_standby_whatever_the_primary_holds_open_and_then_its_promotion() {
    let servers = OwnServers::new();
    let primary = servers.start("postgres").await;
    let world = servers.world(&primary, &primary).await;
    create_plain(&world, 100).await;
    let server = servers.start("standby").await;
    let at_standby = |url: &Url| {
        let mut url = url.clone();
        url.set_port(server.port()).expect("a URL with a host");
        url
    };
    let standby = Session::open(&at_standby(&world.source_admin_url())).await;
    let sync = world.rowtide("sync --compare-every off").source(at_standby(&world.source_url)).spawn();
    world.wait_equal("plain").await;

    let slow = world.begin("SAVEPOINT a; UPDATE plain SET note = 'slow' WHERE id = 1").await;
    for id in [2, 3] {
        world
            .source
            .execute(&format!(
                "UPDATE plain SET note = 'quick' WHERE id = {id}; DELETE FROM plain WHERE id = 10 * {id}"
            ))
            .await;
        world.wait_equal("plain").await;
    }
    slow.execute("COMMIT").await;
    world.wait_equal("plain").await;
    assert_eq!(report(&world, "status").await["last_error"], serde_json::Value::Null);

    standby.execute("SELECT pg_promote()").await;
    standby.execute("UPDATE plain SET note = 'promoted' WHERE id = 4").await;
    standby.wait_equal("plain", &world.target, "plain").await;
    sync.stop().await.succeeds();
}

/// The postmaster stays up through such a crash, and the xids that it took back are given out again.
#[tokio::test]
async fn commits_that_a_crashed_backend_takes_back_are_taken_back_in_the_target() {
    let servers = OwnServers::new();
    let source = servers.start("postgres --wal_writer_delay=10s --autovacuum=off").await;
    let mut world = servers.world(&source, &servers.start("postgres2").await).await;
    create_plain(&world, 10).await;
    let once = format!("sync --once {XMIN_ONLY}");
    world.run(&once).await.succeeds();
    world
        .source
        .execute("CREATE UNLOGGED TABLE volatile (id int PRIMARY KEY); INSERT INTO volatile VALUES (1), (2)")
        .await;
    world.source.execute("SET synchronous_commit = off; UPDATE plain SET note = 'lost'").await;
    world.run("sync --once").await.succeeds();
    let started = world.source.value("SELECT pg_postmaster_start_time()").await;

    // The backend ends itself.
    world.source.try_execute("COPY (SELECT) TO PROGRAM 'kill -KILL $PPID'").await.expect_err("a crash");
    let is_back = async || match Session::try_open(&world.source_admin_url()).await {
        Some(session) => session.try_execute("SELECT 1 / (count(*) = 0)::int FROM volatile").await.is_ok(),
        None => false,
    };
    eventually("the source has recovered", is_back).await;
    world.reconnect().await;
    assert_eq!(world.source.value("SELECT pg_postmaster_start_time()").await, started);
    world.source.execute("UPDATE plain SET note = 'again' WHERE id = 1").await;
    world
        .source
        .execute("DO $$ BEGIN FOR n IN 1..50 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
        .await;
    world.run(&once).await.succeeds();

    world.assert_equal("plain").await;
}

#[tokio::test]
async fn with_comparisons_off_it_goes_on_across_a_restart() {
    const ONCE: &str = "sync --once --compare-every off --deletes off";
    let servers = OwnServers::new();
    let server = servers.start("postgres").await;
    let mut world = servers.world(&server, &server).await;
    synced_items(&world, 100).await;
    let last_comparison = report(&world, "status").await["last_comparison"].clone();
    world.source.execute("UPDATE items SET note = 'unstamped' WHERE id = 7").await;

    servers.stop("postgres").await;
    servers.start("postgres").await;
    world.reconnect().await;

    world.run(ONCE).await.succeeds();
    world.assert_equal("items").await;
    assert_eq!(report(&world, "status").await["last_comparison"], last_comparison);
}

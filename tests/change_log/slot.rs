//! The replication slot heals itself, and never keeps the source's WAL in vain.

use super::{COMPARED, ONCE, SYNC, Source, WITHOUT_LOG, by_comparison, by_hints, create_plain, logged_tables, status};
use crate::operations::metrics::{get, metrics_address};
use crate::support::{Flavor, Signal, World, eventually};

const SLOTS: &str = "pg_replication_slots WHERE database = current_database()";
const DROP: &str = "SELECT pg_terminate_backend(active_pid, 9000) FROM pg_replication_slots;
    SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";

/// Writes about so many MiB of WAL for a table that is not synced.
async fn write_elsewhere(world: &World, mib: u32) {
    let table = "CREATE SCHEMA IF NOT EXISTS other; CREATE TABLE IF NOT EXISTS other.noise (text text)";
    let rows = format!("INSERT INTO other.noise SELECT repeat('x', 1000) FROM generate_series(1, {mib} * 1000)");
    world.source.execute(&format!("{table}; {rows}")).await;
}

async fn await_slot_at_the_end(world: &World) {
    let end = world.source.value("SELECT pg_current_wal_lsn()").await;
    world.source.wait_count(&format!("{SLOTS} AND confirmed_flush_lsn >= '{end}'"), 1).await;
}

#[tokio::test]
async fn a_slot_that_is_dropped_moved_or_invalidated_heals_itself() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.synced_world(10).await;
    world.source.execute(&format!("DELETE FROM plain WHERE id = 2; {DROP}")).await;
    by_comparison(&world, "is gone").await;

    world.source.execute("DELETE FROM plain WHERE id = 3").await;
    world
        .source
        .execute("SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots")
        .await;
    by_comparison(&world, COMPARED).await;

    world.source.execute("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'").await;
    world.source.execute("DELETE FROM plain WHERE id = 4; SELECT pg_reload_conf()").await;
    eventually("the server gives the slot up", async || {
        write_elsewhere(&world, 1).await;
        world.source.execute("SELECT pg_switch_wal(); CHECKPOINT").await;
        world.source.count(&format!("{SLOTS} AND wal_status = 'lost'")).await == 1
    })
    .await;
    by_comparison(&world, "has lost WAL").await;

    let mut sync = world.spawn(SYNC);
    sync.wait_for_log("reading the source's log").await;
    sync.signal(Signal::STOP);
    world.source.execute(DROP).await;
    world.source.execute("DELETE FROM plain WHERE id = 5").await;
    sync.signal(Signal::CONT);
    world.wait_equal("plain").await;
    sync.stop().await.succeeds().logs("the log is lost");
}

#[tokio::test]
async fn it_moves_on_past_idle_and_stopped_tables() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.world().await;
    create_plain(&world, "plain", 3).await;
    world.source.execute("CREATE TABLE picky (id int PRIMARY KEY, amount float8)").await;
    world.config("[tables.picky]\non_error = 'stop'");
    world.set_up_log().await;
    by_hints(&world).await;
    let mut sync = world.spawn(SYNC);
    world.source.execute("INSERT INTO picky VALUES (1, 'NaN'), (2, 2)").await;
    sync.wait_for_log("this table is stopped").await;

    write_elsewhere(&world, 2).await;
    await_slot_at_the_end(&world).await;
    sync.stop().await.succeeds();

    world.source.execute("UPDATE picky SET amount = 1 WHERE id = 1").await;
    world.run(ONCE).await.succeeds();
    world.assert_equal("picky").await;
}

#[tokio::test]
async fn its_wal_is_reported_and_past_the_limit_it_is_given_up() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.synced_world(10).await;
    write_elsewhere(&world, 3).await;
    assert!(status(&world).await["retained_wal_bytes"].as_u64() > Some(3_000_000));
    world.run("status").await.succeeds().prints("The replication slot retains");

    world.run("pause").await.succeeds();
    world.source.execute("DELETE FROM plain WHERE id = 2").await;
    let mut sync = world.spawn(&format!("{SYNC} --max-retained-wal 20MB --metrics 127.0.0.1:0"));
    sync.wait_for_log("reading the source's log").await;
    let reported = async |name| {
        let (text, series) =
            (get(&metrics_address(&sync), "/metrics").await.1, format!("rowtide_{name}{{pipeline=\"default\"}} "));
        text.lines().find_map(|line| line.strip_prefix(&series)?.parse::<f64>().ok())
    };
    eventually("the WAL is reported", async || reported("retained_wal_bytes").await > Some(3e6)).await;
    assert_eq!(reported("max_retained_wal_bytes").await, Some(2e7));
    write_elsewhere(&world, 20).await;
    sync.wait_for_log("giving it up").await;
    world.source.wait_count(&format!("{SLOTS} AND pg_current_wal_lsn() - restart_lsn < 1e6"), 1).await;
    world.run("resume").await.succeeds();
    world.wait_equal("plain").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn it_is_dropped_by_remove_by_finish_and_by_going_back_to_polling() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.synced_world(10).await;
    world.run("remove").await.succeeds().prints("pg_drop_replication_slot");
    world.run("check --capture log --name other").await.exits_with(3).prints("nothing reads another pipeline's slot");
    for command in ["sync --once", "finish --capture log", "remove --yes"] {
        world.run("finish --undo").await.succeeds();
        world.run(ONCE).await.succeeds();
        assert_eq!(world.source.count(SLOTS).await, 1);
        world.source.execute("DELETE FROM plain WHERE id = (SELECT max(id) FROM plain)").await;
        world.run(command).await.succeeds();
        assert_eq!(world.source.count(SLOTS).await, 0, "{command}");
    }
}

#[tokio::test]
async fn a_standby_process_takes_it_over_from_one_that_is_frozen() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.synced_world(10).await;
    world.config("lease = '3s'");
    let mut first = world.spawn(SYNC);
    world.source.execute("DELETE FROM plain WHERE id = 2").await;
    world.wait_equal("plain").await;
    let mut second = world.spawn(SYNC);
    second.wait_for_log("standing by").await;

    first.signal(Signal::STOP);
    world.source.execute("DELETE FROM plain WHERE id = 3").await;
    world.wait_equal("plain").await;
    first.signal(Signal::CONT);
    first.wait_for_log("standing by").await;
    world.source.execute("DELETE FROM plain WHERE id = 4").await;
    by_hints(&world).await;
    world.assert_equal("plain").await;
    first.stop().await.succeeds();
    second.stop().await.succeeds().never_mentions(COMPARED).never_mentions(WITHOUT_LOG);
}

#[tokio::test]
async fn tables_are_polled_while_an_open_transaction_keeps_it_from_being_made() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.world().await;
    create_plain(&world, "plain", 10).await;
    world.set_up_log().await;
    let open = world.begin("DELETE FROM plain WHERE id = 2").await;
    let sync = world.spawn(SYNC);
    world.wait_equal("plain").await;
    assert_eq!(logged_tables(&world).await, [""; 0]);

    open.execute("COMMIT").await;
    eventually("it is captured from the log", async || logged_tables(&world).await == ["plain"]).await;
    world.wait_equal("plain").await;
    sync.stop().await.succeeds().logs(WITHOUT_LOG);
}

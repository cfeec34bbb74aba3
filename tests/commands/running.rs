//! Steering a running process: signals, pauses and the row rate.

use std::time::Instant;

use super::{add_orders, shop, synced_shop};
use crate::support::{Process, Proxy, Session, Signal, World, eventually};

/// A `sync` that is writing order 1, and the session whose lock holds that write up.
async fn sync_in_mid_write(world: &World) -> (Process, Session) {
    let lock = world.target_session().await;
    lock.execute("BEGIN; SELECT id FROM orders WHERE id = 1 FOR UPDATE").await;
    world.source.execute("UPDATE orders SET note = 'changed', updated_at = now() WHERE id = 1").await;
    let sync = world.spawn("sync");
    let waiting =
        format!("information_schema.processlist WHERE user = '{}' AND time >= 1 AND info LIKE '%orders%'", world.name);
    eventually("the write waits for the lock", async || world.target.count(&waiting).await > 0).await;
    (sync, lock)
}

#[tokio::test]
async fn a_signal_lets_the_write_under_way_finish() {
    for signal in [Signal::INT, Signal::TERM] {
        let world = synced_shop().await;
        let (mut sync, lock) = sync_in_mid_write(&world).await;
        sync.signal(signal);
        sync.wait_for_log("stopping").await;
        lock.execute("ROLLBACK").await;
        sync.wait().await.succeeds();
        world.assert_equal("orders").await;
    }
}

#[tokio::test]
async fn a_second_signal_exits_at_once_and_loses_nothing() {
    let world = synced_shop().await;
    let (mut sync, lock) = sync_in_mid_write(&world).await;
    sync.signal(Signal::INT);
    sync.wait_for_log("stopping").await;
    sync.stop().await.exits_with(1).logs("exiting at once");
    lock.execute("ROLLBACK").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("orders").await;
}

#[tokio::test]
async fn a_sync_that_waits_for_its_source_can_be_stopped() {
    let world = shop().await;
    let proxy = Proxy::to(&world.source_url).await;
    proxy.go_down();
    for (arguments, code) in [("sync", 0), ("sync --once", 1)] {
        let mut sync = world.rowtide(arguments).source(&proxy.url).spawn();
        sync.wait_for_log("retrying").await;
        sync.stop().await.exits_with(code).never_mentions(&world.password);
    }
}

#[tokio::test]
async fn a_limited_backfill_keeps_to_its_rate_shows_progress_and_resumes() {
    const RATE: u64 = 100;
    let world = World::new().await;
    add_orders(&world, 20_000).await;
    let began = Instant::now();
    let mut backfill = world.spawn(&format!("backfill --max-rows-per-second {RATE}"));
    backfill.wait_for_log("time_left").await;
    backfill.stop().await.exits_with(1).logs("interrupted");
    // A slow machine only widens this bound.
    let (copied, allowed) = (world.target.count("orders").await, RATE * (began.elapsed().as_secs() + 2));
    assert!((1..=allowed).contains(&copied), "{copied} rows were copied, and the rate allows {allowed}");
    assert_eq!(world.run("status --json").await.succeeds().json()["tables"][0]["phase"], "backfilling");

    world.run("backfill").await.succeeds();
    assert_eq!(world.target.count("orders").await, 20_000);
}

#[tokio::test]
async fn a_pause_holds_every_job_until_resume() {
    let world = synced_shop().await;
    let mut sync = world.spawn("sync");
    world.source.execute("INSERT INTO orders (id) VALUES (4)").await;
    world.target.wait_count("orders", 4).await;
    world.run("pause --table orders").await.exits_with(2).logs("whole pipeline");
    world.run("pause").await.succeeds();

    world.source.execute("INSERT INTO orders (id) VALUES (5)").await;
    for job in ["sync --once", "backfill", "replay --since 2d"] {
        world.run(job).await.exits_with(1).logs("rowtide resume");
    }
    // This waits for two of the process's heartbeats, in which it would have polled several times.
    world.run("pause").await.succeeds();
    world.run("status").await.succeeds().prints("paused");
    assert!(sync.is_running());
    assert_eq!(world.target.count("orders").await, 4);

    world.run("resume").await.succeeds();
    world.target.wait_count("orders", 5).await;
    sync.stop().await.succeeds();
}

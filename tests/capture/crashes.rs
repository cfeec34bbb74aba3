//! Kills and lost connections, under writers whose transactions outlast the lag.

use std::{cell::Cell, time::Duration};

use fastrand::Rng;
use tokio::time::sleep;

use crate::items::{CAPTURE_ONLY, capture_once, create_items, kill_at_random, more_items_than, synced_items};
use crate::support::{Proxy, World, eventually, on_both_targets};

on_both_targets!(
    no_row_is_lost_to_slow_transactions_and_kills,
    lost_connections_are_retried,
    a_deadlock_is_retried_and_counted_once
);

const ROWS: u32 = 5_000;

/// Each transaction inserts a row, and updates one that a later transaction has already updated.
async fn write_slowly(world: &World, writer: u32, done: &Cell<bool>) {
    let mut random = Rng::with_seed(writer.into());
    let (slow, quick) = (world.source_session().await, world.source_session().await);
    let mut new_id = writer * 1_000_000;
    while !done.get() {
        new_id += 1;
        let id = random.u32(1..=ROWS);
        let update = |note| format!("UPDATE items SET note = '{note} {new_id}', updated_at = now() WHERE id = {id}");
        slow.execute(&format!("BEGIN; INSERT INTO items VALUES ({new_id}, 'new')")).await;
        quick.execute(&update("quick")).await;
        sleep(Duration::from_millis(random.u64(..300 * u64::from(writer)))).await;
        slow.execute(&update("slow")).await;
        if random.bool() {
            let name = slow.prepare_transaction().await;
            sleep(Duration::from_millis(random.u64(..600))).await;
            slow.execute(&format!("COMMIT PREPARED '{name}'")).await;
        } else {
            slow.execute("COMMIT").await;
        }
    }
}

async fn beside_slow_writers(world: &World, work: impl Future<Output = ()>) {
    let done = Cell::new(false);
    let writer = |number| write_slowly(world, number, &done);
    let work = async {
        work.await;
        done.set(true);
    };
    tokio::join!(work, writer(1), writer(2), writer(3), writer(4), writer(5));
}

async fn no_row_is_lost_to_slow_transactions_and_kills(world: World) {
    create_items(&world, ROWS).await;
    beside_slow_writers(&world, async {
        let random = &mut Rng::with_seed(7);
        kill_at_random(&world, &format!("sync {CAPTURE_ONLY} --max-rows-per-second 200"), 2, random).await;
        assert!(world.target.count("items").await < ROWS.into(), "the first kills must fall in the backfill");
        kill_at_random(&world, &format!("sync {CAPTURE_ONLY} --batch-rows 200 --poll 50ms"), 7, random).await;
    })
    .await;

    capture_once(&world).await;

    world.assert_equal("items").await;
}

async fn lost_connections_are_retried(world: World) {
    create_items(&world, ROWS).await;
    let (source, target) = (Proxy::to(&world.source_url).await, Proxy::to(&world.target_url).await);
    let arguments = format!("sync {CAPTURE_ONLY} --max-rows-per-second 2000");
    let mut sync = world.rowtide(&arguments).source(&source.url).target(&target.url).spawn();
    beside_slow_writers(&world, async {
        let (mut rows, mut random) = (0, Rng::with_seed(7));
        for round in 0..8 {
            rows = more_items_than(&world, rows).await;
            let proxy = if round % 2 == 0 { &source } else { &target };
            proxy.go_down();
            sleep(Duration::from_millis(random.u64(..300))).await;
            proxy.restore();
        }
    })
    .await;

    world.wait_equal("items").await;
    sync.wait_for_log("retrying").await;
    sync.stop().await.succeeds().never_mentions("is stopped");
}

async fn a_deadlock_is_retried_and_counted_once(world: World) {
    synced_items(&world, 50).await;
    world.source.execute("UPDATE items SET note = 'second', updated_at = now() WHERE id <= 3").await;
    // The server rolls back the transaction that has changed fewer rows.
    let rival = world.target_session().await;
    rival.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN").await;
    rival.execute("UPDATE items SET note = 'rival' WHERE id >= 3").await;

    let sync = world.spawn("sync --once --json");
    let first_row = "SELECT 1 FROM items WHERE id = 1 FOR UPDATE";
    let is_locked = async || world.target.lines(&format!("{first_row} SKIP LOCKED")).await.is_empty();
    eventually("rowtide has locked the first row", is_locked).await;
    rival.execute(&format!("{first_row}; ROLLBACK")).await;

    let report = sync.wait().await.succeeds().logs("Deadlock").json();
    let table = &report["tables"][0];
    assert_eq!([&table["written"], &table["stale"], &table["retried"]], [3, 0, 3], "{report}");
    world.assert_equal("items").await;
}

//! `sync` alone converges under random inserts, updates, deletes, key changes and kills.

use std::{cell::Cell, time::Duration};

use fastrand::Rng;
use tokio::time::sleep;

use super::create_delete_log;
use crate::items::{create_items, kill_at_random};
use crate::support::{Flavor, World, eventually};

const ROWS: u32 = 1_500;

/// Statements with `#` for one id and `@` for another. Each writer has ids of its own.
const WRITES: [&str; 4] = [
    "INSERT INTO items VALUES (#, 'inserted @') ON CONFLICT DO NOTHING",
    "UPDATE items SET note = 'updated @', updated_at = now() WHERE id = #",
    "DELETE FROM items WHERE id = #",
    "UPDATE items SET id = @, updated_at = now() WHERE id = # AND NOT EXISTS (SELECT FROM items WHERE id = @)",
];

const SOFT_WRITES: [&str; 4] = [
    "INSERT INTO items VALUES (#, 'inserted @') ON CONFLICT (id) DO UPDATE SET deleted_at = NULL, updated_at = now()",
    WRITES[1],
    "UPDATE items SET deleted_at = now(), updated_at = now() WHERE id = #",
    "UPDATE items SET deleted_at = now(), updated_at = now() WHERE id = #;
     INSERT INTO items VALUES (@, 'moved from #') ON CONFLICT DO NOTHING",
];

async fn write(world: &World, writes: &[&str], writer: u32, done: &Cell<bool>) {
    let (session, mut random) = (world.source_session().await, Rng::with_seed(writer.into()));
    while !done.get() {
        // Few ids, so that keys leave and come back, at both ends of the backfill.
        let mut id = || (writer + 2 * random.u32(..40) + random.u32(..2) * (ROWS - 40)).to_string();
        let (one, another) = (id(), id());
        let sql = writes[random.usize(..writes.len())].replace('#', &one).replace('@', &another);
        session.execute(&format!("BEGIN; {sql}")).await;
        let outlasts_the_lag = random.u8(..25) == 0;
        sleep(Duration::from_millis(if outlasts_the_lag { 600 } else { 10 })).await;
        session.execute("COMMIT").await;
    }
}

/// `expected` is the source's relation that the target should end equal to.
async fn converges(world: &World, writes: &[&str], expected: &str) {
    // Only the mode under test may find a delete.
    let arguments = "sync --lag 200ms --poll 50ms --compare-every off --batch-rows 100";
    let done = Cell::new(false);
    let crashes = async {
        let random = &mut Rng::with_seed(7);
        kill_at_random(world, &format!("{arguments} --max-rows-per-second 300"), 1, random).await;
        kill_at_random(world, arguments, 5, random).await;
        done.set(true);
    };
    tokio::join!(crashes, write(world, writes, 1, &done), write(world, writes, 2, &done));

    let sync = world.spawn(arguments);
    eventually("both sides are equal", async || world.differences_between(expected, "items").await.is_empty()).await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn with_the_sweep() {
    let world = World::new().await;
    create_items(&world, ROWS).await;
    world.config("[tables.items]\nsweep_every = '100ms'");
    converges(&world, &WRITES, "items").await;
}

#[tokio::test]
async fn with_a_soft_delete_column() {
    let world = World::new().await;
    create_items(&world, ROWS).await;
    let alive = "CREATE VIEW alive AS SELECT * FROM items WHERE deleted_at IS NULL";
    world.source.execute(&format!("ALTER TABLE items ADD deleted_at timestamptz; {alive}")).await;
    world.config("[tables.items]\nsoft_delete = 'deleted_at'");
    converges(&world, &SOFT_WRITES, "alive").await;
}

#[tokio::test]
async fn with_a_delete_log() {
    let world = World::on(Flavor::MariaDb).await;
    create_items(&world, ROWS).await;
    create_delete_log(&world).await;
    converges(&world, &WRITES, "items").await;
}

#[tokio::test]
async fn with_no_cursor() {
    let world = World::new().await;
    create_items(&world, ROWS).await;
    world.config("[tables.items]\ncursor = ''\nsweep_every = '100ms'");
    converges(&world, &WRITES, "items").await;
}

//! The plain table that the tests of capture, deletes and comparison share, and ways to watch it.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::sleep;

use crate::support::{Process, Proxy, World, eventually};

/// Leaves capture on its own, so that neither xmin nor a comparison can hide a row that it lost.
pub const CAPTURE_ONLY: &str = "--capture cursor --lag 200ms --compare-every off --deletes off";

/// Creates `items` with the ids 1 to `rows`, stamped a day ago.
pub async fn create_items(world: &World, rows: u32) {
    let sql = format!(
        "CREATE TABLE items (id int PRIMARY KEY, note text, updated_at timestamptz NOT NULL DEFAULT now());
         CREATE INDEX items_cursor ON items (updated_at, id);
         INSERT INTO items SELECT id, 'first', now() - interval '1 day' FROM generate_series(1, {rows}) id"
    );
    world.source.execute(&sql).await;
}

/// Creates `items` and syncs it.
pub async fn synced_items(world: &World, rows: u32) {
    create_items(world, rows).await;
    world.run("sync --once").await.succeeds();
}

pub async fn capture_once(world: &World) {
    world.run(&format!("sync --once {CAPTURE_ONLY}")).await.succeeds();
}

/// Puts the stamps made so far beyond the lag of [`CAPTURE_ONLY`].
pub async fn outlast_the_lag() {
    sleep(Duration::from_millis(300)).await;
}

/// Each id's version in the target. It changes whenever the row is written.
pub async fn versions(world: &World, table: &str) -> BTreeMap<u32, String> {
    let rows = world.target.lines(&format!("SELECT id, _rowtide_version FROM {table}")).await;
    let entry =
        |row: &String| row.split_once('|').map(|(id, version)| (id.parse().expect("an id"), version.to_owned()));
    rows.iter().filter_map(entry).collect()
}

/// Waits until the target has more than `rows` items, and says how many.
pub async fn more_items_than(world: &World, rows: u64) -> u64 {
    world.target.wait_count(&format!("(SELECT 1 FROM items LIMIT 1 OFFSET {rows}) more"), 1).await;
    world.target.count("items").await
}

/// A `replay` that has read every item, and cannot write them until its proxy is restored.
pub async fn held_up_replay(world: &World) -> (Process, Proxy) {
    let proxy = Proxy::to(&world.target_url).await;
    let lock = world.begin("LOCK TABLE items").await;
    let mut replay = world.rowtide("replay --since 2000-01-01 --json").target(&proxy.url).spawn();
    let reading =
        "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%note%'";
    eventually("the replay waits to read", async || world.source.count(reading).await == 1).await;
    proxy.go_down();
    lock.execute("COMMIT").await;
    replay.wait_for_log("retrying").await;
    (replay, proxy)
}

/// Starts `arguments` `times` times, and kills each run at a random moment after it has written to `items`.
pub async fn kill_at_random(world: &World, arguments: &str, times: usize, random: &mut fastrand::Rng) {
    let newest = "SELECT COALESCE(MAX(_rowtide_version), 0) FROM items";
    for _ in 0..times {
        let exists = world.target.try_execute(newest).await.is_ok();
        let before = if exists { world.target.value(newest).await } else { "0".into() };
        let mut sync = world.spawn(arguments);
        let written = format!("(SELECT 1 FROM items WHERE _rowtide_version > {before} LIMIT 1) written");
        world.target.wait_count(&written, 1).await;
        sleep(Duration::from_millis(random.u64(..700))).await;
        assert!(sync.is_running());
        let _killed = sync.kill().await;
    }
}

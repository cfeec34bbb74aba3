//! Running in production: load, several processes, outages, credentials, metrics, poolers and replicas.

mod credentials;
mod load;
pub mod metrics;
mod outages;
mod page;
mod plugins;
mod reload;
mod remove;
mod shards;
mod soak;
mod topologies;
mod trouble;
mod workers;

use crate::support::{Session, World, eventually};

/// Reading a row whose note is `stuck` never ends.
const STUCK_READS: &str =
    "[tables.items]\nfilter = \"CASE WHEN note = 'stuck' THEN pg_sleep(1000) IS NULL ELSE true END\"";

async fn await_stuck_read(server: &Session) {
    let reading = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    eventually("a read is stuck", async || server.count(reading).await > 0).await;
}

/// Like `create_items`, on any server.
pub async fn create_items(world: &World, rows: u64) {
    let (instant, series) = (world.source_flavor.instant(6), world.source_flavor.series(rows));
    let sql = format!(
        "CREATE TABLE items (id int PRIMARY KEY, note text, updated_at {instant} NOT NULL DEFAULT CURRENT_TIMESTAMP(6));
         CREATE INDEX items_cursor ON items (updated_at, id);
         INSERT INTO items SELECT n, 'first', '2020-01-01' FROM {series}"
    );
    world.source.execute(&sql).await;
}

pub fn change(id: u32, note: &str) -> String {
    format!("UPDATE items SET note = '{note}', updated_at = CURRENT_TIMESTAMP(6) WHERE id = {id}")
}

pub async fn change_and_await(world: &World, id: u32, note: &str) {
    world.source.execute(&change(id, note)).await;
    world.wait_equal("items").await;
}

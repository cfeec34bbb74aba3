//! Servers that are restored, replaced, demoted or mistaken for each other, and tables that DDL rewrites.

mod claims;
mod counts;
mod ddl;
mod outages;
mod restores;
mod sources;

use crate::support::{OwnServers, World};

/// Adds the items `from` to `through`, stamped now.
async fn add_items(world: &World, from: u64, through: u64) {
    let series = world.source_flavor.series(through);
    world
        .source
        .execute(&format!("INSERT INTO items (id, note) SELECT n, 'added' FROM {series} WHERE n >= {from}"))
        .await;
}

/// Stops `server`, has `scripts/faults.sh` do something to it, and starts it again.
pub async fn while_stopped(servers: &OwnServers, server: &str, request: &str) {
    servers.stop(server).await;
    servers.rearrange(&format!("{request} {server}")).await;
    servers.start(server).await;
}

//! What is particular to ClickHouse as a target. The conformance suite, Pagila and the random values run into it too.

mod commands;
mod connection;
mod delivery;
mod tables;
mod values;

use crate::support::{Flavor, World};

async fn world_with(sql: &str) -> World {
    let world = World::on(Flavor::ClickHouse).await;
    world.source.execute(sql).await;
    world
}

/// As `name type`, without rowtide's own columns.
async fn types_of(world: &World, table: &str) -> Vec<String> {
    let columns = format!("system.columns WHERE database = currentDatabase() AND table = '{table}'");
    world
        .target
        .lines(&format!(
            "SELECT concat(name, ' ', type) FROM {columns} AND name NOT LIKE '_rowtide%' ORDER BY position"
        ))
        .await
}

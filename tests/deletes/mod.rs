//! Rows that leave the source, and the other changes that no cursor shows.

mod comparison;
mod modes;
mod random;
mod safety;
mod tombstones;

use crate::support::World;

/// Gives `items` a delete log, by the statements that rowtide prints.
async fn create_delete_log(world: &World) {
    world.config("[tables.items]\ndelete_log = 'items_deleted'");
    let schema = world.run("schema --json").await.succeeds().json();
    for statement in schema["source"].as_array().expect("statements for the source") {
        world.source.execute(statement.as_str().expect("a statement")).await;
    }
}

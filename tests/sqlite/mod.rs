//! What is special about a SQLite file as the target.

mod commands;
mod file;
mod tables;
mod values;

use std::path::PathBuf;

use crate::support::{Flavor, World};

/// From PostgreSQL.
async fn new_world() -> World {
    World::on(Flavor::Sqlite).await
}

/// The target's file, or with an ending such as `-wal` its companion.
fn path(world: &World, ending: &str) -> PathBuf {
    [world.target_url.path(), ending].concat().into()
}

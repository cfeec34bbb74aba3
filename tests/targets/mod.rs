//! Target tables that somebody else made.

mod adoption;
mod columns;
mod constraints;
mod no_ddl;

use crate::support::World;

const STAMP: &str = "updated_at timestamptz NOT NULL DEFAULT now()";
const TARGET_STAMP: &str = "updated_at datetime(6)";

async fn definition(world: &World, table: &str) -> String {
    world.target.value(&format!("SHOW CREATE TABLE {table}")).await
}

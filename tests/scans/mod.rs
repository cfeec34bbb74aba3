//! Finding what no cursor shows: by xmin, by looks at the source's keys, by a serial id, and without a key.

mod figures;
mod keyless;
mod looks;
mod serial;
mod xmin;
mod xmin_servers;

use serde_json::Value;

use crate::support::World;

/// Leaves xmin on its own, so that no sweep or comparison can hide a row that it lost.
const XMIN_ONLY: &str = "--capture xmin --compare-every off --deletes off";

/// Creates `plain`, which has no cursor, with the ids 1 to `rows`.
async fn create_plain(world: &World, rows: u64) {
    let series = world.source_flavor.series(rows);
    let create = "CREATE TABLE plain (id int PRIMARY KEY, note varchar(200))";
    world.source.execute(&format!("{create}; INSERT INTO plain SELECT n, 'first' FROM {series}")).await;
}

/// What a command that succeeds reports of its first table.
async fn report(world: &World, command: &str) -> Value {
    world.run(&format!("{command} --json")).await.succeeds().json()["tables"][0].clone()
}

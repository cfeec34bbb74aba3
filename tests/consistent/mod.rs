//! `sync --consistent` and `[groups]`.

mod bank;
mod changes;
mod commands;
mod constraints;
mod misfits;
mod reads;
mod tables;

use crate::support::{Flavor, World};

/// With the regular comparisons off, so that none can hide a row that a round has lost.
const ONCE: &str = "sync --once --consistent --compare-every off";
const SYNC: &str = "sync --consistent --compare-every off --poll 100ms";

/// Whether the target says that the group is consistent, and apart from how many rows.
async fn promise(world: &World, group: &str) -> (bool, u64) {
    let query = format!("SELECT consistent, parked_rows FROM _rowtide_groups WHERE group_name = '{group}'");
    let line = world.target.value(&query).await;
    let (consistent, parked) = line.split_once('|').expect("two cells");
    (matches!(consistent, "t" | "1"), parked.parse().expect("a count"))
}

async fn await_promise(world: &World) {
    world.target.wait_count("_rowtide_groups WHERE consistent", 1).await;
}

/// `parents` and `children`, with so many rows each and no cursor. The source has no foreign key.
async fn create_family(world: &World, rows: u64) {
    let series = world.source_flavor.series(rows);
    let sql = format!(
        "CREATE TABLE parents (id int PRIMARY KEY, name varchar(40) NOT NULL, child_id int NOT NULL);
         CREATE TABLE children (id int PRIMARY KEY, parent_id int NOT NULL, place int NOT NULL);
         INSERT INTO parents SELECT n, concat('name', n), n FROM {series};
         INSERT INTO children SELECT n, n, n FROM {series}"
    );
    world.source.execute(&sql).await;
}

/// Catches up, after which the target must be consistent and equal, with nothing parked.
async fn assert_round_lands(world: &World, tables: &[&str]) {
    world.run(ONCE).await.succeeds();
    for table in tables {
        world.assert_equal(table).await;
    }
    assert_eq!(promise(world, "default").await, (true, 0));
    assert_eq!(world.target.count("_rowtide_errors").await, 0);
}

/// Runs `sql` in the source as one transaction.
async fn transact(world: &World, sql: &str) {
    world.begin(sql).await.execute("COMMIT").await;
}

fn server_name(flavor: Flavor) -> &'static str {
    match flavor {
        Flavor::Postgres => "postgres",
        Flavor::MySql => "mysql",
        _ => "mariadb",
    }
}

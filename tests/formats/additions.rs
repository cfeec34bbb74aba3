//! What was added to format 1: scans, tables with no key, masks, groups, the log, rehearsals, SQLite and ClickHouse.

use serde_json::Value;

use super::Fixtures;
use crate::support::{Flavor, World};

const TABLES: [&str; 6] = ["plain", "keyless", "visits", "people", "accounts", "logged"];
/// `logged` goes back to polling, as its slot is in another server.
const SETTINGS: &str = "mask_key = 'a key that is no secret, for these files'
    groups.bank = ['accounts']
    defaults.tombstone_retention = '36500d'
    tables.visits.cursor = 'id'
    tables.people.column.email.mask = 'hash'";

pub async fn restore_source(world: &World) -> Fixtures {
    Fixtures::restore(world, "1-additions", "source.sql", &TABLES).await
}

async fn restore_postgres() -> World {
    let world = World::on(Flavor::Postgres).await;
    world.config(SETTINGS);
    restore_source(&world).await.restore_target(&world, "postgres.sql").await;
    world
}

/// A field that is no longer known would be passed over without a word.
#[tokio::test]
async fn no_field_is_dropped() {
    let world = restore_postgres().await;
    let documents = async || -> Vec<Value> {
        let query = "SELECT state FROM _rowtide_pipelines; SELECT state FROM _rowtide_tables ORDER BY table_name";
        world.target.lines(query).await.iter().map(|json| serde_json::from_str(json).expect("JSON")).collect()
    };
    let before = documents().await;

    // These read each document, and store it again.
    for command in ["offsets rebind", "pause", "resume"] {
        world.run(command).await.succeeds();
    }

    for (before, after) in before.iter().zip(documents().await) {
        for field in ["/notes", "/binding/scanning", "/columns"] {
            assert_eq!(after.pointer(field), before.pointer(field), "{field}");
        }
    }
}

#[tokio::test]
async fn sync_goes_on_with_the_same_hashes_and_the_next_round() {
    let world = restore_postgres().await;
    assert_sync_goes_on(&world).await;
    assert_eq!(world.target.value("SELECT rounds > 15 FROM _rowtide_groups").await, "t");

    // The rehearsal was of another server, and so must prove nothing here.
    world.run("finish --log-level debug").await.succeeds().never_mentions("since the rehearsal");
}

#[tokio::test]
async fn sync_goes_on_into_sqlite() {
    let world = World::on(Flavor::Sqlite).await;
    world.config(SETTINGS);
    world.target.execute(&restore_source(&world).await.read("sqlite.sql")).await;
    assert_sync_goes_on(&world).await;
    assert_eq!(world.target.value("SELECT rounds > 2 FROM _rowtide_groups").await, "1");
}

async fn assert_sync_goes_on(world: &World) {
    let untouched = "SELECT * FROM keyless WHERE n = 1 ORDER BY _rowtide_key; SELECT * FROM people WHERE id = 1;
        SELECT * FROM plain WHERE id = 1; SELECT * FROM visits WHERE id = 1; SELECT * FROM logged WHERE id = 1";
    let before = world.target.lines(untouched).await;
    let changes = "UPDATE plain SET note = 'second' WHERE id = 2; DELETE FROM keyless WHERE n = 2; INSERT INTO logged VALUES (2);
        INSERT INTO visits DEFAULT VALUES; INSERT INTO people VALUES (2, 'one@example.com'); UPDATE accounts SET balance = 0";
    world.source.execute(changes).await;

    world.run("sync --once").await.succeeds();

    for table in TABLES.iter().filter(|table| **table != "people") {
        world.assert_equal(table).await;
    }
    assert_eq!(world.target.value("SELECT count(*), count(DISTINCT email) FROM people").await, "2|1");
    assert_eq!(world.target.lines(untouched).await, before, "rows that were in the target were copied again");
}

#[tokio::test]
async fn sync_goes_on_into_clickhouse() {
    let world = World::on(Flavor::ClickHouse).await;
    let fixtures = restore_source(&world).await;
    for statement in fixtures.read("clickhouse.sql").split_terminator(";\n") {
        world.target.execute(statement).await;
    }
    let state = rusqlite::Connection::open(world.directory().join("state.sqlite")).expect("a new file");
    state.execute_batch(&fixtures.read("clickhouse_state.sql")).expect("the stored state");
    world.source.execute("UPDATE plain SET note = 'second' WHERE id = 2; INSERT INTO plain VALUES (3, 'again')").await;

    world.run("sync --once --table plain --state sqlite://state.sqlite").await.succeeds();

    world.assert_equal("plain").await;
    assert_eq!(world.target.value("SELECT _rowtide_version FROM plain FINAL WHERE id = 1").await, "1749996944838008");
}

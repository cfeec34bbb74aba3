//! Rows that no walk by key can reach.

use crate::items::synced_items;
use crate::support::{Flavor, Session, World};

/// Adds a row that the table's indexes lack, as after a change of the system's collations.
async fn insert_past_the_indexes(server: &Session, columns: &str, values: &str) {
    let ready = |is| format!("UPDATE pg_index SET indisready = {is} WHERE indrelid = 'items'::regclass");
    for sql in [ready(false), format!("INSERT INTO items ({columns}) VALUES ({values})"), ready(true)] {
        server.execute(&sql).await;
    }
}

#[tokio::test]
async fn a_source_row_that_the_walk_cannot_see_fails_verify_and_finish() {
    let world = World::new().await;
    synced_items(&world, 5_000).await;
    world.run("verify").await.succeeds();
    // xmin needs no index, and would bring the row.
    world.config("defaults.capture = 'cursor'");

    insert_past_the_indexes(&world.source, "id, updated_at", "6000, '2020-01-01'").await;

    let finding = "a plain count finds 5001 rows in the source";
    for command in ["verify", "verify --repair"] {
        world.run(command).await.exits_with(3).prints(finding);
    }
    assert_eq!(world.run("finish").await.exits_with(3).logs(finding).stdout, "");
}

#[tokio::test]
async fn a_target_row_that_the_walk_cannot_see_fails_verify() {
    let world = World::on(Flavor::Postgres).await;
    synced_items(&world, 5_000).await;

    insert_past_the_indexes(&world.target, "id, updated_at", "7, '2020-01-01'").await;

    world.run("verify").await.exits_with(3).prints("a plain count finds 5001 rows in the target");
}

//! `errors`.

use serde_json::json;

use super::shop;
use crate::support::World;

/// MySQL has no NaN, so orders 1 and 2 are parked.
async fn shop_with_parked_rows() -> World {
    let world = shop().await;
    world.source.execute("UPDATE orders SET amount = 'NaN' WHERE id < 3").await;
    world.run("sync --once").await.exits_with(3).prints("2 rows parked");
    world
}

async fn parked_keys(world: &World) -> serde_json::Value {
    let list = world.run("errors list --json").await.succeeds().json();
    list["rows"].as_array().expect("a list").iter().map(|row| row["key"].clone()).collect()
}

#[tokio::test]
async fn parked_rows_are_listed_with_their_reasons() {
    let world = shop_with_parked_rows().await;
    let outcome = world.rowtide("errors list").without_env("ROWTIDE_SOURCE").run().await;
    outcome.succeeds().prints("(1)").prints("(2)").prints("amount").prints("NaN");
    let list = world.run("errors list --json --limit 1").await.succeeds().json();
    assert_eq!((&list["parked"], list["rows"].as_array().unwrap().len()), (&json!(2), 1));
    assert_eq!(list["rows"][0]["column"], "amount");
    world.run("errors list --table tags").await.succeeds().prints("No rows are parked");
}

#[tokio::test]
async fn a_retry_reads_the_row_afresh() {
    let world = shop_with_parked_rows().await;
    world.source.execute("UPDATE orders SET amount = 1 WHERE id = 1").await;
    world.run("errors retry").await.exits_with(3);
    assert_eq!(parked_keys(&world).await, json!([["2"]]));
    world.source.execute("UPDATE orders SET amount = 2 WHERE id = 2").await;
    world.run("errors retry").await.succeeds();
    world.assert_equal("orders").await;
}

#[tokio::test]
async fn one_row_or_all_can_be_dropped() {
    let world = shop_with_parked_rows().await;
    world.run("errors drop --key 1").await.exits_with(2).logs("--table");
    world.run("errors drop --table orders --key 3").await.exits_with(2).logs("no parked row");
    world.run("errors drop --table orders --key 1").await.succeeds().prints("Dropped 1 parked row.");
    assert_eq!(parked_keys(&world).await, json!([["2"]]));
    world.run("errors drop").await.succeeds();
    assert_eq!(parked_keys(&world).await, json!([]));
    assert_eq!(world.target.lines("SELECT id FROM orders").await, ["3"]);
}

//! `status`.

use serde_json::{Value, json};

use super::{shop, synced_shop};
use crate::support::{World, eventually};

async fn orders_status(world: &World) -> Value {
    let outcome = world.run("status --json --table orders").await;
    if outcome.code == Some(0) { outcome.json()["tables"][0].take() } else { Value::Null }
}

#[tokio::test]
async fn it_needs_neither_a_process_nor_the_source() {
    let world = synced_shop().await;
    let status = |arguments| world.rowtide(arguments).without_env("ROWTIDE_SOURCE").run();
    status("status").await.succeeds().prints("no process is running").prints("public.orders").prints("public.tags");

    let report = status("status --json --table ORDERS").await.succeeds().json();
    let [orders] = &report["tables"].as_array().unwrap()[..] else { panic!("{report:#}") };
    for (field, value) in
        [("phase", json!("idle")), ("written", json!(3)), ("parked", json!(0)), ("last_error", json!(null))]
    {
        assert_eq!(orders[field], value, "{orders:#}");
    }
    for field in ["offset", "lag_seconds", "last_commit", "last_comparison"] {
        assert!(!orders[field].is_null(), "{field} in {orders:#}");
    }
    status("status --table oders").await.exits_with(2).logs("no table \"oders\"");
    status("status --name other").await.exits_with(2).logs("--name");
}

#[tokio::test]
async fn it_shows_a_running_process_and_the_oldest_open_transaction() {
    let world = synced_shop().await;
    let _open = world.begin("UPDATE orders SET note = 'slow' WHERE id = 1").await;
    let sync = world.spawn("sync");
    world.source.execute("INSERT INTO orders (id) VALUES (4)").await;
    eventually("status shows both", async || {
        let orders = orders_status(&world).await;
        orders["phase"] == "following" && orders["oldest_open_transaction"].is_string()
    })
    .await;
    let _killed = sync.kill().await;
    eventually("status shows that it is gone", async || orders_status(&world).await["running"] == false).await;
}

#[tokio::test]
async fn it_shows_why_a_table_stopped() {
    let world = shop().await;
    world.target.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (9)").await;
    world.run("sync --once").await.exits_with(3);
    assert_eq!(orders_status(&world).await["phase"], "stopped");
    world.run("status").await.succeeds().prints("public.orders: last error:").prints("--adopt");
}

//! `finish`.

use super::{add_orders, synced_shop};
use crate::support::{World, on_both_targets};

on_both_targets!(it_drains_and_prints_ddl_that_runs);

async fn it_drains_and_prints_ddl_that_runs(world: World) {
    add_orders(&world, 3).await;
    let items = "CREATE TABLE items (id serial PRIMARY KEY, order_id int REFERENCES orders, state text DEFAULT 'new',
                                     tags jsonb DEFAULT '[]', pieces int NOT NULL DEFAULT 1);
                 INSERT INTO items (order_id) VALUES (1)";
    world.source.execute(items).await;
    world.run("backfill").await.succeeds();
    world.source.execute("INSERT INTO orders (id) VALUES (4); DELETE FROM orders WHERE id = 3").await;

    let outcome = world.run("finish").await;
    outcome.succeeds().prints("-- Found 4 rows in 2 tables equal");
    world.assert_equal("orders").await;
    world.target.execute(outcome.stdout.trim_end()).await;
    world.target.execute("INSERT INTO items (order_id) VALUES (4)").await;
    assert_eq!(
        world.target.lines("SELECT id, state, tags, pieces FROM items WHERE order_id = 4").await,
        ["2|new|[]|1"]
    );
    assert!(world.target.try_execute("INSERT INTO items (order_id) VALUES (99)").await.is_err());
}

#[tokio::test]
async fn no_forgotten_job_writes_until_the_seal_is_undone() {
    let world = synced_shop().await;
    let forgotten = world.spawn("sync");
    world.source.execute("INSERT INTO orders (id) VALUES (4)").await;
    world.target.wait_count("orders", 4).await;
    world.run("finish").await.succeeds();

    world.target.execute("UPDATE orders SET note = 'the application wrote this'").await;
    world.source.execute("UPDATE orders SET note = 'late', updated_at = now()").await;
    forgotten.wait().await.exits_with(1).logs("sealed");
    for job in ["sync", "sync --once", "backfill --restart", "replay --since 2d", "verify --repair", "errors retry"] {
        world.run(job).await.exits_with(1).logs("sealed");
    }
    world.run("finish").await.succeeds().prints("sealed since");
    world.run("status").await.succeeds().prints("sealed at");
    assert_eq!(world.target.count("orders WHERE note = 'the application wrote this'").await, 4);

    world.run("finish --undo").await.succeeds();
    world.run("sync --once").await.succeeds();
    world.assert_equal("orders").await;
}

#[tokio::test]
async fn nothing_is_sealed_that_was_not_found_equal() {
    let world = synced_shop().await;
    world.run("finish --table tags").await.exits_with(2).logs("public.orders is part of this pipeline");
    world.target.execute("UPDATE orders SET note = 'edited' WHERE id = 2").await;
    world.run("finish").await.exits_with(3).logs("(2) is different in note").logs("not sealed");
    world.run("verify --repair").await.succeeds();
    world.source.execute("INSERT INTO orders (id, amount) VALUES (4, 'NaN')").await;
    world.run("finish").await.exits_with(3).logs("1 row parked").logs("not sealed");
    world.run("finish --exclude orders").await.succeeds().prints("1 row in 1 table");
}

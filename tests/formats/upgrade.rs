//! The first release is killed in the middle of its work, and this build finishes it. `scripts/upgrade` runs these.

use std::env;

use crate::items::create_items;
use crate::support::{Flavor, Invocation, World};

const ROWS: u64 = 20_000;
const SLOWLY: &str = "--max-rows-per-second 2000 --batch-rows 200";
const CHANGES: &str =
    "UPDATE items SET note = 'second', updated_at = now() WHERE id % 70 = 0; DELETE FROM items WHERE id % 90 = 0";

fn released(world: &World, arguments: &str) -> Invocation {
    let program = env::var_os("ROWTIDE_TEST_RELEASED").expect("scripts/upgrade builds the first release");
    world.build_at(program, &format!("{arguments} {SLOWLY}"))
}

async fn await_a_quarter(world: &World) {
    world.target.wait_count(&format!("(SELECT 1 FROM items LIMIT {}) first_rows", ROWS / 4), ROWS / 4).await;
}

/// Runs it to its end, and requires that it had rows left, but did not start again.
async fn finish(command: Invocation) {
    let read = command.run().await.succeeds().json()["tables"][0]["read"].as_u64().expect("a count");
    assert!((ROWS / 10..ROWS).contains(&read), "{read} rows were read");
}

#[tokio::test]
#[ignore = "needs a build of the first release"]
async fn a_backfill_goes_on() {
    for flavor in [Flavor::MySql, Flavor::Postgres] {
        let world = World::on(flavor).await;
        create_items(&world, ROWS as u32).await;
        let old = released(&world, "sync").spawn();
        await_a_quarter(&world).await;
        let _killed = old.kill().await;
        world.source.execute(CHANGES).await;

        finish(world.rowtide("sync --once --json")).await;

        world.assert_equal("items").await;
    }
}

#[tokio::test]
#[ignore = "needs a build of the first release"]
async fn a_producer_and_its_consumer_go_on() {
    let world = World::new().await;
    let topics = format!("{}/{}", env::var("ROWTIDE_TEST_KAFKA").expect("a broker"), world.name);
    create_items(&world, ROWS as u32).await;
    let mut producer = released(&world, "sync").target(&topics).spawn();
    producer.wait_for_log("backfill started").await;
    let consumer = released(&world, "sync").source(&topics).spawn();
    await_a_quarter(&world).await;
    let _killed = (producer.kill().await, consumer.kill().await);
    world.source.execute(CHANGES).await;

    finish(world.rowtide("sync --once --json").target(&topics)).await;
    finish(world.rowtide("sync --once --json").source(&topics)).await;

    world.assert_equal("items").await;
}

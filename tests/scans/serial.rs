//! A serial id as the cursor of a table that only grows.

use super::report;
use crate::conformance::orders::{TIGHT, outlast_the_lag};
use crate::support::{World, on_every_server};

on_every_server!(ids_that_commit_out_of_order_are_all_delivered, it_is_the_key_of_a_table_that_has_none);

async fn create_events(world: &World, key: &str) {
    let flavor = world.source_flavor;
    let id = flavor.either("bigserial", "bigint AUTO_INCREMENT");
    let create = format!(
        "CREATE TABLE events (id {id}, note varchar(20), amount int{key});
         INSERT INTO events (note) SELECT 'first' FROM {}",
        flavor.series(200)
    );
    world.source.execute(&create).await;
}

fn event(note: &str) -> String {
    format!("INSERT INTO events (note) VALUES ('{note}')")
}

async fn ids_that_commit_out_of_order_are_all_delivered(world: World) {
    create_events(&world, ", PRIMARY KEY (id)").await;
    let sync = world.spawn(&format!("sync --cursor id --poll 20ms {TIGHT}"));
    world.target.wait_count("events", 200).await;
    let across_a_restart = world.begin(&event("slowest")).await;
    let slow = world.begin(&event("slow")).await;
    for count in 1..=3 {
        outlast_the_lag().await;
        world.source.execute(&event("quick")).await;
        world.target.wait_count("events WHERE note = 'quick'", count).await;
    }
    slow.execute("COMMIT").await;
    world.wait_equal("events").await;
    sync.stop().await.succeeds();
    across_a_restart.execute("COMMIT").await;

    let once = report(&world, &format!("sync --once --cursor id {TIGHT}")).await;

    world.assert_equal("events").await;
    assert!(once["read"].as_u64() <= Some(5), "{once}");
}

async fn it_is_the_key_of_a_table_that_has_none(world: World) {
    create_events(&world, world.source_flavor.either("", ", KEY (id)")).await;
    world.run("sync --once --cursor amount").await.exits_with(2).logs("serial id").logs("cursor_unit");
    world.config("tables.events.cursor = 'ID'");
    world.run("sync --once").await.succeeds();
    world.source.execute(&format!("{}; DELETE FROM events WHERE id = 7", event("second"))).await;

    world.run("sync --once").await.succeeds();

    world.assert_equal("events").await;
    world.target.try_execute("SELECT _rowtide_key FROM events").await.expect_err("no such column");
    world.run("check").await.succeeds().prints("a new row is read");
    world.run("replay --since 2020-01-01").await.succeeds();
}

#[tokio::test]
async fn an_id_that_was_open_unseen_at_the_start_arrives_once_the_lag_has_passed() {
    let world = World::new().await;
    create_events(&world, ", PRIMARY KEY (id)").await;
    world.config("track_transactions = false");
    let flags = "--cursor id --capture cursor --lag 10s --compare-every off --deletes off";
    let slow = world.begin(&event("slow")).await;
    world.source.execute(&event("quick")).await;
    let sync = world.spawn(&format!("sync {flags}"));
    world.target.wait_count("events", 201).await;

    slow.execute("COMMIT").await;

    world.wait_equal("events").await;
    sync.stop().await.succeeds();
}

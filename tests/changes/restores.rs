//! A target that goes back to an earlier state.

use super::{add_items, while_stopped};
use crate::items::{CAPTURE_ONLY, more_items_than, outlast_the_lag};
use crate::operations::{change, change_and_await, create_items};
use crate::support::{OwnServers, Signal, World, eventually, on_every_server};

on_every_server!(
    a_dump_that_is_loaded_under_a_running_sync_loses_nothing,
    state_tables_that_a_dump_has_yet_to_fill_are_waited_for
);

/// Waits until the stored offset is past all that was written, so that only a rewind can bring it again.
async fn await_later_offset(world: &World) {
    for _ in 0..2 {
        outlast_the_lag().await;
        let state = async || world.target.value("SELECT state FROM _rowtide_tables").await;
        let before = state().await;
        change_and_await(world, 1, &fastrand::u32(..).to_string()).await;
        eventually("the offset is stored", async || state().await != before).await;
    }
}

#[tokio::test]
async fn a_server_that_is_restored_under_a_running_sync_is_read_on_from_its_offset() {
    let servers = OwnServers::new();
    let (postgres, mariadb) = (servers.start("postgres").await, servers.start("mariadb").await);
    for (server, source, target) in [("postgres", &mariadb, &postgres), ("mariadb", &postgres, &mariadb)] {
        let mut world = servers.world(source, target).await;
        create_items(&world, 100).await;
        let sync = world.spawn(&format!("sync {CAPTURE_ONLY}"));
        world.wait_equal("items").await;
        await_later_offset(&world).await;
        while_stopped(&servers, server, "back-up").await;
        world.reconnect().await;
        add_items(&world, 101, 150).await;
        await_later_offset(&world).await;

        while_stopped(&servers, server, "restore").await;

        world.reconnect().await;
        world.wait_equal("items").await;
        sync.stop().await.succeeds().never_mentions("is stopped");
    }
}

#[tokio::test]
async fn a_backfill_goes_on_from_the_restored_ranges() {
    let servers = OwnServers::new();
    let (source, target) = (servers.start("postgres-source").await, servers.start("postgres").await);
    let mut world = servers.world(&source, &target).await;
    create_items(&world, 3_000).await;
    let sync = world.spawn(&format!("sync {CAPTURE_ONLY} --max-rows-per-second 800"));
    more_items_than(&world, 100).await;
    while_stopped(&servers, "postgres", "back-up").await;
    world.reconnect().await;
    let backed_up = world.target.count("items").await;
    more_items_than(&world, backed_up + 500).await;

    while_stopped(&servers, "postgres", "restore").await;

    world.reconnect().await;
    world.wait_equal("items").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_target_that_is_restored_without_its_state_is_compared() {
    let servers = OwnServers::new();
    let (source, target) = (servers.start("postgres-source").await, servers.start("postgres").await);
    let mut world = servers.world(&source, &target).await;
    create_items(&world, 100).await;
    let once = format!("sync --once {CAPTURE_ONLY} --state sqlite:state.sqlite");
    world.run(&once).await.succeeds();
    while_stopped(&servers, "postgres", "back-up").await;
    world.source.execute(&change(50, "second")).await;
    outlast_the_lag().await;
    world.run(&once).await.succeeds();

    while_stopped(&servers, "postgres", "restore").await;

    world.run(&once).await.succeeds();
    world.reconnect().await;
    world.assert_equal("items").await;
}

/// No connection is lost, and the state comes back before the rows do.
async fn a_dump_that_is_loaded_under_a_running_sync_loses_nothing(world: World) {
    create_items(&world, 100).await;
    let mut sync = world.spawn(&format!("sync {CAPTURE_ONLY}"));
    world.wait_equal("items").await;
    await_later_offset(&world).await;
    let like = world.flavor.either("(LIKE items INCLUDING ALL)", "LIKE items");
    let columns = "id, note, updated_at, _rowtide_version";
    let dump = format!(
        "CREATE TABLE dumped_state AS SELECT * FROM _rowtide_tables;
         CREATE TABLE dumped {like}; INSERT INTO dumped ({columns}) SELECT {columns} FROM items"
    );
    world.target.execute(&dump).await;
    world.source.execute(&change(50, "second")).await;
    await_later_offset(&world).await;

    world.target.execute("ALTER TABLE _rowtide_tables RENAME TO state_aside").await;
    sync.wait_for_log("being restored").await;
    let load = "DELETE FROM state_aside; INSERT INTO state_aside SELECT * FROM dumped_state;
        UPDATE items SET note = 'first' WHERE id = 50; ALTER TABLE state_aside RENAME TO _rowtide_tables";
    world.target.execute(load).await;
    world.wait_equal("items").await;
    await_later_offset(&world).await;

    // Frozen, so that it never finds the table missing.
    sync.signal(Signal::STOP);
    world.target.execute("DROP TABLE items; ALTER TABLE dumped RENAME TO items").await;
    sync.signal(Signal::CONT);
    world.wait_equal("items").await;
    sync.stop().await.succeeds();
}

async fn state_tables_that_a_dump_has_yet_to_fill_are_waited_for(world: World) {
    create_items(&world, 3).await;
    for (table, warning) in [("pipelines", "pipeline's state is gone"), ("tables", "items is gone")] {
        // A process of its own for each, as one logs such a warning only now and then.
        let mut sync = world.spawn(&format!("sync {CAPTURE_ONLY}"));
        change_and_await(&world, 2, table).await;
        let emptied =
            format!("CREATE TABLE dumped_{table} AS SELECT * FROM _rowtide_{table}; DELETE FROM _rowtide_{table}");
        world.target.execute(&emptied).await;
        sync.wait_for_log(warning).await;
        world.target.execute(&format!("INSERT INTO _rowtide_{table} SELECT * FROM dumped_{table}")).await;
        change_and_await(&world, 1, table).await;
        sync.stop().await.succeeds();
    }
}

//! Other processes read, lock, replace and restore the file.

use std::fs;

use super::{new_world, path};
use crate::items::{CAPTURE_ONLY, create_items, synced_items};
use crate::support::{Process, Session, World};

const CHANGE: &str = "UPDATE items SET note = 'second', updated_at = now() WHERE id = 10";

async fn beside(world: &World, ending: &str) -> Session {
    Session::open(&format!("{}{ending}", world.target_url).parse().expect("a URL")).await
}

/// Copies the file, and starts a `sync` that has since delivered a change to `items`. In the copy, `quiet` has a wrong
/// value that only a comparison can find.
async fn backed_up_and_running(world: &World, arguments: &str) -> Process {
    create_items(world, 20).await;
    world.source.execute("CREATE TABLE quiet (LIKE items INCLUDING ALL); INSERT INTO quiet TABLE items").await;
    world.run(&format!("sync --once {arguments}")).await.succeeds();
    fs::copy(path(world, ""), path(world, ".backup")).expect("a backup");
    beside(world, ".backup").await.execute("UPDATE quiet SET note = 'wrong' WHERE id = 7").await;
    let sync = world.spawn(&format!("sync {arguments}"));
    world.source.execute(CHANGE).await;
    world.target_session().await.wait_count("items WHERE note = 'second'", 1).await;
    sync
}

#[tokio::test]
async fn a_reader_keeps_its_snapshot_and_a_writer_only_delays() {
    let world = new_world().await;
    synced_items(&world, 20).await;
    let reader = world.target_session().await;
    reader.execute("PRAGMA busy_timeout = 0; BEGIN; SELECT count(*) FROM items").await;
    let sync = world.spawn("sync --poll 20ms");

    world.source.execute(CHANGE).await;
    world.wait_equal("items").await;
    assert_eq!(reader.count("items WHERE note = 'second'").await, 0);

    world.target.execute("BEGIN IMMEDIATE; CREATE TABLE mine (id)").await;
    world.source.execute("INSERT INTO items VALUES (21)").await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    world.target.execute("COMMIT").await;
    world.wait_equal("items").await;
    sync.stop().await.succeeds().never_mentions("restored").never_mentions("overwritten");
}

#[tokio::test]
async fn after_a_run_the_file_is_whole_without_its_log() {
    let world = new_world().await;
    create_items(&world, 20).await;
    let sync = world.spawn("sync");
    // This session stays open, so SQLite does not empty the log by itself.
    world.wait_equal("items").await;
    sync.stop().await.succeeds();

    fs::copy(path(&world, ""), path(&world, ".copy")).expect("a copy");

    let copy = beside(&world, ".copy").await;
    assert_eq!(world.source.differences_from("items", &copy, "items").await, []);
}

#[tokio::test]
async fn a_file_that_is_deleted_or_replaced_stops_the_process() {
    for is_deleted in [true, false] {
        let world = new_world().await;
        let sync = backed_up_and_running(&world, CAPTURE_ONLY).await;

        let file = path(&world, "");
        if is_deleted { fs::remove_file(file) } else { fs::rename(path(&world, ".backup"), file) }.expect("a file");

        sync.wait().await.exits_with(1).logs("deleted or replaced");
        world.run(&format!("sync --once {CAPTURE_ONLY}")).await.succeeds();
        world.assert_equal("items").await;
        assert_eq!(world.target.value("PRAGMA integrity_check").await, "ok");
    }
}

#[tokio::test]
async fn a_restore_under_a_running_process_is_made_good() {
    for state in ["", "--state sqlite:state.sqlite"] {
        let world = new_world().await;
        let mut sync = backed_up_and_running(&world, &format!("--lag 0s {state}")).await;

        let mut file = rusqlite::Connection::open(path(&world, "")).expect("the target");
        file.restore(rusqlite::MAIN_DB, path(&world, ".backup"), None::<fn(_)>).expect("a restore");

        sync.wait_for_log("was restored").await;
        world.wait_equal("quiet").await;
        world.wait_equal("items").await;
        sync.stop().await.succeeds();
    }
}

#[tokio::test]
async fn a_restore_that_brings_a_table_back_is_made_good_too() {
    for state in ["", "--state sqlite:state.sqlite"] {
        let world = new_world().await;
        let sync = backed_up_and_running(&world, &format!("--lag 0s {state}")).await;
        beside(&world, ".backup").await.execute("CREATE TABLE since_dropped (id)").await;

        let mut file = rusqlite::Connection::open(path(&world, "")).expect("the target");
        file.restore(rusqlite::MAIN_DB, path(&world, ".backup"), None::<fn(_)>).expect("a restore");

        world.wait_equal("items").await;
        sync.stop().await.succeeds();
    }
}

#[tokio::test]
async fn a_backup_that_is_copied_over_the_file_is_noticed() {
    let world = new_world().await;
    let mut sync = backed_up_and_running(&world, "--lag 0s").await;

    // In one write, as a process that met the file cut short would stop instead.
    let mut file = fs::OpenOptions::new().write(true).open(path(&world, "")).expect("the target");
    std::io::Write::write_all(&mut file, &fs::read(path(&world, ".backup")).expect("the backup")).expect("a write");
    drop(file);

    sync.wait_for_log("was overwritten").await;
    world.wait_equal("quiet").await;
    world.wait_equal("items").await;
}

#[tokio::test]
async fn a_file_that_was_restored_without_its_state_is_compared() {
    let world = new_world().await;
    let arguments = "--lag 0s --state sqlite:state.sqlite";
    backed_up_and_running(&world, arguments).await.stop().await.succeeds();

    fs::copy(path(&world, ".backup"), path(&world, "")).expect("a restore");

    world.run(&format!("sync --once {arguments}")).await.succeeds();
    world.assert_equal("quiet").await;
    world.assert_equal("items").await;
}

//! SIGHUP.

use super::{change_and_await, create_items};
use crate::items::versions;
use crate::support::{Process, Signal, World, eventually, on_every_server};

/// Nothing but a table's restart removes a row within the test's time.
const NO_SWEEPS: &str = "[defaults]\nsweep_every = '1h'\nlag = '0s'\n";

/// Waits until the process has logged `answer` once more.
pub async fn reload(sync: &mut Process, answer: &str) {
    let before = sync.log().matches(answer).count();
    sync.signal(Signal::HUP);
    eventually(answer, async || sync.log().matches(answer).count() > before).await;
}

on_every_server!(only_the_table_whose_filter_changed_starts_over);
async fn only_the_table_whose_filter_changed_starts_over(world: World) {
    create_items(&world, 10).await;
    let notes = "CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1), (2)";
    world.source.execute(notes).await;
    world.config(NO_SWEEPS);
    world.run("sync --once").await.succeeds();
    let mut sync = world.spawn("sync");
    change_and_await(&world, 1, "before").await;
    let untouched = versions(&world, "notes").await;

    world.config(&format!("{NO_SWEEPS}[tables.items]\nfilter = 'id <= 7'"));
    reload(&mut sync, "reloaded the configuration").await;
    world.target.wait_count("items", 7).await;
    world.config(NO_SWEEPS);
    reload(&mut sync, "reloaded the configuration").await;
    change_and_await(&world, 2, "after").await;
    let log = sync.stop().await.succeeds().stderr.clone();
    let restarts: Vec<_> = log.lines().filter(|line| line.contains("so it starts over")).collect();
    assert!(restarts.len() == 2 && restarts.iter().all(|line| line.contains("items")), "{log}");
    assert_eq!(versions(&world, "notes").await, untouched);
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_a_good_one_adds_and_drops_tables() {
    let world = World::new().await;
    create_items(&world, 3).await;
    world.source.execute("CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1)").await;
    world.config("include = ['items']");
    let mut sync = world.spawn("sync");
    world.wait_equal("items").await;
    reload(&mut sync, "which has not changed").await;
    world.target.execute("CREATE TABLE taken (id int PRIMARY KEY); INSERT INTO taken VALUES (1)").await;
    let sections = ["filter = 'no_such > 1'", "target = 'taken'", "column.region.constant = 'eu'"];
    let sections = sections.map(|setting| format!("include = ['items']\n[tables.items]\n{setting}"));
    let files = ["include = [", "wokers = 2", "include = ['itmes']", ""];
    for mistake in files.into_iter().chain(sections.iter().map(String::as_str)) {
        world.config(mistake);
        reload(&mut sync, "the configuration was not reloaded").await;
    }
    change_and_await(&world, 1, "still followed").await;
    assert!(world.target.try_execute("SELECT * FROM notes").await.is_err());

    world.config("include = ['notes']");
    reload(&mut sync, "reloaded the configuration").await;
    world.wait_equal("notes").await;
    world.run("remove --table items --yes").await.succeeds();
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn rows_that_a_changed_filter_leaves_out_go_with_a_restarted_backfill() {
    let world = World::new().await;
    create_items(&world, 10).await;
    world.run("sync --once").await.succeeds();
    world.config("[tables.items]\nfilter = 'id <= 7'");
    world.run("backfill --restart").await.succeeds();
    assert_eq!(world.target.count("items").await, 7);
}

#[tokio::test]
async fn a_reload_that_leads_to_another_source_is_refused() {
    let (world, other) = (World::new().await, World::new().await);
    create_items(&world, 3).await;
    create_items(&other, 1).await;
    world.config(&format!("source = '{}'", world.source_url));
    let mut sync = world.rowtide("sync").without_env("ROWTIDE_SOURCE").spawn();
    world.wait_equal("items").await;
    world.config(&format!("source = '{}'", other.source_url));
    reload(&mut sync, "the configuration was not reloaded").await;
    change_and_await(&world, 1, "still followed").await;
    sync.stop().await.succeeds().logs("another source database");
}

//! `check` and `status` on a terminal of 80 columns.

use crate::support::{Outcome, World, eventually};

fn assert_fits(outcome: &Outcome, lines: usize) {
    assert!(outcome.stdout.lines().count() <= lines, "{outcome}");
    assert!(outcome.stdout.lines().all(|line| line.chars().count() <= 80), "{outcome}");
}

#[tokio::test]
async fn check_groups_the_findings_of_many_tables_and_has_the_details_on_request() {
    let world = World::new().await;
    let columns =
        ["id int PRIMARY KEY, total numeric", "body text, at timestamp", "id int PRIMARY KEY, updated_at date"];
    let tables = (0..57).map(|number| format!("CREATE TABLE t{number} ({});", columns[number % 3]));
    world.source.execute(&tables.collect::<String>()).await;
    world.source.execute(&format!("CREATE TABLE hidden (id int); REVOKE ALL ON hidden FROM {}", world.name)).await;

    let summary = world.run("check").await;
    summary.exits_with(3).prints("ERROR   public.hidden").prints("19 tables: ").prints("58 tables checked: 1 error");
    assert_fits(&summary, 46);
    assert!(world.run("check --details").await.exits_with(3).stdout.lines().count() > 400);
    world.run("check --errors-only").await.exits_with(3).prints("public.hidden").never_mentions("public.t1");
    assert_eq!(world.run("check --json").await.exits_with(3).json()["tables"].as_array().map(Vec::len), Some(58));
}

#[tokio::test]
async fn status_fits_with_long_names_and_errors_and_can_be_watched() {
    let world = World::new().await;
    let long = "a_table_whose_name_is_about_as_long_as_a_server_allows_it_to_be";
    world.source.execute(&format!("CREATE TABLE {long} (id int PRIMARY KEY, a int); CREATE TABLE b (id int)")).await;
    world.run("sync --once").await.succeeds();
    world.source.execute(&format!("ALTER TABLE {long} RENAME a TO b")).await;
    world.run("sync --once").await.exits_with(3);
    let status = world.run("status").await;
    assert_fits(status.succeeds().prints(long).prints("stopped"), 16);
    world.run("status --wide").await.succeeds().prints("LAST COMPARISON");

    let watch = world.spawn("status --watch");
    eventually("it has printed twice", async || watch.output().matches("Pipeline").count() > 1).await;
    watch.stop().await.succeeds();
}

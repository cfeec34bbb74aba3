//! What `status` and `check` say of the looks at a table, and the setting of their budget.

use super::{create_plain, report};
use crate::items::create_items;
use crate::support::{World, eventually, on_every_server};

on_every_server!(check_estimates_each_delay_from_the_size_and_the_budget);

#[tokio::test]
async fn status_shows_how_old_the_last_complete_looks_are_and_none_that_are_off() {
    let world = World::new().await;
    create_items(&world, 10).await;
    let ages = async || {
        let status = report(&world, "status").await;
        ["deletes_age_seconds", "unstamped_age_seconds"].map(|age| status[age].as_f64())
    };
    world.run("sync --once").await.succeeds();
    let are_above = async |seconds| ages().await.iter().all(|age| *age > Some(seconds));
    eventually("both have aged", async || are_above(1.5).await).await;

    // Without xmin and a comparison, this run looks only for deletes.
    world.run("sync --once --capture cursor").await.succeeds();
    let [deletes, unstamped] = ages().await;
    assert!(deletes.is_some() && deletes.map(|age| age + 1.0) < unstamped, "{deletes:?} {unstamped:?}");

    world.run("sync --once --capture cursor --deletes off --compare-every off").await.succeeds();
    assert_eq!(ages().await, [None, None]);
    world.run("status").await.succeeds().prints("DELETES").prints("UNSTAMPED");
}

async fn check_estimates_each_delay_from_the_size_and_the_budget(world: World) {
    create_plain(&world, 30_000).await;
    world.source.execute(world.source_flavor.either("ANALYZE plain", "ANALYZE TABLE plain")).await;
    let estimate = async |flags: &str| report(&world, &format!("check {flags}")).await["contract"]["estimate"].clone();

    let (usual, thrifty) = (estimate("").await, estimate("--source-budget 0.1% --deletes off").await);

    assert!((20_000..40_000).contains(&usual["rows"].as_u64().expect("a count")), "{usual}");
    let busy = |estimate: &serde_json::Value| estimate["unstamped"]["busy_seconds"].as_f64().expect("seconds");
    assert!(usual["deletes"]["lone_seconds"].as_f64().is_some_and(|seconds| seconds < 3.0), "{usual}");
    assert!(busy(&thrifty) > busy(&usual) + 1.0 && thrifty["deletes"].is_null(), "{thrifty}");
    world.run("check").await.prints("a hard delete takes about");
}

#[tokio::test]
async fn check_expects_no_look_to_find_an_unstamped_change_under_a_key_that_no_index_backs() {
    let world = World::new().await;
    create_items(&world, 10).await;
    world.source.execute("CREATE TABLE child () INHERITS (items); ANALYZE").await;

    let estimate = report(&world, "check --exclude child").await["contract"]["estimate"].clone();

    assert!(estimate["unstamped"]["lone_seconds"].as_f64() >= Some(3_600.0), "{estimate}");
}

#[tokio::test]
async fn a_budget_is_a_percentage_with_its_sign() {
    let world = World::new().await;
    create_plain(&world, 1).await;
    for wrong in ["5", "0.05", "0%", "101%", "NaN%"] {
        world.run(&format!("check --source-budget {wrong}")).await.exits_with(2).logs("such as 5%");
    }
    world.config("source_budget = 0.05");
    world.run("check").await.exits_with(2).logs("line 1").logs("such as 5%");
    world.config("source_budget = ' 2.5 % '");
    world.run("check").await.succeeds();
}

#[tokio::test]
async fn a_scan_does_not_vouch_for_what_a_computed_column_reads() {
    let world = World::new().await;
    create_items(&world, 3).await;
    world.config("tables.items.column.total.sql = '(SELECT count(*) FROM pg_class)'");
    world.run("sync --once --compare-every off").await.succeeds();
    world.run("sync --once --compare-every off").await.succeeds();

    let status = report(&world, "status").await;

    assert!(status["deletes_age_seconds"].is_number() && status["unstamped_age_seconds"].is_null(), "{status}");
}

//! Limits on load.

use std::time::{Duration, Instant};

use super::{STUCK_READS, await_stuck_read, change, change_and_await, create_items};
use crate::items::CAPTURE_ONLY;
use crate::support::World;

#[tokio::test]
async fn each_limit_holds_over_all_workers() {
    let world = World::new().await;
    create_items(&world, 200).await;
    world.source.execute("UPDATE items SET note = repeat('x', 1000)").await;
    // Each allows these rows no less than two seconds, but for one burst.
    for limit in ["--max-rows-per-second 100", "--max-bytes-per-second 100kB", "--batch-rows 50 --batch-pause 500ms"] {
        let began = Instant::now();
        world.run(&format!("backfill --restart {limit}")).await.succeeds();
        assert!(began.elapsed() >= Duration::from_millis(1_800), "{limit} took {:?}", began.elapsed());
    }
    world.assert_equal("items").await;
}

#[tokio::test]
async fn many_workers_keep_within_the_connection_cap() {
    let world = World::new().await;
    create_items(&world, 500).await;
    for copy in 1..=5 {
        world
            .source
            .execute(&format!("CREATE TABLE t{copy} (LIKE items INCLUDING ALL); INSERT INTO t{copy} TABLE items"))
            .await;
    }
    let name = &world.name;
    world.source.execute(&format!("ALTER ROLE {name} CONNECTION LIMIT 4")).await;
    world.target.execute(&format!("ALTER USER {name} WITH MAX_USER_CONNECTIONS 4")).await;

    let outcome = world.run("sync --once --workers 16 --batch-rows 100 --max-connections 4").await;

    outcome.succeeds().never_mentions("too many connections").never_mentions("max_user_connections");
    world.assert_equal("t5").await;
}

#[tokio::test]
async fn a_read_that_never_ends_does_not_hold_up_the_applications_ddl() {
    let world = World::new().await;
    world.config(&format!("statement_timeout = '1s'\n{STUCK_READS}"));
    create_items(&world, 3).await;
    let mut sync = world.spawn(&format!("sync {CAPTURE_ONLY}"));
    world.wait_equal("items").await;
    world.source.execute(&change(1, "stuck")).await;
    await_stuck_read(&world.source).await;

    world.source.execute("SET lock_timeout = '60s'; ALTER TABLE items ALTER note SET DEFAULT 'none'").await;

    sync.wait_for_log("statement_timeout").await;
    change_and_await(&world, 1, "second").await;
    sync.stop().await.succeeds();
}

//! One UPDATE of many rows, where no index gives them in the order of cursor and key.
//!
//! The rows are more than the network buffers, so a statement that read them all would have to wait for the target.

use crate::items::outlast_the_lag;
use crate::mysql_source::leave_only_select;
use crate::support::{Flavor, World, on_every_server};

on_every_server!(
    with_an_index_on_the_cursor_alone_it_resumes_and_writes_each_row_once,
    with_no_index_it_resumes_and_writes_each_row_once
);

const ROWS: u64 = 3_000;
const SYNC: &str = "sync --once --capture cursor --lag 10ms --compare-every off --deletes off --json";

async fn with_an_index_on_the_cursor_alone_it_resumes_and_writes_each_row_once(world: World) {
    // MySQL would add the key to an index that ends with the cursor.
    let columns = world.source_flavor.either("updated_at", "updated_at, n");
    resumes_and_writes_each_row_once(&world, &format!("; CREATE INDEX by_stamp ON t ({columns})")).await;
}

async fn with_no_index_it_resumes_and_writes_each_row_once(world: World) {
    resumes_and_writes_each_row_once(&world, "").await;
}

async fn resumes_and_writes_each_row_once(world: &World, index: &str) {
    let (instant, series) = (world.source_flavor.instant(6), world.source_flavor.series(ROWS));
    let create = format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, note text, updated_at {instant} NULL);
         INSERT INTO t SELECT n, -n, '', '2020-01-01' FROM {series}{index}"
    );
    world.source.execute(&create).await;
    if world.source_flavor != Flavor::Postgres {
        // These servers show every database's transactions, and another test's would rightly cause a second read.
        leave_only_select(world).await;
    }
    world.run(SYNC).await.succeeds();
    world.config("statement_timeout = '2s'");
    world.source.execute("UPDATE t SET note = repeat('x', 5000), updated_at = CURRENT_TIMESTAMP(6)").await;
    outlast_the_lag().await;

    // At this rate the rows take three times `statement_timeout`.
    let limited = world.spawn(&format!("{SYNC} --max-rows-per-second 500"));
    world.target.wait_count(&format!("(SELECT 1 FROM t WHERE note <> '' LIMIT 1 OFFSET {}) half", ROWS / 2), 1).await;
    limited.stop().await.never_mentions("statement_timeout");
    let left = world.target.count("t WHERE note = ''").await;
    let resumed = world.run(SYNC).await;

    assert!((1..ROWS / 2).contains(&left), "{left} rows were left");
    assert_eq!(resumed.succeeds().json()["tables"][0]["read"], left);
    world.assert_equal("t").await;
}

#[tokio::test]
async fn rows_that_are_asked_for_by_key_arrive_though_they_outgrow_a_page() {
    let world = World::new().await;
    let create = "CREATE TABLE t (id int PRIMARY KEY, note text, updated_at timestamptz);
        INSERT INTO t SELECT generate_series(1, 30), '', '2020-01-01'";
    world.source.execute(create).await;
    world.run(SYNC).await.succeeds();
    world.source.execute("UPDATE t SET note = repeat(md5(id::text), 12500), updated_at = now()").await;
    outlast_the_lag().await;

    assert_eq!(world.run(SYNC).await.succeeds().json()["tables"][0]["read"], 30);
    world.assert_equal("t").await;
}

//! The error table and its policies.

use crate::support::{World, on_both_targets};

on_both_targets!(a_batch_is_split_down_to_the_rows_that_the_server_refuses, a_parked_row_is_listed_retried_and_cleared);

/// Rows 1 to 40, of which `bad` hold a NaN.
async fn with_bad_rows(world: &World, bad: &str) {
    let table = format!(
        "CREATE TABLE t (id int PRIMARY KEY, v float8, updated_at timestamptz DEFAULT now());
         INSERT INTO t SELECT id, CASE WHEN id IN ({bad}) THEN 'NaN' ELSE id::float8 END, '2020-01-01' \
         FROM generate_series(1, 40) id"
    );
    world.source.execute(&table).await;
}

async fn a_batch_is_split_down_to_the_rows_that_the_server_refuses(world: World) {
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 1000)").await;
    let target = "CREATE TABLE t (id int PRIMARY KEY, CONSTRAINT lucky CHECK (id NOT IN (1, 13, 14)));
        CREATE TRIGGER picky BEFORE INSERT ON t FOR EACH ROW
        IF NEW.id = 1000 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'too round'; END IF";
    world.target.execute(target).await;

    world.run("sync --once").await.exits_with(3).prints("4 rows parked");

    let parked = world.assert_parked("t", &["1:", "13:", "14:", "1000:"]).await;
    assert!(parked[0].reason.contains("lucky") && parked[3].reason.contains("too round"), "{parked:?}");
    world.target.execute("DROP TRIGGER picky; ALTER TABLE t DROP CONSTRAINT lucky").await;
    world.run("sync --once").await.succeeds();
    world.assert_parked("t", &[]).await;
}

async fn a_parked_row_is_listed_retried_and_cleared(world: World) {
    with_bad_rows(&world, "7, 8, 9").await;
    let first_row = async || world.run("errors list --json").await.succeeds().json()["rows"][0].clone();
    world.run("sync --once").await.exits_with(3);
    world.run("errors list").await.succeeds().prints("NaN").prints("3 rows parked");
    let first = first_row().await;
    assert_eq!((&first["table"], &first["key"][0], &first["column"]), (&"public.t".into(), &"7".into(), &"v".into()));
    assert_eq!((&first["attempts"], &first["first_seen"]), (&1.into(), &first["last_seen"]));

    world.run("errors retry").await.exits_with(3);
    let again = first_row().await;
    assert_eq!((&again["attempts"], &again["first_seen"]), (&2.into(), &first["first_seen"]));
    assert!(again["version"].as_i64() > first["version"].as_i64() && again["last_seen"] != first["last_seen"]);

    // Only a fresh read finds row 8, whose stamp stays.
    world.source.execute("UPDATE t SET v = 0, updated_at = now() WHERE id = 7; UPDATE t SET v = 0 WHERE id = 8").await;
    world.run("sync --once --capture cursor").await.exits_with(3);
    world.assert_parked("t", &["8:v", "9:v"]).await;
    world.run("errors retry").await.exits_with(3);
    world.assert_parked("t", &["9:v"]).await;
    world.run("verify").await.exits_with(3);
}

#[tokio::test]
async fn a_parked_update_leaves_the_last_good_row_whole() {
    let world = World::new().await;
    with_bad_rows(&world, "NULL").await;
    world.run("sync --once").await.succeeds();
    let sync = world.spawn("sync");
    world.source.execute("UPDATE t SET v = CASE id WHEN 1 THEN 'NaN' ELSE 0::float8 END, updated_at = now()").await;
    world.target.wait_count("_rowtide_errors", 1).await;
    world.target.wait_count("t WHERE v = 0", 39).await;
    assert_eq!(world.target.value("SELECT v, YEAR(updated_at) FROM t WHERE id = 1").await, "1|2020");

    world.source.execute("UPDATE t SET v = 5, updated_at = now() WHERE id = 1").await;
    world.target.wait_count("_rowtide_errors", 0).await;
    world.assert_equal("t").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_parked_row_that_the_source_deletes_is_cleared() {
    let world = World::new().await;
    with_bad_rows(&world, "7, 8").await;
    world
        .source
        .execute("CREATE TABLE unstamped (id int PRIMARY KEY, v float8); INSERT INTO unstamped VALUES (1, 'NaN')")
        .await;
    world.run("sync --once").await.exits_with(3);
    world.source.execute("DELETE FROM t WHERE id = 7; DELETE FROM unstamped").await;
    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["8:v"]).await;
    world.assert_parked("unstamped", &[]).await;
}

#[tokio::test]
async fn dropped_rows_are_forgotten_until_a_comparison_finds_them() {
    let world = World::new().await;
    with_bad_rows(&world, "7, 8, 9").await;
    world.run("sync --once").await.exits_with(3);
    world.run("errors drop --table t --key 10").await.exits_with(2);
    world.run("errors drop --table t --key 8").await.succeeds();
    assert_eq!(world.parked("t").await.iter().map(|row| &row.key).collect::<Vec<_>>(), ["7", "9"]);
    world.run("errors drop").await.succeeds().prints("2 parked rows");
    world.run("sync --once").await.succeeds();
    world.run("verify --repair").await.exits_with(3);
    world.assert_parked("t", &["7:v", "8:v", "9:v"]).await;
}

#[tokio::test]
async fn the_stop_policy_holds_that_table_s_offset() {
    let world = World::new().await;
    with_bad_rows(&world, "NULL").await;
    world.source.execute("CREATE TABLE other (id int PRIMARY KEY)").await;
    world.config("tables.t.on_error = 'stop'");
    world.run("sync --once --lag 0s").await.succeeds();
    world.source.execute("INSERT INTO t VALUES (50, 'NaN'); INSERT INTO other VALUES (1)").await;
    for _ in 0..2 {
        world.run("sync --once --lag 0s").await.exits_with(3).prints("row (50), column \"v\"");
    }
    assert!(world.parked("t").await.is_empty());
    world.assert_equal("other").await;

    world.source.execute("UPDATE t SET v = 0 WHERE id = 50").await;
    world.run("sync --once --lag 0s").await.succeeds();
    world.assert_equal("t").await;
}

#[tokio::test]
async fn a_table_stops_past_its_threshold() {
    let world = World::new().await;
    with_bad_rows(&world, "7, 8").await;
    world.config("defaults.max_parked = 2");
    world.run("sync --once").await.exits_with(3).never_mentions("max_parked");
    world.source.execute("INSERT INTO t VALUES (50, 'NaN')").await;
    world.run("sync --once").await.exits_with(3).prints("more than 2 rows are parked");
    world.run("status").await.succeeds().prints("stopped");

    world.source.execute("UPDATE t SET v = 0 WHERE v = 'NaN'").await;
    world.run("errors retry").await.succeeds();
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
}

#[tokio::test]
async fn the_offset_waits_for_a_row_that_cannot_be_parked() {
    let world = World::new().await;
    with_bad_rows(&world, "NULL").await;
    world.run("sync --once --lag 0s").await.succeeds();
    world.source.execute("INSERT INTO t VALUES (50, 'NaN')").await;
    world.target.execute("ALTER TABLE _rowtide_errors ADD CONSTRAINT is_full CHECK (version < 0)").await;
    assert_ne!(world.run("sync --once --lag 0s").await.logs("is_full").code, Some(0));

    world.target.execute("ALTER TABLE _rowtide_errors DROP CONSTRAINT is_full").await;
    world.run("sync --once --lag 0s").await.exits_with(3);
    world.assert_parked("t", &["50:v"]).await;
}

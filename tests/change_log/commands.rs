//! The other commands and settings, on tables that are captured from the log.

use super::{COMPARED, ONCE, SYNC, Source, by_comparison, by_hints, create_plain};
use crate::items::versions;
use crate::operations::{change, create_items};
use crate::support::Flavor;

#[tokio::test]
async fn backfill_replay_repair_and_offsets_work() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.world().await;
    create_plain(&world, "plain", 100).await;
    create_items(&world, 100).await;
    world.set_up_log().await;
    world.run("backfill --capture log").await.succeeds();
    world.source.execute(&format!("DELETE FROM plain WHERE id = 2; {}", change(2, "second"))).await;
    by_hints(&world).await;
    world.assert_equal("plain").await;

    let sync = world.spawn(SYNC);
    let before = versions(&world, "items").await[&2].clone();
    world.rowtide("replay --capture log --table items --since").arg("1 hour ago").run().await.succeeds();
    assert_ne!(versions(&world, "items").await[&2], before);
    world.target.execute("UPDATE plain SET note = 'edited' WHERE id = 5").await;
    world.run("verify --capture log").await.exits_with(3);
    world.run("verify --capture log --repair").await.succeeds();
    world.assert_equal("plain").await;
    sync.stop().await.succeeds();

    let offsets = world.run("offsets --json").await.succeeds().json();
    assert!(
        offsets["tables"][1]["log_position"].as_str().is_some_and(|position| position.starts_with("0/")),
        "{offsets}"
    );
    world.run("offsets history").await.succeeds().prints("public.plain");
    world.target.execute("UPDATE plain SET note = 'edited' WHERE id = 6").await;
    world.rowtide("offsets set --to").arg("1 hour ago").run().await.succeeds();
    by_comparison(&world, COMPARED).await;

    world.source.execute("DELETE FROM plain WHERE id = 8").await;
    world.run(&format!("{ONCE} --deletes off")).await.succeeds();
    assert_eq!(world.target.count("plain WHERE id = 8").await, 1);
    by_comparison(&world, COMPARED).await;

    world.run("backfill --capture log --consistent").await.succeeds();
    world.source.execute("DELETE FROM plain WHERE id = 7").await;
    by_comparison(&world, COMPARED).await;
}

#[tokio::test]
async fn filters_soft_deletes_parking_and_unique_values_work() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.world().await;
    let table =
        "CREATE TABLE plain (id int PRIMARY KEY, code int UNIQUE, amount float8, gone boolean NOT NULL DEFAULT false);
        INSERT INTO plain SELECT n, n, n FROM generate_series(1, 9) n; CREATE SCHEMA checks;
        CREATE VIEW checks.expected AS SELECT * FROM plain WHERE code < 100 AND NOT gone";
    world.source.execute(table).await;
    world.config("[tables.plain]\nfilter = 'code < 100'\nsoft_delete = 'gone'");
    world.set_up_log().await;
    by_hints(&world).await;
    let changes = "UPDATE plain SET code = 100 WHERE id = 1; UPDATE plain SET gone = true WHERE id = 2;
        DELETE FROM plain WHERE id = 3; UPDATE plain SET id = 40 WHERE id = 4; UPDATE plain SET amount = 'NaN' WHERE id = 5";
    world.source.execute(changes).await;
    world.run(ONCE).await.exits_with(3).never_mentions(COMPARED);
    assert_eq!(world.run("errors list --json").await.succeeds().json()["parked"], 1);
    world.source.execute("UPDATE plain SET amount = 0 WHERE id = 5").await;
    by_hints(&world).await;
    let rows = |table| format!("SELECT id, code, amount FROM {table} ORDER BY id");
    assert_eq!(world.source.lines(&rows("checks.expected")).await, world.target.lines(&rows("plain")).await);
}

#[tokio::test]
async fn a_table_that_is_locked_in_the_target_holds_no_other_up() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.world_into(Flavor::Postgres).await;
    create_plain(&world, "plain", 3).await;
    create_plain(&world, "locked", 30_000).await;
    world.set_up_log().await;
    let sync = world.spawn(SYNC);
    world.target.wait_count("locked", 30_000).await;
    let holder = world.target_session().await;
    holder.execute("BEGIN; LOCK locked").await;
    world.source.execute("UPDATE locked SET note = 'second'").await;
    world.source.execute("DELETE FROM plain WHERE id = 1").await;
    world.wait_equal("plain").await;
    sync.kill().await.never_mentions(COMPARED);
    holder.execute("COMMIT").await;
    by_hints(&world).await;
    assert_eq!(world.target.count("locked WHERE note = 'second'").await, 30_000);
}

#[tokio::test]
async fn it_feeds_kafka() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.world().await;
    create_plain(&world, "plain", 100).await;
    world.set_up_log().await;
    let topics = format!("{}/{}", std::env::var("ROWTIDE_TEST_KAFKA").expect("a broker"), world.name);
    let producer = world.rowtide(SYNC).target(&topics).spawn();
    let consumer = world.rowtide("sync").source(&topics).spawn();
    world.wait_equal("plain").await;
    world.source.execute("UPDATE plain SET id = 0 WHERE id = 1; UPDATE plain SET note = 'second' WHERE id = 2").await;
    world.wait_equal("plain").await;
    producer.stop().await.succeeds().never_mentions(COMPARED).logs("reading the source's log");
    consumer.stop().await.succeeds();
}

#[tokio::test]
async fn after_a_rehearsal_the_last_verification_from_mysql_is_short_and_finds_what_the_log_lacks() {
    let source = Source::start(Flavor::MySql).await;
    let world = source.synced_world(2_000).await;
    world.run("finish --dry-run --capture log").await.succeeds();

    world
        .source
        .execute("SET sql_log_bin = 0; UPDATE plain SET note = 'unlogged' WHERE id = 7; SET sql_log_bin = 1")
        .await;
    world.run("finish --capture log").await.exits_with(3).logs("(7) is different");

    world.source.execute("UPDATE plain SET note = 'logged' WHERE id = 7").await;
    world.run("finish --capture log --log-level debug").await.succeeds().logs("since the rehearsal");
    world.assert_equal("plain").await;
}

#[tokio::test]
async fn with_a_trusted_log_the_last_verification_still_finds_edits_lost_rows_and_cascades() {
    const FINISH: &str = "finish --capture log --trust-log --log-level debug";
    let source = Source::start(Flavor::MySql).await;
    let world = source.world().await;
    create_plain(&world, "plain", 2_000).await;
    let child = "CREATE TABLE child (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES plain (id) ON DELETE SET NULL);
        INSERT INTO child VALUES (1, 50)";
    world.source.execute(child).await;
    world.set_up_log().await;
    world.run(ONCE).await.succeeds();
    let mut sync = world.spawn(SYNC);
    sync.wait_for_log("reading the source's log").await;
    world.run(&format!("{FINISH} --dry-run")).await.succeeds();

    world.target.execute("UPDATE plain SET note = 'edited' WHERE id = 7").await;
    world.run(FINISH).await.exits_with(3).logs("(7) is different");
    world.source.execute("UPDATE plain SET note = 'logged' WHERE id = 7").await;
    world.source.execute("SET sql_log_bin = 0; INSERT INTO plain (id) VALUES (9000); SET sql_log_bin = 1").await;
    world.run(FINISH).await.exits_with(3).logs("(9000) is missing");

    world.source.execute("DELETE FROM plain WHERE id IN (50, 9000)").await;
    world.run(FINISH).await.succeeds().logs("rows=1999 compared=1\n");
    for table in ["plain", "child"] {
        world.assert_equal(table).await;
    }
}

#[tokio::test]
async fn the_log_is_not_trusted_for_a_row_that_was_dropped_or_while_the_source_is_written() {
    const FINISH: &str = "finish --capture log --trust-log";
    let source = Source::start(Flavor::MariaDb).await;
    let world = source.synced_world(100).await;
    world.target.execute("ALTER TABLE plain ADD CHECK (note <> 'refused')").await;
    let mut sync = world.spawn(SYNC);
    sync.wait_for_log("reading the source's log").await;
    world.run(&format!("{FINISH} --dry-run")).await.succeeds();

    let finish = world.spawn(FINISH);
    let write = async {
        for number in 0.. {
            world.source.execute(&format!("UPDATE plain SET note = '{number}' WHERE id = 1")).await;
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::select! { outcome = finish.wait() => drop(outcome.exits_with(3)), () = write => {} }

    sync.stop().await.succeeds();
    world.source.execute("UPDATE plain SET note = 'refused' WHERE id = 7").await;
    world.run(ONCE).await.exits_with(3);
    world.run("errors drop --table plain --key 7").await.succeeds();
    let mut sync = world.spawn(SYNC);
    sync.wait_for_log("reading the source's log").await;
    world.run(FINISH).await.exits_with(3).logs("(7) is different");
}

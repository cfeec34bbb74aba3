//! Following PostgreSQL by xmin.

use super::{XMIN_ONLY, create_plain, report};
use crate::items::{outlast_the_lag, synced_items};
use crate::support::{Flavor, World};

/// Gives the number of rows that it read.
async fn scan_once(world: &World) -> u64 {
    report(world, &format!("sync --once {XMIN_ONLY}")).await["read"].as_u64().expect("a count")
}

#[tokio::test]
async fn slow_prepared_and_nested_transactions_are_delivered_once_they_commit() {
    let world = World::new().await;
    create_plain(&world, 100).await;
    let before_the_backfill = world.begin("UPDATE plain SET note = 'oldest' WHERE id = 1").await;
    assert_eq!(scan_once(&world).await, 100);
    let nested = world
        .begin("SAVEPOINT a; UPDATE plain SET note = 'nested' WHERE id = 2; SAVEPOINT b; UPDATE plain SET note = 'undone' WHERE id = 3; ROLLBACK TO b")
        .await;
    let prepared = world.begin("SAVEPOINT a; INSERT INTO plain VALUES (101, 'prepared')").await;
    let commit_prepared = format!("COMMIT PREPARED '{}'", prepared.prepare_transaction().await);
    world.source.execute("UPDATE plain SET note = 'quick' WHERE id = 4").await;

    assert_eq!(scan_once(&world).await, 1);
    for (session, commit) in [(&nested, "COMMIT"), (&prepared, &commit_prepared), (&before_the_backfill, "COMMIT")] {
        session.execute(commit).await;
        assert!((1..=4).contains(&scan_once(&world).await));
        world.assert_equal("plain").await;
    }
}

#[tokio::test]
async fn a_transaction_of_another_database_has_no_row_read_again() {
    let world = World::on(Flavor::Postgres).await;
    let [open, prepared] = [world.target_session().await, world.target_session().await];
    for session in [&open, &prepared] {
        session.execute("BEGIN; SELECT pg_current_xact_id()").await;
    }
    let name = prepared.prepare_transaction().await;
    create_plain(&world, 100).await;
    assert_eq!(scan_once(&world).await, 100);

    open.execute("COMMIT").await;
    prepared.execute(&format!("COMMIT PREPARED '{name}'")).await;

    assert_eq!(scan_once(&world).await, 0);
}

#[tokio::test]
async fn behind_a_cursor_it_finds_what_skipped_the_stamp_and_writes_nothing_twice() {
    let world = World::new().await;
    synced_items(&world, 30_000).await;
    // More rows than a pass remembers one by one.
    let changes = "UPDATE items SET note = 'stamped', updated_at = now() WHERE id > 100;
        UPDATE items SET note = 'unstamped' WHERE id <= 3; INSERT INTO items VALUES (0, 'old', '2001-01-01')";
    world.source.execute(changes).await;

    let once = report(&world, "sync --once --compare-every off --deletes off").await;

    assert_eq!(once["written"], 29_904);
    world.assert_equal("items").await;
}

#[tokio::test]
async fn partitions_are_scanned_through_their_parent_also_when_rows_move_between_them() {
    let world = World::on(Flavor::Postgres).await;
    let create = format!(
        "CREATE TABLE parts (id int, part int, note text, PRIMARY KEY (id, part)) PARTITION BY LIST (part);
         CREATE TABLE first PARTITION OF parts FOR VALUES IN (0);
         CREATE TABLE others PARTITION OF parts DEFAULT PARTITION BY HASH (id);
         CREATE TABLE even PARTITION OF others FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF others FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO parts SELECT n, n % 3, 'first' FROM generate_series(1, 3000) n;
         REVOKE ALL ON first, others, even, odd FROM {}",
        world.name
    );
    world.source.execute(&create).await;
    scan_once(&world).await;
    world.source.execute("UPDATE parts SET note = 'second' WHERE id <= 9").await;
    assert_eq!(scan_once(&world).await, 9);

    let sync = world.spawn("sync --compare-every off");
    for change in ["UPDATE parts SET part = 0 WHERE id % 500 = 1", "DELETE FROM parts WHERE id % 500 = 2"] {
        world.source.execute(change).await;
        world.wait_equal("parts").await;
    }
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_scan_that_is_stopped_goes_on_from_its_block_unless_the_table_was_rewritten() {
    let world = World::new().await;
    // One row in each block, so that the scan takes three statements.
    let create =
        "CREATE TABLE sparse (id int PRIMARY KEY, note text, filler char(500) DEFAULT '') WITH (fillfactor = 10);
        INSERT INTO sparse SELECT generate_series(1, 5000), 'first'";
    world.source.execute(create).await;
    scan_once(&world).await;
    for rewrite in ["SELECT", "CREATE INDEX backwards ON sparse (id DESC); CLUSTER sparse USING backwards"] {
        world.source.execute(&format!("UPDATE sparse SET note = '{}' WHERE id % 10 = 0", rewrite.len())).await;
        let changed = format!("sparse WHERE note = '{}'", rewrite.len());
        let slowly = world.spawn(&format!("sync --once {XMIN_ONLY} --max-rows-per-second 150"));
        world.target.wait_count(&format!("(SELECT 1 FROM {changed} LIMIT 1 OFFSET 250) half"), 1).await;
        slowly.stop().await.exits_with(1);
        assert!(world.target.count(&changed).await < 500);
        world.source.execute(rewrite).await;

        let read = scan_once(&world).await;

        assert_eq!(read < 500, rewrite == "SELECT", "{read} rows were read");
        world.assert_equal("sparse").await;
    }
}

#[tokio::test]
async fn what_changes_rows_without_writing_them_leads_to_a_comparison() {
    let world = World::new().await;
    let create = "CREATE TYPE mood AS ENUM ('sad');
        CREATE TABLE parts (id int PRIMARY KEY, mood mood) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10); INSERT INTO parts VALUES (1, 'sad');
        CREATE SCHEMA apart; CREATE TABLE apart.high (LIKE parts); INSERT INTO apart.high VALUES (11, 'sad')";
    world.source.execute(create).await;
    scan_once(&world).await;
    let changes = [
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'",
        "ALTER TABLE parts ATTACH PARTITION apart.high FOR VALUES FROM (10) TO (20)",
        "ALTER TABLE parts ADD added int DEFAULT 7",
    ];
    for change in changes {
        world.source.execute(change).await;
        scan_once(&world).await;
        world.assert_equal("parts").await;
    }
}

/// A running `sync` can move its offsets meanwhile, and see the same catalog before and after.
#[tokio::test]
async fn rows_that_were_out_of_the_table_for_a_moment_are_compared() {
    let world = World::new().await;
    let columns = "id int PRIMARY KEY, note text, updated_at timestamptz NOT NULL DEFAULT '2020-01-01'";
    let create = format!(
        "CREATE TABLE parts ({columns}) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF parts DEFAULT;
         CREATE TABLE plain ({columns}); INSERT INTO parts VALUES (1, 'first'); INSERT INTO plain VALUES (1, 'first')"
    );
    world.source.execute(&create).await;
    let by_cursor = "sync --once --capture cursor --compare-every off";
    world.run(by_cursor).await.succeeds();
    let absences = [
        ("parts", "DETACH PARTITION low", "low", "parts ATTACH PARTITION low DEFAULT"),
        ("plain", "RENAME TO aside", "aside", "aside RENAME TO plain"),
    ];
    for (table, away, meanwhile, back) in absences {
        let change = format!("ALTER TABLE {table} {away}; UPDATE {meanwhile} SET note = 'second'; ALTER TABLE {back}");
        world.source.execute(&change).await;
        world.run(by_cursor).await.succeeds();
        world.assert_equal(table).await;
    }
}

#[tokio::test]
async fn the_method_can_be_changed_at_any_time_without_a_backfill_or_a_loss() {
    let world = World::new().await;
    synced_items(&world, 50).await;
    for (round, capture) in ["xmin", "cursor", "compare", "auto", "compare", "xmin", "auto"].into_iter().enumerate() {
        let stamp = if capture == "cursor" { ", updated_at = now()" } else { "" };
        world.source.execute(&format!("UPDATE items SET note = '{capture}'{stamp} WHERE id = {round} + 1")).await;
        outlast_the_lag().await;

        let once = report(&world, &format!("sync --once --lag 200ms --capture {capture}")).await;

        assert!(once["written"].as_u64() < Some(10), "{once}");
        world.assert_equal("items").await;
    }
}

#[tokio::test]
async fn a_method_that_a_table_cannot_use_is_refused_with_the_reason_unless_it_is_for_all() {
    let world = World::new().await;
    create_plain(&world, 3).await;
    world.source.execute("CREATE VIEW seen AS SELECT * FROM plain").await;
    world.config("tables.seen = { key = ['id'], capture = 'xmin' }");
    world.run("sync --once").await.exits_with(2).logs("cannot be captured by xmin").logs("view");
    world.config("tables.plain.capture = 'cursor'");
    world.run("sync --once").await.exits_with(2).logs("no cursor");
    world.config("tables.seen.key = ['id']");
    world.run("sync --once --capture XMIN").await.succeeds();
    world.assert_equal("seen").await;

    let from_mysql = World::between(Flavor::MySql, Flavor::Postgres).await;
    create_plain(&from_mysql, 3).await;
    from_mysql.run("sync --once --capture xmin").await.exits_with(2).logs("only PostgreSQL");
}

#[tokio::test]
async fn a_single_run_beside_a_sync_that_rests_still_delivers_unstamped_changes() {
    let world = World::new().await;
    synced_items(&world, 10).await;
    world.config("defaults.sweep_every = '1h'");
    let sync = world.spawn("sync");
    world.source.execute("UPDATE items SET note = 'stamped', updated_at = now() WHERE id = 1").await;
    world.wait_equal("items").await;
    world.source.execute("UPDATE items SET note = 'unstamped' WHERE id = 2").await;

    world.run("sync --once").await.succeeds();

    world.assert_equal("items").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_consistent_backfill_leaves_no_gap_before_xmin() {
    let world = World::new().await;
    create_plain(&world, 300).await;
    world
        .source
        .execute("CREATE TABLE second (LIKE plain INCLUDING ALL); INSERT INTO second SELECT * FROM plain")
        .await;
    let backfill = world.spawn(&format!("backfill --consistent {XMIN_ONLY} --max-rows-per-second 400"));
    let snapshot = "pg_locks WHERE relation = 'second'::regclass AND pid IN (SELECT pid FROM pg_stat_activity WHERE backend_xmin IS NOT NULL)";
    world.source.wait_count(&format!("(SELECT 1 FROM {snapshot} LIMIT 1) held"), 1).await;
    world.source.execute("UPDATE second SET note = 'later'; UPDATE plain SET note = 'later'").await;
    backfill.wait().await.succeeds();
    assert_eq!(world.target.count("second WHERE note = 'later'").await, 0);

    scan_once(&world).await;

    world.assert_equal("plain").await;
    world.assert_equal("second").await;
}

/// A table that Citus has sharded has this trigger, and no rows in its own blocks.
#[tokio::test]
async fn it_is_not_used_for_rows_that_are_stored_elsewhere() {
    let world = World::new().await;
    let create = "CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;
        CREATE TABLE columnar (id int PRIMARY KEY) USING other; CREATE TABLE sharded (id int PRIMARY KEY);
        CREATE FUNCTION citus_truncate_trigger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER truncate_trigger AFTER TRUNCATE ON sharded EXECUTE FUNCTION citus_truncate_trigger()";
    world.source.execute(create).await;
    create_plain(&world, 1).await;

    for (table, way) in [("columnar", "compare"), ("sharded", "compare"), ("plain", "xmin")] {
        assert_eq!(report(&world, &format!("check --table {table}")).await["contract"]["capture"][0], way, "{table}");
    }
}

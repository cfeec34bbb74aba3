//! The rehearsal, and what `finish` does and does not do in the outage.

use super::{assert_refused, finish};
use crate::support::{Flavor, World, on_every_server, on_pairs};

on_every_server!(
    the_last_verification_is_short_and_misses_nothing,
    a_rehearsal_runs_under_live_writes_and_alters_nothing
);
on_pairs!(rows_that_each_side_has_lost_since_the_rehearsal_are_found, mysql: Postgres -> MySql, postgres: Postgres -> Postgres);
on_pairs!(nothing_is_sealed_if_the_sql_would_fail, mysql: Postgres -> MySql, postgres: MySql -> Postgres);
on_pairs!(apply_does_what_is_left_after_a_failure, mysql: Postgres -> MySql, postgres: Postgres -> Postgres);

async fn create_rows(world: &World, rows: u64) {
    let flavor = world.source_flavor;
    let source = format!(
        "CREATE TABLE t (id int PRIMARY KEY, code int UNIQUE, note varchar(9) DEFAULT 'new', parent int,
                         updated_at {} NOT NULL DEFAULT '2020-01-01 00:00:00', FOREIGN KEY (parent) REFERENCES t (id));
         CREATE INDEX by_stamp ON t (updated_at, id); INSERT INTO t (id, code) SELECT n, n FROM {}",
        flavor.instant(6),
        flavor.series(rows)
    );
    world.source.execute(&source).await;
    world.run("sync --once").await.succeeds();
}

async fn the_last_verification_is_short_and_misses_nothing(world: World) {
    create_rows(&world, 2_000).await;
    world.run("finish --dry-run").await.succeeds();

    // No feed shows an edit in the target.
    for (damage, repair) in [
        ("UPDATE t SET note = 'edited' WHERE id = 700", "UPDATE t SET note = 'new' WHERE id = 700"),
        ("UPDATE t SET note = NULL WHERE id = 900", "UPDATE t SET note = 'new' WHERE id = 900"),
        ("INSERT INTO t (id, updated_at) VALUES (9999, now())", "DELETE FROM t WHERE id = 9999"),
    ] {
        world.target.execute(damage).await;
        let outcome = world.run("finish").await;
        assert_eq!(outcome.exits_with(3).logs("differs").stdout, "");
        world.target.execute(repair).await;
    }
    // Nor does any show this, with only the cursor.
    world.source.execute("UPDATE t SET note = 'unseen' WHERE id = 5").await;
    world.run("finish --capture cursor").await.exits_with(3).logs("(5) is different in note");

    world
        .source
        .execute("UPDATE t SET note = 'seen', updated_at = now() WHERE id IN (5, 6); DELETE FROM t WHERE id = 1500")
        .await;
    let outcome = world.run("finish --log-level debug").await;
    let compared = outcome
        .succeeds()
        .stderr
        .split_once(" compared=")
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<u64>().ok());
    // Without its log, MySQL cannot prove that a row has not changed.
    assert_eq!(
        compared.is_some_and(|rows| (4..400).contains(&rows)),
        world.source_flavor == Flavor::Postgres,
        "{outcome}"
    );
    world.assert_equal("t").await;
}

/// Each side keeps its count, and no row is written.
async fn rows_that_each_side_has_lost_since_the_rehearsal_are_found(world: World) {
    let hidden = "--capture cursor --deletes off --compare-every off";
    create_rows(&world, 100).await;
    let _sync = world.spawn(&format!("sync {hidden}"));
    world.run("finish --dry-run").await.succeeds();

    world.source.execute("DELETE FROM t WHERE id = 5").await;
    world.target.execute("DELETE FROM t WHERE id = 6").await;

    world.run("finish").await.exits_with(3).logs("(6) is missing");
}

#[tokio::test]
async fn an_edit_is_found_in_either_half_of_a_large_target() {
    let world = World::new().await;
    create_rows(&world, 25_000).await;
    world.source.execute("ANALYZE t").await;
    let _sync = world.spawn("sync");
    world.run("finish --dry-run").await.succeeds();

    for id in [12_500, 12_501] {
        world.target.execute(&format!("UPDATE t SET note = 'edited' WHERE id = {id}")).await;
        world.run("finish").await.exits_with(3).logs(&format!("({id}) is different"));
        world.target.execute(&format!("UPDATE t SET note = 'new' WHERE id = {id}")).await;
    }

    world.run("finish --log-level debug").await.succeeds().logs("since the rehearsal");
}

#[tokio::test]
async fn a_transaction_that_was_open_in_the_target_all_through_the_rehearsal_is_found() {
    let world = World::on(Flavor::Postgres).await;
    // With nothing to alter, the trial does not wait for the editor.
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (7, 'first')").await;
    world.run("sync --once").await.succeeds();
    let editor = world.target_session().await;
    editor.execute("BEGIN; SAVEPOINT nested; UPDATE t SET note = 'edited' WHERE id = 7").await;
    world.run("finish --dry-run --capture xmin").await.succeeds();

    editor.execute("COMMIT").await;

    world.run("finish --capture xmin").await.exits_with(3).logs("(7) is different");
}

#[tokio::test]
async fn a_label_that_is_renamed_in_the_target_after_the_rehearsal_is_found() {
    for (column, value) in [("mood", "sad"), ("mood[]", "{sad}")] {
        let world = World::on(Flavor::Postgres).await;
        let create = format!("CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, v {column})");
        world.source.execute(&format!("{create}; INSERT INTO t VALUES (1, '{value}')")).await;
        world.run("sync --once").await.succeeds();
        let _sync = world.spawn("sync");
        world.run("finish --dry-run").await.succeeds();

        world.target.execute("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'").await;

        // The running sync may mend it first.
        if world.run("finish").await.code == Some(0) {
            world.assert_equal("t").await;
        }
    }
}

#[tokio::test]
async fn an_older_partition_that_is_put_into_the_target_after_the_rehearsal_is_found() {
    let world = World::on(Flavor::Postgres).await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)").await;
    let target =
        "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT";
    world
        .target
        .execute(&format!("{target}; ALTER TABLE t OWNER TO {0}; ALTER TABLE part OWNER TO {0}", world.target_name))
        .await;
    world.run("sync --once").await.succeeds();
    world
        .target
        .execute("CREATE TABLE old (LIKE part INCLUDING ALL); INSERT INTO old TABLE t; UPDATE old SET n = 0")
        .await;
    world.run("finish --dry-run --capture xmin").await.succeeds();

    world.target.execute("DROP TABLE part; ALTER TABLE t ATTACH PARTITION old DEFAULT").await;

    world.run("finish --capture xmin").await.exits_with(3).logs("(1) is different");
}

async fn a_rehearsal_runs_under_live_writes_and_alters_nothing(world: World) {
    create_rows(&world, 100).await;
    let rehearsal = world.spawn("finish --dry-run");
    let is_over = std::cell::Cell::new(false);
    let write = async {
        for id in (101..).take_while(|_| !is_over.get()) {
            let change = format!(
                "INSERT INTO t (id, code, parent, updated_at) VALUES ({id}, {id}, 1, now()); DELETE FROM t WHERE id = {}",
                id - 50
            );
            world.source.execute(&change).await;
            tokio::time::sleep(std::time::Duration::from_millis(30)).await;
        }
    };
    let rehearse = async { (rehearsal.wait().await, is_over.set(true)).0 };
    let (outcome, ()) = tokio::join!(rehearse, write);

    outcome.succeeds().prints("nothing is sealed").prints("downtime").prints("FOREIGN KEY").leaves("privileges");
    world.target.execute("INSERT INTO t (id, code, parent, updated_at) VALUES (-1, 1, -9, now())").await;
    assert_eq!(world.target.value("SELECT note FROM t WHERE id = -1").await, "NULL");
    world.target.execute("DELETE FROM t WHERE id = -1").await;
    finish(&world).await.succeeds();
    world.assert_equal("t").await;
    // Without its log, MySQL cannot prove what has changed, so no checksums are kept.
    let has_checksums = async || world.target.try_execute("SELECT 1 FROM _rowtide_rehearsals").await.is_ok();
    assert_eq!(has_checksums().await, world.source_flavor == Flavor::Postgres);
    world.run("remove --yes").await.succeeds();
    assert!(!has_checksums().await);
}

async fn nothing_is_sealed_if_the_sql_would_fail(world: World) {
    world.config("[[cast]]\nfrom = 'varchar'\nto = 'case-insensitive'");
    let exact = world.source_flavor.either("", "COLLATE utf8mb4_0900_bin");
    world.source.execute(&format!("CREATE TABLE t (id int PRIMARY KEY, name varchar(9) {exact} UNIQUE); INSERT INTO t VALUES (1, 'bob'), (2, 'Bob')")).await;
    world.run("sync --once").await.succeeds();

    world.run("finish --dry-run").await.exits_with(3).logs("several rows to have the value");
    for command in ["finish", "finish --apply"] {
        assert_eq!(world.run(command).await.exits_with(3).logs("this would fail").stdout, "");
    }

    world.source.execute("UPDATE t SET name = 'rob' WHERE id = 2").await;
    world.run("sync --once").await.succeeds();
    world.run("finish --apply").await.succeeds();
    assert_refused(&world.target, &["INSERT INTO t (id, name) VALUES (3, 'BOB')"]).await;
}

async fn apply_does_what_is_left_after_a_failure(world: World) {
    create_rows(&world, 10).await;
    world.run("finish --apply --no-ddl").await.exits_with(1).logs("cannot apply");
    world.run("sync --once").await.succeeds();
    let script = world.run("finish").await.succeeds().stdout.clone();
    let first = script.lines().find(|line| line.starts_with("ALTER")).expect("a statement");
    world.target.execute(first).await;

    world.run("finish --apply").await.succeeds().never_mentions(first);

    assert_refused(&world.target, &["UPDATE t SET code = 1", "UPDATE t SET parent = 99"]).await;
    world.run("finish --apply").await.succeeds().prints("No statement is due");
}

#[tokio::test]
async fn repair_mends_on_the_way() {
    let world = World::on(Flavor::MariaDb).await;
    create_rows(&world, 10).await;
    world.target.execute("UPDATE t SET note = 'edited'").await;
    world.run("finish --dry-run").await.exits_with(3).logs("--repair");

    world.run("finish --repair").await.succeeds();

    world.assert_equal("t").await;
}

#[tokio::test]
async fn a_rule_that_has_changed_since_the_preparation_is_named() {
    let world = World::new().await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY, n int CONSTRAINT small CHECK (n < 10))").await;
    world.run("sync --once").await.succeeds();
    world.run("finish --prepare").await.succeeds().never_mentions("has changed");

    world.source.execute("ALTER TABLE t DROP CONSTRAINT small, ADD CONSTRAINT small CHECK (n < 100)").await;

    world.run("finish").await.succeeds().leaves("has changed in its definition");
}

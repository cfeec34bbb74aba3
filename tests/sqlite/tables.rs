//! Tables that change, and tables that were there before.

use super::new_world;
use crate::items::create_items;

#[tokio::test]
async fn schema_changes_are_followed_and_keep_what_others_added() {
    let world = new_world().await;
    let sql =
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, gone text NOT NULL, updated_at timestamptz DEFAULT now());
        CREATE INDEX by_n ON t (n); INSERT INTO t SELECT n, n, 'old' FROM generate_series(1, 30) n";
    world.source.execute(sql).await;
    world.run("sync --once").await.succeeds();
    let additions = "CREATE VIEW doubled AS SELECT n * 2 AS twice FROM t; CREATE TABLE seen (id);
        CREATE TRIGGER note AFTER INSERT ON t BEGIN INSERT INTO seen VALUES (NEW.id); END";
    world.target.execute(additions).await;
    let sync = world.spawn("sync");

    for change in [
        "ALTER TABLE t ADD w int NOT NULL DEFAULT 5",
        "ALTER TABLE t ALTER n TYPE numeric, ALTER n DROP NOT NULL, DROP gone, ADD extra text;
         INSERT INTO t (id, n) VALUES (31, 0.12345678901234567890123), (32, NULL)",
    ] {
        world.source.execute(change).await;
        world.wait_equal("t").await;
    }

    sync.stop().await.succeeds().never_mentions("stopped;");
    assert_eq!(world.target.lines("SELECT gone FROM t WHERE id IN (1, 31) ORDER BY id").await, ["old", "NULL"]);
    assert_eq!(world.target.lines("SELECT id FROM seen ORDER BY id").await, ["31", "32"]);
    assert_eq!(world.target.count("doubled").await, 32);
    assert_eq!(world.target.count("pragma_index_list('t')").await, 1);
}

#[tokio::test]
async fn a_change_that_needs_a_person_prints_statements_that_work() {
    let world = new_world().await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 7)").await;
    world.run("sync --once").await.succeeds();
    world.source.execute("ALTER TABLE t ALTER v TYPE text USING '00' || v").await;

    let problems = world.run("schema --json").await.exits_with(3).json();
    let fix = problems["problems"][0]["fix"].as_str().expect("a fix");
    world.target.execute(fix.split_once("run on the target: ").expect("statements").1).await;

    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.value("SELECT v FROM t").await, "007");
}

#[tokio::test]
async fn conflict_clauses_and_triggers_lose_no_row_silently() {
    let world = new_world().await;
    let sql = "CREATE TABLE t (id int PRIMARY KEY, place int, v text);
        INSERT INTO t SELECT n, n, 'fine' FROM generate_series(1, 30) n;
        INSERT INTO t VALUES (31, 1, 'collides'), (32, 32, 'skipped'), (33, 33, 'raises')";
    world.source.execute(sql).await;
    let table =
        "CREATE TABLE T (id INTEGER PRIMARY KEY, place INTEGER UNIQUE ON CONFLICT REPLACE, v TEXT, own ANY) STRICT;
        CREATE TRIGGER skip BEFORE INSERT ON T WHEN NEW.v = 'skipped' BEGIN SELECT RAISE(IGNORE); END;
        CREATE TRIGGER fail BEFORE INSERT ON T WHEN NEW.v = 'raises' BEGIN SELECT RAISE(FAIL, 'no'); END;
        INSERT INTO T VALUES (2, 2, 'old', x'00ff'), (3, 3, 'old', 0.1)";
    world.target.execute(table).await;
    world.run("sync --once").await.exits_with(3).prints("--adopt");

    world.run("sync --once --adopt").await.exits_with(3);
    world.assert_parked("t", &["31:", "32:", "33:"]).await;

    world.source.execute("DELETE FROM t WHERE id > 30; UPDATE t SET place = 5 - place WHERE id IN (2, 3)").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
    assert_eq!(world.target.lines("SELECT quote(own) FROM t WHERE id IN (2, 3) ORDER BY id").await, ["X'00FF'", "0.1"]);
}

#[tokio::test]
async fn odd_names_stay_data_and_apart() {
    let world = new_world().await;
    let sql = r#"CREATE TABLE "It's ""É""; --" ("a""b" int PRIMARY KEY, rowid text, "select" int NOT NULL);
        INSERT INTO "It's ""É""; --" VALUES (1, 'x', 2);
        CREATE TABLE sqlite_master (id int PRIMARY KEY); INSERT INTO sqlite_master VALUES (1)"#;
    world.source.execute(sql).await;
    world.run("sync --once").await.succeeds();
    world.source.execute(r#"ALTER TABLE "It's ""É""; --" ALTER "select" TYPE numeric"#).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal(r#"It's "É"; --"#).await;
    assert_eq!(world.differences_between("sqlite_master", "_sqlite_master").await, []);

    world.source.execute(r#"CREATE TABLE twin (id int PRIMARY KEY); CREATE TABLE "Twin" (id int PRIMARY KEY)"#).await;
    world.run("sync --once").await.exits_with(3).prints("Twin");
}

#[tokio::test]
async fn rows_can_be_marked_as_deleted_and_guarded_by_their_own_stamp() {
    let world = new_world().await;
    create_items(&world, 3).await;
    world.source.execute("CREATE TABLE own (LIKE items INCLUDING ALL); INSERT INTO own TABLE items").await;
    world.config("[tables.items]\nmark_deleted = true\n[tables.own]\nversion_column = \"updated_at\"");
    world.run("sync --once").await.succeeds();

    world.source.execute("DELETE FROM items WHERE id = 2; UPDATE own SET note = 'second', updated_at = now()").await;
    world.run("sync --once").await.succeeds();

    assert_eq!(world.target.lines("SELECT id FROM items WHERE date(_rowtide_deleted_at) IS NOT NULL").await, ["2"]);
    world.assert_equal("own").await;
}

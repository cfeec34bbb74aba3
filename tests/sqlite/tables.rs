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
    // So it can be pasted from the terminal too.
    world.run("check").await.exits_with(3).prints(fix);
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
async fn rows_can_be_marked_as_deleted_or_versioned_by_their_own_stamp() {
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

#[tokio::test]
async fn a_version_column_compares_by_meaning_and_not_as_text() {
    let world = new_world().await;
    let sql = "CREATE TABLE t (id int PRIMARY KEY, v text, at timestamp);
        INSERT INTO t VALUES (1, 'new', '2024-01-01 11:00'), (2, 'new', '12000-01-01'), (3, 'new', '2024-01-01 11:00');
        CREATE TABLE u (id int PRIMARY KEY, n numeric); INSERT INTO u VALUES (1, 9)";
    world.source.execute(sql).await;
    let table = "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, at DATETIME);
        INSERT INTO t VALUES (1, 'old', '2024-01-01T10:00:00'), (2, 'old', '2024-01-01'), (3, 'later', '2024-01-01 11:00:00.5')";
    world.target.execute(table).await;
    world.config("[tables.t]\nversion_column = \"at\"\n[tables.u]\nversion_column = \"n\"");
    world.run("backfill --adopt").await.succeeds();
    assert_eq!(world.target.lines("SELECT v FROM t ORDER BY id").await, ["new", "new", "later"]);

    world.source.execute("UPDATE u SET n = 10").await;
    world.run("sync --once --table u").await.succeeds();
    world.assert_equal("u").await;
}

#[tokio::test]
async fn a_null_is_not_turned_into_a_row_id() {
    let world = new_world().await;
    let sql = "CREATE TABLE t (k text PRIMARY KEY, n int); INSERT INTO t VALUES ('a', NULL), ('b', 5)";
    world.source.execute(sql).await;
    world.target.execute("CREATE TABLE t (n INTEGER PRIMARY KEY, k TEXT NOT NULL UNIQUE)").await;

    world.run("sync --once").await.exits_with(3);

    world.assert_parked("t", &["a:n"]).await;
    assert_eq!(world.target.lines("SELECT k, n FROM t").await, ["b|5"]);
}

#[tokio::test]
async fn a_copied_table_keeps_its_row_ids_and_its_counter() {
    let world = new_world().await;
    let sql = "CREATE TABLE named (k text PRIMARY KEY, v int NOT NULL); INSERT INTO named VALUES ('a', 1), ('b', 2);
        CREATE TABLE counted (id int PRIMARY KEY, v int NOT NULL); INSERT INTO counted VALUES (1, 1), (2, 2);
        CREATE TABLE bare (LIKE counted INCLUDING ALL); INSERT INTO bare TABLE counted";
    world.source.execute(sql).await;
    let tables = "CREATE TABLE Counted (id INTEGER PRIMARY KEY AUTOINCREMENT, -- never used again\n v INT NOT NULL);
        CREATE TABLE bare (id INT PRIMARY KEY, v INT NOT NULL) WITHOUT ROWID";
    world.target.execute(tables).await;
    world.run("sync --once").await.succeeds();
    world.source.execute("DELETE FROM named WHERE k = 'a'; DELETE FROM counted WHERE id = 2").await;
    world.run("sync --once").await.succeeds();

    for table in ["named", "counted", "bare"] {
        world.source.execute(&format!("ALTER TABLE {table} ALTER v DROP NOT NULL; UPDATE {table} SET v = NULL")).await;
        world.run("sync --once").await.succeeds();
        world.assert_equal(table).await;
    }

    assert_eq!(world.target.lines("SELECT rowid, k FROM named").await, ["2|b"]);
    assert_eq!(world.target.lines("SELECT name, seq FROM sqlite_sequence").await, ["Counted|2"]);
}

#[tokio::test]
async fn a_trigger_that_rolls_the_transaction_back_stops_the_table() {
    let world = new_world().await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)").await;
    let table = "CREATE TABLE t (id INTEGER PRIMARY KEY);
        CREATE TRIGGER undo BEFORE INSERT ON t WHEN NEW.id = 2 BEGIN SELECT RAISE(ROLLBACK, 'no'); END";
    world.target.execute(table).await;
    world.run("sync --once").await.exits_with(3).prints("RAISE(ABORT)");

    world.target.execute("DROP TRIGGER undo").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
}

//! The values that other tools have been seen to alter.

use super::{by_both_paths, loaded_in_bulk, written_with};
use crate::support::{Flavor, World, on_both_targets};

on_both_targets!(
    numbers_are_exact_or_parked,
    dates_are_exact_or_parked,
    times_and_intervals_stay_distinct,
    arrays_keep_nulls_and_dimensions,
    json_is_exact_or_parked,
    a_latin1_database_gets_unicode_tables,
    lax_server_settings_change_nothing,
);

async fn numbers_are_exact_or_parked(world: World) {
    by_both_paths(&world, "n", "numeric", &["12.3456", "1e-40", "1e70", "'NaN'"], &[2, 3, 4]).await;
    by_both_paths(&world, "f", "float8", &["0.1", "'NaN'", "'-Infinity'"], &[2, 3]).await;
    let signless: &[usize] = if world.target_is_mariadb().await { &[1] } else { &[] };
    by_both_paths(&world, "z", "float8", &["'-0'", "5e-324"], signless).await;
    assert_eq!(world.target.value("SELECT v = 12.3456 FROM n WHERE id = 1").await, "1");
    let reason = &world.parked("f").await[0].reason;
    assert!(reason.contains("NaN") && reason.contains("double") && reason.contains("`misfit`"), "{reason}");
}

async fn dates_are_exact_or_parked(world: World) {
    let values =
        ["'1955-11-05 06:00Z'", "'2040-01-01 00:00:00.000001+02'", "'0044-03-15 BC'", "'12000-01-01'", "'infinity'"];
    by_both_paths(&world, "t", "timestamptz", &values, &[3, 4, 5]).await;
    let arrived = world.target.lines("SELECT v FROM t WHERE id < 50 ORDER BY id").await;
    assert_eq!(arrived, ["1955-11-05 06:00:00.000000", "2039-12-31 22:00:00.000001"]);
}

async fn times_and_intervals_stay_distinct(world: World) {
    by_both_paths(&world, "t", "time", &["'24:00:00'", "'00:00:00'"], &[]).await;
    by_both_paths(&world, "i", "interval", &["'1 mon'", "'30 days'", "'-0.000001 sec'"], &[]).await;
    let values = |table| format!("SELECT v FROM {table} WHERE id > 100 ORDER BY id");
    assert_eq!(world.target.lines(&values("t")).await, ["24:00:00.000000", "00:00:00.000000"]);
    assert_eq!(world.target.lines(&values("i")).await, ["1 mon", "30 days", "-00:00:00.000001"]);
}

async fn arrays_keep_nulls_and_dimensions(world: World) {
    by_both_paths(&world, "t", "text[]", &["ARRAY['x,y', NULL, 'NULL', '']"], &[]).await;
    by_both_paths(&world, "i", "int[]", &["'{{1,2},{3,NULL}}'", "'[0:1]={1,2}'"], &[2]).await;
    assert_eq!(world.target.value("SELECT v FROM t WHERE id = 1").await, r#"["x,y", null, "NULL", ""]"#);
    assert_eq!(world.target.value("SELECT v FROM i WHERE id = 1").await, "[[1, 2], [3, null]]");
}

async fn json_is_exact_or_parked(world: World) {
    let nested = [31, 32, 100, 101].map(|levels| format!("'{}{}'", "[".repeat(levels), "]".repeat(levels)));
    let mut values = vec!["'9007199254740993'", "'0.12345678901234567890123'", "'null'", "NULL"];
    values.extend(nested.iter().map(String::as_str));
    // MariaDB keeps a document as text, but takes fewer levels.
    let mariadb = world.target_is_mariadb().await;
    by_both_paths(&world, "b", "jsonb", &values, if mariadb { &[6, 7, 8] } else { &[2, 8] }).await;
    let arrived = world.target.lines("SELECT v, v IS NULL FROM b WHERE id IN (1, 3, 4) ORDER BY id").await;
    assert_eq!(arrived, ["9007199254740993|0", "null|0", "NULL|1"]);

    let typed = [r#"'{"a": 1, "a": 2}'"#, r#"' {"b" : "\u0000", "a":1.50}'"#];
    by_both_paths(&world, "j", "json", &typed, if mariadb { &[] } else { &[1] }).await;
}

async fn a_latin1_database_gets_unicode_tables(world: World) {
    world.target.execute("ALTER DATABASE CHARACTER SET latin1").await;
    by_both_paths(&world, "t", "varchar(3)", &["'😀é𝄞'", "'a  '", r"'\N'"], &[]).await;
}

/// Also the one test with the bulk loader off, as a changed global keeps other tests waiting.
async fn lax_server_settings_change_nothing(world: World) {
    let source = "CREATE TABLE created (id int PRIMARY KEY, v text);
        INSERT INTO created VALUES (1, repeat('x', 70000)), (2, ''), (3, 'a\\''b');
        INSERT INTO created SELECT generate_series(4, 40); CREATE TABLE narrow (LIKE created INCLUDING ALL);
        INSERT INTO narrow TABLE created; CREATE TABLE large (id int PRIMARY KEY, v text);
        INSERT INTO large SELECT id, repeat('x', CASE id WHEN 77 THEN 5000000 ELSE 100000 END) \
        FROM generate_series(0, 200) id";
    world.source.execute(source).await;
    world.target.execute("CREATE TABLE narrow (id int PRIMARY KEY, v text)").await;
    let mode = world.set_global("sql_mode", "'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'").await;
    let packet = world.set_global("max_allowed_packet", "4194304").await;
    let loader = world.set_global("local_infile", "0").await;
    let _log = world.set_global("binlog_format", "'STATEMENT'").await;

    world.run("check").await.prints("local_infile");
    assert_eq!(loaded_in_bulk(world.run("sync --once --log-level debug").await.exits_with(3)), 0);

    world.assert_equal("created").await;
    world.assert_parked("narrow", &["1:v"]).await;
    assert!(world.assert_parked("large", &["77:"]).await[0].reason.contains("max_allowed_packet"));

    // Plain inserts fill an empty table, and give way to the guard where a row is there already.
    let again = "backfill --restart --table created --log-level debug";
    world.target.execute("DELETE FROM created").await;
    assert_eq!(written_with(world.run(again).await.succeeds(), "guarded=false"), 40);
    world.target.execute("DELETE FROM created WHERE id > 3").await;
    world.target.execute("UPDATE created SET v = 'newer', _rowtide_version = 2 * _rowtide_version WHERE id = 3").await;
    assert_eq!(written_with(world.run(again).await.succeeds(), "guarded=true"), 39);
    assert_eq!(world.target.value("SELECT COUNT(*), SUM(v = 'newer') FROM created").await, "40|1");

    drop(loader);
    world.reset_target().await;
    assert!(loaded_in_bulk(world.run("sync --once --table large --log-level debug").await.exits_with(3)) > 0);
    world.assert_parked("large", &["77:"]).await;

    drop((packet, mode));
    world.run("errors retry --table large").await.succeeds();
    assert_eq!(world.target.value("SELECT COUNT(*), MAX(LENGTH(v)) FROM large").await, "201|5000000");
}

/// The other tests learn the path from rowtide's log. This asks the server.
#[tokio::test]
async fn a_backfill_takes_the_bulk_loader() {
    let world = World::new().await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 500)").await;
    assert_eq!(loaded_in_bulk(world.run("sync --once --log-level debug").await.succeeds()), 500);
    if !world.target_is_mariadb().await {
        let loaded = format!(
            "SELECT sum_rows_affected FROM performance_schema.events_statements_summary_by_user_by_event_name
             WHERE user = '{}' AND event_name = 'statement/sql/load'",
            world.name
        );
        assert_eq!(world.target.value(&loaded).await, "500");
    }
}

#[tokio::test]
async fn keys_that_are_infinite_or_no_number_are_not_taken_for_deleted() {
    let world = World::on(Flavor::Postgres).await;
    let tables = ["float4", "float8", "numeric", "date", "timestamptz"];
    for name in tables {
        let nan = if name.starts_with(['f', 'n']) { ", ('NaN'), ('-0')" } else { "" };
        let sql = format!(
            "CREATE TABLE of_{name} (id {name} PRIMARY KEY, v int); INSERT INTO of_{name} VALUES ('infinity'), ('-infinity'){nan}"
        );
        world.source.execute(&sql).await;
    }
    world.run("sync --once").await.succeeds();
    world.source.execute(&tables.map(|name| format!("UPDATE of_{name} SET v = 1")).join(";")).await;

    world.run("sync --once").await.succeeds();

    for name in tables {
        world.assert_equal(&format!("of_{name}")).await;
    }
    world.run("verify").await.succeeds();
}

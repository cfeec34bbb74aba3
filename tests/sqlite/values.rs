//! Values arrive exactly or are parked, whatever a column's affinity.

use super::new_world;
use crate::support::{Flavor, Session, World};

#[tokio::test]
async fn postgres_values_arrive_exactly() {
    let world = new_world().await;
    let sql = r#"CREATE TABLE t (
            id bigint PRIMARY KEY, n numeric, code text, f4 real, f8 float8, b bytea, ok boolean, at timestamptz,
            day date, doc jsonb, list int[], u uuid, padded char(4), span interval);
        INSERT INTO t VALUES
            (-9223372036854775808, 12345678901234567890.123456789012345678900, '007', 0.1, 5e-324, '\x00ff27', true,
             '2024-02-29 23:59:59.000001+00', '0044-03-15 BC', '{"a": 1.50}', '{1,NULL}', gen_random_uuid(), 'a', '1 day'),
            (9223372036854775807, 'NaN', E'1e3 ''\\é🌊', 'Infinity', '-Infinity', '', false, 'infinity', NULL, '7', '{}',
             NULL, '', NULL);
        INSERT INTO t (id, f8) SELECT n, random() * 10 ^ (n % 600 - 300) FROM generate_series(1, 2000) n;
        INSERT INTO t (id, f8) VALUES (-1, 'NaN'), (-2, '-0')"#;
    world.source.execute(sql).await;

    world.run("sync --once").await.exits_with(3);

    let mut parked: Vec<_> = world.parked("t").await.into_iter().map(|row| row.key + ":" + &row.column).collect();
    parked.sort();
    assert_eq!(parked, ["-1:f8", "-2:f8"]);
    world.source.execute("UPDATE t SET f8 = 0 WHERE id IN (-1, -2)").await;
    world.run("errors retry").await.succeeds();
    world.assert_equal("t").await;
    let types = "SELECT typeof(id), typeof(n), typeof(code), typeof(f8), typeof(b), typeof(ok), date(at) FROM t";
    let first = world.target.value(&format!("{types} ORDER BY id LIMIT 1")).await;
    assert_eq!(first, "integer|text|text|real|blob|integer|2024-02-29");
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn mysql_values_arrive_exactly() {
    let world = World::between(Flavor::MySql, Flavor::Sqlite).await;
    let sql = r"SET sql_mode = '';
        CREATE TABLE t (id bigint unsigned PRIMARY KEY, d decimal(65,30), v text, day date, span time(3), bits bit(9));
        INSERT INTO t VALUES (18446744073709551615, 1e-30, repeat('a\0', 2000), '0000-00-00', '-838:59:58.5', 5),
            (9, -1, '0x10', '2020-00-01', 0, 0), (10, NULL, NULL, NULL, NULL, NULL)";
    world.source.execute(sql).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;

    world.source.execute("DELETE FROM t WHERE id = 10").await;
    world.run("sync --once").await.succeeds();

    world.assert_equal("t").await;
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn what_an_affinity_would_alter_is_parked() {
    let world = new_world().await;
    let sql =
        "CREATE TABLE t (id int PRIMARY KEY, code text, price numeric, big bigint, word text, at timestamp, any_ int);
        INSERT INTO t VALUES (1, '7', 12.50, 3, 'a.10', '2024-01-01 10:00:00.5', -5), (2, 'x', 100, 0, '1.5', NULL, 5);
        INSERT INTO t (id, code) VALUES (3, '007');
        INSERT INTO t (id, price) VALUES (4, 0.12345678901234567890123);
        INSERT INTO t (id, big) VALUES (5, 9007199254740993);
        INSERT INTO t (id, word) VALUES (6, '1')";
    world.source.execute(sql).await;
    let table = "CREATE TABLE t (id INTEGER PRIMARY KEY, code INT, price DECIMAL(10,2), big REAL, word DOUBLE, at DATETIME, any_)";
    world.target.execute(table).await;
    world.run("check").await.prints("fits the target's DECIMAL(10,2)").never_mentions("DATETIME");

    world.run("sync --once").await.exits_with(3);

    world.assert_parked("t", &["3:code", "4:price", "5:big", "6:word"]).await;
    assert_eq!(world.target.value("SELECT typeof(any_), typeof(price) FROM t WHERE id = 1").await, "integer|real");
}

#[tokio::test]
async fn keys_that_an_affinity_or_a_collation_would_merge_stay_apart() {
    let world = new_world().await;
    let sql = "CREATE TABLE t (k text PRIMARY KEY, v int); INSERT INTO t VALUES ('7', 1), ('007', 2), ('a.10', 3);
        CREATE TABLE u (k text PRIMARY KEY); INSERT INTO u VALUES ('a'), ('A')";
    world.source.execute(sql).await;
    let tables = "CREATE TABLE t (k NUMERIC PRIMARY KEY, v INT); CREATE TABLE u (k TEXT COLLATE NOCASE PRIMARY KEY)";
    world.target.execute(tables).await;

    world.run("sync --once").await.exits_with(3).prints("NOCASE");
    world.assert_parked("t", &["007:k"]).await;
    assert_eq!(world.target.count("u").await, 0);

    world.source.execute("DELETE FROM t WHERE k = '007'").await;
    world.run("errors retry --table t").await.succeeds();
    world.assert_equal("t").await;
}

#[tokio::test]
async fn a_comparison_finds_one_changed_value_of_any_type() {
    let world = new_world().await;
    let sql = "CREATE TABLE t (a int, b int, n numeric, v text, f float8, x bytea, at timestamptz, PRIMARY KEY (a, b));
        INSERT INTO t SELECT n / 50, n, nullif(n, 2) * 1.50, n, n / 8.0, 'x', now() FROM generate_series(1, 3000) n";
    world.source.execute(sql).await;
    world.run("sync --once").await.succeeds();
    world.run("verify").await.succeeds();

    for (row, damage) in ["n = 1", "n = ''", "v = NULL", "f = f + 1e-13", "x = x'79'", "at = '2020'"].iter().enumerate()
    {
        world.target.execute(&format!("UPDATE t SET {damage} WHERE b = {row} + 1")).await;
        world.run("verify --repair").await.succeeds();
        assert_eq!(world.differences("t").await, [], "after {damage}");
    }

    world.source.execute("DELETE FROM t WHERE b % 2 = 0").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
}

#[tokio::test]
async fn bytes_stay_a_blob_and_a_blob_does_not_pass_for_text() {
    let world = new_world().await;
    let sql =
        r"CREATE TABLE t (id int PRIMARY KEY, v text, x bytea); INSERT INTO t VALUES (1, 'a', 'b'), (2, '', '\xff')";
    world.source.execute(sql).await;
    world.target.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, x VARBINARY(16))").await;
    world.run("sync --once").await.succeeds();
    let types = "SELECT DISTINCT typeof(v), typeof(x) FROM t";
    assert_eq!(world.target.lines(types).await, ["text|blob"]);

    for damage in ["v = CAST(v AS BLOB)", "x = CAST(x AS TEXT)"] {
        world.target.execute(&format!("UPDATE t SET {damage} WHERE id = 1")).await;
        world.run("verify").await.exits_with(3);
        world.run("verify --repair").await.succeeds();
        assert_eq!(world.target.lines(types).await, ["text|blob"]);
    }
}

#[tokio::test]
async fn keys_with_several_spellings_are_found_again() {
    for (flavor, tables) in [
        (Flavor::Sqlite, "CREATE TABLE n (k BLOB PRIMARY KEY)"),
        (Flavor::Postgres, "CREATE TABLE n (k bytea PRIMARY KEY); CREATE TABLE f (k float8 PRIMARY KEY)"),
    ] {
        let world = World::on(flavor).await;
        let sql = "CREATE TABLE f (k real PRIMARY KEY); INSERT INTO f VALUES ('Infinity'), ('-Infinity'), (1);
            CREATE TABLE n (k numeric PRIMARY KEY); INSERT INTO n VALUES (1.50), (2), (3)";
        world.source.execute(sql).await;
        Session::open(&world.target_url).await.execute(tables).await;
        world.run("sync --once").await.succeeds();
        world.run("verify").await.succeeds();

        world.source.execute("DELETE FROM f WHERE k <> 1; DELETE FROM n WHERE k < 2").await;
        world.run("sync --once").await.succeeds();

        assert_eq!([world.target.count("f").await, world.target.count("n").await], [1, 2]);
    }
}

#[tokio::test]
async fn a_row_that_its_key_does_not_find_fails_the_count() {
    let world = new_world().await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    world.target.execute("CREATE TABLE t (id PRIMARY KEY); INSERT INTO t VALUES ('2')").await;
    world.run("sync --once --adopt").await.succeeds();

    world.run("verify").await.exits_with(3).prints("a plain count");
}

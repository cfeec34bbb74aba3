//! Any legal name, and any key.

use crate::support::{World, on_both_targets};

on_both_targets!(
    odd_names_are_kept,
    names_that_mysql_refuses_are_respelt,
    text_keys_that_look_alike_stay_apart,
    a_key_too_long_for_an_index_is_parked,
    keys_of_any_type_are_followed,
);

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

async fn odd_names_are_kept(world: World) {
    let long = "é".repeat(31);
    let names =
        ["select", "Mixed Case", "a`b\"c'd", r"back\slash", "a.b", "1", "?:x", "%_*", "-- ;/*", " 表\nx", &long];
    for name in names.map(quoted) {
        let others: String = names
            .map(quoted)
            .iter()
            .filter(|other| **other != name)
            .map(|other| format!("{other} text NOT NULL DEFAULT 'x', "))
            .collect();
        let table = format!(
            "CREATE TABLE {name} ({name} int PRIMARY KEY, {others} updated_at timestamptz DEFAULT now());
             CREATE INDEX ON {name} (updated_at, {name}); INSERT INTO {name} SELECT generate_series(1, 30)"
        );
        world.source.execute(&table).await;
    }
    world.run("sync --once").await.succeeds();
    for (name, other) in names.map(quoted).iter().zip(names.map(quoted).iter().cycle().skip(1)) {
        let change = format!(
            "ALTER TABLE {name} ALTER {other} DROP NOT NULL; DELETE FROM {name} WHERE {name} = 1;
             UPDATE {name} SET {other} = NULL, updated_at = now() WHERE {name} = 2"
        );
        world.source.execute(&change).await;
    }
    world.run("sync --once").await.succeeds();
    for name in names {
        world.assert_equal(name).await;
    }
    world.run("verify").await.succeeds();
}

async fn names_that_mysql_refuses_are_respelt(world: World) {
    let marks = "!".repeat(62);
    for name in ["end ", "😀", "#mysql50#t", "db_row_id", &format!("{marks}1"), &format!("{marks}2")].map(quoted) {
        let table = format!(
            r#"CREATE TABLE {name} ("id " int PRIMARY KEY, "😀" int, "DB_ROW_ID" int, fts_doc_id int);
               INSERT INTO {name} VALUES (1, 2, 3, 4)"#
        );
        world.source.execute(&table).await;
    }
    world.source.execute("CREATE INDEX gen_clust_index ON db_row_id (fts_doc_id)").await;

    world.run("sync --once").await.succeeds().never_mentions("not carried");

    let mut tables = world.target.lines("SHOW TABLES").await;
    tables.retain(|table| !table.starts_with("_rowtide_"));
    tables.sort();
    assert_eq!(tables[2..], ["_#mysql50#t", "_u1f600", "db_row_id", "end_u0020"]);
    for table in tables {
        let row =
            world.target.value(&format!("SELECT id_u0020, _u1f600, DB_ROW_ID_, fts_doc_id_ FROM `{table}`")).await;
        assert_eq!(row, "1|2|3|4");
    }
    world.run("verify").await.succeeds();
}

async fn text_keys_that_look_alike_stay_apart(world: World) {
    let table = "CREATE TABLE t (id text PRIMARY KEY, n int);
        INSERT INTO t VALUES ('e', 1), ('E', 2), ('é', 3), ('k', 4), ('k ', 5), ('', 6), (' ', 7), (E'k\\t', 8)";
    world.source.execute(table).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;

    world.source.execute("DELETE FROM t WHERE id IN ('E', 'k '); UPDATE t SET n = 0 WHERE id IN ('é', ' ')").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
}

async fn a_key_too_long_for_an_index_is_parked(world: World) {
    let table = "CREATE TABLE t (id text PRIMARY KEY);
        INSERT INTO t VALUES (repeat('k', 800) || 'a'), (repeat('k', 800) || 'b'), (repeat('k', 768)), (repeat('😀', \
        768))";
    world.source.execute(table).await;
    let long = ["a", "b"].map(|end| format!("{}{end}:id", "k".repeat(800)));
    for _ in 0..2 {
        world.run("sync --once").await.exits_with(3);
        world.assert_parked("t", &[&long[0], &long[1]]).await;
    }
}

async fn keys_of_any_type_are_followed(world: World) {
    let keys = [
        ("boolean", "n % 2 = 1"),
        ("numeric", "n * 1.10"),
        ("real", "n / 3.0"),
        ("float8", "n / 3.0"),
        ("money", "n * 1.5"),
        ("char(5)", "n"),
        ("bytea", "int4send(n * 92)"),
        ("uuid", "md5(n::text)"),
        ("date", "date '2020-01-01' + n"),
        ("time", "time '10:00' + n * interval '0.5 s'"),
        ("timestamptz", "to_timestamp(n / 2.0)"),
        ("interval", "n * interval '1 mon'"),
        ("inet", "inet '10.0.0.8' + n"),
        ("jsonb", "jsonb_build_object('n', n)"),
        ("int[]", "ARRAY[n, 1]"),
        ("int4range", "int4range(n, 50)"),
        ("mood", "(enum_range(NULL::mood))[n % 2 + 1]"),
        ("pair", "ROW(n, 'a b')"),
        ("citext", "'Key' || n"),
    ];
    world.source.execute(super::catalog::USER_TYPES).await;
    for (number, (declared, value)) in keys.iter().enumerate() {
        let table = format!(
            "CREATE TABLE t{number} (k {declared}, part int, n int, updated_at timestamptz, PRIMARY KEY (k, part));
             INSERT INTO t{number} SELECT ({value})::{declared}, n / 2, n, now() FROM generate_series(1, 25) n"
        );
        world.source.execute(&table).await;
    }
    world.run("sync --once").await.succeeds();
    for number in 0..keys.len() {
        let change =
            format!("DELETE FROM t{number} WHERE n < 4; UPDATE t{number} SET n = 0, updated_at = now() WHERE n > 20");
        world.source.execute(&change).await;
    }
    // To the source these are the same keys.
    world
        .source
        .execute("UPDATE t18 SET k = upper(k), updated_at = now(); UPDATE t1 SET k = k * 1.0, updated_at = now()")
        .await;
    world.run("sync --once").await.succeeds();
    world.run("verify").await.succeeds();
    for (number, (declared, _)) in keys.iter().enumerate() {
        // In a key, an array is text and not JSON.
        if *declared == "int[]" {
            let rows = format!("SELECT k, part, n FROM t{number} ORDER BY part, k");
            assert_eq!(world.target.lines(&rows).await, world.source.lines(&rows).await);
        } else {
            world.assert_equal(&format!("t{number}")).await;
        }
    }
}

#[tokio::test]
async fn names_that_would_share_a_target_are_refused_until_one_is_renamed() {
    let world = World::new().await;
    let tables = r#"CREATE TABLE cases (id int PRIMARY KEY, i int, "İ" int); INSERT INTO cases VALUES (1, 2, 3);
        CREATE SCHEMA other; CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other.t (id int PRIMARY KEY);
        INSERT INTO t VALUES (1); INSERT INTO other.t VALUES (2)"#;
    world.source.execute(tables).await;
    let sync = "sync --once --table public.* --table other.t";

    world.run(sync).await.exits_with(3).prints("share the target column").prints("share the target table");
    assert!(world.target.lines("SHOW TABLES").await.iter().all(|table| table.starts_with("_rowtide_")));

    world.config("tables.cases.column.'İ'.target = 'big_i'\ntables.'other.t'.target = 'other_t'");
    world.run(sync).await.succeeds();
    assert_eq!(world.target.value("SELECT i, big_i, t.id, other_t.id FROM cases, t, other_t").await, "2|3|1|2");
}

//! PostgreSQL sources that hold bytes which the server cannot send as UTF-8.

use crate::support::{Flavor, Session, World};

/// A world whose source database has `encoding`.
async fn encoded(encoding: &str, target: Flavor) -> World {
    let mut world = World::on(target).await;
    let (name, mut server) = (world.name.clone(), world.source_admin_url());
    server.set_path("postgres");
    let admin = Session::open(&server).await;
    admin.execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
    admin.execute(&format!("CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")).await;
    world.reconnect().await;
    world.source.execute(&format!("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name}")).await;
    world
}

/// `good` is the bytes of `letter`. `bad` has no place in a value, and `bad_key` none in a key.
async fn only_their_rows_are_parked(world: World, [good, letter]: [&str; 2], bad: &str, bad_key: &str) {
    let sql = format!(
        r"CREATE TABLE t (k text PRIMARY KEY, v char(3), list text[], doc json, updated_at timestamptz DEFAULT now());
          CREATE INDEX ON t (updated_at, k);
          INSERT INTO t VALUES (E'a{good}', E'x{good}', NULL, NULL), ('b', E'{bad}', NULL, NULL),
              (E'c{bad_key}', '', NULL, NULL), ('d', NULL, ARRAY[E'{bad}'], NULL), ('e', NULL, NULL, to_json(E'{bad}'::text)),
              ('f', NULL, '{{x}}', '[]')"
    );
    world.source.execute(&sql).await;
    let rows = async || world.target.lines("SELECT k, v FROM t ORDER BY k").await;

    world.run("sync --once --batch-rows 1").await.exits_with(3).prints("4 rows parked");
    // SQL_ASCII pads to a number of bytes.
    let padding = if world.source.value("SHOW server_encoding").await == "SQL_ASCII" { "" } else { " " };
    assert_eq!(rows().await, [format!("a{letter}|x{letter}{padding}"), "f|NULL".into()]);

    world.source.execute("UPDATE t SET updated_at = now(); UPDATE t SET v = 'new' WHERE k IN ('b', 'f')").await;
    world.run("sync --once --batch-rows 1").await.exits_with(3).prints("3 rows parked");
    assert_eq!(rows().await[1..], ["b|new", "f|new"]);
    let report = world.run("verify --json").await.exits_with(3).json();
    let counts = ["parked", "missing", "extra", "different"].map(|count| report["tables"][0][count].as_u64());
    assert_eq!(counts, [3, 0, 0, 0].map(Some), "{report}");

    world.source.execute("DELETE FROM t WHERE k BETWEEN 'c' AND 'e'").await;
    world.run("finish").await.succeeds();
}

#[tokio::test]
async fn sql_ascii() {
    let world = encoded("SQL_ASCII", Flavor::MySql).await;
    only_their_rows_are_parked(world, [r"\xc3\xa9", "é"], r"\xe9", r"\xed\xa0\x80").await;
}

#[tokio::test]
async fn win1252() {
    only_their_rows_are_parked(encoded("WIN1252", Flavor::Postgres).await, [r"\x80", "€"], r"\x81", r"\x9d").await;
}

#[tokio::test]
async fn euc_jp() {
    // The key's character has a second code, and would be looked up by that.
    let world = encoded("EUC_JP", Flavor::Postgres).await;
    only_their_rows_are_parked(world, [r"\xa4\xa2", "あ"], r"\xa9\xa1", r"\xad\xf0").await;
}

//! Targets whose character set lacks a character, or takes it for another.

use super::{STAMP, encoded_in, parked_keys};
use crate::support::{World, on_both_targets};

on_both_targets!(a_legacy_character_set_keeps_a_value_or_parks_its_row);

#[tokio::test]
async fn a_statement_that_is_refused_unread_takes_no_other_row_with_it() {
    let world = encoded_in("LATIN1").await;
    let source = format!(
        "CREATE TABLE t (id int PRIMARY KEY, u text DEFAULT 'é', v text, {STAMP});
         INSERT INTO t (id, v) SELECT n, CASE n WHEN 700 THEN 'Ł' ELSE 'e' END FROM generate_series(1, 1000) n"
    );
    world.source.execute(&source).await;
    let synced = world.run("sync --once --lag 0s --json").await.exits_with(3).json();
    assert_eq!(synced["tables"][0]["written"], 999);
    world.assert_parked("t", &["700:v"]).await;

    // The deletes and their tombstones come just before the refused statement.
    let changes = "DELETE FROM t WHERE id IN (5, 700); UPDATE t SET v = 'f', updated_at = now();
        INSERT INTO t (id, v) VALUES (0, 'Ł')";
    world.source.execute(changes).await;
    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["0:v"]).await;

    world.config("tables.t.column.v.misfit = 'null'\ntables.t.column.u.misfit = 'null'");
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.value("SELECT u, v FROM t WHERE id = 0").await, "é|NULL");
}

#[tokio::test]
async fn a_key_that_the_encoding_lacks_is_parked_and_cleared() {
    let world = encoded_in("LATIN1").await;
    let source = format!(
        "CREATE TABLE t (k text PRIMARY KEY, n numeric, {STAMP});
         INSERT INTO t SELECT 'é' || n FROM generate_series(1, 50) n; INSERT INTO t VALUES ('Łódź'), ('🌊')"
    );
    world.source.execute(&source).await;
    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["🌊:k", "Łódź:k"]).await;
    world.run("verify").await.exits_with(3);

    world.source.execute("DELETE FROM t WHERE k IN ('Łódź', '🌊', 'é7')").await;
    world.run("errors retry").await.succeeds();
    world.run("sync --once").await.succeeds();
    world.assert_parked("t", &[]).await;
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn text_that_the_encoding_would_change_is_parked() {
    let world = encoded_in("EUC_JP").await;
    // EUC_JP has one broken bar, which reads back as the wide one.
    let source = "CREATE TABLE t (k text PRIMARY KEY, v text, list text[], doc jsonb);
        INSERT INTO t (k, v) SELECT n, '潮' FROM generate_series(1, 30) n;
        INSERT INTO t VALUES ('a', '¦', NULL, NULL), ('b', NULL, '{¦}', NULL), ('c', NULL, NULL, '[\"¦\"]'),
            ('￤', 'wide', NULL, NULL), ('¦', 'narrow', NULL, NULL)";
    world.source.execute(source).await;
    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["a:v", "b:list", "c:doc", "¦:k"]).await;

    world.source.execute("DELETE FROM t WHERE k = '¦'").await;
    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["a:v", "b:list", "c:doc"]).await;
}

/// The server speaks Japanese, too.
async fn a_legacy_character_set_keeps_a_value_or_parks_its_row(world: World) {
    let _language = world.set_global("lc_messages", "'ja_JP'").await;
    let source = "CREATE TABLE t (k text PRIMARY KEY, a text, b text, c text);
        INSERT INTO t (k, a, b) SELECT n, '潮\\', 'é' FROM generate_series(1, 30) n;
        INSERT INTO t VALUES ('a', 'Ł', 'é', NULL), ('b', '潮', 'Ł', NULL), ('c', NULL, NULL, '@'), ('Ł', '潮', NULL, NULL),
            ('d', '¢', NULL, NULL)";
    world.source.execute(source).await;
    let target = "CREATE TABLE t (k varchar(9) PRIMARY KEY, a varchar(9) CHARSET cp932, b varchar(9) CHARSET latin1,
        c varchar(9) CHARSET swe7) CHARSET utf8mb4 COLLATE ";
    let exact = if world.target_is_mariadb().await { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
    world.target.execute(&format!("{target}{exact}")).await;
    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["a:a", "b:b", "c:c", "d:a"]).await;

    world.source.execute("UPDATE t SET b = 'è' WHERE k IN ('1', '2'); INSERT INTO t (k) VALUES ('31')").await;
    let synced = world.run("sync --once --json").await.exits_with(3).json();
    assert_eq!((&synced["tables"][0]["written"], &synced["tables"][0]["stale"]), (&3.into(), &0.into()));

    world.config("[tables.t.column]\na.misfit = 'null'\nb.misfit = 'null'");
    world.run("sync --once").await.exits_with(3);
    assert_eq!(parked_keys(&world, "t").await, ["c"]);
    assert_eq!(world.target.lines("SELECT a, b FROM t WHERE k IN ('a', 'b') ORDER BY k").await, ["NULL|é", "潮|NULL"]);
}

//! Keys, names and kinds of table that need their own handling in a target.

use super::{STAMP, TARGET_STAMP, prepare};
use crate::support::{Flavor, World, on_pairs};

on_pairs!(floats_keep_their_bits_also_in_a_key_with_digits, mysql: MySql -> MySql, mariadb: MariaDb -> MariaDb, across: MySql -> MariaDb);
on_pairs!(an_enum_key_beside_a_large_document_syncs, mysql: MySql -> MySql);

async fn floats_keep_their_bits_also_in_a_key_with_digits(world: World) {
    let source = format!(
        "CREATE TABLE t (k double(8,2) PRIMARY KEY, f float, g float(8,2), d double);
         INSERT INTO t SELECT n * 0.67 - 9, n / 7, n * 0.67, n / 7e0 FROM {};
         INSERT INTO t (k, f, d) VALUES (4.69, 7.038531e-26, 5e-324), (-4.69, 3.4028234e38, 1.7976931348623157e308),
             (999999.99, 1e-45, 0.1), (0, 7.0385313e-26, 0)",
        world.source_flavor.series(40)
    );
    world.source.execute(&source).await;
    let exactly = "SELECT CAST(k AS DOUBLE), CAST(f AS DOUBLE), CAST(g AS DOUBLE), d FROM t ORDER BY k";
    for change in ["DO 0", "UPDATE t SET f = -f, d = -d WHERE d <> 0; DELETE FROM t WHERE k BETWEEN 4 AND 6"] {
        world.source.execute(change).await;
        world.run("sync --once --batch-rows 7").await.succeeds();
        assert_eq!(world.target.lines(exactly).await, world.source.lines(exactly).await);
    }
    world.run("verify").await.succeeds();
}

async fn an_enum_key_beside_a_large_document_syncs(world: World) {
    let source = "CREATE TABLE t (k enum('b', 'a', 'c') PRIMARY KEY, doc json);
        INSERT INTO t VALUES ('a', JSON_ARRAY(REPEAT('x', 6000000))), ('b', '1'), ('c', '2')";
    world.source.execute(source).await;
    world.run("sync --once").await.succeeds();
    world.source.execute("DELETE FROM t WHERE k = 'c'").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn a_table_may_be_named_like_another_s_key() {
    let world = World::between(Flavor::MariaDb, Flavor::Postgres).await;
    for table in ["a", "a_pkey", "b", "b_pkey", "c_pkey"] {
        world
            .source
            .execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1)"))
            .await;
    }
    world.target.execute("CREATE TABLE c (id int PRIMARY KEY)").await;
    world.run("sync --once --table a").await.succeeds();

    // Somebody else's index keeps its name.
    let refused = world.run("sync --once").await;
    let fix = refused.exits_with(3).stdout.split('`').find(|text| text.starts_with("ALTER INDEX")).expect("a fix");
    world.target.execute(fix).await;
    world.run("sync --once").await.succeeds();
    for table in ["a", "a_pkey", "b", "b_pkey", "c_pkey"] {
        world.assert_equal(table).await;
    }

    world.reset_target().await;
    world.target.execute(&world.run("schema").await.succeeds().stdout).await;
    world.run("sync --once --no-ddl").await.succeeds();
    world.assert_equal("a_pkey").await;
}

#[tokio::test]
async fn a_system_versioned_target_syncs() {
    let world = World::on(Flavor::MariaDb).await;
    let period =
        ", since timestamp(6) AS ROW START, until timestamp(6) AS ROW END, PERIOD FOR SYSTEM_TIME (since, until)";
    for (table, period) in [("hidden", ""), ("shown", period)] {
        let source = format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, v int, {STAMP});
             INSERT INTO {table} SELECT n, n, '2020-01-01' FROM generate_series(1, 30) n"
        );
        world.source.execute(&source).await;
        let target =
            format!("CREATE TABLE {table} (id int PRIMARY KEY, v int, {TARGET_STAMP}{period}) WITH SYSTEM VERSIONING");
        world.target.execute(&target).await;
    }
    world.run("sync --once").await.succeeds();
    for table in ["hidden", "shown"] {
        let changes = format!(
            "UPDATE {table} SET v = 0, updated_at = now() WHERE id < 4; INSERT INTO {table} VALUES (31); DELETE FROM {table} WHERE id = 9"
        );
        world.source.execute(&changes).await;
    }
    let synced = world.run("sync --once --json").await.succeeds().json();
    assert_eq!((&synced["tables"][0]["written"], &synced["tables"][1]["deleted"]), (&4.into(), &1.into()));

    world.source.execute("ALTER TABLE hidden ADD w int DEFAULT 7").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("hidden").await;
    world.assert_equal("shown").await;
    world.target.execute(&world.run("finish").await.succeeds().stdout).await;
    world.run("remove --yes").await.succeeds();
}

#[tokio::test]
async fn a_deferrable_key_syncs() {
    let world = World::on(Flavor::Postgres).await;
    let table = "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, place int UNIQUE DEFERRABLE)";
    world.source.execute(&format!("{table}; INSERT INTO t SELECT n, n FROM generate_series(1, 30) n")).await;
    prepare(&world, table).await;
    world.run("check").await.succeeds();
    world.run("sync --once").await.succeeds();

    world.source.execute("UPDATE t SET id = id + 1").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
}

//! Keys for which a bare `>` or `=` does not agree with `ORDER BY`.

use crate::support::{Flavor, World, on_pairs};

on_pairs!(keys_whose_operators_are_off_the_path_all_arrive, postgres: Postgres -> Postgres, mysql: Postgres -> MySql);

/// In mixed case, so that their order as `citext` is not their order as `text`.
const NAME: &str = "CASE n % 2 WHEN 0 THEN upper(md5(n::text)) ELSE md5(n::text) END";
const EXTENSIONS: &str = "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext";

async fn keys_whose_operators_are_off_the_path_all_arrive(world: World) {
    let keys = [
        ("ext.citext", "k", NAME),
        ("email", "part, k", NAME),
        ("ext.citext", "k, part", NAME),
        ("ext.ltree", "k", "('a.' || n)::ext.ltree"),
        ("domain_over_enum", "k, n", "(ARRAY['z', 'a'])[1 + n % 2]::letter"),
    ];
    let types = "CREATE DOMAIN email AS ext.citext; CREATE TYPE letter AS ENUM ('z', 'a');
                 CREATE DOMAIN domain_over_enum AS letter";
    world.source.execute(&format!("{EXTENSIONS}; {types}")).await;
    for (table, (declared, key, value)) in keys.iter().enumerate() {
        let sql = format!(
            "CREATE TABLE t{table} (k {declared}, part int, n int, updated_at timestamptz, PRIMARY KEY ({key}));
             CREATE INDEX ON t{table} (updated_at, {key});
             INSERT INTO t{table} SELECT {value}, n % 3, n, '2020-01-01' FROM generate_series(1, 60) n"
        );
        world.source.execute(&sql).await;
    }
    let sync = async |flags: &str| {
        world.run(&format!("sync --once --batch-rows 7 {flags}")).await.succeeds();
        for table in 0..keys.len() {
            world.assert_equal(&format!("t{table}")).await;
        }
    };
    sync("").await;

    let each =
        |statement: &str| (0..keys.len()).map(|n| statement.replace("TABLE", &format!("t{n}"))).collect::<String>();
    world.source.execute(&each("UPDATE TABLE SET updated_at = now();")).await;
    sync("--deletes off").await;
    world.source.execute(&each("DELETE FROM TABLE WHERE n % 5 = 0;")).await;
    // The rate limit also keeps the pages of the target's keys short.
    sync("--max-rows-per-second 300").await;
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn a_citext_key_arrives_without_a_grant_on_its_schema() {
    let world = World::new().await;
    let sql = format!(
        "{EXTENSIONS}; REVOKE USAGE ON SCHEMA ext FROM {};
         CREATE TABLE t (k ext.citext PRIMARY KEY); INSERT INTO t SELECT {NAME} FROM generate_series(1, 60) n",
        world.name
    );
    world.source.execute(&sql).await;

    world.run("sync --once --batch-rows 7").await.succeeds();

    world.assert_equal("t").await;
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn an_index_that_is_finer_than_its_column_s_order_is_no_key() {
    let world = World::new().await;
    let sql = "CREATE EXTENSION citext; CREATE TABLE t (k citext NOT NULL); CREATE UNIQUE INDEX ON t (k text_ops);
               INSERT INTO t VALUES ('a'), ('A')";
    world.source.execute(sql).await;

    world.run("sync --once --batch-rows 1").await.succeeds().logs("no key");

    world.assert_equal("t").await;
}

#[tokio::test]
async fn a_key_that_mysql_must_sort_is_paged_beside_large_json() {
    let world = World::between(Flavor::MySql, Flavor::Postgres).await;
    let sql = "CREATE TABLE t (k enum('z', 'a', 'm') PRIMARY KEY, doc json);
               INSERT INTO t VALUES ('z', '[]'), ('a', json_array(repeat('x', 6000000))), ('m', NULL)";
    world.source.execute(sql).await;
    world.config("tables.t.filter = \"k <> ''\"");

    world.run("sync --once --batch-rows 2").await.succeeds();

    world.assert_equal("t").await;
}

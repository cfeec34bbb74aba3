//! `--overwrite`, and tables that an application has made.

use super::{finish, type_of};
use crate::support::{Flavor, World, on_pairs};

on_pairs!(seed_rows_give_way_and_no_child_waits, mysql: Postgres -> MySql, mariadb: Postgres -> MariaDb, postgres: MySql -> Postgres);
on_pairs!(tables_in_a_circle_are_filled, mysql: Postgres -> MySql, postgres: MySql -> Postgres);
on_pairs!(a_table_with_columns_or_children_of_its_own_keeps_them, mysql: Postgres -> MySql, postgres: Postgres -> Postgres);

/// As the target's own user, who then owns the tables.
async fn prepare(world: &World, sql: &str) {
    crate::support::Session::open(&world.target_url).await.execute(sql).await;
}

async fn seed_rows_give_way_and_no_child_waits(world: World) {
    let schema = "CREATE TABLE kind (id int PRIMARY KEY, name varchar(9) UNIQUE);
        CREATE TABLE child (id int PRIMARY KEY, kind int NOT NULL, FOREIGN KEY (kind) REFERENCES kind (id));
        CREATE TABLE a_link (child int NOT NULL, FOREIGN KEY (child) REFERENCES child (id)); CREATE TABLE token (id varchar(9) PRIMARY KEY)";
    world.source.execute(schema).await;
    let series = world.source_flavor.series(3_000);
    let rows = format!(
        "INSERT INTO kind SELECT n, concat('k', n) FROM {series}; INSERT INTO child SELECT n, 3001 - n FROM {series};
         INSERT INTO a_link VALUES (1), (1); INSERT INTO token VALUES ('a')"
    );
    world.source.execute(&rows).await;
    let seeds = "INSERT INTO kind VALUES (1, 'k2'), (2, 'k1'), (9999, 'k3'); INSERT INTO child VALUES (1, 9999), (9999, 1); INSERT INTO a_link VALUES (9999)";
    prepare(&world, &format!("{schema}; {seeds}")).await;
    world.run("sync --once --table kind").await.exits_with(3).logs("--overwrite");

    let synced = world.run("sync --once --overwrite --json").await.succeeds().json();

    assert!(synced["tables"].as_array().expect("tables").iter().all(|table| table["rejected"] == 0), "{synced}");
    let outcome = finish(&world).await;
    assert!(
        outcome.stdout.lines().filter(|line| line.starts_with("ALTER")).all(|line| line.contains("_rowtide_key")),
        "{outcome}"
    );
    for table in ["kind", "child", "a_link", "token"] {
        world.assert_equal(table).await;
    }
}

async fn tables_in_a_circle_are_filled(world: World) {
    let schema = "CREATE TABLE team (id int PRIMARY KEY, owner int); CREATE TABLE member (id int PRIMARY KEY, team int, FOREIGN KEY (team) REFERENCES team (id));
        ALTER TABLE team ADD FOREIGN KEY (owner) REFERENCES member (id); CREATE TABLE note (id int PRIMARY KEY, team int, FOREIGN KEY (team) REFERENCES team (id))";
    let rows = "INSERT INTO team VALUES (1, NULL); INSERT INTO member VALUES (1, 1); UPDATE team SET owner = 1; INSERT INTO note VALUES (1, 1)";
    world.source.execute(&format!("{schema}; {rows}")).await;
    prepare(&world, schema).await;

    world.run("sync --once --overwrite").await.succeeds();
    world
        .source
        .execute("INSERT INTO team VALUES (2, NULL); INSERT INTO member VALUES (2, 2); UPDATE team SET owner = id")
        .await;
    finish(&world).await.succeeds();

    for table in ["team", "member", "note"] {
        world.assert_equal(table).await;
    }
}

async fn a_table_with_columns_or_children_of_its_own_keeps_them(world: World) {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE u (id int PRIMARY KEY, n int)";
    world.source.execute(&format!("{schema}; INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO u VALUES (1, 1)")).await;
    let own = "ALTER TABLE t ADD own int; INSERT INTO t VALUES (1, 0, 7), (9, 0, 7); INSERT INTO u VALUES (1, 0), (9, 0);
        CREATE TABLE unsynced (u int, FOREIGN KEY (u) REFERENCES u (id) ON DELETE CASCADE); INSERT INTO unsynced VALUES (1)";
    prepare(&world, &format!("{schema}; {own}")).await;
    world.run("sync --once --overwrite --deletes off").await.exits_with(2).logs("deletes are off");

    world.run("backfill --overwrite").await.succeeds();

    assert_eq!(world.target.lines("SELECT id, n, own FROM t ORDER BY 1").await, ["1|1|7", "2|2|NULL"]);
    assert_eq!(world.target.count("unsynced").await, 1);
    world.assert_equal("u").await;
}

#[tokio::test]
async fn a_migration_during_the_sync_stops_the_table_until_the_target_has_had_it_too() {
    for flag in ["--overwrite", "--adopt"] {
        let world = World::between(Flavor::MySql, Flavor::Postgres).await;
        let schema = "CREATE TABLE django_migrations (id int PRIMARY KEY); INSERT INTO django_migrations VALUES (1);
                      CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";
        world.source.execute(schema).await;
        prepare(&world, schema).await;
        world.run(&format!("sync --once {flag}")).await.succeeds();

        let migration =
            "ALTER TABLE t ADD is_on boolean NOT NULL DEFAULT true; CREATE TABLE u (id int PRIMARY KEY, is_on boolean)";
        world.source.execute(&format!("{migration}; INSERT INTO django_migrations VALUES (2)")).await;
        world
            .run("sync --once")
            .await
            .exits_with(3)
            .logs("has no column \"is_on\"")
            .logs("has no table \"u\"")
            .logs("migration's SQL");
        world.run("finish").await.exits_with(3);

        prepare(&world, migration).await;
        finish(&world).await.succeeds();
        assert_eq!(type_of(&world, "t", "is_on").await, "boolean");
        assert_eq!(world.target.value("SELECT id, is_on FROM t").await, "1|t");
    }
}

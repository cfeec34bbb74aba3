//! A real schema that nobody shaped for rowtide: Pagila, PostgreSQL's public sample database.

use std::{
    env,
    io::{Write, stderr},
    path::PathBuf,
};

use crate::support::{Flavor, World, on_both_targets};

on_both_targets!(pagila_goes_there_and_back_whole_with_no_configuration);

const TABLES: [&str; 15] = [
    "actor",
    "address",
    "category",
    "city",
    "country",
    "customer",
    "film",
    "film_actor",
    "film_category",
    "inventory",
    "language",
    "payment",
    "rental",
    "staff",
    "store",
];

/// False if its files are not at hand.
pub fn load_pagila(world: &World) -> bool {
    let Some(folder) = env::var_os("ROWTIDE_TEST_PAGILA").map(PathBuf::from) else {
        // Not eprintln!, which the test runner hides for a passing test.
        let notice =
            "\nSKIPPED Pagila: set ROWTIDE_TEST_PAGILA to the folder with pagila-schema.sql and pagila-data.sql";
        stderr().write_all(format!("{notice}\n").as_bytes()).expect("a standard error");
        return false;
    };
    for file in ["pagila-schema.sql", "pagila-data.sql"] {
        let psql = world.psql().arg("--file").arg(folder.join(file)).output().expect("psql is on PATH");
        assert!(psql.status.success(), "{}", String::from_utf8_lossy(&psql.stderr));
    }
    true
}

async fn pagila_goes_there_and_back_whole_with_no_configuration(world: World) {
    if !load_pagila(&world) {
        return;
    }

    world.run("sync --once").await.succeeds();

    let mut created = world.target.lines("SHOW TABLES").await;
    created.retain(|table| !table.starts_with("_rowtide_"));
    created.sort();
    assert_eq!(created, TABLES, "views and partitions must not become tables");
    for table in TABLES {
        assert!(world.source.count(table).await > 0, "{table} was not loaded");
        world.assert_equal(table).await;
    }

    // The way back starts from another pipeline's target, which has that pipeline's own tables and columns.
    let back = World::on(Flavor::Postgres).await;
    back.rowtide("sync --once").source(world.target_admin_url()).run().await.succeeds();

    let mut created = back.target.lines("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1").await;
    created.retain(|table| !table.starts_with("_rowtide_"));
    assert_eq!(created, TABLES);
    for table in TABLES {
        assert_eq!(world.target.differences_from(table, &back.target, table).await, [], "{table}");
    }
}

#[tokio::test]
async fn pagila_goes_into_clickhouse_across_a_kill_and_is_equal_before_and_after_merges() {
    let world = World::on(Flavor::ClickHouse).await;
    if !load_pagila(&world) {
        return;
    }
    let sync = world.spawn("sync --once --batch-rows 500");
    world.target.wait_count("(SELECT 1 FROM inventory LIMIT 1)", 1).await;
    let _killed = sync.kill().await;
    world.run("sync --once").await.succeeds();
    let changes = "UPDATE film SET rental_rate = rental_rate + 1, special_features = '{a,NULL}' WHERE film_id % 3 = 0;
        DELETE FROM payment WHERE payment_id % 5 = 0; DELETE FROM film_actor WHERE actor_id = 1";
    world.source.execute(changes).await;

    world.run("sync --once").await.succeeds();

    for table in TABLES {
        world.assert_equal(table).await;
        world.target.execute(&format!("OPTIMIZE TABLE {table} FINAL")).await;
        world.assert_equal(table).await;
    }
    world.run("verify").await.succeeds();
}

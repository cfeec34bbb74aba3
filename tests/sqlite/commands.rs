//! The commands that the conformance suite does not run.

use std::fs;

use super::{new_world, path};
use crate::items::{create_items, synced_items};

#[tokio::test]
async fn commands_that_only_look_leave_no_file() {
    let world = new_world().await;
    create_items(&world, 3).await;

    world.run("check").await.succeeds().prints("SQLite");
    world.run("schema").await.succeeds().prints("CREATE TABLE");
    world.run("status").await.exits_with(2);
    world.run("verify").await.exits_with(3);

    assert_eq!(fs::read_dir(world.directory()).expect("a directory").count(), 0);
}

#[tokio::test]
async fn what_schema_prints_is_all_that_a_run_without_ddl_needs() {
    let world = new_world().await;
    create_items(&world, 30).await;
    world.target.execute(&world.run("schema").await.succeeds().stdout).await;

    world.run("sync --once --no-ddl").await.succeeds();

    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_pipeline_is_watched_rewound_finished_and_removed() {
    let world = new_world().await;
    let sql = "CREATE TABLE tags (id serial PRIMARY KEY, name text UNIQUE DEFAULT 'new', parent int REFERENCES tags);
        INSERT INTO tags (name) VALUES ('a')";
    world.source.execute(sql).await;
    synced_items(&world, 5).await;
    world.run("status").await.succeeds().prints("public.items");
    world.run("offsets list").await.succeeds().prints("public.items");
    world.target.execute("UPDATE items SET note = 'damaged' WHERE id = 3").await;
    world.run("offsets set --table items --to 2d").await.succeeds();
    world.run("sync --once --compare-every off").await.succeeds();
    world.assert_equal("items").await;

    let finish = world.run("finish").await;
    finish.succeeds().prints("name DEFAULT new").prints("FOREIGN KEY (parent)");
    world.target.execute(&finish.stdout).await;
    assert!(world.target.try_execute("INSERT INTO tags (name) VALUES ('a')").await.is_err());
    assert_eq!(world.target.value("INSERT INTO tags (name) VALUES ('b') RETURNING id").await, "2");
    world.run("sync --once").await.exits_with(1).logs("sealed");

    world.run("remove --yes").await.succeeds();
    assert_eq!(world.target.count("sqlite_schema WHERE sql LIKE '%rowtide%'").await, 0);
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_url_that_cannot_work_is_refused_with_the_reason() {
    let world = new_world().await;
    create_items(&world, 3).await;
    fs::write(path(&world, ""), "This is no database, and is long enough to show that.".repeat(9)).expect("a file");

    world.run("sync --once --source sqlite:a.sqlite").await.exits_with(2).logs("SQLite cannot be the source: it does");
    world.run("sync --once").await.exits_with(2).logs("not a database");
    world.run("sync --once --target sqlite:no/such.sqlite").await.exits_with(2).logs("its folder exists");
    world.run("check --target sqlite:no/such.sqlite").await.exits_with(3).prints("does not exist");
    for url in ["sqlite:", "sqlite::memory:"] {
        world.run(&format!("sync --once --target {url}")).await.exits_with(2).logs("names no file");
    }
}

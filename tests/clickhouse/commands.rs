//! The commands around a sync, and what is refused.

use super::world_with;
use crate::support::Session;

const ITEMS: &str =
    "CREATE TABLE items (id int PRIMARY KEY, doc jsonb, at timestamp, updated_at timestamptz NOT NULL DEFAULT now());
    INSERT INTO items (id) SELECT generate_series(1, 20)";

#[tokio::test]
async fn what_schema_prints_is_all_the_ddl_that_a_sync_needs_and_remove_leaves_the_rows() {
    let world = world_with(ITEMS).await;
    world.run("check").await.succeeds().prints("ClickHouse");
    world.run("sync --once --no-ddl").await.exits_with(2).logs("rowtide schema");
    assert_eq!(world.target.lines("SHOW TABLES").await, [""; 0]);
    let script = world.run("schema --json").await.succeeds().json();
    let statements = script["target"].as_array().expect("statements").iter().filter_map(|text| text.as_str());
    for statement in statements.filter(|statement| statement.starts_with("CREATE")) {
        world.target.execute(statement).await;
    }
    let state = Session::open(
        &format!("sqlite:{}/rowtide.{}.sqlite", world.directory().display(), world.name).parse().expect("a URL"),
    )
    .await;
    for statement in script["state"].as_array().expect("statements").iter().filter_map(|text| text.as_str()) {
        state.execute(statement).await;
    }

    world.run("sync --once --no-ddl").await.succeeds();

    world.rowtide("sync --once --name other").run().await.exits_with(3).logs("has rows that the pipeline");
    world.run("remove --yes").await.succeeds();
    assert_eq!(world.target.lines("SHOW TABLES").await, ["items", "items_current"]);
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_replicated_engine_can_be_chosen() {
    let world = world_with(ITEMS).await;
    let with = |parameters: &str| world.rowtide("schema").target(format!("{}?{parameters}", world.target_url)).run();

    let engine =
        "ReplicatedReplacingMergeTree('/t/{database}/{table}', '{replica}', _rowtide_version, _rowtide_deleted)";
    with("engine=replicated&keeper_path=/t/{database}/{table}").await.succeeds().prints(engine);
    with("engine=MergeTree").await.exits_with(2).logs("cannot keep only the newest version");
    with("engine=replicated&keeper_path=/t").await.exits_with(2).logs("replicas of each other");
    with("cluster=main").await.exits_with(2).logs("engine=replicated");
}

#[tokio::test]
async fn what_clickhouse_cannot_give_is_refused_with_the_reason() {
    let world = world_with(ITEMS).await;
    for (settings, code, why) in [
        ("mark_deleted = true", 2, "each write replaces the whole row"),
        ("version_column = 'updated_at'", 2, "a delete has no value for it"),
        ("column.doc.type = 'JSON'", 3, "JSON belongs in a String"),
        ("column.at.type = \"DateTime64(6, 'Europe/Oslo')\"", 3, "would be shifted"),
        ("column.id.type = 'int 32'", 3, "Name a ClickHouse type"),
    ] {
        world.config(&format!("[tables.items]\n{settings}"));
        world.run("sync --once").await.exits_with(code).logs(why);
    }
    world.config("");
    world.run("sync --once --consistent").await.exits_with(2).logs("transaction");
    world
        .rowtide("sync --once --state")
        .arg(world.target_url.as_str())
        .run()
        .await
        .exits_with(2)
        .logs("compare-and-set");
    world
        .rowtide("sync --once")
        .source(&world.target_url)
        .target("sqlite:copy")
        .run()
        .await
        .exits_with(2)
        .logs("cannot be the source");
    world.run("sync --once").await.succeeds();
    world.run("finish").await.exits_with(2).logs("cannot be cut over");
}

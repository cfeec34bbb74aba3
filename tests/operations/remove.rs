//! `remove`, by a target user with the least grants that the manual lists.

use super::{change_and_await, create_items};
use crate::support::{World, on_every_server};

on_every_server!(remove_takes_one_pipelines_traces_and_leaves_the_rows);

async fn remove_takes_one_pipelines_traces_and_leaves_the_rows(world: World) {
    let name = &world.target_name;
    let least = world.flavor.either(
        format!("REVOKE ALL ON DATABASE {name} FROM {name}"),
        format!(
            "REVOKE ALL ON {name}.* FROM {name};
             GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX, DROP ON {name}.* TO {name}"
        ),
    );
    world.target.execute(&least).await;
    create_items(&world, 3).await;
    world.source.execute("CREATE TABLE tags (id int PRIMARY KEY); INSERT INTO tags VALUES (1)").await;
    let other = "sync --once --name other --table tags";
    world.run(other).await.succeeds();
    let has_version =
        async |table| world.target.try_execute(&format!("SELECT _rowtide_version FROM {table}")).await.is_ok();
    let sync = world.spawn("sync --table items");
    change_and_await(&world, 1, "second").await;
    world.run("remove --yes").await.exits_with(1).logs("running");
    sync.stop().await.succeeds();
    world.run("remove").await.succeeds().prints("DROP COLUMN").prints("Nothing was changed");
    assert!(has_version("items").await);

    world.rowtide("remove --yes").without_env("ROWTIDE_SOURCE").run().await.succeeds();
    assert!(!has_version("items").await && has_version("tags").await);
    world.run("status").await.exits_with(2);
    assert_eq!(world.run(&format!("{other} --json")).await.succeeds().json()["tables"][0]["written"], 0);

    world.run("remove --yes --name other").await.succeeds();
    let schema = world.flavor.either("current_schema()", "DATABASE()");
    let tables = format!("SELECT table_name FROM information_schema.tables WHERE table_schema = {schema} ORDER BY 1");
    assert_eq!(world.target.lines(&tables).await, ["items", "tags"]);
    world.assert_equal("items").await;
    world.assert_equal("tags").await;
}

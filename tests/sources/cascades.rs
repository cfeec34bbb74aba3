//! Rows that a foreign key's action changes, which no stamp or delete log shows.

use crate::support::{World, from_both_mysql_sources, on_every_server};

from_both_mysql_sources!(a_cascade_reaches_a_table_with_a_delete_log, a_cascade_is_followed_under_column_grants);
on_every_server!(
    set_null_and_a_changed_key_reach_a_table_with_a_cursor,
    a_cascade_reaches_a_table_with_a_soft_delete,
    the_delete_log_brings_a_changed_key_whose_stamp_stood_still
);

async fn family(world: &World, actions: &str) {
    let sql = format!(
        "CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents VALUES (1), (2), (3);
         CREATE TABLE children (id int PRIMARY KEY, parent int, gone int, updated_at {} NOT NULL {},
             CONSTRAINT of_parent FOREIGN KEY (parent) REFERENCES parents (id) {actions});
         INSERT INTO children SELECT id, id, 0, '2020-01-01' FROM parents",
        world.source_flavor.instant(6),
        world.source_flavor.either("", "DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)"),
    );
    world.source.execute(&sql).await;
}

/// Makes the first change before a `sync --once`, and the second under a running `sync`.
async fn follows(world: &World, [first, second]: [&str; 2]) {
    world.run("sync --once").await.succeeds();
    world.source.execute(first).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("children").await;

    let settings = std::fs::read_to_string(world.directory().join("rowtide.toml")).unwrap_or_default();
    world.config(&format!("defaults.sweep_every = \"200ms\"\n{settings}"));
    let sync = world.spawn("sync");
    world.source.execute("INSERT INTO children VALUES (9, NULL, 0, CURRENT_TIMESTAMP(6))").await;
    world.wait_equal("children").await;
    world.source.execute(second).await;
    world.wait_equal("children").await;
    sync.stop().await.succeeds();
}

const DELETES: [&str; 2] = ["DELETE FROM parents WHERE id = 1", "DELETE FROM parents WHERE id = 2"];

async fn a_cascade_reaches_a_table_with_a_delete_log(world: World) {
    family(&world, "ON DELETE CASCADE").await;
    world.config("tables.children.delete_log = \"children_gone\"");
    world.source.execute(&world.run("schema --for source").await.succeeds().stdout).await;

    world.run("check").await.succeeds().prints("\"of_parent\" (ON DELETE CASCADE)");
    follows(&world, DELETES).await;
}

async fn the_delete_log_brings_a_changed_key_whose_stamp_stood_still(world: World) {
    family(&world, "").await;
    world.config("tables.children.delete_log = \"children_gone\"");
    // As one message, the statements are one transaction.
    world.source.execute(&world.run("schema --for source").await.succeeds().stdout.replace(" CONCURRENTLY", "")).await;
    world.run("sync --once").await.succeeds();

    world.source.execute("UPDATE children SET id = 9, updated_at = updated_at WHERE id = 2").await;
    world.run("sync --once").await.succeeds();

    world.assert_equal("children").await;
}

async fn a_cascade_reaches_a_table_with_a_soft_delete(world: World) {
    family(&world, "ON DELETE CASCADE").await;
    world.config("tables.children.soft_delete = \"gone\"");

    follows(&world, DELETES).await;
}

async fn set_null_and_a_changed_key_reach_a_table_with_a_cursor(world: World) {
    family(&world, "ON DELETE SET NULL ON UPDATE CASCADE").await;

    world
        .run("check --capture cursor")
        .await
        .succeeds()
        .prints("\"of_parent\" (ON DELETE SET NULL, ON UPDATE CASCADE)");
    follows(&world, [DELETES[0], "UPDATE parents SET id = 7 WHERE id = 2"]).await;
}

async fn a_cascade_is_followed_under_column_grants(world: World) {
    family(&world, "ON DELETE SET NULL").await;
    let grants = format!(
        "REVOKE SELECT ON {0}.* FROM {0}; GRANT SELECT (id, parent, gone, updated_at) ON children TO {0}",
        world.name
    );
    world.source.execute(&grants).await;

    world.run("check").await.succeeds().prints("foreign key").never_mentions("not copied");
    follows(&world, DELETES).await;
}

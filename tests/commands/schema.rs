//! `schema`: its output is run here just as it was printed.

use super::{add_orders, assert_target_is_untouched, copied_tables, shop};
use crate::support::{World, on_both_targets};

on_both_targets!(after_an_administrator_has_run_it_no_ddl_is_needed);

async fn after_an_administrator_has_run_it_no_ddl_is_needed(world: World) {
    add_orders(&world, 3).await;
    // A line end in a name must not lead out of the comments that hold the source's statements.
    world.source.execute("CREATE TABLE \"two\nlines\" (id int PRIMARY KEY, updated_at timestamptz)").await;
    let name = &world.name;
    world.target.execute(&format!("REVOKE ALL ON {name}.* FROM {name}; GRANT SELECT ON {name}.* TO {name}")).await;
    world.run("sync --once --no-ddl").await.exits_with(2).logs("rowtide schema");
    world.config("ddl = false");
    world.run("check").await.exits_with(3).prints("rowtide schema");

    let outcome = world.run("schema").await;
    outcome.succeeds().prints("-- GRANT SELECT ON");
    assert_target_is_untouched(&world).await;
    assert!(outcome.stdout.trim_end().lines().last().is_some_and(|line| line.starts_with("GRANT")), "{outcome}");
    world.target.execute(outcome.stdout.trim_end()).await;

    world.run("check").await.succeeds();
    world.run("sync --once").await.succeeds();
    world.source.execute("DELETE FROM orders WHERE id = 1; UPDATE orders SET note = 'new', updated_at = now()").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("orders").await;
}

#[tokio::test]
async fn the_sources_statements_can_be_printed_alone() {
    let world = shop().await;
    let unprepared = format!("DROP INDEX orders_updated_at_id_idx; REVOKE SELECT ON orders, tags FROM {}", world.name);
    world.source.execute(&unprepared).await;
    world.config("[tables.orders]\ndelete_log = \"orders_gone\"");
    world.run("check").await.exits_with(3);

    let outcome = world.run("schema --for source").await;
    outcome.succeeds().prints("\nCREATE INDEX").never_mentions("_rowtide_tables");
    // One at a time, as psql would send them.
    for statement in outcome.stdout.split_inclusive(";\n") {
        world.source.execute(statement).await;
    }
    world.run("check").await.succeeds().never_mentions("not indexed");
    world.run("sync --once").await.succeeds();
    world.assert_equal("orders").await;
}

#[tokio::test]
async fn a_table_that_cannot_be_synced_is_a_comment() {
    let world = shop().await;
    world.source.execute("CREATE TABLE keyless (id int, revision int NOT NULL)").await;
    world.config("tables.keyless.version_column = 'revision'");
    let outcome = world.run("schema").await;
    outcome.exits_with(3).prints("-- public.keyless cannot be synced");
    world.target.execute(outcome.stdout.trim_end()).await;
    assert_eq!(copied_tables(&world).await, ["orders", "tags"]);
}

#[tokio::test]
async fn state_that_is_kept_elsewhere_has_statements_of_its_own() {
    let (world, elsewhere) = (shop().await, World::new().await);
    world.config(&format!("state = \"{}\"\nddl = false", elsewhere.target_url));
    world.target.execute(world.run("schema").await.succeeds().stdout.trim_end()).await;
    elsewhere.target.execute(world.run("schema --for state").await.succeeds().stdout.trim_end()).await;

    world.run("sync --once").await.succeeds();
    world.assert_equal("orders").await;
    assert_eq!(world.target.lines("SHOW TABLES LIKE '_rowtide_tables'").await, [""; 0]);
    let status = world.rowtide("status").without_env("ROWTIDE_SOURCE").without_env("ROWTIDE_TARGET");
    status.run().await.succeeds().prints("public.orders");
}

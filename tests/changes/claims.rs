//! Pipelines that would write where they must not.

use crate::operations::create_items;
use crate::support::{World, on_every_server};

on_every_server!(swapped_servers_are_refused_before_any_write, no_table_is_copied_onto_itself);

#[tokio::test]
async fn two_sources_with_a_state_each_do_not_share_a_target_by_their_name() {
    let (world, other) = (World::new().await, World::new().await);
    create_items(&world, 5).await;
    create_items(&other, 2).await;
    other.source.execute("UPDATE items SET note = 'other'").await;
    world.run("sync --once --state sqlite:first.sqlite").await.succeeds();
    let second = async |arguments: &str| {
        world.rowtide(&format!("{arguments} --state sqlite:second.sqlite")).source(&other.source_url).run().await
    };

    second("check").await.exits_with(3).prints("another --state");
    for _ in 0..2 {
        second("sync --once").await.exits_with(3).logs("another --state");
    }
    second("remove --yes").await.exits_with(1).logs("another --state");
    world.assert_equal("items").await;
    world.run("sync --once --state sqlite:first.sqlite").await.succeeds();

    second("sync --once --adopt").await.succeeds();
    world.run("sync --once --state sqlite:first.sqlite").await.exits_with(3).logs("another --state");
    assert_eq!(world.target.count("items WHERE note = 'other'").await, 2);
}

async fn swapped_servers_are_refused_before_any_write(world: World) {
    create_items(&world, 3).await;
    world.source.execute("CREATE TABLE nothing_yet (id int PRIMARY KEY)").await;
    let swapped = async |arguments: &str| {
        world.rowtide(arguments).source(&world.target_url).target(world.source_admin_url()).run().await
    };
    let schema = world.source_flavor.either("current_schema()", "DATABASE()");
    let own = format!(
        "information_schema.columns WHERE table_schema = {schema} AND CONCAT(table_name, column_name) LIKE '%rowtide%'"
    );

    for state in ["--name apart --state sqlite:state.sqlite", "--adopt"] {
        world.run(&format!("sync --once {state}")).await.succeeds();
        for command in ["sync --once", "sync", "backfill", "check"] {
            swapped(&format!("{command} {state}")).await.exits_with(2).logs("swapped");
        }
        assert_eq!(world.source.count(&own).await, 0);
    }
}

#[tokio::test]
async fn a_pause_and_a_seal_that_meet_are_both_kept() {
    let world = World::on(crate::support::Flavor::Postgres).await;
    create_items(&world, 3).await;
    world.run("sync --once").await.succeeds();
    let sealing = world.target_session().await;
    sealing.execute(r#"BEGIN; UPDATE _rowtide_pipelines SET state = (state::jsonb || '{"sealed_at": 1}')::text"#).await;

    let pause = world.spawn("pause");
    world
        .target
        .wait_count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'", 1)
        .await;
    sealing.execute("COMMIT").await;

    pause.wait().await.succeeds();
    world.run("check").await.prints("was sealed").prints("is paused");
}

async fn no_table_is_copied_onto_itself(world: World) {
    create_items(&world, 3).await;
    let onto_the_source =
        async || world.rowtide("sync --once --adopt --table items").target(world.source_admin_url()).run().await;

    onto_the_source().await.exits_with(2).logs("onto itself");
    assert!(world.source.try_execute("SELECT 1 FROM _rowtide_pipelines").await.is_err());

    world.config("[tables.items]\ntarget = 'items_copy'");
    onto_the_source().await.succeeds();
    assert_eq!(world.source.count("items_copy").await, 3);
}

//! Servers that restart, and connections that break or go silent.

use super::{change, change_and_await, create_items};
use crate::items::{CAPTURE_ONLY, more_items_than};
use crate::support::{Break, OwnServers, Proxy, World, eventually, on_every_server};

on_every_server!(nothing_is_lost_to_silence_or_to_a_lost_answer_to_commit);

#[tokio::test]
async fn a_sync_outlives_restarts_and_crashes_of_both_servers() {
    let servers = OwnServers::new();
    let (postgres, mariadb) = (servers.start("postgres").await, servers.start("mariadb").await);
    let mut worlds = [servers.world(&postgres, &mariadb).await, servers.world(&mariadb, &postgres).await];
    let mut syncs = Vec::new();
    for world in &worlds {
        create_items(world, 3_000).await;
        syncs.push(world.spawn(&format!("sync {CAPTURE_ONLY} --max-rows-per-second 500")));
    }
    more_items_than(&worlds[1], 0).await;

    for (id, (server, crashes)) in
        (1..).zip([("postgres", true), ("mariadb", true), ("postgres", false), ("mariadb", false)])
    {
        for world in &worlds {
            world.source.execute(&change(id, "before")).await;
        }
        if crashes {
            servers.crash(server).await
        } else {
            servers.stop(server).await
        }
        servers.start(server).await;
        for world in &mut worlds {
            world.reconnect().await;
            world.source.execute(&change(id + 10, "after")).await;
            world.target.wait_count("items WHERE note = 'after'", id.into()).await;
        }
    }

    for (world, sync) in worlds.iter().zip(syncs) {
        world.wait_equal("items").await;
        sync.stop().await.succeeds().logs("retrying").never_mentions("is stopped");
    }
}

async fn nothing_is_lost_to_silence_or_to_a_lost_answer_to_commit(world: World) {
    world.config("statement_timeout = '1s'");
    create_items(&world, 10).await;
    let (source, target) = (Proxy::to(&world.source_url).await, Proxy::to(&world.target_url).await);
    let mut sync =
        world.rowtide(&format!("sync {CAPTURE_ONLY}")).source(&source.url).target(target.plain_url()).spawn();
    world.wait_equal("items").await;

    source.silence();
    change_and_await(&world, 1, "past a silent source").await;
    sync.wait_for_log("did not answer").await;

    // A write of rows, then one of an offset.
    for (id, marker, how) in
        [(2, "_rowtide_version", Break::Silence), (3, "_rowtide_version", Break::Cut), (4, "SET state", Break::Cut)]
    {
        target.break_after_commit(marker, how);
        change_and_await(&world, id, "in doubt").await;
        eventually("the answer is lost", async || !target.awaits_commit()).await;
        change_and_await(&world, id, "later").await;
    }
    sync.stop().await.succeeds().never_mentions("is stopped");
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_single_run_gives_up_on_a_server_that_stays_down_without_flooding_it_or_the_log() {
    let world = World::new().await;
    create_items(&world, 9_000).await;
    let target = Proxy::to(&world.target_url).await;
    let sync = world.rowtide("sync --once --max-rows-per-second 50").target(&target.url).spawn();
    more_items_than(&world, 0).await;

    target.go_down();
    let outcome = sync.wait().await;

    outcome.exits_with(1).logs("cannot reach the target");
    assert!(outcome.stderr.matches("retrying").count() < 10 && target.connections() < 1_000, "{outcome}");
    world.run("sync --once").await.succeeds();
    world.assert_equal("items").await;
}

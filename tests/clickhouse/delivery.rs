//! Rows arrive, whatever happens to rowtide or to the server.

use super::world_with;
use crate::conformance::unstamped::{SYNC, TABLES, await_writes, create_tables, under_live_writes};
use crate::items::create_items;
use crate::support::{Flavor, OwnServers, World};

#[tokio::test]
async fn too_many_parts_are_waited_out() {
    let world = World::on(Flavor::ClickHouse).await;
    create_items(&world, 10).await;
    world.run("sync --once").await.succeeds();
    world.target.execute("ALTER TABLE items MODIFY SETTING parts_to_throw_insert = 1").await;
    world.source.execute("UPDATE items SET note = 'second', updated_at = now()").await;
    let mut sync = world.spawn("sync");

    sync.wait_for_log("Too many parts").await;
    world.target.execute("ALTER TABLE items RESET SETTING parts_to_throw_insert").await;

    world.wait_equal("items").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn changes_are_gathered_for_the_flush_interval() {
    let world = World::on(Flavor::ClickHouse).await;
    create_items(&world, 100).await;
    let began = std::time::Instant::now();
    let sync = world.spawn("sync --poll 10ms --flush-interval 3s --capture cursor");
    world.target.wait_count("items", 100).await;

    for id in 1..=100 {
        world.source.execute(&format!("UPDATE items SET note = 'second', updated_at = now() WHERE id = {id}")).await;
        tokio::time::sleep(std::time::Duration::from_millis(70)).await;
    }

    world.wait_equal("items").await;
    sync.stop().await.succeeds();
    let newest =
        "SELECT max(max_block_number) FROM system.parts WHERE database = currentDatabase() AND table = 'items'";
    let inserts: u64 = world.target.value(newest).await.parse().expect("a number");
    assert!(inserts <= 3 + began.elapsed().as_secs() / 3, "{inserts} inserts in {:?}", began.elapsed());
}

#[tokio::test]
async fn a_table_that_is_emptied_or_dropped_or_loses_a_column_is_filled_again() {
    let world = world_with(
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t SELECT n, n FROM generate_series(1, 50) n",
    )
    .await;
    world.run("sync --once").await.succeeds();
    for damage in ["TRUNCATE TABLE t", "DROP TABLE t SYNC", "ALTER TABLE t DROP COLUMN n"] {
        world.target.execute(damage).await;
        world.run("sync --once --compare-every off").await.succeeds();
        world.assert_equal("t").await;
    }
}

#[tokio::test]
async fn rows_outlast_a_crash_of_the_server_and_a_restore_is_noticed() {
    let servers = OwnServers::new();
    let url = servers.start("clickhouse").await;
    let world = servers.world_from_postgres(Flavor::ClickHouse, &url).await;
    create_tables(&world).await;
    create_items(&world, 100).await;
    let (sync, mut random) = (world.spawn(&format!("{SYNC} --flush-interval 100ms")), fastrand::Rng::with_seed(5));
    let crash = async {
        await_writes(&world, &mut random).await;
        world.target.wait_count("items", 100).await;
        servers.crash("clickhouse").await;
        servers.rearrange("back-up clickhouse").await;
        servers.start("clickhouse").await;
        await_writes(&world, &mut random).await;
    };
    under_live_writes(&world, crash).await;
    world.source.execute("UPDATE items SET note = 'second', updated_at = now() WHERE id = 50").await;
    for table in TABLES.into_iter().chain(["items"]) {
        world.wait_equal(table).await;
    }
    sync.stop().await.succeeds();
    world.run("sync --once --lag 0s").await.succeeds();

    servers.crash("clickhouse").await;
    servers.start("clickhouse").await;
    world.assert_equal("items").await;
    servers.crash("clickhouse").await;
    servers.rearrange("restore clickhouse").await;
    servers.start("clickhouse").await;
    world.run("sync --once --lag 0s").await.succeeds();

    for table in TABLES.into_iter().chain(["items"]) {
        world.assert_equal(table).await;
    }
}

#[tokio::test]
async fn the_change_log_feeds_it() {
    let servers = OwnServers::new();
    let source = servers.start(&format!("postgres {}", Flavor::Postgres.log_settings())).await;
    let world = servers.world_into(Flavor::Postgres, &source, Flavor::ClickHouse).await;
    world
        .source
        .execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 50)")
        .await;
    world.set_up_log().await;
    let sync = world.spawn("sync --capture log --compare-every off");
    world.wait_equal("t").await;

    world
        .source
        .execute("UPDATE t SET n = id WHERE id < 9; DELETE FROM t WHERE id = 9; UPDATE t SET id = 0 WHERE id = 10")
        .await;

    world.wait_equal("t").await;
    sync.stop().await.succeeds().never_mentions("in other ways");
}

#[tokio::test]
async fn a_backfill_makes_few_inserts_and_goes_on_after_a_kill() {
    let world = world_with(
        "CREATE TABLE t (id int PRIMARY KEY, note text, n numeric);
         INSERT INTO t SELECT n, repeat(md5(n::text), 2) || md5((-n)::text), CASE WHEN n = 7 THEN 'NaN'::numeric END
         FROM generate_series(1, 60000) n",
    )
    .await;
    let killed = world.spawn("backfill --batch-rows 1500");
    world.target.wait_count("(SELECT 1 FROM t LIMIT 1)", 1).await;
    let _killed = killed.kill().await;

    world.run("backfill --batch-rows 1500").await.exits_with(3);

    world.assert_parked("t", &["7:n"]).await;
    let newest = "SELECT max(max_block_number) FROM system.parts WHERE database = currentDatabase() AND table = 't'";
    let inserts: u64 = world.target.value(newest).await.parse().expect("a number");
    assert!(inserts < 30, "{inserts} inserts for 40 batches");
}

#[tokio::test]
async fn a_running_sync_with_the_same_state_does_not_stand_in_for_another_target() {
    let (world, other) =
        (world_with("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await, world_with("").await);
    let sync = world.spawn("sync --state sqlite:shared.sqlite");
    world.wait_equal("t").await;

    for command in ["sync --once --state sqlite:shared.sqlite", "backfill --state sqlite:shared.sqlite"] {
        world.run(command).await.succeeds();
        world.rowtide(command).target(&other.target_url).run().await.exits_with(3).prints_wrapped("another --name");
    }
    sync.stop().await.succeeds();
}

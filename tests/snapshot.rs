//! `backfill --consistent` and `--until`, and the `sync` that follows them.

use crate::conformance::orders::{TIGHT, create_orders, outlast_the_lag, stamped};
use crate::support::{Flavor, Process, Proxy, Session, World, on_every_server, on_pairs};

on_every_server!(a_backfill_until_a_time_leaves_the_rest_to_sync, a_replay_until_a_time_stops_there);
on_pairs!(
    a_consistent_backfill_shows_one_moment_and_sync_brings_the_rest,
    postgres: Postgres -> Postgres,
    mysql: MySql -> Postgres,
    mariadb: MariaDb -> Postgres,
);
on_pairs!(a_table_that_fails_leaves_the_snapshot_to_the_others, postgres: Postgres -> MySql, mysql: MySql -> MariaDb);

const CONSISTENT: &str = "backfill --consistent --batch-rows 10";

/// Synced tables `orders` and `totals`, with 200 orders.
async fn shop(world: &World) {
    create_orders(world, 200).await;
    world.source.execute("CREATE TABLE totals (id int PRIMARY KEY, n int); INSERT INTO totals VALUES (1, 200)").await;
    world.run("backfill").await.succeeds();
}

/// Starts a backfill, and holds it at its first writes until the session ends its transaction.
async fn held_backfill(world: &World, source: &url::Url) -> (Process, Session) {
    let holder = world.target_session().await;
    holder.execute("BEGIN; LOCK TABLE orders, totals IN SHARE MODE").await;
    let backfill = world.rowtide(CONSISTENT).source(source).spawn();
    world
        .target
        .wait_count("(SELECT 1 FROM pg_locks WHERE relation = 'orders'::regclass AND NOT granted LIMIT 1) l", 1)
        .await;
    (backfill, holder)
}

async fn a_consistent_backfill_shows_one_moment_and_sync_brings_the_rest(world: World) {
    shop(&world).await;
    world.source.execute("DELETE FROM orders WHERE id = 150; UPDATE totals SET n = 199").await;
    let rows = "SELECT id, note, (SELECT n FROM totals) FROM orders ORDER BY id";
    let moment = world.source.lines(rows).await;
    let (backfill, holder) = held_backfill(&world, &world.source_url).await;

    let changes = format!(
        "DELETE FROM orders WHERE id = 190; INSERT INTO orders (id) VALUES (150), (201); UPDATE totals SET n = 200; {}",
        stamped("note = 'later'", "id > 0")
    );
    world.source.execute(&changes).await;
    outlast_the_lag().await;
    holder.execute("COMMIT").await;
    backfill.wait().await.succeeds();

    assert_eq!(world.target.lines(rows).await, moment);
    world.run("sync --once --lag 10ms").await.succeeds();
    world.assert_equal("orders").await;
    world.assert_equal("totals").await;
}

#[tokio::test]
async fn capture_alone_brings_what_a_snapshot_missed_before_its_table_was_opened() {
    let world = World::on(Flavor::Postgres).await;
    create_orders(&world, 20).await;
    // Or the end of the snapshot's own transaction would make capture look back.
    world.config("track_transactions = false");
    // rowtide creates its tables under this lock, and so waits with its snapshot taken.
    world.target.execute("SELECT pg_advisory_lock(hashtext('rowtide'))").await;
    let backfill = world.spawn(CONSISTENT);
    let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    world.target.wait_count(waiting, 1).await;
    world.source.execute(&stamped("note = 'later'", "id = 1")).await;
    outlast_the_lag().await;
    world.target.execute("SELECT pg_advisory_unlock_all()").await;
    backfill.wait().await.succeeds();
    assert_eq!(world.target.value("SELECT note FROM orders WHERE id = 1").await, "order 1");

    world.run(&format!("sync --once {TIGHT}")).await.succeeds();

    world.assert_equal("orders").await;
}

#[tokio::test]
async fn a_lost_snapshot_fails_the_run_and_loses_nothing() {
    let world = World::on(Flavor::Postgres).await;
    shop(&world).await;
    let proxy = Proxy::to(&world.source_url).await;
    let (backfill, holder) = held_backfill(&world, &proxy.url).await;
    world.source.execute(&stamped("note = 'later'", "id > 0")).await;

    proxy.cut();
    holder.execute("COMMIT").await;

    backfill.wait().await.exits_with(1).logs("snapshot is lost");
    world.run("sync --once").await.succeeds();
    world.assert_equal("orders").await;
}

#[tokio::test]
async fn a_consistent_backfill_is_refused_beside_a_running_sync() {
    let world = World::new().await;
    create_orders(&world, 3).await;
    let sync = world.spawn("sync");
    world.wait_equal("orders").await;

    world.run(CONSISTENT).await.exits_with(1).logs("another process");

    sync.stop().await.succeeds();
}

async fn a_table_that_fails_leaves_the_snapshot_to_the_others(world: World) {
    create_orders(&world, 200).await;
    let long = world.source_flavor.either("text", "longtext");
    let sql = format!(
        "CREATE TABLE broken (id int PRIMARY KEY); INSERT INTO broken VALUES (1);
         CREATE TABLE wide (id int PRIMARY KEY, words {long});
         INSERT INTO wide SELECT n, repeat('x', CASE n WHEN 1 THEN 1100000 ELSE 900000 END) FROM {}",
        world.source_flavor.series(12)
    );
    world.source.execute(&sql).await;
    // It fails only once there is a row to compute it for. The wide rows make pages that are left half read.
    world.config("[tables.broken.column.x]\nsql = \"exp(id * 1e9)\"");

    world.run("backfill --consistent").await.exits_with(3).prints("broken");

    world.assert_equal("orders").await;
    world.assert_equal("wide").await;
}

async fn a_backfill_until_a_time_leaves_the_rest_to_sync(world: World) {
    create_orders(&world, 50).await;
    let sql =
        "UPDATE orders SET updated_at = NULL WHERE id = 49; UPDATE orders SET updated_at = '2037-01-01' WHERE id = 1;
               CREATE TABLE plain (id int PRIMARY KEY); INSERT INTO plain VALUES (1)";
    world.source.execute(sql).await;

    world.run("backfill --until 2020-01-01T00:00:04 --batch-rows 7").await.succeeds().logs("no cursor");

    assert_eq!(world.target.lines("SELECT id FROM orders ORDER BY id").await, ["2", "3", "4", "49"]);
    world.assert_equal("plain").await;
    world.run("offsets list --json").await.succeeds().prints("2020-01-01T00:00:04");
    world.run(&format!("sync --once {TIGHT}")).await.succeeds();
    world.assert_equal("orders").await;
}

async fn a_replay_until_a_time_stops_there(world: World) {
    create_orders(&world, 30).await;
    world.run("backfill").await.succeeds();
    world.target.execute("DELETE FROM orders").await;

    world.run("replay --since 2020-01-01T00:00:10 --until 2020-01-01T00:00:20 --lag 0s").await.succeeds();

    assert_eq!(world.target.value("SELECT min(id), max(id), count(*) FROM orders").await, "10|20|11");
}

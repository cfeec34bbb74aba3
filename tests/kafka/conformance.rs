//! The cases of the conformance suite, with a producer and a consumer in place of one process.

use super::Route;
use crate::conformance::orders::{
    TIGHT, allow_refunds, create_orders, damage_orders, forbid_refunds, outlast_the_lag, stamped,
};
use crate::conformance::unstamped::{SYNC, TABLES, await_writes, create_tables, under_live_writes};
use crate::support::{World, on_pairs};

async fn with_orders(world: World, rows: u64) -> Route {
    let route = Route::of(world);
    create_orders(&route.world, rows).await;
    route.sync().await;
    route
}

on_pairs!(a_backfill_is_followed_by_changes_and_deletes, sqlite: Postgres -> Sqlite, clickhouse: Postgres -> ClickHouse);
async fn a_backfill_is_followed_by_changes_and_deletes(world: World) {
    let route = with_orders(world, 300).await;
    let world = &route.world;
    world.assert_equal("orders").await;

    let changes = [
        stamped("note = NULL, amount = -amount", "id % 7 = 0"),
        stamped("id = 1000", "id = 2"),
        "INSERT INTO orders (id, note) VALUES (0, 'é🌊')".into(),
        "DELETE FROM orders WHERE id % 50 = 1".into(),
        "ALTER TABLE orders ADD paid boolean DEFAULT true".into(),
    ];
    world.source.execute(&changes.join(";")).await;
    route.sync().await;

    world.assert_equal("orders").await;
    assert_eq!(world.target.count("orders").await, 295);
    world.run("verify").await.succeeds();
}

on_pairs!(slow_transactions_lose_nothing_and_delay_nothing, sqlite: Postgres -> Sqlite, clickhouse: Postgres -> ClickHouse);
async fn slow_transactions_lose_nothing_and_delay_nothing(world: World) {
    let route = with_orders(world, 10).await;
    let world = &route.world;
    let producer = route.producer(&format!("sync --poll 20ms {TIGHT}")).spawn();
    let consumer = route.consumer("sync").spawn();
    let across_a_restart = world.begin(&stamped("note = 'slowest'", "id = 1")).await;
    let slow = world.begin(&stamped("note = 'slow'", "id = 2")).await;
    outlast_the_lag().await;
    world.source.execute(&stamped("note = 'quick'", "id = 3")).await;
    world.target.wait_count("orders WHERE note = 'quick'", 1).await;

    slow.execute(&stamped("note = 'slow'", "id = 3")).await;
    slow.execute("COMMIT").await;

    world.wait_equal("orders").await;
    producer.stop().await.succeeds();
    consumer.stop().await.succeeds();
    across_a_restart.execute("COMMIT").await;
    route.produce(&format!("sync --once {TIGHT}")).await.succeeds();
    route.consume("sync --once").await.succeeds();

    let first = world.target.lines("SELECT note FROM orders WHERE id <= 3 ORDER BY id").await;
    assert_eq!(first, ["slowest", "slow", "slow"]);
}

on_pairs!(a_replay_respects_newer_versions_and_a_repair_mends_the_rest, sqlite: Postgres -> Sqlite, clickhouse: Postgres -> ClickHouse);
async fn a_replay_respects_newer_versions_and_a_repair_mends_the_rest(world: World) {
    let route = with_orders(world, 10).await;
    let world = &route.world;
    damage_orders(world, 2).await;

    route.consume("replay --since 1h").await.succeeds();

    let first = world.target.lines("SELECT note FROM orders WHERE id <= 4 ORDER BY id").await;
    assert_eq!(first, ["order 1", "damaged", "order 3", "order 4"]);
    world.run("verify").await.exits_with(3).prints("note");
    world.run("verify --repair").await.succeeds();
    world.assert_equal("orders").await;
}

on_pairs!(a_refused_row_is_parked_until_it_fits, sqlite: Postgres -> Sqlite, clickhouse: Postgres -> ClickHouse);
async fn a_refused_row_is_parked_until_it_fits(world: World) {
    let route = with_orders(world, 10).await;
    let world = &route.world;
    forbid_refunds(world).await;
    world.source.execute(&stamped("amount = 8 - id", "id <= 9")).await;
    route.send().await;

    route.consume("sync --once").await.exits_with(3);

    let amounts = world.target.lines("SELECT amount FROM orders WHERE id IN (1, 8, 9) ORDER BY id").await;
    assert_eq!(amounts, ["7.00", "0.00", "11.25"]);
    route.consume("errors list").await.succeeds().prints("no_refunds");
    allow_refunds(world).await;
    route.consume("errors retry").await.succeeds();
    world.assert_equal("orders").await;
}

on_pairs!(tables_without_a_cursor_or_a_key_end_equal_after_live_writes_and_a_kill, sqlite: Postgres -> Sqlite, clickhouse: Postgres -> ClickHouse);
async fn tables_without_a_cursor_or_a_key_end_equal_after_live_writes_and_a_kill(world: World) {
    let route = Route::of(world);
    let world = &route.world;
    create_tables(world).await;
    route.sync().await;
    let (mut producer, mut random) = (Some(route.producer(SYNC).spawn()), fastrand::Rng::with_seed(3));
    let consumer = route.consumer("sync").spawn();
    let kill = async {
        await_writes(world, &mut random).await;
        let _killed = producer.take().expect("a process").kill().await;
        producer = Some(route.producer(SYNC).spawn());
        await_writes(world, &mut random).await;
    };
    under_live_writes(world, kill).await;

    for table in TABLES {
        world.wait_equal(table).await;
    }
    producer.expect("a process").stop().await.succeeds();
    consumer.stop().await.succeeds();
    world.run("verify").await.succeeds();
}

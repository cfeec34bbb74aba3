//! What every source must do with every target.

pub mod orders;
pub mod unstamped;

use self::orders::{TIGHT, allow_refunds, create_orders, damage_orders, forbid_refunds, outlast_the_lag, stamped};
use self::unstamped::{SYNC, TABLES, await_writes, create_tables, under_live_writes};
use crate::support::{World, on_every_pair};

on_every_pair!(
    a_backfill_is_followed_by_changes_and_deletes,
    slow_transactions_lose_nothing_and_delay_nothing,
    a_replay_respects_newer_versions_and_a_repair_mends_the_rest,
    a_refused_row_is_parked_until_it_fits,
    tables_without_a_cursor_or_a_key_end_equal_after_live_writes_and_kills,
);

async fn a_backfill_is_followed_by_changes_and_deletes(world: World) {
    create_orders(&world, 300).await;
    world.run("backfill --batch-rows 70").await.succeeds();
    world.assert_equal("orders").await;

    let changes = [
        stamped("note = NULL, amount = -amount", "id % 7 = 0"),
        stamped("id = 1000", "id = 2"),
        "INSERT INTO orders (id, note) VALUES (0, 'é🌊')".into(),
        "DELETE FROM orders WHERE id % 50 = 1".into(),
    ];
    world.source.execute(&changes.join(";")).await;
    world.run("sync --once --batch-rows 10").await.succeeds();

    world.assert_equal("orders").await;
    assert_eq!(world.target.count("orders").await, 295);
    world.run("verify").await.succeeds();
}

async fn slow_transactions_lose_nothing_and_delay_nothing(world: World) {
    create_orders(&world, 10).await;
    let sync = world.spawn(&format!("sync --poll 20ms {TIGHT}"));
    world.target.wait_count("orders", 10).await;
    let across_a_restart = world.begin(&stamped("note = 'slowest'", "id = 1")).await;
    let slow = world.begin(&stamped("note = 'slow'", "id = 2")).await;
    for id in [3, 4, 5] {
        outlast_the_lag().await;
        world.source.execute(&stamped("note = 'quick'", &format!("id = {id}"))).await;
        world.target.wait_count(&format!("orders WHERE id = {id} AND note = 'quick'"), 1).await;
    }

    // On PostgreSQL this moves the row's stamp back, to the transaction's start.
    slow.execute(&stamped("note = 'slow'", "id = 3")).await;
    slow.execute("COMMIT").await;
    world.wait_equal("orders").await;
    sync.stop().await.succeeds();
    across_a_restart.execute("COMMIT").await;
    world.run(&format!("sync --once {TIGHT}")).await.succeeds();

    let first = world.target.lines("SELECT note FROM orders WHERE id <= 4 ORDER BY id").await;
    assert_eq!(first, ["slowest", "slow", "slow", "quick"]);
}

async fn a_replay_respects_newer_versions_and_a_repair_mends_the_rest(world: World) {
    create_orders(&world, 10).await;
    world.source.execute("UPDATE orders SET updated_at = '2010-01-01 00:00:00' WHERE id = 3").await;
    world.run("sync --once").await.succeeds();
    damage_orders(&world, 3).await;

    world.run("replay --since 2015-01-01").await.succeeds();

    let first = world.target.lines("SELECT note FROM orders WHERE id <= 4 ORDER BY id").await;
    assert_eq!(first, ["order 1", "damaged", "damaged", "order 4"]);
    world.run("verify").await.exits_with(3).prints("note");
    world.run("verify --repair").await.succeeds();
    world.assert_equal("orders").await;
}

async fn a_refused_row_is_parked_until_it_fits(world: World) {
    create_orders(&world, 10).await;
    world.run("sync --once").await.succeeds();
    forbid_refunds(&world).await;
    world.source.execute(&stamped("amount = 8 - id", "id <= 9")).await;

    world.run("sync --once").await.exits_with(3);

    let amounts = world.target.lines("SELECT amount FROM orders WHERE id IN (1, 8, 9) ORDER BY id").await;
    assert_eq!(amounts, ["7.00", "0.00", "11.25"]);
    world.run("errors list").await.succeeds().prints("no_refunds");
    allow_refunds(&world).await;
    world.run("errors retry").await.succeeds();
    world.assert_equal("orders").await;
}

async fn tables_without_a_cursor_or_a_key_end_equal_after_live_writes_and_kills(world: World) {
    create_tables(&world).await;
    let (mut sync, mut random) = (Some(world.spawn(SYNC)), fastrand::Rng::with_seed(3));
    let kills = async {
        for _ in 0..2 {
            await_writes(&world, &mut random).await;
            let _killed = sync.take().expect("a process").kill().await;
            sync = Some(world.spawn(SYNC));
        }
        await_writes(&world, &mut random).await;
    };
    under_live_writes(&world, kills).await;

    for table in TABLES {
        world.wait_equal(table).await;
    }
    world.run("verify").await.succeeds();
    sync.expect("a process").stop().await.succeeds();
}

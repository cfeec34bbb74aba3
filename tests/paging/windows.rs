//! Time-window paging gives each row once, in the order of time.
//!
//! A computed column records when the source read each row, so the target shows the order of the reads.

use crate::conformance::orders::seconds_into_2020;
use crate::support::{World, on_every_server};

on_every_server!(each_row_comes_once_and_in_order_by_seconds, each_row_comes_once_and_in_order_by_microseconds);

const ROWS: usize = 860;
const UNWANTED: usize = 60;

async fn each_row_comes_once_and_in_order_by_seconds(world: World) {
    each_row_comes_once_and_in_order(world, 0).await;
}

async fn each_row_comes_once_and_in_order_by_microseconds(world: World) {
    each_row_comes_once_and_in_order(world, 6).await;
}

/// Each row's tick and whether the filter wants it, in no order.
fn ticks() -> Vec<(u32, bool)> {
    let mut rng = fastrand::Rng::with_seed(860);
    // Two dense ticks side by side, and ticks that the filter empties: one before all, one dense, one after all.
    let mut rows = [
        vec![(50, true); 130],
        vec![(51, true); 80],
        vec![(0, false); 2],
        vec![(52, false); 55],
        vec![(90_000, false); 3],
    ]
    .concat();
    while rows.len() < ROWS {
        // Three crowds, with empty stretches between them.
        rows.push(([1, 1_000, 80_000][rng.usize(..3)] + rng.u32(..45), true));
    }
    rng.shuffle(&mut rows);
    rows
}

async fn each_row_comes_once_and_in_order(world: World, precision: u8) {
    let flavor = world.source_flavor;
    let create = format!(
        "CREATE TABLE t (id int PRIMARY KEY, tick int, wanted int, updated_at {} NULL);
         CREATE INDEX by_stamp ON t (updated_at)",
        flavor.instant(precision)
    );
    world.source.execute(&create).await;
    let clock = flavor.either("clock_timestamp()", "SYSDATE(6)");
    world.config(&format!("[tables.t]\nfilter = \"wanted = 1\"\n[tables.t.column.read_at]\nsql = \"{clock}\""));
    world.run("backfill").await.succeeds();
    let row = |(id, (tick, wanted)): (usize, (u32, bool))| {
        let seconds = if precision == 0 { tick.to_string() } else { format!("0.{tick:06}") };
        format!("({id}, {tick}, {}, {})", u8::from(wanted), seconds_into_2020(&world, &seconds))
    };
    let rows: Vec<_> = ticks().into_iter().enumerate().map(row).collect();
    world.source.execute(&format!("INSERT INTO t VALUES {}", rows.join(", "))).await;
    let expected = world.source.lines("SELECT tick FROM t WHERE wanted = 1 ORDER BY tick").await;
    assert_eq!(expected.len(), ROWS - UNWANTED);

    for page in [1, 3, 7, 50, 100_000] {
        world.target.execute("UPDATE t SET tick = NULL").await;

        let replay = world.run(&format!("replay --since 2019-12-31 --batch-rows {page} --json")).await;

        // No row is missing below, so with this count none came twice.
        assert_eq!(replay.succeeds().json()["tables"][0]["read"], ROWS, "pages of {page}");
        assert_eq!(world.target.lines("SELECT tick FROM t ORDER BY read_at, tick").await, expected, "pages of {page}");
    }
}

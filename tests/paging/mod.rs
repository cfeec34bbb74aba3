//! The ways to page through a cursor's values.

mod cost;
mod windows;

use crate::conformance::orders::{TIGHT, create_orders, stamped};
use crate::support::{World, on_every_server};

on_every_server!(
    integer_cursors_count_from_1970,
    the_indexes_choose_the_paging,
    forced_keyset_paging_needs_no_index_on_the_key
);

async fn integer_cursors_count_from_1970(world: World) {
    const UNITS: [(&str, &str, u32); 3] =
        [("seconds", "int", 1), ("milliseconds", "bigint", 1_000), ("microseconds", "bigint", 1_000_000)];
    let now = world.source_flavor.either("extract(epoch FROM now())", "unix_timestamp(now(6))");
    let mut config = String::from("[defaults]\ncapture = \"cursor\"\ncompare_every = \"off\"\n");
    for (unit, declared, _) in UNITS {
        let sql = format!(
            "CREATE TABLE {unit} (id int PRIMARY KEY, n int, at {declared});
             CREATE INDEX by_{unit} ON {unit} (at);
             INSERT INTO {unit} VALUES (1, 0, 1000), (2, 0, 2000), (3, 0, 3000)"
        );
        world.source.execute(&sql).await;
        config += &format!("[tables.{unit}]\ncursor = \"at\"\ncursor_unit = \"{unit}\"\n");
    }
    world.config(&config);
    world.run("sync --once").await.succeeds();

    for (unit, _, per_second) in UNITS {
        let sql = format!("UPDATE {unit} SET n = 1; UPDATE {unit} SET at = floor({now} * {per_second}) WHERE id < 3");
        world.source.execute(&sql).await;
    }
    world.run("sync --once --batch-rows 1").await.succeeds();

    for (unit, ..) in UNITS {
        // The third row's change has no stamp, so it would arrive only if the cursor were ignored.
        assert_eq!(world.target.lines(&format!("SELECT n FROM {unit} ORDER BY id")).await, ["1", "1", "0"], "{unit}");
    }
}

async fn the_indexes_choose_the_paging(world: World) {
    let create =
        format!("CREATE TABLE t (id int PRIMARY KEY, n int, updated_at {} NULL)", world.source_flavor.instant(6));
    world.source.execute(&create).await;
    for (name, columns, paging) in
        [("a", "n, updated_at", "stream"), ("b", "updated_at, n", "time-window"), ("c", "updated_at, id", "keyset")]
    {
        world.source.execute(&format!("CREATE INDEX {name} ON t ({columns})")).await;
        world.run("check --json").await.succeeds().prints(&format!("\"{paging}\""));
    }
    world.config("[tables.t]\npaging = \"time-window\"");
    world.run("check --json").await.succeeds().prints("\"time-window\"");
}

async fn forced_keyset_paging_needs_no_index_on_the_key(world: World) {
    create_orders(&world, 45).await;
    let drop = world.source_flavor.either("DROP INDEX by_stamp", "DROP INDEX by_stamp ON orders");
    world.source.execute(&format!("{drop}; CREATE INDEX by_note ON orders (updated_at, note)")).await;
    world.config("[tables.orders]\npaging = \"keyset\"");
    world.run("backfill").await.succeeds();

    // Each statement gives its rows one stamp: fewer than a page, a page, and more.
    for ids in ["1 AND 3", "4 AND 10", "11 AND 45"] {
        world.source.execute(&stamped("note = concat(100 - id)", &format!("id BETWEEN {ids}"))).await;
    }
    world.run(&format!("sync --once --batch-rows 7 {TIGHT}")).await.succeeds();

    world.assert_equal("orders").await;
}

//! What a pass reads, and what it sends again.

use crate::items::{CAPTURE_ONLY, capture_once, create_items, outlast_the_lag, synced_items, versions};
use crate::support::{Proxy, World};

#[tokio::test]
async fn rows_that_share_one_stamp_are_paged_by_index_and_then_left_alone() {
    let world = World::new().await;
    synced_items(&world, 0).await;
    world.source.execute("INSERT INTO items SELECT id, 'bulk' FROM generate_series(1, 100000) id").await;
    outlast_the_lag().await;

    world.run(&format!("sync --once {CAPTURE_ONLY} --batch-rows 1000")).await.succeeds();

    assert_eq!(world.target.count("items").await, 100_000);
    // A backend reports what it read before it leaves this view.
    world.source.wait_count(&format!("pg_stat_activity WHERE usename = '{}'", world.name), 0).await;
    let read = "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'items_cursor'";
    let entries: u64 = world.source.value(read).await.parse().unwrap();
    assert!((100_000..200_000).contains(&entries), "{entries} index entries were read");

    capture_once(&world).await;
    let last = world.run(&format!("sync --once --json {CAPTURE_ONLY}")).await.succeeds().json();
    assert_eq!(last["tables"][0]["read"], 0, "{last}");
}

#[tokio::test]
async fn each_way_of_paging_gets_through_ticks_larger_than_a_page() {
    let world = World::new().await;
    let tables = ["keyset", "time_window", "unindexed"];
    for table in tables {
        world
            .source
            .execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, updated_at timestamptz NOT NULL)"))
            .await;
    }
    world.source.execute("CREATE INDEX ON keyset (updated_at, id); CREATE INDEX ON time_window (updated_at)").await;
    world.run("sync --once").await.succeeds().logs("CREATE INDEX");

    for table in tables {
        // Ticks of 1, 3, 5 and so on up to 39 rows.
        let stamp = "now() + floor(sqrt(n)) * interval '1 microsecond'";
        world.source.execute(&format!("INSERT INTO {table} SELECT -n, {stamp} FROM generate_series(0, 399) n")).await;
    }
    world.run(&format!("sync --once {CAPTURE_ONLY} --batch-rows 15")).await.succeeds();

    for table in tables {
        world.assert_equal(table).await;
    }
}

/// Unlike a table's rows, a view's do not name the transaction that wrote them.
async fn items_and_their_view(world: &World) {
    create_items(world, 0).await;
    world.source.execute("CREATE VIEW shown AS SELECT * FROM items").await;
    world.config("[tables.shown]\nkey = ['id']\npaging = 'keyset'");
    world.run("sync --once").await.succeeds();
}

const LONG_OVERLAP: &str = "sync --capture cursor --lag 1h --compare-every off --deletes off";

#[tokio::test]
async fn a_row_met_again_in_the_overlap_is_not_written_again() {
    let world = World::new().await;
    items_and_their_view(&world).await;
    let sync = world.spawn(LONG_OVERLAP);
    let mut first_row = Vec::new();
    for id in 1..=3 {
        world.source.execute(&format!("INSERT INTO items VALUES ({id}, 'new')")).await;
        for table in ["items", "shown"] {
            world.target.wait_count(table, id).await;
            first_row.push(versions(&world, table).await.remove(&1));
        }
    }
    assert_eq!(first_row[..2], first_row[4..]);
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_row_that_changes_back_is_sent_again_if_a_replay_saw_it_between() {
    let world = World::new().await;
    items_and_their_view(&world).await;
    let source = Proxy::to(&world.source_url).await;
    let sync = world.rowtide(LONG_OVERLAP).source(&source.url).spawn();
    world.source.execute("INSERT INTO items VALUES (1, 'on')").await;
    for table in ["items", "shown"] {
        world.target.wait_count(table, 1).await;
    }

    source.go_down();
    world.source.execute("UPDATE items SET note = 'off'").await;
    world.run("replay --since 2000-01-01").await.succeeds();
    assert_eq!(world.target.value("SELECT items.note, shown.note FROM items, shown").await, "off|off");
    world.source.execute("UPDATE items SET note = 'on'").await;
    source.restore();

    for table in ["items", "shown"] {
        world.wait_equal(table).await;
    }
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn new_changes_overtake_the_look_back_for_a_slow_transaction() {
    let world = World::new().await;
    synced_items(&world, 1).await;
    let sync = world.spawn(&format!("sync {CAPTURE_ONLY} --poll 50ms --max-rows-per-second 2000"));
    let slow = world.begin("UPDATE items SET note = 'slow' WHERE id = 1").await;
    world.source.execute("INSERT INTO items SELECT id, 'meanwhile' FROM generate_series(4, 6000) id").await;
    world.target.wait_count("items", 5_998).await;
    // Once this has arrived, the overlap is past those rows.
    world.source.execute("INSERT INTO items VALUES (3, 'after them')").await;
    world.target.wait_count("items", 5_999).await;
    slow.execute("UPDATE items SET updated_at = clock_timestamp() WHERE id = 1").await;
    outlast_the_lag().await;

    slow.execute("COMMIT").await;
    world.source.execute("INSERT INTO items VALUES (2, 'new')").await;
    world.target.wait_count("items WHERE note IN ('slow', 'new')", 2).await;
    sync.stop().await.succeeds();

    // In the order of their stamps, the slow transaction's row would be read first.
    assert_eq!(
        world.target.lines("SELECT id FROM items WHERE id <= 2 ORDER BY _rowtide_version, id").await,
        ["2", "1"]
    );
    world.assert_equal("items").await;
}

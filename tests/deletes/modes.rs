//! Each way of seeing a delete, and of showing it in the target.

use super::create_delete_log;
use crate::items::{create_items, outlast_the_lag, synced_items};
use crate::support::{World, on_both_targets};

on_both_targets!(
    the_sweep_finds_deleted_keys_of_every_type_and_collation,
    deleted_rows_can_be_marked_and_come_back_unmarked,
);

const IDS: &str = "SELECT id FROM items ORDER BY id";

async fn the_sweep_finds_deleted_keys_of_every_type_and_collation(world: World) {
    // The two servers order these words differently.
    let word = "(ARRAY['e', 'E', 'é', 'e ', '_', 'Z'])[n % 6 + 1] || n / 6";
    let tables = [
        ("numbers", "a bigint", "a", "n * 1000003 - 5000".to_owned()),
        ("uuids", "a uuid", "a", "md5(n::text)::uuid".to_owned()),
        ("words", r#"a text COLLATE "und-x-icu""#, "a", word.to_owned()),
        ("pairs", r#"a int, b text COLLATE "und-x-icu""#, "a, b", format!("n % 2, {word}")),
        ("days", "a date, b numeric(6, 2)", "a, b", "date '2020-01-01' + n / 4, n % 4 / 2.0".to_owned()),
    ];
    for (table, columns, key, values) in &tables {
        let rest = "n int, updated_at timestamptz NOT NULL DEFAULT '2020-01-01'";
        let fill = format!("INSERT INTO {table} SELECT {values}, n FROM generate_series(1, 2100) n");
        world
            .source
            .execute_fitted(&format!("CREATE TABLE {table} ({columns}, {rest}, PRIMARY KEY ({key})); {fill}"))
            .await;
    }
    world.run("sync --once").await.succeeds();

    for (table, ..) in &tables {
        world.source.execute(&format!("DELETE FROM {table} WHERE n IN (1, 2100) OR n % 301 = 0")).await;
    }
    world.run("sync --once --compare-every off").await.succeeds();

    for (table, ..) in &tables {
        world.assert_equal(table).await;
    }
}

#[tokio::test]
async fn the_sweep_is_not_fooled_by_an_equal_count() {
    let world = World::new().await;
    synced_items(&world, 5).await;
    // The new key skips the stamp, so capture does not make the counts differ.
    world.source.execute("UPDATE items SET id = 9 WHERE id = 3").await;
    world.run("sync --once --compare-every off").await.succeeds();
    assert_eq!(world.target.count("items WHERE id = 3").await, 0);
}

#[tokio::test]
async fn soft_deletes_are_seen_by_a_flag_a_time_or_a_condition() {
    let world = World::new().await;
    let tables = [
        ("flagged", "boolean DEFAULT false", "true", "soft_delete = 'gone'"),
        ("timed", "timestamptz", "now()", "soft_delete = 'gone'"),
        ("judged", "text", "'yes'", r#"soft_delete_when = "gone = 'yes'""#),
    ];
    world.config(&tables.map(|(table, .., setting)| format!("[tables.{table}]\n{setting}\n")).concat());
    for (table, kind, gone, _) in tables {
        let create =
            format!("CREATE TABLE {table} (id int PRIMARY KEY, gone {kind}, updated_at timestamptz DEFAULT now())");
        world
            .source
            .execute(&format!("{create}; INSERT INTO {table} VALUES (1, {gone}), (2, DEFAULT), (3, DEFAULT)"))
            .await;
    }
    world.run("sync --once").await.succeeds();
    for (table, _, gone, _) in tables {
        assert_eq!(world.target.lines(&format!("SELECT id FROM {table} ORDER BY id")).await, ["2", "3"]);
        let set = |value, id| format!("UPDATE {table} SET gone = {value}, updated_at = now() WHERE id = {id}");
        world.source.execute(&format!("{}; {}", set("DEFAULT", 1), set(gone, 2))).await;
    }

    world.run("sync --once --compare-every off").await.succeeds();

    for (table, ..) in tables {
        assert_eq!(world.target.lines(&format!("SELECT id FROM {table} ORDER BY id")).await, ["1", "3"]);
    }
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn a_delete_log_shows_late_commits_and_changed_keys_and_is_only_a_hint() {
    let world = World::new().await;
    create_items(&world, 4).await;
    create_delete_log(&world).await;
    let once = async || world.run("sync --once --lag 200ms --compare-every off").await.succeeds().code;
    once().await;
    let slow = world.begin("DELETE FROM items WHERE id = 1").await;
    outlast_the_lag().await;
    world.source.execute("UPDATE items SET id = 5, updated_at = now() WHERE id = 2").await;
    world.source.execute("DELETE FROM items WHERE id = 3; INSERT INTO items VALUES (3, 'back')").await;
    once().await;
    assert_eq!(world.target.lines(IDS).await, ["1", "3", "4", "5"]);

    slow.execute("COMMIT").await;
    once().await;

    world.assert_equal("items").await;
    assert_eq!(world.target.lines("SHOW TABLES LIKE 'items%'").await, ["items"], "the log itself is not synced");
}

#[tokio::test]
async fn a_logged_delete_removes_a_row_whose_version_is_ahead_of_the_clock() {
    let world = World::new().await;
    create_items(&world, 2).await;
    create_delete_log(&world).await;
    world.run("sync --once").await.succeeds();
    world.target.execute("UPDATE items SET _rowtide_version = _rowtide_version + 86400000000").await;

    world.source.execute("DELETE FROM items WHERE id = 1").await;
    world.run("sync --once --compare-every off").await.succeeds();

    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_missing_delete_log_stops_its_table_with_the_way_to_make_it() {
    let world = World::new().await;
    create_items(&world, 1).await;
    world.config("[tables.items]\ndelete_log = 'items_deleted'");
    world.run("sync --once").await.exits_with(3).logs("items_deleted").logs("rowtide schema");
}

#[tokio::test]
async fn with_deletes_off_rows_stay_and_are_no_alarm() {
    let world = World::new().await;
    synced_items(&world, 3).await;
    world.source.execute("DELETE FROM items WHERE id = 2").await;

    world.run("sync --once --deletes off --compare-every 1ms").await.succeeds();
    world.run("verify --repair --deletes off").await.succeeds();

    assert_eq!(world.target.lines(IDS).await, ["1", "2", "3"]);
    world.run("finish --deletes off").await.succeeds().prints("the target keeps 1 row that the source lacks");
}

async fn deleted_rows_can_be_marked_and_come_back_unmarked(world: World) {
    let marks = "SELECT id, note, _rowtide_deleted_at IS NOT NULL FROM items ORDER BY id";
    world.config("[tables.items]\nmark_deleted = true");
    synced_items(&world, 2).await;

    world.source.execute("DELETE FROM items WHERE id = 2").await;
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.lines(marks).await, ["1|first|0", "2|first|1"]);
    world.run("verify").await.succeeds();

    world.source.execute("INSERT INTO items VALUES (2, 'back')").await;
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.lines(marks).await, ["1|first|0", "2|back|0"]);
}

#[tokio::test]
async fn a_table_guarded_by_its_own_column_is_swept_only_when_asked() {
    let world = World::new().await;
    world.config("[tables.items]\nversion_column = 'updated_at'");
    synced_items(&world, 3).await;
    world.source.execute("DELETE FROM items WHERE id = 2").await;

    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.lines(IDS).await, ["1", "2", "3"]);
    world.run("sync --once --deletes sweep").await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn rows_that_rowtide_did_not_write_are_warned_of_when_their_number_changes() {
    const WARNING: &str = "rowtide did not write";
    let world = World::new().await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    world.run("sync --once").await.succeeds();

    world.target.execute("INSERT INTO t (id) VALUES (2)").await;
    world.run("sync --once").await.succeeds().logs(WARNING);
    world.run("sync --once").await.succeeds().never_mentions(WARNING);
    world.target.execute("DELETE FROM t WHERE id = 2").await;
    world.run("sync --once").await.succeeds().never_mentions(WARNING);
}

//! `verify` finds every real difference and no other, and `--repair` mends it.

use std::{cell::Cell, time::Duration};

use fastrand::Rng;
use serde_json::Value;
use tokio::time::sleep;

use crate::items::{create_items, synced_items, versions};
use crate::support::{Outcome, Proxy, World, on_both_targets};

on_both_targets!(
    each_change_planted_in_the_target_is_found_and_repaired,
    the_least_change_of_each_type_is_found,
    tables_that_were_never_synced_are_compared_across_collations_and_left_alone,
    equal_tables_are_compared_inside_their_servers,
);

/// The rows that `verify --json` lists, sorted, each as `different 7 note`.
fn listed(outcome: &Outcome) -> Vec<String> {
    let words = |value: &Value| match value {
        Value::Array(items) => items.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        other => Vec::from_iter(other.as_str().map(str::to_owned)),
    };
    let report = outcome.json();
    let tables = report["tables"].as_array().expect("tables").iter();
    let rows = tables.flat_map(|table| table["rows"].as_array().expect("rows"));
    let mut rows: Vec<_> =
        rows.map(|row| ["problem", "key", "columns"].map(|part| words(&row[part])).concat().join(" ")).collect();
    rows.sort();
    rows
}

async fn assert_found_and_repaired(world: &World, expected: &[&str]) {
    assert_eq!(listed(world.run("verify --json").await.exits_with(3)), expected);
    // It ends by verifying.
    world.run("verify --repair").await.succeeds();
}

async fn each_change_planted_in_the_target_is_found_and_repaired(world: World) {
    let create = "CREATE TABLE orders (id int PRIMARY KEY, at timestamptz, total numeric(20, 8), note text, memo text);
        INSERT INTO orders SELECT n, to_timestamp(n), n / 7.0, 'note ' || n, NULL FROM generate_series(1, 4500) n";
    world.source.execute(create).await;
    world.run("sync --once").await.succeeds();
    world.run("verify").await.succeeds();

    let plants: [(&str, &[&str]); 9] = [
        ("UPDATE orders SET at = at + INTERVAL 1 MICROSECOND WHERE id = 1", &["different 1 at"]),
        ("UPDATE orders SET total = total + 0.00000001 WHERE id = 4000", &["different 4000 total"]),
        ("UPDATE orders SET memo = '' WHERE id = 4001", &["different 4001 memo"]),
        ("UPDATE orders SET note = 'Note 500' WHERE id = 500", &["different 500 note"]),
        ("UPDATE orders SET note = 'note 4500 ' WHERE id = 4500", &["different 4500 note"]),
        (
            "UPDATE orders SET note = CONCAT('note ', 41 - id) WHERE id IN (20, 21)",
            &["different 20 note", "different 21 note"],
        ),
        ("UPDATE orders SET memo = note, note = NULL WHERE id = 30", &["different 30 note memo"]),
        ("DELETE FROM orders WHERE id = 2222", &["missing 2222"]),
        ("UPDATE orders SET id = 9999 WHERE id = 4400", &["extra 9999", "missing 4400"]),
    ];
    for (plant, expected) in plants {
        world.target.execute(plant).await;
        assert_found_and_repaired(&world, expected).await;
    }
    world.assert_equal("orders").await;
}

/// A type, a value, and a value close to it.
const NEAR_VALUES: [(&str, &str, &str); 20] = [
    ("boolean", "'f'", "NULL"),
    ("bigint", "9223372036854775807", "9223372036854775806"),
    ("real", "'1.0000001'", "'1.0000002'"),
    ("float8", "'0.3'", "'0.30000000000000004'"),
    ("numeric", "1.5", "1.500000000000000000000000000001"),
    ("money", "'10.00'", "'10.01'"),
    ("varchar(9)", "'é'", "'e'"),
    ("char(4)", "'a'", "'A'"),
    ("bytea", r"'\x00'", r"'\x0000'"),
    ("uuid", "'00000000-0000-0000-0000-000000000000'", "'00000000-0000-0000-0000-000000000001'"),
    ("date", "'2024-02-29'", "'2024-03-01'"),
    ("time", "'10:00:00'", "'10:00:00.000001'"),
    ("timestamp", "'2024-01-01 00:00:10'", "'2024-01-01 00:00:01'"),
    ("interval", "'1 mon'", "'30 days'"),
    ("json", "'null'", "NULL"),
    ("jsonb", r#"'{"n": 9007199254740992}'"#, r#"'{"n": 9007199254740993}'"#),
    ("text[]", "'{NULL}'", r#"'{"NULL"}'"#),
    ("int[]", "'{1,2}'", "'{2,1}'"),
    ("inet", "'10.0.0.1'", "'10.0.0.1/31'"),
    ("bit(3)", "'001'", "'100'"),
];

async fn the_least_change_of_each_type_is_found(world: World) {
    // A table for each, as one column that differs would send all the others to be compared row by row.
    for (n, (kind, value, _)) in NEAR_VALUES.iter().enumerate() {
        let create = format!("CREATE TABLE t{n} (id int PRIMARY KEY, v {kind})");
        world.source.execute(&format!("{create}; INSERT INTO t{n} VALUES ({n}, {value})")).await;
    }
    world.run("sync --once").await.succeeds();
    world.run("verify").await.succeeds();

    let mut expected = Vec::new();
    for (n, (_, _, near)) in NEAR_VALUES.iter().enumerate() {
        world.source.execute(&format!("UPDATE t{n} SET v = {near}")).await;
        expected.push(format!("different {n} v"));
    }
    expected.sort();

    assert_eq!(listed(world.run("verify --json").await.exits_with(3)), expected);
    world.run("verify --repair").await.succeeds();
    for n in 0..NEAR_VALUES.len() {
        world.assert_equal(&format!("t{n}")).await;
    }
}

async fn write(world: &World, done: &Cell<bool>) {
    let (session, mut random) = (world.source_session().await, Rng::with_seed(7));
    while !done.get() {
        let (table, id) = (["items", "plain"][random.usize(..2)], random.u32(1..=40));
        let sql = match random.u8(..3) {
            0 => format!("DELETE FROM {table} WHERE id = {id}"),
            1 => format!("INSERT INTO {table} VALUES ({id}, 'inserted', now()) ON CONFLICT DO NOTHING"),
            _ => format!("UPDATE {table} SET note = random(), updated_at = now() WHERE id = {id}"),
        };
        session.execute(&sql).await;
        sleep(Duration::from_millis(random.u64(..20))).await;
    }
}

#[tokio::test]
async fn live_writes_raise_no_alarm_and_hide_no_real_difference() {
    let world = World::new().await;
    create_items(&world, 300).await;
    world.source.execute("CREATE TABLE plain (LIKE items INCLUDING ALL); INSERT INTO plain TABLE items").await;
    world.config("[tables.plain]\ncursor = ''");
    world.run("sync --once").await.succeeds();
    let mut sync = world.spawn("sync");
    world.target.wait_count("_rowtide_tables JOIN _rowtide_workers ON owner = id", 2).await;

    let done = Cell::new(false);
    let five_runs = async || {
        for _ in 0..5 {
            world.run("verify").await.succeeds();
        }
    };
    let verify = async {
        // Side by side, as each run mostly waits for the sync.
        tokio::join!(five_runs(), five_runs(), five_runs(), five_runs());
        world.target.execute("UPDATE items SET note = 'planted' WHERE id = 200").await;
        assert_eq!(listed(world.run("verify --json").await.exits_with(3)), ["different 200 note"]);
        world.run("verify --repair").await.succeeds();
        done.set(true);
    };
    tokio::join!(verify, write(&world, &done));

    assert!(sync.is_running());
    world.run("sync --once").await.succeeds();
    world.assert_equal("items").await;
    world.assert_equal("plain").await;
}

async fn tables_that_were_never_synced_are_compared_across_collations_and_left_alone(world: World) {
    let rows = "('a', 1), ('B', 2), ('_c', 3), ('Éd', 4), ('e f', 5), ('Z', 6)";
    let source = r#"CREATE TABLE words (word text COLLATE "C" PRIMARY KEY, n int)"#;
    let target = "CREATE TABLE words (word varchar(20) COLLATE utf8mb4_general_ci PRIMARY KEY, n bigint)";
    world.source.execute(&format!("{source}; INSERT INTO words VALUES {rows}")).await;
    world.target.execute(&format!("{target}; INSERT INTO words VALUES {rows}")).await;
    world.run("verify --max-rows-per-second 20").await.succeeds();

    world.target.execute("UPDATE words SET word = 'b' WHERE n = 2; UPDATE words SET n = 0 WHERE n = 6").await;
    let definition = world.target.value("SHOW CREATE TABLE words").await;

    assert_eq!(listed(world.run("verify --json").await.exits_with(3)), ["different Z n", "extra b", "missing B"]);
    world.run("verify --repair").await.exits_with(2);
    assert_eq!(world.target.lines("SHOW TABLES").await, ["words"]);
    assert_eq!(world.target.value("SHOW CREATE TABLE words").await, definition);
    assert_eq!(world.target.count("words WHERE n = 0").await, 1);
}

async fn equal_tables_are_compared_inside_their_servers(world: World) {
    create_items(&world, 10_000).await;
    world.source.execute("UPDATE items SET note = repeat(md5(id::text), 20)").await;
    world.run("sync --once").await.succeeds();
    let (source, target) = (Proxy::to(&world.source_url).await, Proxy::to(&world.target_url).await);

    world.rowtide("verify").source(&source.url).target(&target.url).run().await.succeeds();

    let (moved, notes) = (source.bytes() + target.bytes(), 10_000 * 20 * 32);
    assert!(moved < notes / 20, "{moved} bytes were moved");
}

#[tokio::test]
async fn a_parked_row_is_reported_as_parked() {
    let world = World::new().await;
    create_items(&world, 3).await;
    world.source.execute("ALTER TABLE items ADD score float8; UPDATE items SET score = 'NaN' WHERE id = 2").await;
    world.run("sync --once").await.exits_with(3);

    let report = world.run("verify --json").await.exits_with(3).json();

    let table = &report["tables"][0];
    assert_eq!([&table["parked"], &table["missing"], &table["different"]], [1, 0, 0], "{report}");
}

#[tokio::test]
async fn repair_replaces_a_version_from_a_clock_that_had_jumped_ahead() {
    let world = World::new().await;
    synced_items(&world, 3).await;
    let ahead = "UPDATE items SET _rowtide_version = _rowtide_version + 86400000000";
    world.target.execute(ahead).await;
    let before = versions(&world, "items").await;
    world.source.execute("UPDATE items SET note = 'second' WHERE id = 1; DELETE FROM items WHERE id = 2").await;

    assert_found_and_repaired(&world, &["different 1 note", "extra 2"]).await;

    world.assert_equal("items").await;
    assert_eq!(versions(&world, "items").await[&3], before[&3], "an equal row is not written");
}

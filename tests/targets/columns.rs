//! Columns that are narrower than the source's, or that the target fills itself.

use crate::support::{Flavor, World, on_both_targets};

on_both_targets!(
    what_an_existing_column_would_alter_is_parked,
    the_target_s_own_columns_are_left_to_it,
    a_warning_anywhere_in_a_long_batch_parks_its_row
);

/// The source's type, the target's, a value that fits, and one that the server would alter or refuse.
const NARROW: &[[&str; 4]] = &[
    ["int", "tinyint", "127", "999"],
    ["int", "int unsigned", "0", "-1"],
    ["int", "year", "2024", "24"],
    ["numeric", "int", "7.00", "7.5"],
    ["numeric", "decimal(6,2)", "1.500", "1.505"],
    ["numeric", "double", "0.1", "9007199254740993"],
    ["float8", "float", "0.5", "0.1"],
    ["float8", "double(6,2)", "1.25", "1.255"],
    ["float8", "decimal(6,2)", "1.25", "1e-7"],
    ["text", "varchar(3)", "ab ", "abc "],
    ["text", "char(3)", "ab", "ab "],
    ["text", "varchar(3) CHARACTER SET latin1", "é", "😀"],
    ["text", "varchar(3) CHARACTER SET utf8mb3", "表", "😀"],
    ["text", "enum('on','off')", "on", "ON"],
    ["text", "set('a','b')", "a,b", "b,a"],
    ["text", "int", "7", "007"],
    ["text", "date", "2020-01-02", "2020-1-2"],
    ["text", "json", "[1]", "[1"],
    ["bytea", "binary(2)", r"\x0100", r"\x01"],
    ["bytea", "varbinary(2)", r"\x01", r"\x010203"],
    ["time", "time", "10:00:00", "10:00:00.5"],
    ["timestamp", "datetime(3)", "2020-01-01 10:00:00.123", "2020-01-01 10:00:00.1235"],
    ["timestamptz", "timestamp NULL", "2020-01-01 10:00:00+02", "1955-01-01 00:00:00Z"],
];

async fn what_an_existing_column_would_alter_is_parked(world: World) {
    let columns = |side: usize| {
        let column = |(n, case): (usize, &[&str; 4])| format!(", c{n} {}", case[side]);
        format!("CREATE TABLE t (id int PRIMARY KEY{})", NARROW.iter().enumerate().map(column).collect::<String>())
    };
    world.source.execute(&columns(0)).await;
    world.target.execute(&columns(1)).await;
    let mut expected = Vec::new();
    // A backfill, then changes.
    for first in [1000, 2000] {
        for (n, [_, _, fitting, unfit]) in NARROW.iter().enumerate() {
            let (good, bad) = (first + n, first + 100 + n);
            world
                .source
                .execute(&format!("INSERT INTO t (id, c{n}) VALUES ({good}, '{fitting}'), ({bad}, '{unfit}')"))
                .await;
            expected.push(format!("{bad}:c{n}"));
        }
        world.run("sync --once").await.exits_with(3);
        world.assert_parked("t", &expected.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }
    world.source.execute("DELETE FROM t WHERE id % 1000 >= 100").await;
    world.run("errors retry").await.succeeds();
    world.run("verify").await.succeeds();
}

async fn the_target_s_own_columns_are_left_to_it(world: World) {
    let source = "CREATE TABLE t (id int PRIMARY KEY, n int, twice int, flag boolean, changed timestamp);
        INSERT INTO t SELECT id, nullif(id, 1), -1, id = 0, '2020-01-01' FROM generate_series(0, 30) id";
    world.source.execute(source).await;
    let target = "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, n int DEFAULT 7, twice int AS (n * 2) STORED,
        flag bit(1), changed timestamp NULL ON UPDATE CURRENT_TIMESTAMP, next int AS (n + 1), \
        note varchar(9) NOT NULL DEFAULT 'none')";
    world.target.execute(target).await;
    world.run("sync --once").await.succeeds();
    world.target.execute("UPDATE t SET note = 'mine', changed = changed WHERE id = 2").await;
    world.source.execute("UPDATE t SET n = 5 WHERE id = 2; INSERT INTO t VALUES (-1)").await;
    world.run("sync --once").await.succeeds();

    let rows = world
        .target
        .lines("SELECT id, n, twice, flag + 0, YEAR(changed), next, note FROM t WHERE id < 3 ORDER BY id")
        .await;
    let expected = [
        "-1|NULL|NULL|NULL|NULL|NULL|none",
        "0|0|0|1|2020|1|none",
        "1|NULL|NULL|0|2020|NULL|none",
        "2|5|10|0|2020|6|mine",
    ];
    assert_eq!(rows, expected);
    world.run("verify").await.succeeds();
}

async fn a_warning_anywhere_in_a_long_batch_parks_its_row(world: World) {
    let source = "CREATE TABLE t (id int PRIMARY KEY, amount numeric(6, 2), note text);
        INSERT INTO t SELECT n, CASE n WHEN 5 THEN 1.25 ELSE 1 END, repeat('x', 200) FROM generate_series(1, 900) n";
    world.source.execute(source).await;
    // The server only warns that it rounds this column.
    let target =
        "CREATE TABLE t (id int PRIMARY KEY, amount decimal(6, 2), note text, whole decimal(4) AS (amount) STORED)";
    world.target.execute(target).await;

    let synced = world.run("sync --once --json").await.exits_with(3).json();

    assert_eq!(synced["tables"][0]["written"], 899);
    assert_eq!(world.parked("t").await.iter().map(|row| &row.key).collect::<Vec<_>>(), ["5"]);
    assert_eq!(world.target.count("t").await, 899);
}

#[tokio::test]
async fn a_composite_that_the_target_defines_otherwise_alters_no_value() {
    let world = World::on(Flavor::Postgres).await;
    let source = "CREATE TYPE span AS (low numeric, high numeric);
        CREATE TABLE t (id int PRIMARY KEY, one span, many span[]);
        INSERT INTO t VALUES (1, '(1.5,2.5)', NULL), (2, '(1.25,2.5)', NULL), (3, NULL, ARRAY['(1.25,2.5)'::span])";
    world.source.execute(source).await;
    world.target.execute("CREATE TYPE span AS (low numeric(5,1), high numeric)").await;

    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["2:one", "3:many"]).await;
    assert_eq!(world.target.lines("SELECT id FROM t").await, ["1"]);

    let swap = "ALTER TYPE span RENAME ATTRIBUTE low TO aside; ALTER TYPE span RENAME ATTRIBUTE high TO low;
        ALTER TYPE span RENAME ATTRIBUTE aside TO high";
    world.source.execute(&format!("DELETE FROM t WHERE id > 1; {swap}")).await;
    for command in ["check", "verify"] {
        world.run(command).await.exits_with(3).prints("in another order");
    }
    world.run("sync --once").await.exits_with(3).logs("in another order");

    world.target.execute(swap).await;
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.value("SELECT (one).high FROM t").await, "1.5");
}

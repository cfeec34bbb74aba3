//! Types, and values that the server would alter without a word.

use super::{types_of, world_with};
use crate::masks::{CLEAR, KEY, hmac};
use crate::support::{Flavor, World};

#[tokio::test]
async fn types_are_those_that_an_analyst_expects_and_the_server_digests_them_as_the_source_does() {
    let world = world_with(
        r"CREATE TYPE mood AS ENUM ('sad', 'ok');
        CREATE TABLE t (id bigint PRIMARY KEY, small smallint NOT NULL, flag bool NOT NULL, price numeric(12,2), any_number numeric,
            ratio float8, day date NOT NULL, at timestamptz, local timestamp(0), who uuid, tags text[] NOT NULL, counts int[] NOT NULL,
            note varchar(9) NOT NULL, doc jsonb, raw bytea, mood mood, clock time);
        INSERT INTO t SELECT n - 1500, -n, n % 2 = 0, n / 4.0, n * 1.50, n / 8.0, date '1899-12-25' + n * 40 + 10, to_timestamp(n * 1e5 + n / 8.0),
            timestamp '2025-03-30 02:30' + n * interval '10 s', md5(n::text)::uuid, ARRAY['é/' || n, NULL], ARRAY[n, -n], 'a,' || n,
            jsonb_build_object('a', NULL, 'n', n), int4send(n), 'ok', time '10:00' + n * interval '0.5 s'
        FROM generate_series(1, 3000) n;
        INSERT INTO t (id, small, flag, day, tags, counts, note) VALUES (5000, 0, false, '1970-01-01', '{}', '{}', '')",
    )
    .await;

    world.run("sync --once").await.succeeds();

    world.assert_equal("t").await;
    let expected = [
        "id Int64",
        "small Int16",
        "flag Bool",
        "price Nullable(Decimal(12, 2))",
        "any_number Nullable(Decimal(76, 30))",
        "ratio Nullable(Float64)",
        "day Date32",
        "at Nullable(DateTime64(6, 'UTC'))",
        "local Nullable(DateTime64(6, 'UTC'))",
        "who Nullable(UUID)",
        "tags Array(Nullable(String))",
        "counts Array(Nullable(Int32))",
        "note String",
        "doc Nullable(String)",
        "raw Nullable(String)",
        "mood LowCardinality(Nullable(String))",
        "clock Nullable(String)",
    ];
    assert_eq!(types_of(&world, "t").await, expected);
    let proxy = crate::support::Proxy::to(&world.target_url).await;
    world.rowtide("verify").target(&proxy.url).run().await.succeeds();
    assert!(proxy.bytes() < 100_000, "the rows were fetched, in {} bytes", proxy.bytes());

    for (id, change) in ["note = ''", "doc = ''", "tags = ['é/1503']", "at = at + INTERVAL 1 MICROSECOND", "raw = NULL"]
        .iter()
        .enumerate()
    {
        world.target.execute(&format!("ALTER TABLE t UPDATE {change} WHERE id = {}", id + 1)).await;
    }
    assert_eq!(world.run("verify --json").await.exits_with(3).json()["tables"][0]["different"], 5);
    world.run("verify --repair").await.succeeds();
    world.assert_equal("t").await;
}

/// A source type, the target's, a value that fits, and one that the server would alter.
const NARROW: [[&str; 4]; 13] = [
    ["int", "UInt8", "255", "300"],
    ["int", "UInt64", "0", "-1"],
    ["numeric(10,3)", "Decimal(10,2)", "1.230", "1.239"],
    ["numeric", "Decimal(4,2)", "-99.99", "'NaN'"],
    ["float8", "Float32", "0.5", "0.1"],
    ["date", "Date", "'2149-06-06'", "'2200-01-01'"],
    ["date", "Date32", "'1900-01-01'", "'infinity'"],
    ["timestamptz", "DateTime('UTC')", "'2106-01-01'", "'2020-01-01 00:00:00.5'"],
    ["timestamptz", "DateTime64(9, 'UTC')", "'2262-01-01 00:00:00.000001'", "'2263-01-01'"],
    ["text", "Enum8('it''s' = -1, 'b' = 2)", "'it''s'", "'c'"],
    ["text", "FixedString(2)", "'é'", "'a'"],
    ["text", "Int32", "'7'", "'007'"],
    ["int[] NOT NULL DEFAULT '{}'", "Array(Int8)", "'{-128}'", "'{1,NULL}'"],
];

#[tokio::test]
async fn a_value_that_the_server_would_alter_is_parked() {
    let columns: String = NARROW.iter().enumerate().map(|(n, [source, ..])| format!(", c{n} {source}")).collect();
    let world = world_with(&format!("CREATE TABLE t (id int PRIMARY KEY{columns})")).await;
    let mut config = "[tables.t.column]\n".to_owned();
    for (n, [_, target, fits, altered]) in NARROW.iter().enumerate() {
        config += &format!("c{n}.type = \"{target}\"\n");
        world.source.execute(&format!("INSERT INTO t (id, c{n}) VALUES ({n}, {fits}), ({}, {altered})", 100 + n)).await;
    }
    world.config(&config);

    world.run("sync --once").await.exits_with(3);

    let parked: Vec<_> = (0..NARROW.len()).map(|n| format!("{}:c{n}", 100 + n)).collect();
    world.assert_parked("t", &parked.iter().map(String::as_str).collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn arrays_are_exact_or_parked_and_rules_apply_to_what_does_not_fit() {
    let world = world_with(
        "CREATE TABLE t (id int PRIMARY KEY, list int[], grid int[] NOT NULL DEFAULT '{}', day date, n int, zero float8);
         INSERT INTO t (id, list) VALUES (1, NULL), (2, '{{1},{2}}'), (3, '[0:0]={1}');
         INSERT INTO t VALUES (4, '{1}', '{{1,2},{3,NULL}}', '-infinity', 300, '-0'), (5, '{}', '{1}', NULL, NULL, NULL)",
    )
    .await;
    let columns = "[tables.t.column]\ngrid.type = 'Array(Array(Nullable(Int32)))'
        day = { type = 'Date', misfit = 'clamp' }\nn = { type = 'UInt8', misfit = 'null' }";
    world.config(columns);
    world.run("check").await.succeeds().prints_wrapped("a row is parked if it holds NULL, or an array");

    world.run("sync --once").await.exits_with(3);

    let parked: Vec<_> = world.parked("t").await.iter().map(|row| format!("{}:{}", row.key, row.column)).collect();
    assert_eq!(parked, ["1:list", "2:list", "3:list", "5:grid"]);
    let rows = "SELECT id, list, grid, day, n, zero FROM t ORDER BY id";
    assert_eq!(world.target.lines(rows).await, ["4|[1]|[[1,2],[3,NULL]]|1970-01-01|NULL|-0"]);
    world.source.execute("DELETE FROM t WHERE id IN (2, 3, 5)").await;
    world.config(&format!("{columns}\nlist.misfit = 'clamp'"));
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.lines(rows).await[0], "1|[]|[]|NULL|NULL|NULL");
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn keys_and_names_of_every_sort_keep_rows_apart() {
    const TABLE: &str = r"it's `a`\ table";
    let world = world_with(&format!(
        r#"CREATE TABLE "{TABLE}" ("a`b\" text, "A.b" uuid, "at" timestamp, "?" numeric, raw bytea, f float8, day date, flag bool, n int,
               PRIMARY KEY ("a`b\", "A.b", "at", "?", raw, f, day, flag));
           INSERT INTO "{TABLE}" SELECT t, md5(n::text)::uuid, timestamp '1969-12-31' + n * interval '0.1 s', n / 8.0, int4send(-n), n / 10.0,
               '1950-01-01', n % 2 = 0, n FROM unnest(ARRAY['a', 'A', 'a ', '', chr(39), '\']) t, generate_series(1, 20) n;
           CREATE TABLE pairs (a smallint, at timestamptz, n int, PRIMARY KEY (a, at));
           INSERT INTO pairs SELECT n % 7 - 3, to_timestamp(n / 4.0 - 99), n FROM generate_series(1, 3000) n"#
    ))
    .await;
    world.run("sync --once").await.succeeds();
    world
        .source
        .execute(&format!(r#"DELETE FROM "{TABLE}" WHERE n % 3 = 0; DELETE FROM pairs WHERE n % 500 = 0"#))
        .await;
    world.source.execute(&format!(r#"UPDATE "{TABLE}" SET n = -n WHERE "a`b\" = 'a'"#)).await;

    world.run("sync --once --batch-rows 50").await.succeeds();

    world.assert_equal(TABLE).await;
    world.assert_equal("pairs").await;
    world.run("verify --batch-rows 50").await.succeeds();
}

#[tokio::test]
async fn casts_give_mysql_s_flags_and_zero_dates_a_type() {
    let world = World::between(Flavor::MySql, Flavor::ClickHouse).await;
    let sql = "SET sql_mode = ''; CREATE TABLE t (id bigint unsigned PRIMARY KEY, flag tinyint(1) NOT NULL, day date NOT NULL);
        INSERT INTO t VALUES (18446744073709551615, 1, '0000-00-00'), (2, 7, '2020-01-01'), (3, 0, '2020-06-00')";
    world.source.execute(sql).await;

    world.run("sync --once --casts pgloader").await.exits_with(3);

    assert_eq!(types_of(&world, "t").await, ["id UInt64", "flag Bool", "day Nullable(Date32)"]);
    assert_eq!(world.target.lines("SELECT id, flag, day FROM t").await, ["18446744073709551615|true|NULL"]);
}

#[tokio::test]
async fn a_later_mask_replaces_clear_values_and_purge_erases_the_versions_that_final_hides() {
    let world = world_with(
        "CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL, pin int, ssn text);
         INSERT INTO users VALUES (1, 'private-a', 4711, 'private-1'), (2, 'private-b', NULL, NULL)",
    )
    .await;
    world.run("sync --once").await.succeeds();
    let masks = "[tables.users]\nexclude_columns = ['ssn']\ncolumn.name.mask = 'hash'\ncolumn.pin.mask = 'redact'";
    world.config(&format!("mask_key = '{KEY}'\n{masks}"));

    world.run("sync --once").await.succeeds();

    let first = world.target.value("SELECT name, pin, ssn FROM users_current WHERE id = 1").await;
    assert_eq!(first, format!("{}|[redacted]|NULL", hmac(KEY, "private-a")));
    world.run("purge --yes").await.succeeds();
    assert!(!world.target.dump().await.contains(CLEAR));
    world.run("verify").await.succeeds();
}

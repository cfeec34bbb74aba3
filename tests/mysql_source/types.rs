//! Every type, at its limits.

use super::into_every_target;
use crate::support::{Flavor, World, from_both_mysql_sources, on_pairs};

into_every_target!(
    every_type_arrives_exactly,
    labels_that_the_catalog_cannot_print_arrive,
    a_byte_that_is_no_character_parks_its_row
);
from_both_mysql_sources!(awkward_values_keep_their_meaning, what_postgres_cannot_hold_is_parked_or_nulled_by_rule);
on_pairs!(mariadb_s_own_types_arrive, postgres: MariaDb -> Postgres, mysql: MariaDb -> MySql, mariadb: MariaDb -> MariaDb);
on_pairs!(a_blank_enum_is_parked_until_its_column_is_text, mysql: MySql -> MySql);
on_pairs!(zero_dates_are_kept, mysql_to_mariadb: MySql -> MariaDb, mariadb_to_mysql: MariaDb -> MySql);

/// A type, what it becomes in PostgreSQL, and values.
#[rustfmt::skip]
const TYPES: &[(&str, &str, &[&str])] = &[
    ("tinyint", "smallint", &["-128", "127"]),
    ("tinyint(1)", "smallint", &["7", "0"]),
    ("tinyint unsigned", "smallint", &["255"]),
    ("smallint", "smallint", &["-32768"]),
    ("smallint unsigned", "integer", &["65535"]),
    ("mediumint", "integer", &["-8388608"]),
    ("mediumint unsigned", "integer", &["16777215"]),
    ("int", "integer", &["-2147483648"]),
    ("int unsigned", "bigint", &["4294967295"]),
    ("int(8) zerofill", "bigint", &["42", "0"]),
    ("bigint", "bigint", &["-9223372036854775808", "9223372036854775807"]),
    ("bigint unsigned", "numeric(20,0)", &["18446744073709551615"]),
    ("decimal(65,30)", "numeric(65,30)", &["-99999999999999999999999999999999999.999999999999999999999999999999"]),
    ("decimal(5,5)", "numeric(5,5)", &["0.00001", "0"]),
    ("decimal(6,2) zerofill", "numeric(6,2)", &["0.5"]),
    ("float", "real", &["1.0000001", "3.4028234e38", "1e-45", "16777216"]),
    ("float(7,2)", "real", &["0.1", "12345.67"]),
    ("double", "double precision", &["0.30000000000000004e0", "1.7976931348623157e308", "5e-324", "1e23"]),
    ("double(10,3)", "double precision", &["0.1", "-1234567.891"]),
    ("bit(1)", "bit(1)", &["1", "0"]),
    ("bit(10)", "bit(10)", &["b'0000100111'", "0"]),
    ("bit(64)", "bit(64)", &["18446744073709551615", "9223372036854775808"]),
    ("year", "smallint", &["1901", "2155", "0"]),
    ("date", "date", &["'0001-01-01'", "'9999-12-31'", "'1582-10-10'"]),
    ("time", "interval", &["'838:59:59'", "'-838:59:59'", "'00:00:00'"]),
    ("time(6)", "interval", &["'-00:00:00.000001'", "'100:00:00.5'"]),
    ("datetime", "timestamp(0) without time zone", &["'1000-01-01 00:00:00'", "'2025-03-30 02:30:00'"]),
    ("datetime(6)", "timestamp(6) without time zone", &["'9999-12-31 23:59:59.999999'", "'2020-01-01 00:00:10'"]),
    ("timestamp(3) NULL", "timestamp(3) with time zone", &["'1970-01-01 00:00:01'", "'2038-01-19 03:14:07.499'"]),
    ("char(4)", "character varying(4)", &["'ab  '", "''"]),
    ("char(0)", "text", &["''"]),
    ("varchar(12) CHARACTER SET utf8mb4", "character varying(12)", &["'é🌊 '", r"'\\N'", r"'a\t\r\n''\\'", "'NULL'"]),
    ("varchar(4) CHARACTER SET latin1", "character varying(4)", &["'€äÿß'", "x'81'"]),
    ("varchar(4) CHARACTER SET utf16", "character varying(4)", &["'a🌊'"]),
    ("varchar(4) CHARACTER SET sjis", "character varying(4)", &["'表ソ'"]),
    ("varchar(4) CHARACTER SET utf8mb3", "character varying(4)", &["'潮'"]),
    ("tinytext CHARACTER SET cp1251", "text", &["repeat('я', 255)"]),
    ("text CHARACTER SET gbk", "text", &["'潮汐'"]),
    ("mediumtext", "text", &["repeat('x', 70000)"]),
    ("longtext", "text", &["' '"]),
    ("binary(4)", "bytea", &["x'00ff'", "x'20202020'"]),
    ("varbinary(8)", "bytea", &["x'5c4e'", "x'27000a095cff'", "''"]),
    ("tinyblob", "bytea", &["x'c328'"]),
    ("longblob", "bytea", &["repeat(x'ff00', 40000)"]),
    ("enum('2','1','it''s','é','')", "text", &["'1'", "'it''s'", "'é'", "''"]),
    ("enum('a','A') COLLATE latin1_bin", "text", &["'A'", "'a'"]),
    ("set('b','a','4')", "text", &["'a,b'", "''", "'4'"]),
    ("json", "json", &[r#"'{"b": [1.5, 9007199254740993], "a": "é\\n"}'"#, "'null'", "'1e100'", r#"'"x"'"#]),
    ("geometry", "bytea", &["ST_GeomFromText('LINESTRING(0 0,1.5 2)')", "ST_GeomFromText('POINT(1 2)', 4326)"]),
    ("point", "bytea", &["POINT(0.1, -2)"]),
    ("multipolygon", "bytea", &["ST_GeomFromText('MULTIPOLYGON(((0 0,1 0,1 1,0 0)))')"]),
    ("geometrycollection", "bytea", &["ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 1))')"]),
    ("int AS (id * 2) VIRTUAL", "integer", &[]),
];

async fn every_type_arrives_exactly(world: World) {
    let columns: Vec<_> = TYPES.iter().enumerate().map(|(n, (declared, ..))| format!("c{n} {declared}")).collect();
    world.source.execute(&format!("CREATE TABLE t (id int PRIMARY KEY, {})", columns.join(", "))).await;
    let insert = async |first_id: usize| {
        for row in 0..5 {
            let values: Vec<_> = TYPES.iter().map(|(.., values)| *values.get(row).unwrap_or(&"DEFAULT")).collect();
            world.source.execute(&format!("INSERT INTO t VALUES ({}, {})", first_id + row, values.join(", "))).await;
        }
    };

    // The backfill and later changes are written by different statements.
    for first_id in [0, 10] {
        insert(first_id).await;
        world.run("sync --once").await.succeeds();
        world.assert_equal("t").await;
    }

    world.run("verify").await.succeeds();
    if world.flavor == Flavor::Postgres {
        let sql = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute
                   WHERE attrelid = 't'::regclass AND attname ~ '^c[0-9]' ORDER BY attnum";
        let json = if world.source.is_mariadb().await { "json" } else { "jsonb" };
        let expected: Vec<_> = TYPES.iter().map(|(_, expected, _)| expected.replace("json", json)).collect();
        assert_eq!(world.target.lines(sql).await, expected);
    } else if world.flavor == world.source_flavor {
        let sql = "SELECT column_type, collation_name FROM information_schema.columns
                   WHERE table_schema = DATABASE() AND table_name = 't' AND column_name LIKE 'c%'
                   ORDER BY ordinal_position";
        assert_eq!(world.target.lines(sql).await, world.source.lines(sql).await);
    }
}

async fn labels_that_the_catalog_cannot_print_arrive(world: World) {
    let sql = "CREATE TABLE t (id enum('🌊','🐟') PRIMARY KEY, tags set('a','🌊')) COLLATE utf8mb4_bin;
               INSERT INTO t VALUES ('🌊', 'a,🌊'), ('🐟', '')";
    world.source.execute(sql).await;

    world.run("sync --once --batch-rows 1").await.succeeds();

    world.assert_equal("t").await;
}

async fn a_byte_that_is_no_character_parks_its_row(world: World) {
    let sql = "CREATE TABLE t (id int PRIMARY KEY, words varchar(9) CHARACTER SET cp1251);
               INSERT INTO t VALUES (1, 'я?'), (2, _cp1251 x'6198'), (3, NULL)";
    world.source.execute(sql).await;

    world.run("sync --once").await.exits_with(3).logs("words");

    assert_eq!(world.target.lines("SELECT id, words FROM t ORDER BY id").await, ["1|я?", "3|NULL"]);
    world.source.execute("UPDATE t SET words = 'a' WHERE id = 2").await;
    world.run("errors retry").await.succeeds();
    world.assert_equal("t").await;
    world.run("verify").await.succeeds();
}

async fn awkward_values_keep_their_meaning(world: World) {
    let sql = "SET sql_mode = '';
        CREATE TABLE t (id int PRIMARY KEY, flag tinyint(1), bits bit(10), span time, choice enum('a'), \
        n int DEFAULT 5);
        INSERT INTO t VALUES (1, 7, b'0000100111', '100:00:00', 'no such', NULL), (2, 0, 0, '-01:02:03', 'a', 1)";
    world.source.execute(sql).await;

    world.run("sync --once").await.succeeds();

    let rows =
        world.target.lines("SELECT flag, bits, extract(epoch FROM span)::int, choice, n FROM t ORDER BY id").await;
    assert_eq!(rows, ["7|0000100111|360000||NULL", "0|0000000000|-3723|a|1"]);
}

const ZERO_DATES: &str = r"SET sql_mode = 'ALLOW_INVALID_DATES';
    CREATE TABLE t (id int PRIMARY KEY, day date, at datetime NOT NULL, words text, updated_at timestamp NULL, INDEX (updated_at));
    INSERT INTO t VALUES
        (1, '2021-06-01', '2021-06-01', 'fine', '2021-06-01'),
        (2, '0000-00-00', '2021-06-01', 'fine', '2021-06-01'),
        (3, '2021-06-00', '2021-06-01', 'fine', '2021-06-01'),
        (4, '2021-02-30', '2021-06-01', 'fine', '2021-06-01'),
        (5, '2021-06-01', '0000-00-00', 'fine', '2021-06-01'),
        (6, '2021-06-01', '2021-06-01', 'a\0b', '2021-06-01'),
        (7, '2021-06-01', '2021-06-01', 'fine', '0000-00-00')";

async fn what_postgres_cannot_hold_is_parked_or_nulled_by_rule(world: World) {
    world.source.execute(ZERO_DATES).await;

    world.run("sync --once").await.exits_with(3);

    assert_eq!(world.target.lines("SELECT id FROM t").await, ["1"]);
    world.run("errors list").await.succeeds().prints("day").prints("words").prints("updated_at");

    let rule = |column| format!("[tables.t.column.{column}]\nmisfit = \"null\"\n");
    world.config(&["day", "at", "words", "updated_at"].map(rule).concat());
    world.run("sync --once").await.succeeds();

    let nulls = "SELECT concat(id, day IS NULL, at IS NULL, words IS NULL, updated_at IS NULL) FROM t ORDER BY id";
    assert_eq!(world.target.lines(nulls).await, ["1ffff", "2tfff", "3tfff", "4tfff", "5ftff", "6fftf", "7ffft"]);
    world.run("verify").await.succeeds();
}

async fn zero_dates_are_kept(world: World) {
    world.source.execute(ZERO_DATES).await;

    world.run("sync --once").await.succeeds();

    world.assert_equal("t").await;
    world.run("verify").await.succeeds();
}

async fn a_blank_enum_is_parked_until_its_column_is_text(world: World) {
    let sql = "SET sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY, choice enum('a')); INSERT INTO t VALUES (1, 'b')";
    world.source.execute(sql).await;
    world.run("sync --once").await.exits_with(3).logs("choice");

    world.target.execute("ALTER TABLE t MODIFY choice varchar(9)").await;
    world.run("errors retry").await.succeeds();

    world.assert_equal("t").await;
}

async fn mariadb_s_own_types_arrive(world: World) {
    let sql = "CREATE TABLE t (id uuid PRIMARY KEY, four inet4, six inet6, hidden int INVISIBLE DEFAULT 3,
                               packed text COMPRESSED) WITH SYSTEM VERSIONING;
        INSERT INTO t VALUES ('123e4567-e89b-12d3-a456-426655440000', '10.0.0.1', '2001:db8::1', repeat('x', 999)),
                             ('023e4567-e89b-12d3-a456-526655440000', NULL, '::ffff:1.2.3.4', '');
        CREATE SEQUENCE numbers";
    world.source.execute(sql).await;
    world.run("sync --once --batch-rows 1").await.succeeds().never_mentions("numbers");
    world.assert_equal("t").await;

    world.source.execute("DELETE FROM t WHERE four IS NULL; UPDATE t SET six = '::1'").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
}

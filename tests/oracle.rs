//! The other tests are only as good as the oracle, so here both sides are filled by hand.

use crate::support::{Difference, World, on_both_targets};

on_both_targets!(each_type_is_compared_by_meaning, missing_and_extra_things_are_named);

/// A PostgreSQL type and value, the MySQL type, the value that equals it, and near misses.
type Case = (&'static str, &'static str, &'static str, &'static str, &'static [&'static str]);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("boolean", "true", "BOOLEAN", "1", &["0", "2"]),
    ("smallint", "0", "SMALLINT", "0", &["1"]),
    ("integer", "100", "INT", "100", &["10", "-100", "1000"]),
    ("bigint", "9007199254740993", "BIGINT", "9007199254740993", &["9007199254740992"]),
    ("real", "1.0000001", "FLOAT", "1.0000001", &["1", "1.0000002"]),
    ("float8", "0.30000000000000004", "DOUBLE", "0.30000000000000004e0", &["0.3"]),
    ("float8", "1e23", "DOUBLE", "1e23", &["1.0000000000000001e23"]),
    ("numeric", "12.50", "DECIMAL(65,30)", "12.5", &["125", "12.500000000000000000000000000001"]),
    ("numeric", "'NaN'", "LONGTEXT", "'NaN'", &["'0'"]),
    ("money", "-1234.5", "DECIMAL(19,2)", "-1234.50", &["1234.50", "-1234.51"]),
    ("char(4)", "'ab'", "VARCHAR(4)", "'ab  '", &["'ab'"]),
    ("text", "'é🌊'", "LONGTEXT", "'é🌊'", &["'É🌊'", "'e🌊'", "'é?'", "'é🌊 '"]),
    ("text", "''", "LONGTEXT", "''", &["' '"]),
    ("text", "'1.0'", "LONGTEXT", "'1.0'", &["'1'"]),
    ("text", "NULL", "LONGTEXT", "NULL", &["''", "'NULL'"]),
    ("bytea", r"'\x00ff'", "LONGBLOB", "x'00ff'", &["x'00fe'", "x'00ff00'", r"'\\x00ff'"]),
    ("uuid", "'A0EEBC999C0B4EF8BB6D6BB9BD380A11'", "CHAR(36)", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'",
        &["'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'"]),
    ("date", "'1955-11-10'", "DATE", "'1955-11-10'", &["'1955-11-01'"]),
    ("time", "'24:00:00'", "TIME(6)", "'24:00:00'", &["'00:00:00'", "'24:00:00.000001'"]),
    ("timestamp", "'2040-01-01 00:00:10'", "DATETIME(6)", "'2040-01-01 00:00:10'", &["'2040-01-01 00:00:01'"]),
    ("timestamptz", "'2025-06-01 12:00:00.5+02'", "DATETIME(6)", "'2025-06-01 10:00:00.5'",
        &["'2025-06-01 12:00:00.5'", "'2025-06-01 10:00:00.500001'"]),
    ("jsonb", r#"'{"b": [1.50, 1e2], "aa": "é"}'"#, "JSON", r#"'{"aa":"\\u00e9","b":[1.5,100]}'"#,
        &[r#"'{"aa":"é","b":[100,1.5]}'"#, r#"'{"aa":"é","b":["1.5",100]}'"#, r#"'{"aa":"é","b":[1.5,100],"c":null}'"#]),
    ("json", "' 9007199254740993 '", "JSON", "'9007199254740993'", &["'9007199254740992'"]),
    ("jsonb", "'[0.12345678901234567890123]'", "LONGTEXT", "'[0.12345678901234567890123]'", &["'[0.12345678901234568]'"]),
    ("jsonb", "'null'", "JSON", "'null'", &[r#"'"null"'"#]),
    ("text[]", r#"ARRAY['x,y', NULL, 'NULL', '', '"\}', '1']"#, "JSON", r#"'["x,y", null, "NULL", "", "\\"\\\\}", "1"]'"#,
        &[r#"'["x,y", null, null, "", "\\"\\\\}", "1"]'"#, r#"'["x,y", null, "NULL", "", "\\"\\\\}", 1]'"#]),
    ("integer[]", "'{{1,2},{3,NULL}}'", "JSON", "'[[1,2],[3,null]]'", &["'[1,2,3,null]'"]),
    ("integer[]", "'{}'", "JSON", "'[]'", &["'{}'", "'[null]'"]),
    ("numeric[]", "'[0:0]={1.10}'", "JSON", "'[1.1]'", &[r#"'["1.10"]'"#]),
    ("float8[]", "'{1e23,0.1}'", "JSON", "'[1e23,0.1]'", &["'[1e23,0.10000000000000002]'"]),
    ("boolean[]", "'{t,f}'", "JSON", "'[true,false]'", &["'[1,0]'"]),
    ("jsonb[]", r#"ARRAY['{"a": [1]}'::jsonb]"#, "JSON", r#"'[{"a":[1]}]'"#, &[r#"'["{\\"a\\": [1]}"]'"#]),
    ("timestamptz[]", "'{2025-06-01 12:00+02}'", "JSON", r#"'["2025-06-01 10:00:00+00"]'"#, &[r#"'["2025-06-01 10:00:00"]'"#]),
    ("bytea[]", r"ARRAY['\x01'::bytea]", "JSON", r#"'["\\\\x01"]'"#, &[r#"'["01"]'"#]),
    ("box[]", "'{(1,1),(0,0);(2,2),(0,0)}'", "JSON", r#"'["(1,1),(0,0)","(2,2),(0,0)"]'"#, &[r#"'["(1,1),(0,0)"]'"#]),
    ("price", "1.50", "DECIMAL(65,30)", "1.5", &["1.51"]),
    ("price[]", "'{1.50}'", "JSON", "'[1.5]'", &[r#"'["1.50"]'"#]),
    ("mood", "'calm'", "LONGTEXT", "'calm'", &["'Calm'"]),
    ("interval", "'1 month'", "LONGTEXT", "'1 mon'", &["'30 days'", "'P1M'"]),
    ("inet", "'192.0.2.1'", "LONGTEXT", "'192.0.2.1'", &["'192.0.2.1/32'"]),
];

async fn each_type_is_compared_by_meaning(world: World) {
    let set_up = "CREATE DOMAIN amount AS numeric; CREATE DOMAIN price AS amount; CREATE TYPE mood AS ENUM ('calm');
        SET TimeZone = 'Asia/Tokyo'; SET IntervalStyle = iso_8601; SET bytea_output = escape; SET DateStyle = German";
    world.source.execute(set_up).await;

    for (number, &(source_type, value, target_type, equal, near_misses)) in CASES.iter().enumerate() {
        let table = format!("t{number}");
        let source = format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, v {source_type}); INSERT INTO {table} VALUES (10, {value})"
        );
        let target = format!(
            "CREATE TABLE {table} (v {target_type}, id INT, _rowtide_version BIGINT DEFAULT 7) CHARSET utf8mb4;
             INSERT INTO {table} (id, v) VALUES (10, {equal})"
        );
        world.source.execute(&source).await;
        world.target.execute(&target).await;
        assert_eq!(world.differences(&table).await, [], "{source_type} {value} against {equal}");

        for wrong in near_misses.iter().chain((equal != "NULL").then_some(&"NULL")) {
            world.target.execute(&format!("UPDATE {table} SET v = {wrong}")).await;
            let found = world.differences(&table).await;
            assert!(
                matches!(found.as_slice(), [Difference::Value { key, column, .. }] if key == "10" && column == "v"),
                "{source_type} {value} against {wrong}: {found:?}"
            );
        }
    }
}

async fn missing_and_extra_things_are_named(world: World) {
    let source = r#"CREATE TABLE "Odd 'name" (a int, b text, "v`" int, PRIMARY KEY (a, b));
        INSERT INTO "Odd 'name" VALUES (1, 'k', 0), (2, 'k', 0), (3, 'k', 0)"#;
    world.source.execute(source).await;
    let differences = async || world.differences("Odd 'name").await;
    assert_eq!(differences().await, [Difference::NoTable]);

    world.target.execute("CREATE TABLE `Odd 'name` (a INT, b TEXT)").await;
    assert_eq!(differences().await, [Difference::NoColumn("v`".into())]);

    let target = "ALTER TABLE `Odd 'name` ADD `v``` INT;
        INSERT INTO `Odd 'name` VALUES (3, 'k', 0), (3, 'k', 0), (2, 'K', 0), (1, 'k', 0)";
    world.target.execute(target).await;
    let expected = [
        Difference::Extra { key: "2|K".into() },
        Difference::Missing { key: "2|k".into() },
        Difference::Extra { key: "3|k".into() },
    ];
    assert_eq!(differences().await, expected);
}

#[tokio::test]
#[should_panic(expected = "t has 1 differences")]
async fn a_duplicate_missing_from_a_keyless_table_fails_the_assertion() {
    let world = World::new().await;
    world.source.execute("CREATE TABLE t (v int); INSERT INTO t VALUES (1), (1), (2)").await;
    world.target.execute("CREATE TABLE t (v int); INSERT INTO t VALUES (2), (1)").await;
    world.assert_equal("t").await;
}

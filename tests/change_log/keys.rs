//! Every type of key that is read from a log. A key that the log spelt otherwise than a SELECT would lose its change.

use super::{Source, by_hints, logged_tables};
use crate::support::Flavor;

/// A type, and values of it. The first two are also used for a change of key.
type Case = (&'static str, &'static [&'static str]);

pub const POSTGRES: &[Case] = &[
    ("boolean", &["true", "false"]),
    ("smallint", &["-32768", "32767", "0"]),
    ("int", &["-2147483648", "2147483647"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807"]),
    ("numeric", &["1.500", "-0.000001", "100", "0", "'NaN'"]),
    ("numeric(9,3)", &["1.5", "-100"]),
    (
        "text",
        &[
            "'é😀'",
            "''",
            "'a '",
            "'a'",
            "E'\\\\''\\n'",
            "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 70) n)",
        ],
    ),
    ("varchar(9)", &["'a'", "'A'"]),
    ("char(5)", &["'a'", "''"]),
    ("citext", &["'Ab'", "'ß'"]),
    ("uuid", &["'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "'00000000-0000-0000-0000-000000000000'"]),
    ("bytea", &["'\\x00ff5c'", "''"]),
    ("date", &["'2024-02-29'", "'0044-03-15 BC'", "'infinity'"]),
    ("time(3)", &["'23:59:59.25'", "'24:00'", "'00:00'"]),
    ("timestamp", &["'2024-02-29 01:02:03.450'", "'-infinity'", "'2000-01-01'"]),
    ("timestamptz", &["'2024-02-29 01:02:03.450+05:45'", "'0044-03-15 00:00+00 BC'", "'infinity'"]),
    ("mood", &["'so so'", "'glad'"]),
    ("code", &["'ab'", "'cd'"]),
];

pub const MYSQL: &[Case] = &[
    ("tinyint", &["-128", "127", "-1"]),
    ("tinyint unsigned", &["255", "0"]),
    ("smallint", &["-32768", "32767"]),
    ("mediumint", &["-1", "-8388608", "8388607"]),
    ("mediumint unsigned", &["16777215", "1"]),
    ("int(8) unsigned zerofill", &["4294967295", "12"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807"]),
    ("bigint unsigned", &["18446744073709551615", "0"]),
    ("year", &["0", "1901", "2155"]),
    ("decimal(30,11)", &["-1234567890123456789.01234567891", "0.00000000001", "0", "100"]),
    ("decimal(9,0)", &["-999999999", "100", "0"]),
    ("decimal(4,4)", &["-0.5", "0.0001"]),
    ("date", &["'2024-02-29'", "'9999-12-31'", "'0000-00-00'"]),
    ("datetime", &["'2024-02-29 23:59:50'", "'1000-01-01'", "'0000-00-00'"]),
    ("datetime(1)", &["'2024-02-29 01:02:03.4'", "'9999-12-31 23:59:59.9'"]),
    ("datetime(6)", &["'2024-02-29 01:02:03.000045'", "'2024-02-29 01:02:00'"]),
    ("timestamp", &["'1970-01-01 00:00:01'", "'2038-01-19 03:14:00'", "'0000-00-00'"]),
    ("timestamp(3)", &["'2024-02-29 01:02:03.045'", "'2024-02-29 01:02:30'"]),
    ("char(5)", &["'é😀'", "''", "'b '"]),
    ("char(100)", &["repeat('😀', 100)", "'a'"]),
    ("varchar(9)", &["'a '", "''", "'\\\\\\''"]),
    ("varchar(300) CHARACTER SET latin1", &["_utf8mb4'€é'", "repeat('x', 300)", "x'81'"]),
    ("varchar(9) CHARACTER SET utf8mb3", &["'ß'", "'b'"]),
    ("char(36) CHARACTER SET ascii", &["'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "'b'"]),
    ("binary(4)", &["x'01000000'", "x'00ff2000'", "x''", "x'0120'"]),
    ("varbinary(300)", &["x'0100'", "x'01'", "x''"]),
];

/// Columns that must be passed over to find the key after them.
const MYSQL_OTHERS: &str = "c1 float DEFAULT 1, c2 double DEFAULT 1, c3 bit(9) DEFAULT 5, c4 time(3) DEFAULT '-1:02:03.5',
    c5 enum('a', 'b') DEFAULT 'b', c6 set('a', 'b') DEFAULT 'a,b', c7 tinytext DEFAULT ('x'), c8 longblob DEFAULT ('y'),
    c9 json DEFAULT ('[1]'), c10 point DEFAULT (point(1, 2)), c11 int, c12 int AS (c11 + 1) VIRTUAL, c13 bit(8) DEFAULT 1,";

/// Into the same kind of server, which can hold every value.
pub async fn every_allowed_key_arrives(source: &Source) {
    let world = source.world_into(source.flavor).await;
    let types = "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('so so', 'glad'); CREATE DOMAIN code AS varchar(4)";
    world.source.execute(source.flavor.either(types, "SET sql_mode = ''")).await;
    if source.flavor == Flavor::Postgres {
        world.target.execute("CREATE EXTENSION citext").await;
    }
    let (cases, others) = source.flavor.either((POSTGRES, ""), (MYSQL, MYSQL_OTHERS));
    for (table, (declared, _)) in cases.iter().enumerate() {
        let columns = format!("{others} id {declared} NOT NULL, note text, part int DEFAULT 1, PRIMARY KEY (part, id)");
        world.source.execute(&format!("CREATE TABLE t{table} ({columns})")).await;
    }
    world.set_up_log().await;
    by_hints(&world).await;
    assert_eq!(logged_tables(&world).await.len(), cases.len());

    let steps: [fn(&[&str]) -> String; 4] = [
        |values| format!("INSERT INTO {{}} (id) VALUES ({})", values.join("), (")),
        |_| "UPDATE {} SET note = 'second'".into(),
        |values| {
            format!("DELETE FROM {{}} WHERE id = {0}; UPDATE {{}} SET id = {0} WHERE id = {1}", values[0], values[1])
        },
        |_| "DELETE FROM {}".into(),
    ];
    for step in steps {
        for (table, (_, values)) in cases.iter().enumerate() {
            world.source.execute(&step(values).replace("{}", &format!("t{table}"))).await;
        }
        by_hints(&world).await;
        for (table, (declared, _)) in cases.iter().enumerate() {
            let id = source.flavor.either("id::text", "hex(concat(id))");
            let rows = format!("SELECT {id}, note FROM t{table} ORDER BY 1");
            assert_eq!(world.source.lines(&rows).await, world.target.lines(&rows).await, "{declared}");
        }
    }
}

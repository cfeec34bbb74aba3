//! What is PostgreSQL's own about being a target.

use crate::conformance::orders::{create_orders, stamped};
use crate::support::{Flavor, World, on_pairs};

on_pairs!(identity_columns_are_overridden_and_sequences_move_on, postgres: Postgres -> Postgres, mysql: MySql -> Postgres);

#[rustfmt::skip]
const TYPES: &[(&str, &[&str])] = &[
    ("numeric", &["12.3456", "1e-40", "1e70", "NaN", "1.500"]),
    ("numeric(5,-2)", &["1200"]),
    ("float8", &["NaN", "-Infinity", "-0", "5e-324"]),
    ("real", &["Infinity", "1.0000001"]),
    ("money", &["-92233720368547758.08"]),
    ("boolean", &["t", "f"]),
    ("timestamptz", &["0044-03-15 12:00+00 BC", "12000-01-01 00:00+00", "infinity", "1955-11-05 06:00:00.5-08"]),
    ("timestamp(2)", &["-infinity", "2040-01-01 00:00:00.25"]),
    ("date", &["0044-03-15 BC", "infinity"]),
    ("time", &["24:00:00"]),
    ("timetz", &["12:00:00+05:45"]),
    ("interval", &["1 mon", "30 days", "-0.000001 sec", "-1 day +2 hours"]),
    ("interval day to second(1)", &["1 day 0.5 sec"]),
    ("char(3)", &["a", ""]),
    ("\"char\"", &["x"]),
    ("text COLLATE \"POSIX\"", &["\\N", "a\t\r\n\\.", "é🌊", ""]),
    ("bytea", &["\\x00ff5c", ""]),
    ("bit(3)", &["010"]),
    ("varbit", &["", "0001"]),
    ("uuid", &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
    ("json", &[" {\"a\":1, \"a\":2.50} ", "\"\\u0000\""]),
    ("jsonb", &["9007199254740993", "0.12345678901234567890123", "null", "1.50"]),
    ("text[]", &["{\"x,y\",NULL,\"NULL\",\"\"}", "{}"]),
    ("int[]", &["{{1,2},{3,4}}", "[0:1]={1,2}"]),
    ("money[]", &["{1.5}"]),
    ("bytea[]", &["{\"\\\\x00\"}"]),
    ("inet", &["10.0.0.1", "::1/64"]),
    ("tstzrange", &["[2020-01-01 00:00+02,)", "empty"]),
    ("int4multirange", &["{[1,3),[5,7)}"]),
    ("tsvector", &["a:1 b:2A"]),
    ("point", &["(0.1,1e300)"]),
    ("box[]", &["{(1,1),(0,0);(2,2),(1,1)}"]),
    ("mood", &["so, so"]),
    ("mood[]", &["{glad}"]),
    ("kinds.code", &["ab"]),
    ("kinds.pair", &["(1,glad)", "(,)"]),
];

#[tokio::test]
async fn postgres_to_postgres_keeps_every_type_and_value_exactly() {
    let world = World::on(Flavor::Postgres).await;
    let columns: Vec<_> = TYPES.iter().enumerate().map(|(n, (declared, _))| format!("c{n} {declared}")).collect();
    let create = format!(
        "CREATE TYPE mood AS ENUM ('glad', 'so, so');
         CREATE SCHEMA kinds; CREATE DOMAIN kinds.code AS varchar(2); CREATE TYPE kinds.pair AS (n int, how mood);
         CREATE TABLE t (id int PRIMARY KEY, {})",
        columns.join(", ")
    );
    world.source.execute_fitted(&create).await;
    let names: Vec<_> = (0..TYPES.len()).map(|n| format!("c{n}")).collect();
    // Both servers print alike, so here equal means the same text.
    let printed = format!("SELECT id, {} FROM t ORDER BY id", names.join(", "));

    for first_id in [0, 10] {
        for row in 0..6 {
            let literal =
                |(_, values): &(_, &[&str])| values.get(row).map_or("NULL".into(), |value| format!("'{value}'"));
            let values: Vec<_> = TYPES.iter().map(literal).collect();
            world.source.execute(&format!("INSERT INTO t VALUES ({}, {})", first_id + row, values.join(", "))).await;
        }
        world.run("sync --once").await.succeeds();
        assert_eq!(world.target.rows(&printed).await, world.source.rows(&printed).await);
    }

    let types = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute
                 WHERE attrelid = 't'::regclass AND attname ~ '^c[0-9]' ORDER BY attnum";
    assert_eq!(world.target.lines(types).await, world.source.lines(types).await);
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn a_label_that_is_added_to_an_enum_follows() {
    let world = World::on(Flavor::Postgres).await;
    let create =
        "CREATE TYPE size AS ENUM ('s', 'l'); CREATE TABLE t (id size PRIMARY KEY); INSERT INTO t VALUES ('l')";
    world.source.execute(create).await;
    world.run("sync --once").await.succeeds();

    world.source.execute("ALTER TYPE size ADD VALUE 'm' BEFORE 'l'").await;
    world.source.execute("INSERT INTO t VALUES ('m')").await;
    world.run("sync --once").await.succeeds();

    assert_eq!(world.target.lines("SELECT id FROM t ORDER BY id").await, ["m", "l"]);
}

async fn identity_columns_are_overridden_and_sequences_move_on(world: World) {
    create_orders(&world, 20).await;
    world.source.execute("ALTER TABLE orders ADD ticket int; UPDATE orders SET ticket = id + 100").await;
    let existing = format!(
        "CREATE TABLE orders (
             id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, note varchar(40), amount numeric(10,2),
             updated_at timestamptz, ticket serial, doubled numeric GENERATED ALWAYS AS (amount * 2) STORED);
         ALTER TABLE orders OWNER TO {}",
        world.target_name
    );
    world.target.execute(&existing).await;
    let next = "SELECT nextval('orders_id_seq'), nextval('orders_ticket_seq')";

    world.run("sync --once").await.succeeds();
    world.assert_equal("orders").await;
    assert_eq!(world.target.value(next).await, "21|121");

    let changes = format!("INSERT INTO orders (id, ticket) VALUES (500, 7); {}", stamped("amount = 4", "id = 1"));
    world.source.execute(&changes).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("orders").await;
    assert_eq!(world.target.value(next).await, "501|122", "a sequence never moves back");
    assert_eq!(world.target.value("SELECT doubled FROM orders WHERE id = 1").await, "8.00");
}

#[tokio::test]
async fn a_backfill_is_written_by_copy_and_changes_by_upserts() {
    let world = World::on(Flavor::Postgres).await;
    create_orders(&world, 500).await;
    let existing = format!(
        "CREATE TABLE orders (id int PRIMARY KEY, note varchar(40), amount numeric(10,2), updated_at timestamptz,
                              written_by text DEFAULT substring(current_query() FROM 'COPY|ON CONFLICT'));
         ALTER TABLE orders OWNER TO {}",
        world.target_name
    );
    world.target.execute(&existing).await;
    world.run("backfill").await.succeeds();
    world.source.execute("INSERT INTO orders (id) VALUES (501)").await;
    world.run("sync --once").await.succeeds();

    let statements = world.target.lines("SELECT written_by, count(*) FROM orders GROUP BY 1 ORDER BY 1").await;
    assert_eq!(statements, ["COPY|500", "ON CONFLICT|1"]);
}

#[tokio::test]
async fn after_finish_an_unsigned_auto_increment_key_goes_on_counting() {
    let world = World::between(Flavor::MySql, Flavor::Postgres).await;
    let create = "CREATE TABLE t (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, name varchar(9) DEFAULT 'it''s', flag bit(2) DEFAULT 1);
                  INSERT INTO t (id) VALUES (1), (41)";
    world.source.execute(create).await;
    world.run("sync --once").await.succeeds();

    world.target.execute(&world.run("finish").await.succeeds().stdout).await;

    assert_eq!(world.target.value("INSERT INTO t DEFAULT VALUES RETURNING id, name, flag").await, "42|it's|01");
}

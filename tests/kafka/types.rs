//! A shape's types are data: a consumer creates the ones that a catalog can have, and runs nothing else.

use serde_json::{Value, json};

use super::Route;
use crate::support::{Flavor, World};

/// Publishes the latest shape again, with the value at `pointer` replaced.
async fn publish_altered(route: &Route, original: &[u8], pointer: &str, value: Value) {
    let mut shape: Value = serde_json::from_slice(original).expect("a shape");
    *shape.pointer_mut(pointer).expect("a part of a shape") = value;
    route.topics.publish("_rowtide_shapes", Some(shape.to_string().as_bytes())).await;
}

async fn refuses_each(route: &Route, alterations: Vec<(&str, Value)>) {
    let world = &route.world;
    let create = "CREATE TABLE items (id int PRIMARY KEY, note text); CREATE TABLE others (id int PRIMARY KEY);
        INSERT INTO items VALUES (1, 'first'); INSERT INTO others VALUES (1)";
    world.source.execute(create).await;
    route.send().await;
    let shapes = route.topics.messages("_rowtide_shapes");
    let (_, original) =
        shapes.iter().find(|(key, _)| String::from_utf8_lossy(key).contains(".items ")).expect("a shape");
    for (pointer, value) in alterations {
        publish_altered(route, original, pointer, value).await;
        route.consume("sync --once").await.exits_with(3).prints("is refused");
        route.consume("check").await.exits_with(3).prints("is refused");
        route.consume("schema").await.never_mentions("unwanted");
        for table in ["unwanted", "items"] {
            assert!(world.target.try_execute(&format!("SELECT 1 FROM {table}")).await.is_err(), "{table} exists");
        }
    }
    world.assert_equal("others").await;
    route.sync().await;
    world.assert_equal("items").await;
}

#[tokio::test]
async fn statements_in_a_shape_are_not_run_on_postgres() {
    let user_type = |name: &str, create: &str| json!([{"name": name, "create": [create], "labels": []}]);
    let alterations = vec![
        ("/types", user_type("mood", "CREATE TABLE unwanted (id int);")),
        ("/types", user_type("mood", "CREATE TYPE mood AS ENUM (); CREATE TABLE unwanted (id int);")),
        ("/shape/columns/1/declared", json!("text); CREATE TABLE unwanted (id int, note text")),
    ];
    refuses_each(&Route::to(Flavor::Postgres).await, alterations).await;
}

#[tokio::test]
async fn statements_in_a_shape_are_not_run_on_mysql() {
    let alterations = vec![
        ("/shape/columns/1/declared", json!("text); CREATE TABLE unwanted (id int, note text")),
        ("/shape/columns/1/declared", json!("text CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT ('unwanted')")),
    ];
    refuses_each(&Route::of(World::between(Flavor::MySql, Flavor::MySql).await), alterations).await;
}

async fn keeps_types(flavor: Flavor, create: &str, columns: &str) {
    let route = Route::of(World::between(flavor, flavor).await);
    let world = &route.world;
    world.source.execute_fitted(&format!("{create}; INSERT INTO kinds (id) VALUES (1)")).await;
    route.sync().await;
    assert_eq!(world.target.count("kinds").await, 1);
    assert_eq!(world.target.lines(columns).await, world.source.lines(columns).await);
}

#[tokio::test]
async fn every_type_of_postgres_passes_the_grammar() {
    let create = r#"
        CREATE SCHEMA "My types"; GRANT USAGE ON SCHEMA "My types" TO PUBLIC; CREATE EXTENSION citext;
        CREATE TYPE "My types"."it's" AS ENUM ('', 'a''b', '\', '); --');
        CREATE DOMAIN code AS varchar(3)[];
        CREATE TYPE pair AS (one "My types"."it's", "Other one" time(1));
        CREATE TYPE span AS RANGE (subtype = float8);
        CREATE TABLE kinds (id int PRIMARY KEY, a "My types"."it's"[], b code, c pair, d span, e citext,
            f numeric(6,-2), g varbit(3), h char(2), i timetz(2)[], j interval(3), k interval day to second(1),
            l interval year to month, m interval minute);
        DO $$ DECLARE built_in text; BEGIN
            FOR built_in IN SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace
                AND typtype IN ('b', 'r', 'm') AND typarray <> 0
            LOOP EXECUTE format('ALTER TABLE kinds ADD %I pg_catalog.%I', 'of ' || built_in, built_in); END LOOP;
        END $$"#;
    let columns = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = 'kinds'::regclass AND attnum > 0 AND attname <> '_rowtide_version' ORDER BY attnum";
    keeps_types(Flavor::Postgres, create, columns).await;
}

#[tokio::test]
async fn the_odd_types_of_mysql_and_mariadb_pass_the_grammar() {
    let columns = "SELECT column_name, column_type, collation_name FROM information_schema.columns
        WHERE table_schema = DATABASE() AND table_name = 'kinds' AND column_name <> '_rowtide_version' ORDER BY 1";
    for flavor in Flavor::ALL {
        let own = if flavor == Flavor::MariaDb { ", y varchar(200) COMPRESSED, z inet6" } else { "" };
        let create = format!(
            r"CREATE TABLE kinds (id int PRIMARY KEY, a int(5) unsigned zerofill, b double(8,2), c bit(3), d year,
                e enum('it''s', 'a\\', 'x\ny', '); --') CHARACTER SET latin1, f set('a', 'b'), g point,
                h datetime(3), i varbinary(9), j tinytext COLLATE utf8mb4_bin{own})"
        );
        keeps_types(flavor, &create, columns).await;
    }
}

use proptest::prelude::*;

use super::*;
use crate::postgres::POSTGRES;

fn declared(engine: &str, text: &str) -> Option<String> {
    let given = Column { name: "c".into(), kind: Kind::Other, declared: text.into(), nullable: true, id: None };
    column(engine, &given).ok().map(|column| column.declared)
}

fn defined(text: &str) -> Option<String> {
    user_type(&UserType { name: "t".into(), create: vec![text.into()], labels: Vec::new() }).ok()?.create.pop()
}

#[test]
fn what_a_catalog_prints_comes_back_unchanged() {
    for text in [
        "integer",
        "numeric(6,-2)[]",
        "character varying(9)",
        "\"char\"",
        "timestamp(3) with time zone[]",
        "interval day to second(2)",
        "gis.geometry(PointZ,4326)",
        r#""a.b"."it's ""é""; --"[]"#,
    ] {
        assert_eq!(declared("postgres", text).as_deref(), Some(text));
    }
    for text in [
        "decimal(8,2) unsigned zerofill",
        "varchar(9) /*M!100301 COMPRESSED*/ CHARACTER SET latin1 COLLATE latin1_bin",
        r"set('','it''s','a\\','\0\n\r','); --',' CHARACTER SET ') CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        "enum(x'FF','a')",
    ] {
        assert_eq!(declared("mariadb", text).as_deref(), Some(text));
    }
    for text in [
        r#"CREATE SCHEMA IF NOT EXISTS "My types";"#,
        r#"CREATE EXTENSION IF NOT EXISTS "uuid-ossp" CASCADE;"#,
        "CREATE EXTENSION IF NOT EXISTS citext SCHEMA ext CASCADE;",
        "CREATE DOMAIN s.d AS character varying(3)[];",
        r"CREATE TYPE t AS ENUM (E'', E'it''s', E'\\');",
        "CREATE TYPE t AS ENUM ();",
        r#"CREATE TYPE t AS (a double precision, "b c" time(1) without time zone);"#,
        "CREATE TYPE t AS RANGE (subtype = double precision, multirange_type_name = s.ts);",
        r#"CREATE TYPE t AS RANGE (subtype = text, collation = pg_catalog."C", multirange_type_name = ts);"#,
    ] {
        assert_eq!(defined(text).as_deref(), Some(text));
    }
}

#[test]
fn anything_more_than_a_type_is_refused() {
    for text in ["", "int; SELECT 1", "int DEFAULT f()", "int) INHERITS (t", "int --", "t(f(1))", "\"t", "\"\0\""] {
        assert_eq!(declared("postgres", text), None, "{text}");
    }
    for text in [
        "int, more int",
        "int /*! DEFAULT 1 */",
        "text COLLATE utf8mb4_bin DEFAULT (1)",
        r"enum('a\')",
        "enum(' CHARACTER SET ')",
    ] {
        assert_eq!(declared("mysql", text), None, "{text}");
        assert_eq!(declared("any other", text), None, "{text}");
    }
    for text in [
        "DROP TABLE t;",
        "CREATE TYPE t AS ENUM (); SELECT 1;",
        r"CREATE TYPE t AS ENUM (E'\', E'); SELECT 1; --');",
        "CREATE DOMAIN t AS integer CHECK (f());",
        "CREATE SCHEMA IF NOT EXISTS s AUTHORIZATION someone;",
        "CREATE TYPE t AS RANGE (subtype = integer, subtype_diff = f);",
    ] {
        assert_eq!(defined(text), None, "{text}");
    }
    assert!(user_type(&UserType { name: "t OWNER TO x; --".into(), create: Vec::new(), labels: Vec::new() }).is_err());
}

#[test]
fn a_kind_that_no_server_has_is_refused() {
    let kind = Kind::Array { element: Box::new(Kind::Int { bits: 255, unsigned: true }), delimiter: ',' };
    assert!(
        column("mysql", &Column { name: "c".into(), kind, declared: "int".into(), nullable: true, id: None }).is_err()
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_label_and_name_come_back(text in r#"['"\\;, ()Eé\n-]{0,8}"#) {
        let (name, label) = (POSTGRES.name(&text), POSTGRES.text(&text));
        let statement = format!("CREATE TYPE {name} AS ENUM ({label}, {label});");
        prop_assert_eq!(defined(&statement), Some(statement));
    }
}

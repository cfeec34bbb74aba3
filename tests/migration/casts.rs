//! Casts are exact or park the row, also in keys, and `verify` understands them.

use super::{assert_refused, cut_over, type_of};
use crate::support::{Flavor, World, from_both_mysql_sources, on_both_targets, on_pairs};

from_both_mysql_sources!(
    mysql_s_stand_ins_become_postgres_s_own_types,
    zero_dates_and_enums_arrive_as_pgloader_has_them
);
on_both_targets!(postgres_s_own_types_become_mysql_s_stand_ins, a_prepared_column_implies_its_conversion);
on_pairs!(keys_that_a_collation_would_merge_are_parked, mysql: Postgres -> MySql, mariadb: Postgres -> MariaDb, postgres: MySql -> Postgres);

const DIGITS: &str = "0123456789ab4def8123456789abcdef";
const UUID: &str = "01234567-89ab-4def-8123-456789abcdef";

async fn mysql_s_stand_ins_become_postgres_s_own_types(world: World) {
    world.config(
        "[[cast]]\nfrom = 'TINYINT(1)'\nto = 'boolean'\n[[cast]]\nfrom = 'char(32)'\nto = 'uuid'\ntable = 'parent'\ncolumn = 'id'\n\
         [[cast]]\nfrom = 'binary(16)'\nto = 'uuid'\n[[cast]]\nfrom = 'bigint'\nto = 'interval'\ncolumn = 'span*'\n\
         [[cast]]\nfrom = 'datetime'\nto = 'timestamptz'",
    );
    let source = format!(
        "CREATE TABLE parent (id char(32) PRIMARY KEY, md5 char(32));
         CREATE TABLE t (id binary(16) PRIMARY KEY, parent char(32), is_on tinyint(1), span bigint, at datetime(6), FOREIGN KEY (parent) REFERENCES parent (id));
         INSERT INTO parent VALUES ('{DIGITS}', '{DIGITS}'), (repeat('f', 32), NULL), (repeat('E', 32), NULL);
         INSERT INTO t VALUES (unhex('{DIGITS}'), '{DIGITS}', 1, -90000000001, '2020-01-02 03:04:05.6'), (repeat('a', 16), NULL, 2, 0, NULL)"
    );
    world.source.execute(&source).await;

    world.run("sync --once").await.exits_with(3);
    world.run("errors list").await.prints("is not a UUID of 32 digits").prints("is_on");
    world.source.execute("DELETE FROM parent WHERE id <> md5 OR md5 IS NULL; DELETE FROM t WHERE is_on = 2").await;
    world.run("sync --once").await.succeeds();

    assert_eq!(world.target.value("SELECT id, md5 FROM parent").await, format!("{UUID}|{DIGITS}"));
    let row =
        world.target.value("SELECT id, parent, is_on, extract(epoch FROM span), at AT TIME ZONE 'UTC' FROM t").await;
    assert_eq!(row, format!("{UUID}|{UUID}|t|-90000.000001|2020-01-02 03:04:05.6"));
    world.run("verify").await.succeeds();
    world.target.execute("UPDATE t SET span = span + '1 microsecond', parent = gen_random_uuid()").await;
    world.run("verify").await.exits_with(3).prints("different in parent, span");
    world.run("finish --repair --apply").await.succeeds();
    assert_refused(&world.target, &["UPDATE t SET parent = gen_random_uuid()"]).await;
}

async fn postgres_s_own_types_become_mysql_s_stand_ins(world: World) {
    world.config(
        "[[cast]]\nfrom = 'uuid'\nto = 'binary(16)'\ncolumn = 'raw'\n[[cast]]\nfrom = 'uuid'\nto = 'char(32)'\n\
         [[cast]]\nfrom = 'interval'\nto = 'bigint'\n[[cast]]\nfrom = 'enum'\nto = 'enum'",
    );
    let source = format!(
        "CREATE TYPE mood AS ENUM ('sad', 'it''s fine');
         CREATE TABLE t (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), raw uuid DEFAULT gen_random_uuid(),
                         span interval DEFAULT '1 hour' CHECK (span < '9 days'), mood mood DEFAULT 'it''s fine');
         INSERT INTO t VALUES ('{UUID}', '{UUID}', '-1 day +00:00:00.5'); INSERT INTO t (span) SELECT '1 day' FROM generate_series(1, 600);
         INSERT INTO t (span) VALUES ('-1 month')"
    );
    world.source.execute(&source).await;

    world.run("sync --once").await.exits_with(3);
    world.run("errors list").await.prints("has no fixed length");
    cut_over(&world, "DELETE FROM t WHERE span IN ('-1 month', '1 day')", "").await.succeeds();

    let row = world.target.value("SELECT id, lower(hex(raw)), span, mood + 0 FROM t").await;
    assert_eq!(row, format!("{DIGITS}|{DIGITS}|-86399500000|2"));
    world.target.execute("DELETE FROM t; INSERT INTO t () VALUES ()").await;
    assert_eq!(
        world.target.value("SELECT length(id), length(raw), span, mood FROM t").await,
        "32|16|3600000000|it's fine"
    );
    assert_refused(&world.target, &["UPDATE t SET span = 9 * 86400000000"]).await;
}

async fn a_prepared_column_implies_its_conversion(world: World) {
    world
        .source
        .execute(&format!(
            "CREATE TABLE t (id uuid PRIMARY KEY, span interval); INSERT INTO t VALUES ('{UUID}', '2 s')"
        ))
        .await;
    world.target.execute("CREATE TABLE t (id char(32) PRIMARY KEY, span bigint)").await;

    world.run("check").await.succeeds().never_mentions("not every");
    world.run("sync --once").await.succeeds();

    assert_eq!(world.target.value("SELECT id, span FROM t").await, format!("{DIGITS}|2000000"));
    world.run("verify").await.succeeds();
}

async fn zero_dates_and_enums_arrive_as_pgloader_has_them(world: World) {
    let source = "SET sql_mode = '';
        CREATE TABLE size (id enum('s', 'l') PRIMARY KEY);
        CREATE TABLE t (id int PRIMARY KEY, day date NOT NULL DEFAULT '0000-00-00', at datetime, size enum('s', 'l'), flag bit(1),
                        FOREIGN KEY (size) REFERENCES size (id));
        INSERT INTO size VALUES ('s'), ('l'); INSERT INTO t VALUES (1, '0000-00-00', '0000-00-00', 'l', 1), (2, '2021-06-00', NULL, NULL, 0)";
    world.source.execute(source).await;

    world.run("sync --once --casts pgloader").await.exits_with(3);
    assert_eq!(world.target.value("SELECT id, day, at, size, flag FROM t").await, "1|NULL|NULL|l|t");
    assert_eq!(
        (type_of(&world, "t", "size").await, type_of(&world, "t", "at").await),
        ("size_id".into(), "timestamp with time zone".into())
    );

    // A command that names no casts goes on with those that are stored.
    let outcome = cut_over(&world, "DELETE FROM t WHERE id = 2; DELETE FROM size WHERE id = 's'", "").await;
    outcome.leaves("day NOT NULL").never_mentions("backfilling again");
    assert_refused(&world.target, &["INSERT INTO t (id, size) VALUES (3, 's')"]).await;
}

async fn keys_that_a_collation_would_merge_are_parked(world: World) {
    world.config("[[cast]]\nfrom = 'varchar'\nto = 'case-insensitive'");
    let exact = world.source_flavor.either("", "COLLATE utf8mb4_0900_bin");
    let source = format!(
        "CREATE TABLE t (id varchar(9) {exact} PRIMARY KEY, n int);
         INSERT INTO t SELECT concat('k', n), n FROM {}; INSERT INTO t VALUES ('a', 1), ('A', 2), ('b', 3)",
        world.source_flavor.series(300)
    );
    world.source.execute(&source).await;

    world.run("sync --once").await.exits_with(3);
    world.source.execute("INSERT INTO t VALUES ('B', 4)").await;
    world.run("sync --once").await.exits_with(3);
    world.run("errors retry").await.exits_with(3);
    assert_eq!(world.target.value("SELECT id, n FROM t WHERE id = 'B'").await, "b|3");
    assert_eq!(world.target.count("_rowtide_errors").await, 2);

    world.source.execute("DELETE FROM t WHERE id IN ('a', 'b')").await;
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.lines("SELECT id, n FROM t WHERE id IN ('a', 'b') ORDER BY n").await, ["A|2", "B|4"]);
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn a_framework_is_recognised_and_a_mistaken_cast_is_explained() {
    let world = World::between(Flavor::MySql, Flavor::Postgres).await;
    let source = "CREATE TABLE django_migrations (id bigint PRIMARY KEY, applied datetime(6));
                  CREATE TABLE t (id int PRIMARY KEY, is_on tinyint(1), span bigint)";
    world.source.execute(source).await;

    world.run("check").await.succeeds().prints("--casts django");
    world.run("init --print").await.succeeds().prints("# casts = \"django\"");
    world.run("check --casts Django").await.succeeds().prints("these stay bigint: t.span");
    world.run("sync --once").await.succeeds();
    assert_eq!(type_of(&world, "t", "is_on").await, "smallint");
    world.run("sync --once --casts django").await.exits_with(3).logs("DROP TABLE");

    world.config("[[cast]]\nfrom = 'tinyint(2)'\nto = 'boolean'");
    world.run("check").await.prints("matches no column");
    world.config("[[cast]]\nfrom = 'bigint'\nto = 'enum'");
    world.run("sync --once").await.exits_with(2).logs("only an enum can be cast");
}

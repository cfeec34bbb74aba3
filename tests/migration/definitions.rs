//! Defaults, checks, keys and the rest arrive in the target, or are named.

use super::{assert_refused, cut_over, finish};
use crate::support::{Flavor, World, from_both_mysql_sources, on_both_targets, on_pairs};

on_both_targets!(postgres_s_rules_hold_in_mysql, each_table_is_altered_once_and_indexed_once);
from_both_mysql_sources!(mysql_s_rules_hold_in_postgres, foreign_keys_that_only_mysql_allows_do_not_fail_the_sql);
on_pairs!(a_prefix_index_and_its_row_arrive, mysql_to_postgres: MySql -> Postgres, mysql_to_mysql: MySql -> MySql, mariadb_to_mysql: MariaDb -> MySql);
on_pairs!(zero_dates_and_a_row_numbered_zero_outlast_a_copy_of_their_table, mysql: MySql -> MariaDb, mariadb: MariaDb -> MySql);

async fn postgres_s_rules_hold_in_mysql(world: World) {
    let source = "
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE parent (id bigint PRIMARY KEY, code text UNIQUE NOT NULL);
        CREATE TABLE t (
            id uuid PRIMARY KEY DEFAULT gen_random_uuid(), at timestamptz NOT NULL DEFAULT now(),
            since timestamptz DEFAULT '2020-01-02 03:04:05+02', is_on bool DEFAULT true, note text DEFAULT 'it''s \\ 🌊',
            price numeric(8,2) NOT NULL DEFAULT 1.5 CHECK (price > 0), pieces int DEFAULT -1 CHECK (pieces BETWEEN -1 AND 9),
            total numeric(10,2) GENERATED ALWAYS AS (price * pieces) STORED, state varchar(9) CHECK (state IN ('new', 'old')),
            email varchar(80), mood mood, tags int[] DEFAULT '{1,2}', odd text CHECK (odd ~ '^a'),
            parent int NOT NULL DEFAULT 1 REFERENCES parent ON DELETE SET NULL DEFERRABLE);
        CREATE UNIQUE INDEX one_email ON t (lower(email)) WHERE is_on;
        CREATE INDEX by_tags ON t USING gin (tags);
        COMMENT ON TABLE t IS 'things'; COMMENT ON COLUMN t.price IS 'net';
        CREATE VIEW prices AS SELECT price FROM t;
        CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TRIGGER touched BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch();
        CREATE SCHEMA archive; CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
        INSERT INTO parent VALUES (1, repeat('x', 2000)); INSERT INTO t (email) VALUES ('a@example.com')";
    let outcome = cut_over(&world, source, "").await;

    world
        .target
        .execute("SET time_zone = '+09:00'; INSERT INTO t (email, is_on, pieces) VALUES ('A@example.com', 0, 2)")
        .await;
    let added = "SELECT id REGEXP '^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$',
                        abs(timestampdiff(MINUTE, at, utc_timestamp())) < 5, since, note, total, json_length(tags) FROM t WHERE NOT is_on";
    assert_eq!(world.target.value(added).await, "1|1|2020-01-02 01:04:05.000000|it's \\ 🌊|3.00|2");
    assert_refused(
        &world.target,
        &[
            "INSERT INTO t (price) VALUES (0)",
            "INSERT INTO t (pieces) VALUES (10)",
            "INSERT INTO t (state) VALUES ('odd')",
            "INSERT INTO t (mood) VALUES ('odd')",
            "INSERT INTO t (parent) VALUES (2)",
            "INSERT INTO parent VALUES (2, repeat('x', 2000))",
        ],
    )
    .await;
    if world.target_is_mariadb().await {
        outcome.leaves("one_email");
    } else {
        assert_refused(&world.target, &["INSERT INTO t (email) VALUES ('A@example.com')"]).await;
    }
    let definition = world.target.value("SHOW CREATE TABLE t").await;
    assert!(
        ["COMMENT='things'", "COMMENT 'net'", "t_parent_fkey", "t_price_check"]
            .iter()
            .all(|part| definition.contains(part)),
        "{definition}"
    );
    for text in [
        "t_odd_check",
        "by_tags",
        "DEFERRABLE, ON DELETE SET NULL",
        "view prices",
        "routine touch",
        "trigger touched",
        "schema archive",
        "partitioning",
        "order of the labels",
        "case-insensitive searches",
    ] {
        outcome.leaves(text);
    }
}

async fn mysql_s_rules_hold_in_postgres(world: World) {
    let source = "
        CREATE TABLE t (
            id int unsigned AUTO_INCREMENT PRIMARY KEY, name varchar(20) NOT NULL DEFAULT 'it''s' COMMENT 'who', is_on tinyint(1) DEFAULT 1,
            since datetime DEFAULT '2020-01-02 03:04:05', made timestamp(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
            seen timestamp(6) NOT NULL DEFAULT '2001-01-01 00:00:00' ON UPDATE CURRENT_TIMESTAMP(6), size enum('s', 'l') DEFAULT 'l',
            n int DEFAULT 2, stock int unsigned, bytes varbinary(4) DEFAULT 'ab', flags set('a', 'b'),
            twice bigint GENERATED ALWAYS AS (n * 2) STORED, label varchar(40) GENERATED ALWAYS AS (concat(name, '-', n)) VIRTUAL, body text,
            UNIQUE KEY one_name (name), KEY by_twice (twice), FULLTEXT KEY words (body), CONSTRAINT small CHECK (n < 100 OR NOT is_on));
        CREATE TABLE u (id int PRIMARY KEY, name varchar(20), UNIQUE KEY one_name (name(3)));
        CREATE VIEW names AS SELECT name FROM t; CREATE TRIGGER touched BEFORE UPDATE ON u FOR EACH ROW SET @touched = 1;
        INSERT INTO t (name) VALUES ('first'); INSERT INTO u VALUES (1, 'abcd')";
    let outcome = cut_over(&world, source, "--casts rails").await;

    let added = "INSERT INTO t DEFAULT VALUES RETURNING id, name, is_on, since, made > now() - interval '1 min', size, bytes, twice, label";
    assert_eq!(world.target.value(added).await, "2|it's|t|2020-01-02 03:04:05|t|l|\\x6162|4|it's-2");
    let stamps = "UPDATE t SET n = n WHERE id = 1 RETURNING seen > '2020-01-01'; UPDATE t SET n = -2000000000 WHERE id = 2 RETURNING seen > '2020-01-01'";
    assert_eq!(world.target.lines(stamps).await, ["f", "t"]);
    assert_refused(
        &world.target,
        &[
            "INSERT INTO t (name) VALUES ('first')",
            "INSERT INTO t (name, n) VALUES ('a', 100)",
            "INSERT INTO t (name, size) VALUES ('a', 'm')",
            "INSERT INTO t (name, stock) VALUES ('a', -1)",
            "INSERT INTO u VALUES (2, 'abcx')",
        ],
    )
    .await;
    assert_eq!(
        world.target.value("SELECT col_description('t'::regclass, 2), to_regclass('by_twice')").await,
        "who|by_twice"
    );
    outcome
        .leaves("case-insensitive collation of \"name\"")
        .leaves("\"words\"")
        .leaves("view \"names\"")
        .leaves("\"touched\"")
        .leaves("\"flags\"");
}

async fn foreign_keys_that_only_mysql_allows_do_not_fail_the_sql(world: World) {
    if !world.source.is_mariadb().await {
        world.source.execute_fitted("SET restrict_fk_on_non_standard_key = OFF").await;
    }
    let source = "
        CREATE TABLE parent (code varchar(9), part int, PRIMARY KEY (code, part), UNIQUE (part));
        CREATE TABLE tag (code varchar(9) PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY, tag varchar(9), code varchar(9), part int,
            CONSTRAINT in_case FOREIGN KEY (tag) REFERENCES tag (code), CONSTRAINT to_a_part FOREIGN KEY (code) REFERENCES parent (code),
            CONSTRAINT orphaned FOREIGN KEY (part) REFERENCES parent (part) ON DELETE CASCADE);
        INSERT INTO parent VALUES ('a', 1), ('a', 2); INSERT INTO tag VALUES ('x');
        SET foreign_key_checks = 0; INSERT INTO child VALUES (1, 'X', 'a', 9), (2, 'x', 'a', 2)";
    world.source.execute(source).await;
    world.run("sync --once").await.succeeds();
    world
        .run("finish --dry-run")
        .await
        .succeeds()
        .leaves("has the value (X)")
        .leaves("has the value (9)")
        .leaves("to_a_part");

    finish(&world).await.leaves("in_case").leaves("orphaned").leaves("to_a_part");

    assert_refused(&world.target, &["INSERT INTO child (id, part) VALUES (3, 8)"]).await;
    world.target.execute("DELETE FROM parent WHERE part = 2").await;
    assert_eq!(world.target.lines("SELECT id FROM child").await, ["1"]);
}

async fn a_prefix_index_and_its_row_arrive(world: World) {
    let source = "CREATE TABLE t (id int PRIMARY KEY, url text, small tinytext, KEY by_url (url(100)), KEY by_small (small(20)), KEY by_both (id, url(10)))";
    world.source.execute(source).await;
    world.run("sync --once").await.succeeds();
    let long: String = std::iter::repeat_with(fastrand::alphanumeric).take(7_680).collect();
    world.source.execute(&format!("INSERT INTO t VALUES (1, '{long}', 'a')")).await;
    let indexes = world.flavor.either(
        "pg_indexes WHERE tablename = 't' AND indexname LIKE 'by%'",
        "information_schema.statistics WHERE table_schema = DATABASE() AND index_name LIKE 'by%' AND seq_in_index = 1",
    );

    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.count(indexes).await, 3);
    finish(&world).await.succeeds();
    assert_eq!(world.target.count(indexes).await, 3);
    world.assert_equal("t").await;
}

async fn zero_dates_and_a_row_numbered_zero_outlast_a_copy_of_their_table(world: World) {
    let source = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
        CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, day date NOT NULL DEFAULT '0000-00-00', n int CHECK (n > 0), note text DEFAULT ('a'));
        INSERT INTO t (id) VALUES (0), (1)";
    world.target.execute("SET sql_mode = 'TRADITIONAL'").await;
    cut_over(&world, source, "").await.succeeds();

    assert!(world.target.value("SELECT @@sql_mode").await.contains("NO_ZERO_DATE"));
    world.target.execute("INSERT INTO t (day) VALUES ('2020-01-01')").await;
    let rows = world.target.lines("SELECT id, day, note FROM t ORDER BY 1").await;
    assert_eq!(rows, ["0|0000-00-00|a", "1|0000-00-00|a", "2|2020-01-01|a"]);
}

async fn each_table_is_altered_once_and_indexed_once(world: World) {
    let source = "
        CREATE TABLE parent (id serial PRIMARY KEY, code varchar(9) UNIQUE);
        CREATE TABLE t (id serial PRIMARY KEY, a int REFERENCES parent, b int REFERENCES parent, c int DEFAULT 1 CHECK (c > 0),
                        d varchar(9) DEFAULT 'd' UNIQUE, e int CHECK (e > 0));
        INSERT INTO t DEFAULT VALUES";
    world.source.execute(source).await;
    world.run("sync --once").await.succeeds();
    world.run("finish --dry-run").await.succeeds().prints("copies the table t to alter it");

    world.run("finish --prepare").await.succeeds().never_mentions("copies the table");
    world.source.execute("INSERT INTO t (d) VALUES ('later')").await;
    let outcome = finish(&world).await;

    outcome.never_mentions("copies the table");
    assert_eq!(outcome.stdout.lines().filter(|line| line.contains("ADD CONSTRAINT")).count(), 1, "{outcome}");
    assert_eq!(
        world
            .target
            .count("information_schema.statistics WHERE table_schema = DATABASE() AND column_name IN ('d', 'code')")
            .await,
        2
    );
    assert_eq!(
        world
            .target
            .count("information_schema.tables WHERE table_schema = DATABASE() AND table_name LIKE '%trial%'")
            .await,
        0
    );
    world.assert_equal("t").await;
}

#[tokio::test]
async fn a_column_that_was_added_meanwhile_gets_its_not_null() {
    for flavor in [Flavor::Postgres, Flavor::MySql] {
        let world = World::on(flavor).await;
        world.source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
        world.run("sync --once").await.succeeds();
        cut_over(&world, "ALTER TABLE t ADD n int NOT NULL DEFAULT 7", "").await.succeeds();

        assert_refused(&world.target, &["INSERT INTO t (id, n) VALUES (2, NULL)"]).await;
        world.target.execute("INSERT INTO t (id) VALUES (2)").await;
        assert_eq!(world.target.count("t WHERE n = 7").await, 2);
    }
}

#[tokio::test]
async fn renamed_and_left_out_columns_are_followed_or_named() {
    let world = World::on(Flavor::Postgres).await;
    world
        .config("[tables.t]\ntarget = 'u'\nexclude_columns = ['secret']\ncolumn.a.target = 'b'\ncolumn.b.target = 'a'");
    let source = "CREATE TABLE t (id int PRIMARY KEY, a int CHECK (a > 0) UNIQUE, b int DEFAULT -1, secret text UNIQUE); INSERT INTO t VALUES (1, 1)";
    cut_over(&world, source, "").await.leaves("t_secret_key").leaves("\"secret\"");

    assert_refused(&world.target, &["INSERT INTO u (id, b) VALUES (2, 0)", "INSERT INTO u (id, b) VALUES (2, 1)"])
        .await;
    assert_eq!(world.target.value("INSERT INTO u (id, b) VALUES (2, 2) RETURNING a").await, "-1");
}

#[tokio::test]
async fn what_would_mean_something_else_in_the_target_is_named() {
    let world = World::on(Flavor::Postgres).await;
    world.target.execute("CREATE FUNCTION shout(text) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT lower($1)'").await;
    let source = "CREATE FUNCTION shout(text) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT upper($1)';
        CREATE TABLE t (id int PRIMARY KEY, name text, loud text GENERATED ALWAYS AS (shout(name)) STORED); INSERT INTO t VALUES (1, 'a')";
    cut_over(&world, source, "").await.leaves("would compute another value");
    world.assert_equal("t").await;

    let world = World::new().await;
    cut_over(&world, "CREATE TABLE t (id int PRIMARY KEY, midnight timestamp DEFAULT now()::date)", "")
        .await
        .leaves("midnight");
}

#[tokio::test]
async fn what_reads_a_renamed_table_or_column_is_named_and_not_made() {
    let world = World::on(Flavor::Postgres).await;
    world.config(
        "tables.ord.target = 'orders'
         tables.account.column.name.target = 'nickname'
         tables.account.column.legal_name.target = 'name'",
    );
    let source = "
        CREATE TABLE ord (id int PRIMARY KEY); CREATE TABLE account (id int PRIMARY KEY, name text, legal_name text);
        CREATE VIEW names AS SELECT id, name FROM account; CREATE VIEW ids AS SELECT id FROM account ORDER BY id;
        CREATE FUNCTION counted() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM ORD'";

    cut_over(&world, source, "").await.leaves("view names: it names").leaves("routine counted(): it names");

    assert_eq!(world.target.lines("SELECT viewname FROM pg_views WHERE schemaname = 'public'").await, ["ids"]);
}

#[tokio::test]
async fn a_database_s_settings_are_named_without_their_values() {
    let world = World::on(Flavor::Postgres).await;
    let source = format!(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE VIEW v AS SELECT id FROM t; ALTER VIEW v ALTER id SET DEFAULT 4;
         COMMENT ON SCHEMA public IS 'ours'; ALTER DATABASE {} SET app.token = 'hush'",
        world.name
    );

    let outcome = cut_over(&world, &source, "").await;

    outcome.leaves("setting of app.token").leaves("comment on the schema").never_mentions("hush");
    assert_eq!(world.target.value("INSERT INTO v DEFAULT VALUES RETURNING id").await, "4");
}

#[tokio::test]
async fn a_check_that_trims_is_translated() {
    let world = World::new().await;

    cut_over(&world, "CREATE TABLE t (id int PRIMARY KEY, name text CHECK (trim(name) <> ''))", "").await.succeeds();

    world.target.execute("INSERT INTO t (id, name) VALUES (1, ' a ')").await;
    assert_refused(&world.target, &["INSERT INTO t (id, name) VALUES (2, '  ')"]).await;
}

on_pairs!(what_rowtide_makes_for_mariadb_s_features_is_not_in_the_way, postgres: MariaDb -> Postgres);

async fn what_rowtide_makes_for_mariadb_s_features_is_not_in_the_way(world: World) {
    let source = "
        CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, a int, at datetime DEFAULT now() ON UPDATE now());
        CREATE TABLE t_id_seq (id int PRIMARY KEY); CREATE SEQUENCE lone; INSERT INTO t (a, at) VALUES (1, '2020-01-01')";
    cut_over(&world, source, "").await.succeeds();
    assert_eq!(world.target.value("SELECT cache_size FROM pg_sequences WHERE sequencename = 'lone'").await, "1");

    world.run("finish --undo").await.succeeds();
    world.source.execute("UPDATE t SET a = 4, at = at").await;
    world.run("finish --repair").await.succeeds();

    assert_eq!(world.target.value("SELECT a, at FROM t").await, "4|2020-01-01 00:00:00");
}

on_pairs!(a_default_that_the_target_has_otherwise_is_named, postgres: MySql -> Postgres, mysql: Postgres -> MySql);

async fn a_default_that_the_target_has_otherwise_is_named(world: World) {
    let table = |a: u8| {
        format!(
            "CREATE TABLE t (id int PRIMARY KEY, a int DEFAULT {a}, b numeric(5,2) DEFAULT -1.5, c bool DEFAULT true,
                             d varchar(9) DEFAULT 'it''s é')"
        )
    };
    crate::support::Session::open(&world.target_url).await.execute(&table(6)).await;

    let outcome = cut_over(&world, &table(5), "--overwrite").await;

    assert_eq!(outcome.leaves("a DEFAULT").stdout.matches("the target's is").count(), 1, "{outcome}");
}

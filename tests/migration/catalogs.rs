//! Between servers of one kind, the servers' own descriptions agree after a cut-over.

use super::{cut_over, finish, grant_definitions};
use crate::pagila::load_pagila;
use crate::support::{Flavor, Outcome, Session, World, on_pairs};

on_pairs!(mysql_prints_the_same_tables, mysql: MySql -> MySql, mariadb: MariaDb -> MariaDb);

/// One line for each object of `public`, which begins with the name of the table or object that it belongs to.
const POSTGRES_CATALOG: &str = "
    WITH c AS (SELECT *, relname || ' ' AS own FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname NOT LIKE '!_rowtide%' ESCAPE '!')
    SELECT concat(own, relkind, relpersistence, relreplident, relrowsecurity, reloptions, obj_description(oid), pg_get_viewdef(oid))
        FROM c WHERE relkind NOT IN ('i', 'I')
    UNION ALL SELECT concat_ws(' ', own, rank() OVER (PARTITION BY attrelid ORDER BY attnum), attname, format_type(atttypid, atttypmod), attnotnull,
            attcollation::regcollation, attidentity, attgenerated, attstorage, attstattarget, pg_get_expr(adbin, adrelid), col_description(attrelid, attnum))
        FROM c JOIN pg_attribute ON attrelid = c.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE relkind NOT IN ('i', 'I') AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT concat(own, pg_get_indexdef(indexrelid), indisclustered, obj_description(indexrelid)) FROM c JOIN pg_index ON indrelid = c.oid
    UNION ALL SELECT concat(own, conname, pg_get_constraintdef(k.oid), obj_description(k.oid)) FROM c JOIN pg_constraint k ON conrelid = c.oid
    UNION ALL SELECT concat(own, pg_get_triggerdef(t.oid), tgenabled) FROM c JOIN pg_trigger t ON tgrelid = c.oid WHERE NOT tgisinternal
    UNION ALL SELECT concat(tablename, ' ', p) FROM pg_policies p
    UNION ALL SELECT concat(tablename, ' ', definition) FROM pg_rules WHERE schemaname = 'public'
    UNION ALL SELECT concat(stxname, ' ', pg_get_statisticsobjdef(oid)) FROM pg_statistic_ext
    UNION ALL SELECT concat_ws(' ', sequencename, data_type, start_value, min_value, max_value, increment_by, cycle, cache_size, last_value,
            (SELECT refobjid::regclass || '.' || refobjsubid FROM pg_depend WHERE objid = quote_ident(sequencename)::regclass AND refobjsubid > 0)) FROM pg_sequences
    UNION ALL SELECT concat(proname, ' ', CASE prokind WHEN 'a' THEN (SELECT aggtransfn::text FROM pg_aggregate WHERE aggfnoid = oid) ELSE pg_get_functiondef(oid) END)
        FROM pg_proc WHERE pronamespace = 'public'::regnamespace
    UNION ALL SELECT concat_ws(' ', typname, typtype, typnotnull, typdefault, (SELECT array_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid),
            (SELECT array_agg(conname || pg_get_constraintdef(oid)) FROM pg_constraint WHERE contypid = t.oid))
        FROM pg_type t WHERE typnamespace = 'public'::regnamespace AND typtype IN ('d', 'e')";

/// The lines that only one side has, but for those of the partitioned table `partitioned`, which must be named.
async fn assert_same_catalog(world: &World, outcome: &Outcome, partitioned: &str) {
    world.run("remove --yes").await.succeeds();
    let (source, target) = (world.source.lines(POSTGRES_CATALOG).await, world.target.lines(POSTGRES_CATALOG).await);
    let partitions =
        world.source.lines(&format!("SELECT relid FROM pg_partition_tree('{partitioned}') WHERE level > 0")).await;
    outcome.leaves("partitioning");
    for partition in &partitions {
        outcome.leaves(&format!("partition {partition}"));
    }
    let is_named = |line: &&String| {
        let as_parent = ["pp", "rp"].iter().any(|kind| line.starts_with(&format!("{partitioned} {kind}")));
        as_parent || partitions.iter().any(|partition| line.starts_with(&format!("{partition} ")))
    };
    let plain = |lines: &[String]| -> Vec<String> {
        lines.iter().filter(|line| !is_named(line)).map(|line| line.replace(" ON ONLY ", " ON ")).collect()
    };
    let (source, target) = (plain(&source), plain(&target));
    let only_in = |one: &[String], other: &[String]| -> Vec<String> {
        one.iter().filter(|line| !other.contains(line)).cloned().collect()
    };
    assert!(source.len() > 40, "{source:?}");
    assert_eq!((only_in(&source, &target), only_in(&target, &source)), (vec![], vec![]), "after {outcome}");
}

#[tokio::test]
async fn pagila_s_catalog_arrives() {
    let world = World::on(Flavor::Postgres).await;
    if !load_pagila(&world) {
        return;
    }
    grant_definitions(&world).await;
    world.run("sync --once").await.succeeds();

    let outcome = finish(&world).await;

    assert_same_catalog(&world, &outcome, "payment").await;
    let report = "SELECT count(*), sum(length(actors)) FROM film_list";
    assert_eq!(world.target.value(report).await, world.source.value(report).await);
}

#[tokio::test]
async fn postgres_s_options_arrive() {
    let world = World::on(Flavor::Postgres).await;
    let source = "
        CREATE DOMAIN positive AS int DEFAULT 1 NOT NULL CHECK (VALUE > 0); CREATE TYPE unused AS ENUM ('a');
        CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1 * 2';
        CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TABLE parent (a int, b int, name text COLLATE \"C\", CONSTRAINT its_key PRIMARY KEY (a, b) INCLUDE (name) DEFERRABLE,
                             CONSTRAINT both_ways UNIQUE NULLS NOT DISTINCT (b, a) WITH (fillfactor = 80)) WITH (fillfactor = 70);
        CREATE TABLE \"Odd \"\"one\"\"\" (code text NOT NULL UNIQUE, id bigint GENERATED ALWAYS AS IDENTITY (CACHE 5 MAXVALUE 999));
        CREATE TABLE t (
            id serial PRIMARY KEY, a int, b int, n positive, span int4range, at timestamp DEFAULT '2020-01-02 03:04:05',
            key uuid DEFAULT gen_random_uuid(), body text CONSTRAINT short CHECK (length(body) < 99) NO INHERIT,
            more int GENERATED ALWAYS AS (twice(a)) STORED, EXCLUDE USING gist (span WITH &&),
            FOREIGN KEY (b, a) REFERENCES parent (b, a) MATCH FULL ON DELETE SET NULL (a) ON UPDATE CASCADE DEFERRABLE INITIALLY DEFERRED);
        CREATE TABLE bag (n int DEFAULT 3); CREATE INDEX ON bag (n);
        CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF parts DEFAULT;
        INSERT INTO parent VALUES (1, 2); INSERT INTO t (a, b, body) VALUES (1, 2, 'x'); INSERT INTO bag VALUES (1), (1);
        SET CONSTRAINTS ALL IMMEDIATE; ALTER TABLE t ADD CONSTRAINT only_new CHECK (a > 5) NOT VALID, ALTER body SET STORAGE EXTERNAL, ALTER a SET STATISTICS 7,
            REPLICA IDENTITY FULL;
        CREATE INDEX plain ON t (at); CREATE INDEX mixed ON t (a DESC NULLS LAST, b); CREATE INDEX by_more ON t (more);
        CREATE UNIQUE INDEX partial ON t (lower(body) text_pattern_ops) WHERE a > 0; CREATE INDEX hashed ON t USING hash (key);
        ALTER TABLE t CLUSTER ON plain; CREATE STATISTICS linked ON a, b FROM t; CREATE POLICY mine ON t FOR UPDATE USING (a = 1);
        CREATE TRIGGER touched BEFORE UPDATE OF a ON t FOR EACH ROW WHEN (NEW.a > 0) EXECUTE FUNCTION touch();
        ALTER TABLE t DISABLE TRIGGER touched; CREATE RULE kept AS ON DELETE TO parent WHERE OLD.a = 0 DO INSTEAD NOTHING;
        CREATE VIEW outer_view AS SELECT 1 AS id; CREATE VIEW inner_view WITH (security_barrier) AS SELECT id FROM t WHERE a > 0;
        CREATE OR REPLACE VIEW outer_view AS SELECT id FROM inner_view;
        CREATE MATERIALIZED VIEW totals AS SELECT count(*) n FROM t; CREATE UNIQUE INDEX ON totals (n);
        COMMENT ON TABLE t IS 'it''s'; COMMENT ON COLUMN t.a IS 'a\\b'; COMMENT ON INDEX plain IS 'i';
        COMMENT ON CONSTRAINT short ON t IS 'c'; COMMENT ON VIEW inner_view IS 'v'";

    let outcome = cut_over(&world, &world.source.fitted(source).await, "").await;

    assert_same_catalog(&world, &outcome, "parts").await;
}

async fn mysql_prints_the_same_tables(world: World) {
    let only_here = match world.source.is_mariadb().await {
        true => "uid uuid DEFAULT uuid(), big text, UNIQUE KEY long_one (big)",
        false => {
            "spot point SRID 4326, uid char(36) DEFAULT (uuid()), KEY by_expression ((n + 1)), KEY hidden (at) INVISIBLE"
        }
    };
    let source = format!(
        "CREATE TABLE parent (id int unsigned AUTO_INCREMENT PRIMARY KEY) ROW_FORMAT=COMPACT DEFAULT CHARSET=latin1;
         CREATE TABLE t (
             id bigint AUTO_INCREMENT PRIMARY KEY, parent int unsigned, name varchar(20) COLLATE utf8mb4_bin NOT NULL DEFAULT 'a''\\\\b' COMMENT 'x, y',
             at datetime(3) DEFAULT '2020-01-02 03:04:05', seen timestamp NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP,
             n int DEFAULT 1, stored_one int GENERATED ALWAYS AS (n * 2) STORED, virtual_one int GENERATED ALWAYS AS (n + 1) VIRTUAL,
             secret int DEFAULT 5 INVISIBLE, bits bit(3) DEFAULT b'101', body text, size enum('s', 'l') DEFAULT 'l', doc json, {only_here},
             UNIQUE KEY one_name (name(5)) COMMENT 'k', KEY by_virtual (virtual_one), KEY mixed (n DESC, name), FULLTEXT KEY words (body),
             CONSTRAINT positive CHECK (n > 0), CONSTRAINT to_parent FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE SET NULL ON UPDATE CASCADE
         ) COMMENT 'it''s';
         CREATE TABLE bag (n int DEFAULT 3, KEY (n));
         CREATE VIEW z_inner AS SELECT id FROM t WHERE n > 0 WITH CHECK OPTION; CREATE SQL SECURITY INVOKER VIEW a_outer AS SELECT id FROM z_inner;
         INSERT INTO parent VALUES (4); INSERT INTO t (parent) VALUES (4); INSERT INTO bag VALUES (1), (1)"
    );
    let outcome = cut_over(&world, &source, "").await;
    world.run("remove --yes").await.succeeds();

    for table in ["parent", "t", "bag", "z_inner", "a_outer"] {
        assert_eq!(described(&world.target, table).await, described(&world.source, table).await, "after {outcome}");
    }
}

/// Its lines in any order. Whether a column names its character set depends on how it was declared, so that is asked apart.
async fn described(session: &Session, table: &str) -> Vec<String> {
    let create = session.rows(&format!("SHOW CREATE TABLE {table}")).await.remove(0).remove(1).expect("a definition");
    // That is the server's default, which rowtide states.
    let create = create.replace(" ROW_FORMAT=DYNAMIC", "");
    let without = |line: &str, clause: &str| match line.split_once(clause) {
        Some((before, after)) => format!("{before}{}", after.find(' ').map_or("", |end| &after[end..])),
        None => line.to_owned(),
    };
    let lines =
        create.lines().map(|line| without(&without(line.trim_end_matches(','), " CHARACTER SET "), " COLLATE "));
    let mut lines: Vec<_> = lines.collect();
    let columns = "SELECT ordinal_position, column_name, collation_name FROM information_schema.columns WHERE table_schema = DATABASE()";
    lines.extend(session.lines(&format!("{columns} AND table_name = '{table}'")).await);
    lines.sort();
    lines
}

//! PostgreSQL types and constraints that few tables have.

use crate::support::{Flavor, OwnServers, World};

#[tokio::test]
async fn an_extension_in_its_own_schema_and_a_user_s_multirange_are_created() {
    let world = World::on(Flavor::Postgres).await;
    let sql = r#"CREATE SCHEMA "Ext"; CREATE EXTENSION hstore SCHEMA "Ext"; CREATE SCHEMA sets;
        CREATE TYPE span AS RANGE (subtype = float8);
        CREATE TYPE words AS RANGE (subtype = text, collation = "C", multirange_type_name = sets.many_words);
        CREATE TABLE t (id int PRIMARY KEY, tags "Ext".hstore[], spans span_multirange, pages sets.many_words);
        INSERT INTO t VALUES (1, '{a=>b}', '{[1,2),[3,4.5]}', '{[Z,a)}')"#;
    world.source.execute(sql).await;

    world.run("sync --once").await.succeeds();

    world.assert_equal("t").await;
    let types =
        "SELECT format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum IN (2, 3, 4)";
    assert_eq!(world.target.lines(types).await, world.source.lines(types).await);
}

#[tokio::test]
async fn version_18_s_unvalidated_not_null_and_temporal_key_sync() {
    let servers = OwnServers::new();
    let server = servers.start("postgres18").await;
    let world = servers.world(&server, &server).await;
    // Without conda, the server is of whatever version Debian has.
    if world.source.value("SELECT current_setting('server_version_num')::int < 180000").await == "t" {
        return;
    }
    let sql = "CREATE TABLE old (id int PRIMARY KEY, v int); INSERT INTO old VALUES (1, NULL), (2, 2);
        ALTER TABLE old ADD CONSTRAINT from_now_on NOT NULL v NOT VALID;
        CREATE EXTENSION btree_gist;
        CREATE TABLE rates (id int, during daterange, rate int, PRIMARY KEY (id, during WITHOUT OVERLAPS));
        INSERT INTO rates SELECT n % 3, daterange('2020-01-01'::date + n, '2020-01-02'::date + n), n
        FROM generate_series(1, 20) n";
    world.source.execute(sql).await;

    for changes in ["SELECT", "DELETE FROM rates WHERE rate < 4; UPDATE rates SET rate = 0 WHERE id = 1"] {
        world.source.execute(changes).await;
        world.run("sync --once --batch-rows 3").await.succeeds();
        world.assert_equal("old").await;
        world.assert_equal("rates").await;
    }
    world.run("verify").await.succeeds();
}

//! What is PostgreSQL's own about its log.

use super::{
    COMPARED, ONCE, SYNC, Source, WITHOUT_LOG, by_comparison, by_hints, create_plain, keys, logged_tables, stories,
};
use crate::support::{Flavor, OwnServers, Session, eventually};

#[tokio::test]
async fn changes_arrive_through_ddl_kills_and_changes_of_method() {
    let source = Source::start(Flavor::Postgres).await;
    stories::changes_of_every_kind_arrive(&source).await;
    stories::truncate_and_ddl_have_the_table_compared(&source).await;
    stories::a_pipeline_goes_to_the_log_and_back_without_a_backfill(&source).await;
    stories::nothing_is_lost_under_writes_and_kills(&source).await;
}

#[tokio::test]
async fn every_allowed_key_arrives() {
    keys::every_allowed_key_arrives(&Source::start(Flavor::Postgres).await).await;
}

#[tokio::test]
async fn a_commit_that_waits_for_a_synchronous_standby_is_awaited() {
    let source = Source::start(Flavor::Postgres).await;
    // The checkpointer tells the other processes of the setting.
    let reload = ["SELECT pg_reload_conf()", "SELECT pg_sleep(0.3)", "CHECKPOINT"];
    let hide = [&["ALTER SYSTEM SET synchronous_standby_names = 'away'"], &reload[..]].concat();
    let show = [&["ALTER SYSTEM RESET synchronous_standby_names"], &reload[..]].concat();
    stories::a_hidden_commit_is_awaited(&source, &hide, "pg_stat_activity WHERE wait_event = 'SyncRep'", &show).await;
}

#[tokio::test]
async fn once_waits_for_commits_that_are_visible_but_not_flushed_and_prepared_ones_come_with_their_commit() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.synced_world(10).await;
    let prepared = world.begin("UPDATE plain SET note = 'prepared' WHERE id = 2").await.prepare_transaction().await;
    let undone = world.begin("DELETE FROM plain WHERE id = 3").await.prepare_transaction().await;
    by_hints(&world).await;
    world.source.execute(&format!("COMMIT PREPARED '{prepared}'")).await;
    world.source.execute(&format!("ROLLBACK PREPARED '{undone}'")).await;

    world.source.execute("ALTER SYSTEM SET wal_writer_delay = '2s'").await;
    world.source.execute("SELECT pg_reload_conf(); SET synchronous_commit = off").await;
    for round in 0..2 {
        world.source.execute(&format!("UPDATE plain SET note = 'round {round}' WHERE id = 1")).await;
        by_hints(&world).await;
        world.assert_equal("plain").await;
    }
}

#[tokio::test]
async fn partitions_come_through_their_root_also_when_attached_detached_or_truncated() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.world().await;
    let tables = "CREATE TABLE plain (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF plain FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (note text, id int PRIMARY KEY); ALTER TABLE plain ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
        INSERT INTO plain SELECT generate_series(1, 15), 'first';
        CREATE TABLE later (id int PRIMARY KEY, note text); INSERT INTO later VALUES (25, 'attached')";
    world.source.execute(tables).await;
    world.config("include = ['plain']");
    world.set_up_log().await;
    by_hints(&world).await;
    world.source.execute("UPDATE plain SET id = 19 WHERE id = 2; UPDATE high SET id = 18 WHERE id = 11; DELETE FROM low WHERE id = 3").await;
    by_hints(&world).await;
    world.assert_equal("plain").await;

    for ddl in [
        "ALTER TABLE plain ATTACH PARTITION later FOR VALUES FROM (20) TO (30)",
        "TRUNCATE high",
        "ALTER TABLE plain DETACH PARTITION low; DELETE FROM low WHERE id = 4;
         ALTER TABLE plain ATTACH PARTITION low FOR VALUES FROM (0) TO (10)",
        "ALTER TABLE plain DETACH PARTITION later",
    ] {
        world.source.execute(ddl).await;
        by_comparison(&world, COMPARED).await;
    }
}

#[tokio::test]
async fn the_set_up_publishes_no_table_whose_updates_would_then_fail() {
    let source = Source::start(Flavor::Postgres).await;
    let tables = "CREATE TABLE only_unique (id int NOT NULL UNIQUE, note text);
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, note text);
        CREATE TABLE nothing (id int PRIMARY KEY, note text); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
        CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY, note text);
        CREATE TABLE heir () INHERITS (plain)";
    let expected = [
        ("only_unique", "no replica identity"),
        ("deferred", "the log cannot cover it"),
        ("nothing", "no replica identity"),
        ("unlogged", "not an ordinary logged table"),
        ("heir", "no unique index"),
    ];
    let world = source.world().await;
    world.source.execute("CREATE PUBLICATION rowtide_default FOR ALL TABLES WITH (publish = 'insert')").await;
    stories::uncovered_tables_are_followed_in_other_ways(&world, tables, &expected).await;

    world.source.execute("ALTER TABLE plain REPLICA IDENTITY NOTHING").await;
    world
        .run("check --capture log")
        .await
        .exits_with(3)
        .prints("updates and deletes of plain fail")
        .prints("DROP TABLE ONLY");
}

#[tokio::test]
async fn other_replica_identities_and_keys_that_are_stored_out_of_line_do() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.world_into(Flavor::Postgres).await;
    let tables = "CREATE TABLE whole (id text NOT NULL UNIQUE, part int); ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE indexed (id text NOT NULL UNIQUE, part int); ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_id_key;
        CREATE TABLE long (id text, part int, PRIMARY KEY (id, part)); ALTER TABLE long ALTER id SET STORAGE EXTERNAL";
    world.source.execute(tables).await;
    world.set_up_log().await;
    by_hints(&world).await;
    for change in [
        "INSERT INTO {} VALUES (repeat('x', 2300), 1), ('a', 1)",
        "UPDATE {} SET part = 2",
        "UPDATE {} SET id = id || 'y'",
        "DELETE FROM {}",
    ] {
        for table in ["whole", "indexed", "long"] {
            world.source.execute(&change.replace("{}", table)).await;
        }
        by_hints(&world).await;
        for table in ["whole", "indexed", "long"] {
            world.assert_equal(table).await;
        }
    }
}

#[tokio::test]
async fn a_table_that_leaves_the_publication_for_a_while_loses_nothing() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.synced_world(10).await;
    let [withdraw, add] =
        ["DROP", "ADD"].map(|action| format!("ALTER PUBLICATION rowtide_default {action} TABLE plain"));
    for statement in [&withdraw, "DELETE FROM plain WHERE id = 2", &add] {
        world.source.execute(statement).await;
    }
    by_comparison(&world, COMPARED).await;

    let mut sync = world.spawn(SYNC);
    sync.wait_for_log("reading the source's log").await;
    world.source.execute(&withdraw).await;
    world.source.execute("DELETE FROM plain WHERE id = 3").await;
    sync.wait_for_log(WITHOUT_LOG).await;
    world.wait_equal("plain").await;
    create_plain(&world, "new", 3).await;
    world.set_up_log().await;
    eventually("both are captured from the log", async || logged_tables(&world).await == ["new", "plain"]).await;
    world.source.execute("DELETE FROM plain WHERE id = 4; DELETE FROM new WHERE id = 1").await;
    world.wait_equal("plain").await;
    world.wait_equal("new").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn the_log_is_left_alone_once_its_reader_would_pass_for_a_synchronous_standby() {
    let source = Source::start(Flavor::Postgres).await;
    let world = source.synced_world(10).await;
    let mut sync = world.spawn(SYNC);
    sync.wait_for_log("reading the source's log").await;
    world.source.execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
    world
        .source
        .execute("SET synchronous_commit = local; SELECT pg_reload_conf(); DELETE FROM plain WHERE id = 2")
        .await;
    sync.wait_for_log("would pass for a synchronous standby").await;
    world.source.wait_count("pg_stat_replication", 0).await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn after_a_failover_the_new_primary_gets_a_slot_and_the_lost_commits_are_taken_back() {
    let source = Source::start(Flavor::Postgres).await;
    let mut world = source.synced_world(10).await;
    let (servers, standby) = (&source.servers, format!("standby {}", Flavor::Postgres.log_settings()));
    servers.start(&standby).await;
    servers.stop("standby").await;
    let sync = world.spawn(SYNC);
    world.source.execute("UPDATE plain SET note = 'lost' WHERE id = 2; INSERT INTO plain VALUES (11, 'lost')").await;
    world.wait_equal("plain").await;

    // With a reader attached, which must not hold the shutdown up.
    servers.stop("postgres").await;
    servers.rearrange("trade postgres standby").await;
    Session::open(&servers.start(&standby).await).await.execute("SELECT pg_promote()").await;
    world.reconnect().await;
    world.source.execute("DELETE FROM plain WHERE id = 3").await;
    world.wait_equal("plain").await;
    eventually("it is captured from the log again", async || logged_tables(&world).await == ["plain"]).await;
    sync.stop().await.succeeds();
    world.run(ONCE).await.succeeds();
    world.source.execute("DELETE FROM plain WHERE id = 4").await;
    by_hints(&world).await;
    world.assert_equal("plain").await;
}

#[tokio::test]
async fn check_names_each_missing_setting_and_the_login_works_as_the_others_do() {
    let servers = OwnServers::new();
    let server = servers.start("postgres").await;
    let mut world = servers.world_into(Flavor::Postgres, &server, Flavor::MySql).await;
    create_plain(&world, "plain", 3).await;
    let check = world.run("check --capture log").await;
    check
        .exits_with(3)
        .prints("wal_level = logical")
        .prints(" REPLICATION;")
        .prints("CREATE PUBLICATION")
        .prints("max_slot_wal_keep_size");
    world.run(ONCE).await.exits_with(2).logs("wal_level");
    assert_eq!(world.target.lines("SHOW TABLES").await, [""; 0]);

    world.set_up_log().await;
    servers.stop("postgres").await;
    servers.start("postgres --wal_level=logical --synchronous_standby_names=* --synchronous_commit=local").await;
    world.run(ONCE).await.exits_with(2).logs("would pass for a synchronous standby");

    servers.stop("postgres").await;
    let rules = servers.credentials().await.join("postgres/pg_hba.conf");
    std::fs::write(rules, "local all all md5\nhost all postgres all md5\nhostssl all all all md5\n")
        .expect("a writable file");
    servers.start("postgres --wal_level=logical").await;
    world.reconnect().await;
    let authority = servers.credentials().await.join("ca.pem");
    world.source_url.set_query(Some(&format!("sslmode=verify-full&sslrootcert={}", authority.display())));
    // SASLprep turns the no-break space into a plain one.
    for (hash, password) in [("scram-sha-256", "pä\u{a0}ss"), ("md5", "pä ss")] {
        let set = format!("SET password_encryption = '{hash}'; ALTER ROLE {} PASSWORD '{password}'", world.name);
        world.source.execute(&format!("{set}; UPDATE plain SET note = '{hash}'")).await;
        world.source_url.set_password(Some(password)).expect("a URL with a host");
        world.run("check --capture log").await.succeeds();
        by_hints(&world).await;
        world.assert_equal("plain").await;
    }
}

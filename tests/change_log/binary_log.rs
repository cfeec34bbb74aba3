//! What is MySQL's and MariaDB's own about their log. A server takes long to make, so each test tells several stories.

use super::{COMPARED, ONCE, SYNC, Source, by_comparison, by_hints, create_plain, keys, name_of, stories};
use crate::support::{Flavor, Session};

macro_rules! from_both {
    ($($story:ident),*) => {$(
        mod $story {
            use super::{Flavor, Source};

            #[tokio::test]
            async fn mysql() {
                super::$story(&Source::start(Flavor::MySql).await).await;
            }

            #[tokio::test]
            async fn mariadb() {
                super::$story(&Source::start(Flavor::MariaDb).await).await;
            }
        }
    )*};
}

from_both!(changes_arrive_whatever_their_keys_and_form, nothing_is_lost_to_the_servers_troubles);

async fn changes_arrive_whatever_their_keys_and_form(source: &Source) {
    stories::changes_of_every_kind_arrive(source).await;
    stories::truncate_and_ddl_have_the_table_compared(source).await;
    stories::a_pipeline_goes_to_the_log_and_back_without_a_backfill(source).await;
    stories::nothing_is_lost_under_writes_and_kills(source).await;
    keys::every_allowed_key_arrives(source).await;
    let tables = "CREATE TABLE child (id int PRIMARY KEY, note text, parent int DEFAULT 1,
            FOREIGN KEY (parent) REFERENCES plain (id) ON DELETE CASCADE);
        CREATE TABLE isam (id int PRIMARY KEY, note text) ENGINE = MyISAM";
    let expected = [("child", "is not logged"), ("isam", "not an InnoDB table")];
    stories::uncovered_tables_are_followed_in_other_ways(&source.world().await, tables, &expected).await;
    xa_transactions_arrive_with_their_commit(source).await;
    other_forms_of_events_are_read_or_lead_to_a_comparison(source).await;
}

async fn nothing_is_lost_to_the_servers_troubles(source: &Source) {
    check_names_what_is_missing(source).await;
    a_commit_that_waits_for_a_replica_is_awaited(source).await;
    a_log_that_is_purged_reset_or_restored_heals_itself(source).await;
    a_replica_takes_over(source).await;
}

async fn xa_transactions_arrive_with_their_commit(source: &Source) {
    let world = source.world().await;
    create_plain(&world, "plain", 10).await;
    world.set_up_log().await;
    let prepare = async |name: &str, change: &str| {
        let session = world.source_session().await;
        session.execute(&format!("XA START '{name}'; {change}; XA END '{name}'; XA PREPARE '{name}'")).await;
        session
    };
    let before = prepare("before", "DELETE FROM plain WHERE id = 9").await;
    by_hints(&world).await;
    let slow = prepare("slow", "UPDATE plain SET note = 'slow' WHERE id = 2").await;
    prepare("undone", "DELETE FROM plain WHERE id = 3").await.execute("XA ROLLBACK 'undone'").await;
    prepare("quick", "DELETE FROM plain WHERE id = 4").await.execute("XA COMMIT 'quick'").await;
    world
        .source
        .execute("XA START 'one'; DELETE FROM plain WHERE id = 5; XA END 'one'; XA COMMIT 'one' ONE PHASE")
        .await;
    world.source.execute("FLUSH BINARY LOGS").await;
    by_hints(&world).await;
    world.assert_equal("plain").await;

    slow.execute("XA COMMIT 'slow'").await;
    by_hints(&world).await;
    world.assert_equal("plain").await;
    before.execute("XA COMMIT 'before'").await;
    by_comparison(&world, "an XA transaction was prepared before").await;
}

async fn other_forms_of_events_are_read_or_lead_to_a_comparison(source: &Source) {
    let world = source.synced_world(10).await;
    let is_mariadb = world.source.is_mariadb().await;
    let index = if is_mariadb {
        "UNIQUE (body)"
    } else {
        "INDEX ((CAST(body -> '$.tags' AS UNSIGNED ARRAY))), INDEX ((n + 1))"
    };
    let documents =
        format!("CREATE TABLE documents (body json, n int, a int DEFAULT 1, b int, PRIMARY KEY (a, b), {index})");
    world.source.execute(&documents).await;
    world.source.execute(r#"INSERT INTO documents VALUES ('{"tags": [1], "text": "long enough to be worth a difference"}', 1, 1, 1)"#).await;
    world.run(ONCE).await.succeeds();
    let of_mysql = [
        "SET binlog_row_value_options = PARTIAL_JSON; UPDATE documents SET body = json_set(body, '$.text', 'short'), b = 3",
        "SET binlog_transaction_compression = ON; UPDATE plain SET note = repeat('x', 190); UPDATE documents SET b = 4",
    ];
    let minimal = "SET binlog_row_image = MINIMAL; UPDATE documents SET n = 2; UPDATE documents SET b = 2";
    for change in [minimal].into_iter().chain(of_mysql.into_iter().filter(|_| !is_mariadb)) {
        world.source_session().await.execute(change).await;
        by_hints(&world).await;
        world.assert_equal("documents").await;
        world.assert_equal("plain").await;
    }

    world
        .source
        .execute("CREATE TRIGGER onward AFTER UPDATE ON documents FOR EACH ROW DELETE FROM plain WHERE id = 2")
        .await;
    world.run(ONCE).await.succeeds();
    world.source_session().await.execute("SET binlog_format = STATEMENT; UPDATE documents SET n = 3").await;
    by_comparison(&world, "a statement was logged").await;
    if is_mariadb {
        let compressed = "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10;
            UPDATE plain SET note = repeat('y', 190); SET GLOBAL log_bin_compress = OFF";
        world.source.execute(compressed).await;
        by_comparison(&world, "comparing").await;
    }
}

async fn check_names_what_is_missing(source: &Source) {
    let world = source.world().await;
    create_plain(&world, "plain", 3).await;
    let grant = "GRANT REPLICATION SLAVE, REPLICATION CLIENT";
    world.run("check --capture log").await.exits_with(3).prints(grant);
    world.source.execute(&format!("GRANT REPLICATION CLIENT ON *.* TO {}", world.name)).await;
    world.run(ONCE).await.exits_with(2).logs(grant);
    world.set_up_log().await;
    world.source.execute("SET GLOBAL binlog_format = MIXED").await;
    world.run("check --capture log").await.exits_with(3).prints("binlog_format = ROW");
    world.source.execute("SET GLOBAL binlog_format = ROW").await;
    if !world.source.is_mariadb().await {
        world.source.execute("SET GLOBAL gtid_mode = ON_PERMISSIVE").await;
        world.run("check --capture log").await.exits_with(3).prints("gtid_mode is not ON");
        world.source.execute("SET GLOBAL gtid_mode = ON").await;
    }
    world.run("check --capture log").await.succeeds();
}

async fn a_commit_that_waits_for_a_replica_is_awaited(source: &Source) {
    let server = Session::open(&source.url).await;
    let role = if server.is_mariadb().await {
        server.execute("SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC").await;
        "master"
    } else {
        server.execute("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'").await;
        "source"
    };
    server.execute(&format!("SET GLOBAL rpl_semi_sync_{role}_timeout = 600000")).await;
    let [hide, show] = [1, 0].map(|is_on| format!("SET GLOBAL rpl_semi_sync_{role}_enabled = {is_on}"));
    let waiting = "information_schema.processlist WHERE state LIKE 'Waiting for semi-sync ACK%'";
    stories::a_hidden_commit_is_awaited(source, &[&hide], waiting, &[&show]).await;

    // A commit that ends its file moves MariaDB's snapshot to the next, while it is still hidden.
    let world = source.synced_world(100).await;
    let mut sync = world.spawn(SYNC);
    sync.wait_for_log("reading the source's log").await;
    server.execute(&format!("SET GLOBAL max_binlog_size = 4096; {hide}")).await;
    let meanwhile = async {
        server.wait_count(waiting, 1).await;
        tokio::time::sleep(std::time::Duration::from_millis(1_500)).await;
        server.execute(&format!("SET GLOBAL max_binlog_size = DEFAULT; {show}")).await;
    };
    tokio::join!(world.source.execute("UPDATE plain SET note = repeat('x', 100)"), meanwhile);
    by_hints(&world).await;
    world.assert_equal("plain").await;
    sync.stop().await.succeeds().never_mentions(COMPARED);
}

async fn a_log_that_is_purged_reset_or_restored_heals_itself(source: &Source) {
    let mut world = source.synced_world(10).await;
    let reset = if world.source.is_mariadb().await { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" };
    let reset = world.source.fitted(reset).await;
    world.source.execute("DELETE FROM plain WHERE id = 2; FLUSH BINARY LOGS").await;
    crate::support::eventually("the log is purged", async || {
        let files = world.source.rows("SHOW BINARY LOGS").await;
        let last = files.last().and_then(|file| file[0].clone()).expect("a file");
        let _needed_by_a_replica = world.source.try_execute("SET GLOBAL slave_connections_needed_for_purge = 0").await;
        world.source.execute(&format!("PURGE BINARY LOGS TO '{last}'")).await;
        files.len() == 1
    })
    .await;
    by_comparison(&world, "the log is lost").await;

    // The second time, the new log reaches the same file and offset as the old.
    for id in [3, 4] {
        world.source.execute(&format!("DO SLEEP(1); DELETE FROM plain WHERE id = {id}; {reset}")).await;
        world
            .source
            .execute("UPDATE plain SET note = 'a' WHERE id = 1; UPDATE plain SET note = 'b' WHERE id = 1")
            .await;
        world.run(ONCE).await.succeeds().logs("the log is lost").logs(COMPARED);
        world.assert_equal("plain").await;
    }

    let (servers, name) = (&source.servers, name_of(source.flavor));
    let mut sync = world.spawn(SYNC);
    sync.wait_for_log("reading the source's log").await;
    // Under a running stream, the new file has the same name as the old, and is shorter.
    world
        .source
        .execute(&format!("DO SLEEP(1); {reset}; UPDATE plain SET note = 'after the reset' WHERE id = 1"))
        .await;
    world.run(ONCE).await.succeeds();
    world.assert_equal("plain").await;

    servers.crash(name).await;
    servers.rearrange(&format!("back-up {name}")).await;
    source.start_again().await;
    world.reconnect().await;
    world.source.execute("DELETE FROM plain WHERE id = 5").await;
    world.wait_equal("plain").await;
    sync.stop().await.succeeds();
    servers.crash(name).await;
    servers.rearrange(&format!("restore {name}")).await;
    source.start_again().await;
    world.reconnect().await;
    if world.source.is_mariadb().await {
        // Its tables' times are those of their files, so a copy passes for another server.
        world.run("offsets rebind").await.succeeds();
    }
    by_comparison(&world, "the log is lost").await;
}

async fn a_replica_takes_over(source: &Source) {
    let (servers, name) = (&source.servers, name_of(source.flavor));
    let replica = servers.start(&format!("{name}2 --server-id=2 {}", source.flavor.log_settings())).await;
    let (primary, standby) = (Session::open(&source.url).await, Session::open(&replica).await);
    let (port, password) = (source.url.port().expect("a port"), source.url.password().expect("a password"));
    let (reset, follow) = match primary.is_mariadb().await {
        true => ("RESET MASTER", "MASTER TO MASTER_SSL_VERIFY_SERVER_CERT = 0, MASTER"),
        false => ("RESET BINARY LOGS AND GTIDS", "REPLICATION SOURCE TO SOURCE_SSL = 1, SOURCE"),
    };
    let own = follow.rsplit(' ').next().expect("a prefix");
    primary.execute_fitted(reset).await;
    let login = format!("{own}_PORT = {port}, {own}_USER = 'admin', {own}_PASSWORD = '{password}'");
    standby.execute_fitted(&format!("{reset}; CHANGE {follow}_HOST = '127.0.0.1', {login}; START REPLICA")).await;
    let mut world = source.synced_world(10).await;
    world.source.execute("DELETE FROM plain WHERE id = 2").await;
    standby.wait_count(&format!("{}.plain", world.name), 9).await;
    standby.execute("STOP REPLICA; RESET REPLICA ALL").await;
    world.source.execute("UPDATE plain SET note = 'lost' WHERE id = 3").await;
    by_hints(&world).await;

    world.source_url.set_port(replica.port()).expect("a URL with a host");
    standby.execute(&format!("USE {}; DELETE FROM plain WHERE id = 4", world.name)).await;
    world.source = standby;
    world.run(ONCE).await.exits_with(3).logs("offsets rebind");
    world.run("offsets rebind").await.succeeds();
    by_comparison(&world, COMPARED).await;
}

//! Rows that wait for each other, and tables that must not.

use super::{STAMP, parked_keys, prepare};
use crate::support::{Flavor, Proxy, World, on_pairs};

on_pairs!(large_rows_swap_a_unique_value, postgres: Postgres -> Postgres, mariadb: Postgres -> MariaDb);
on_pairs!(chains_in_any_order_take_linear_work, postgres: Postgres -> Postgres, mysql: Postgres -> MySql);
on_pairs!(orphans_take_no_statement_each, postgres: Postgres -> Postgres, mariadb: Postgres -> MariaDb);

/// Runs rowtide, and gives the bytes that passed between it and the target.
async fn traffic(world: &World, arguments: &str, code: i32) -> u64 {
    let proxy = Proxy::to(&world.target_url).await;
    world.rowtide(arguments).target(&proxy.url).run().await.exits_with(code);
    proxy.bytes()
}

async fn large_rows_swap_a_unique_value(world: World) {
    let source = "CREATE TABLE t (id int PRIMARY KEY, place int, body text);
        INSERT INTO t SELECT n, n, repeat('x', CASE WHEN n < 5 THEN 1150000 ELSE 1 END) FROM generate_series(1, 5) n";
    world.source.execute(source).await;
    let body = world.flavor.either("text", "longtext");
    prepare(&world, &format!("CREATE TABLE t (id int PRIMARY KEY, place int UNIQUE, body {body})")).await;
    world.run("sync --once").await.succeeds();

    world.source.execute("UPDATE t SET place = (ARRAY[2, 1, 4, 5, 3])[id]").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
}

async fn chains_in_any_order_take_linear_work(world: World) {
    // Places are in no order of the key, and each row refers to the one in the place before.
    let source = "CREATE TABLE t (id int PRIMARY KEY, place int, previous int);
        INSERT INTO t SELECT id, row_number() OVER w, lag(id) OVER w FROM generate_series(1, 300) id
        WINDOW w AS (ORDER BY md5(id::text))";
    world.source.execute(source).await;
    let target =
        "CREATE TABLE t (id int PRIMARY KEY, place int UNIQUE, previous int, CONSTRAINT last CHECK (place <= 301),
        CONSTRAINT chain FOREIGN KEY (previous) REFERENCES t (id))";
    prepare(&world, target).await;
    // One pass of halving takes about 0.5 MB, and a pass for each row a hundred times as much.
    const LINEAR: u64 = 8_000_000;
    let copied = traffic(&world, "sync --once", 0).await;
    world.source.execute("UPDATE t SET place = place + 1").await;
    let moved = traffic(&world, "sync --once", 0).await;
    world.assert_equal("t").await;

    // Now the last row cannot move, and holds up all but two that swap.
    world
        .target
        .execute(&format!("ALTER TABLE t DROP {} chain", world.flavor.either("CONSTRAINT", "FOREIGN KEY")))
        .await;
    world.source.execute("UPDATE t SET place = CASE WHEN place <= 3 THEN 5 - place ELSE place + 1 END").await;
    let stuck = traffic(&world, "sync --once", 3).await;
    assert_eq!(parked_keys(&world, "t").await.len(), 298);
    let first = "SELECT id FROM t WHERE place <= 3 ORDER BY place";
    assert_eq!(world.target.lines(first).await, world.source.lines(first).await);
    assert!(copied.max(moved).max(stuck) < LINEAR, "{copied}, {moved} and {stuck} bytes");
}

async fn orphans_take_no_statement_each(world: World) {
    let source = format!(
        "CREATE TABLE t (id int PRIMARY KEY, parent int, {STAMP});
         INSERT INTO t SELECT n, nullif(n, 1000), '2020-01-01' FROM generate_series(1, 1000) n"
    );
    world.source.execute(&source).await;
    let target = format!(
        "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent SELECT n FROM {};
         CREATE TABLE t (id int PRIMARY KEY, parent int, updated_at {}, FOREIGN KEY (parent) REFERENCES parent (id))",
        world.flavor.series(60),
        world.flavor.either("timestamptz", "datetime(6)")
    );
    prepare(&world, &target).await;
    world.run("sync --once").await.exits_with(3).prints("939 rows parked");
    assert_eq!(world.target.count("t").await, 61);

    let retried = traffic(&world, "errors retry", 3).await;
    assert!(retried < 2_500_000, "{retried} bytes");
    let sync = world.spawn("sync");
    world.run("finish").await.exits_with(3);
    world.target.execute(&format!("INSERT INTO parent SELECT n + 60 FROM {}", world.flavor.series(939))).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
    sync.stop().await.succeeds().never_mentions("retrying");
}

#[tokio::test]
async fn an_index_build_holds_up_no_other_table() {
    let world = World::on(Flavor::Postgres).await;
    let source = format!(
        "CREATE TABLE other (id int PRIMARY KEY, {STAMP});
         CREATE TABLE slow (id int PRIMARY KEY, v int, {STAMP}); CREATE INDEX ON slow (v);
         INSERT INTO slow SELECT n, n, '2020-01-01' FROM generate_series(1, 50) n"
    );
    world.source.execute(&source).await;
    // The build ends when this session lets go of its lock.
    let delay = "SELECT pg_advisory_lock(7);
        CREATE FUNCTION delay() RETURNS event_trigger LANGUAGE plpgsql SET lock_timeout = 0
            AS 'BEGIN PERFORM pg_advisory_xact_lock(7); END';
        CREATE EVENT TRIGGER delay ON ddl_command_end WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION delay()";
    world.target.execute(delay).await;
    let sync = world.spawn("sync --workers 2 --batch-rows 5");
    let building = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory' AND query LIKE '%CREATE INDEX%'";
    world.target.wait_count(building, 1).await;

    world.source.execute("UPDATE slow SET v = 0, updated_at = now()").await;
    for id in 1..=3 {
        world.source.execute(&format!("INSERT INTO other VALUES ({id})")).await;
        world.target.wait_count("other", id).await;
    }
    world.target.execute("SELECT pg_advisory_unlock(7)").await;
    world.wait_equal("slow").await;
    sync.stop().await.succeeds();
}

//! Only strain that rowtide can relieve makes it back off, and only bulk work does.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use url::Url;

use crate::items::{CAPTURE_ONLY, more_items_than};
use crate::support::{Flavor, Session, World, eventually, on_every_server, on_pairs};

on_every_server!(other_sessions_lock_waits_on_the_source_are_no_strain);
on_pairs!(
    sessions_that_wait_for_its_writes_slow_it_down_until_they_end,
    postgres: Postgres -> Postgres,
    mysql: Postgres -> MySql,
    mariadb: Postgres -> MariaDb,
);

/// A backfill of `items` that outlasts each test.
const SLOW_SYNC: &str = "sync --table items --max-rows-per-second 20";

async fn create_items(world: &World) {
    let (instant, series) = (world.source_flavor.instant(6), world.source_flavor.series(9_000));
    let sql = format!(
        "CREATE TABLE items (id int PRIMARY KEY, note text, updated_at {instant} NOT NULL DEFAULT CURRENT_TIMESTAMP(6));
         CREATE INDEX items_cursor ON items (updated_at, id);
         INSERT INTO items SELECT n, 'first', '2020-01-01' FROM {series}"
    );
    world.source.execute(&sql).await;
}

/// Runs `work` while `count` sessions each run `sql` again and again.
async fn beside(url: &Url, count: usize, sql: &str, work: impl Future<Output = ()>) {
    let repeat = async |_| -> Infallible {
        let session = Session::open(url).await;
        loop {
            session.execute(sql).await;
        }
    };
    tokio::select! { () = work => {}, _ = join_all((0..count).map(repeat)) => {} }
}

async fn reasons(world: &World) -> String {
    world.run("status --json").await.succeeds().json()["backing_off"].to_string()
}

/// Waits for as many rows as take four seconds, in which rowtide looks at the servers several times.
async fn copy_on(world: &World) {
    more_items_than(world, more_items_than(world, 0).await + 80).await;
}

async fn other_sessions_lock_waits_on_the_source_are_no_strain(world: World) {
    world.config("batch_time = '1m'");
    create_items(&world).await;
    let tables = "CREATE TABLE hot (id int PRIMARY KEY); CREATE TABLE held (id int); INSERT INTO hot VALUES (1)";
    world.source.execute(tables).await;
    let sync = world.spawn(SLOW_SYNC);
    more_items_than(&world, 0).await;

    let _holder = world.begin("DELETE FROM hot; DELETE FROM held").await;
    let url = world.source_admin_url();
    beside(&url, 4, "DELETE FROM hot", beside(&url, 1, "TRUNCATE held", copy_on(&world))).await;

    sync.stop().await.succeeds().never_mentions("on the source");
}

#[tokio::test]
async fn other_sessions_lock_waits_on_a_postgres_target_are_no_strain() {
    let world = World::on(Flavor::Postgres).await;
    world.config("batch_time = '1m'");
    create_items(&world).await;
    let sync = world.spawn(SLOW_SYNC);
    more_items_than(&world, 0).await;

    world.target.execute("CREATE TABLE held (id int); SELECT pg_advisory_lock(1)").await;
    beside(&world.target_admin_url(), 2, "SELECT pg_advisory_lock(1)", copy_on(&world)).await;

    sync.stop().await.succeeds().never_mentions("backing off");
}

#[tokio::test]
async fn sessions_that_were_active_before_are_no_strain_and_later_ones_only_until_backing_off_fails() {
    let world = World::on(Flavor::Postgres).await;
    world.config("batch_time = '1m'\nmax_active_sessions = 2");
    create_items(&world).await;
    let mut sleepers = Vec::new();
    let mut add_sleepers = async |count| {
        for _ in 0..count {
            sleepers.push(world.begin("SELECT 1").await);
        }
    };
    // Other tests' sessions count too, so these are many more than those, and rowtide's own are few.
    add_sleepers(40).await;
    let mut sync = world.spawn(&format!("{SLOW_SYNC} --workers 1"));
    copy_on(&world).await;
    assert!(!sync.log().contains("backing off"), "{}", sync.log());

    add_sleepers(30).await;

    sync.wait_for_log("active sessions").await;
    sync.wait_for_log("backing off does not relieve the strain").await;
    eventually("status shows full speed", async || reasons(&world).await == "[]").await;
    sync.stop().await.succeeds();
}

/// Makes each write of an item hold the one row of the target's table `hot` for a while.
async fn make_writes_hold_a_row(world: &World) {
    let trigger = world.flavor.either(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN UPDATE hot SET n = n + 1; PERFORM pg_sleep(0.3); RETURN NULL; END';
         CREATE TRIGGER hold AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION hold()",
        "CREATE TRIGGER hold AFTER INSERT ON items FOR EACH ROW UPDATE hot SET n = n + 1 + SLEEP(0.3)",
    );
    let hot = "CREATE TABLE hot (id int PRIMARY KEY, n int); INSERT INTO hot VALUES (1, 0)";
    world.target.execute(&format!("{hot}; {trigger}")).await;
}

async fn sessions_that_wait_for_its_writes_slow_it_down_until_they_end(world: World) {
    // MySQL counts row lock waits over the whole server, and other tests have some.
    world.config("max_lock_waits = 3\nbatch_time = '1m'");
    create_items(&world).await;
    let first = world.spawn(SLOW_SYNC);
    more_items_than(&world, 0).await;
    first.stop().await.succeeds();
    // A running sync would pause to open the altered table again, and then take the waits for the application's own.
    make_writes_hold_a_row(&world).await;
    let copied = world.target.count("items").await;
    let sync = world.spawn(SLOW_SYNC);
    more_items_than(&world, copied).await;

    let watch = async {
        let says_why = |why: String| why.contains("lock waits") && why.contains("target");
        eventually("status says why", async || says_why(reasons(&world).await)).await;
        world.run("status").await.succeeds().prints("Backing off: lock waits");
    };
    beside(&world.target_admin_url(), 8, "UPDATE hot SET n = 0", watch).await;

    eventually("it has recovered", async || reasons(&world).await == "[]").await;
    sync.stop().await.succeeds().logs("back at full speed");
}

#[tokio::test]
async fn ddl_that_waits_for_its_reads_slows_it_down() {
    for (flavor, nap) in [(Flavor::Postgres, "pg_sleep(4) IS NOT NULL"), (Flavor::MySql, "SLEEP(4) = 0")] {
        let world = World::between(flavor, Flavor::Postgres).await;
        if flavor == Flavor::MySql && world.source.is_mariadb().await {
            // It does not show who holds a metadata lock.
            continue;
        }
        let filter = format!("CASE WHEN id = 21 THEN {nap} ELSE true END");
        world.config(&format!("batch_time = '1m'\n[tables.items]\nfilter = '{filter}'"));
        create_items(&world).await;
        let mut sync = world.spawn(SLOW_SYNC);
        more_items_than(&world, 0).await;

        let ddl = flavor.either("BEGIN; LOCK TABLE items; COMMIT", "LOCK TABLES items WRITE; UNLOCK TABLES");
        beside(&world.source_admin_url(), 1, ddl, sync.wait_for_log("lock waits")).await;

        sync.stop().await.succeeds().logs("on the source");
    }
}

#[tokio::test]
async fn capture_keeps_its_batches_while_it_backs_off() {
    let world = World::on(Flavor::Postgres).await;
    world.config("batch_time = '1m'");
    create_items(&world).await;
    world.source.execute("CREATE TABLE changes (LIKE items INCLUDING ALL)").await;
    let mut sync = world.spawn(&format!("sync {CAPTURE_ONLY} --batch-rows 400 --batch-pause 1s --workers 1"));
    more_items_than(&world, 0).await;
    // One batch holds this lock, and never ends.
    let stall = "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_advisory_xact_lock(1), pg_sleep(1000); RETURN NULL; END';
        CREATE TRIGGER stall AFTER INSERT ON items EXECUTE FUNCTION stall()";
    world.target.execute(stall).await;

    let change = async {
        sync.wait_for_log("backing off").await;
        sleep(Duration::from_secs(1)).await;
        world.source.execute("INSERT INTO changes SELECT generate_series(1, 800)").await;
        world.wait_equal("changes").await;
    };
    beside(&world.target_admin_url(), 1, "SELECT pg_advisory_xact_lock(1), pg_sleep(0.01)", change).await;

    // A batch's rows share a version.
    assert_eq!(world.target.value("SELECT count(DISTINCT _rowtide_version) FROM changes").await, "2");
}

//! A running `sync` finds deletes and unstamped changes by looking at the source alone, whatever the key.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{create_plain, report};
use crate::support::{Flavor, Process, Proxy, Signal, World, eventually, on_every_server, on_pairs};

on_every_server!(
    deletes_and_unstamped_updates_arrive_with_every_kind_of_key,
    deletes_arrive_by_digests_of_the_keys_alone,
    a_mass_delete_stops_the_table_and_removes_nothing,
    keys_that_the_servers_order_differently_are_compared_without_moving_the_rows,
);
on_pairs!(a_busy_table_is_listed_past_runs_of_new_and_deleted_keys, mysql: MySql -> Postgres, mariadb: MariaDb -> Postgres);
on_pairs!(without_room_for_a_temporary_file_sweeps_take_over, postgres: Postgres -> MySql);

/// Logged after an audit that a look has asked for, and before any other.
const AUDITED: &str = "audited the table";
const BY_TIMER: &str = "auditing the table by its timer";

/// By name: the key's columns, and their values for row `n`.
fn kinds_of_key(flavor: Flavor) -> [(&'static str, String, String); 4] {
    let text = flavor.either("varchar(20) COLLATE \"und-x-icu\"", "varchar(20)");
    let uuid = "concat('00000000-0000-4000-8000-', 100000000000 + n * 7919 % 10007)";
    [
        ("by_integer", "id int, part int DEFAULT 0, PRIMARY KEY (id)".into(), "n, 0".into()),
        (
            "by_uuid",
            format!("id {}, part int, PRIMARY KEY (id)", if flavor == Flavor::MySql { "char(36)" } else { "uuid" }),
            format!("{uuid}{}, 0", flavor.either("::uuid", "")),
        ),
        (
            "by_text",
            format!("id {text}, part int, PRIMARY KEY (id)"),
            "concat(substr('aBcDé_', 1 + n % 6, 1), n), 0".into(),
        ),
        (
            "by_both",
            format!("id {text}, part int, PRIMARY KEY (part, id)"),
            "concat(substr('aB', 1 + n % 2, 1), n), n % 7".into(),
        ),
    ]
}

async fn create(world: &World, (name, key, values): &(&str, String, String), stamp: &str, rows: u64) {
    let flavor = world.source_flavor;
    let sql = format!(
        "CREATE TABLE {name} (n int, note varchar(400), {stamp} date, {key});
         INSERT INTO {name} (n, note, {stamp}, id, part) SELECT n, repeat('x', 400), '2020-01-01', {values} FROM {}",
        flavor.series(rows)
    );
    world.source.execute_fitted(&sql).await;
}

/// Until the first audit of each of so many tables has ended, it could be what finds a change.
async fn await_audits(sync: &Process, tables: usize) {
    eventually("every table is audited", async || sync.log().matches(AUDITED).count() >= tables).await;
}

async fn deletes_and_unstamped_updates_arrive_with_every_kind_of_key(world: World) {
    let kinds = kinds_of_key(world.source_flavor);
    for (position, kind) in kinds.iter().enumerate() {
        create(&world, kind, ["updated_at", "seen_at"][position % 2], 2_500).await;
    }
    let changes = |name: &str, round: u32| {
        let (deleted, updated) = (format!("n % 600 = {round}"), format!("n % 600 = 10 + {round}"));
        let sql = format!(
            "DELETE FROM {name} WHERE {deleted}; UPDATE {name} SET note = 'unstamped' WHERE {updated};
             UPDATE {name} SET part = 99 WHERE n = 20 + {round}"
        );
        let moved = format!("NOT EXISTS (SELECT 1 FROM {name} other WHERE other.n = 20 + {round} AND other.part = 99)");
        (sql, format!("{deleted} OR {updated} AND note <> 'unstamped' OR n = 20 + {round} AND part <> 99 OR {moved}"))
    };
    let tables = kinds.map(|(name, ..)| name);
    assert_looks_find(&world, "", &tables, changes).await;
    for table in tables {
        world.assert_equal(table).await;
    }
}

/// That is how a table is looked at which is too large to be hashed.
async fn deletes_arrive_by_digests_of_the_keys_alone(world: World) {
    let kinds = kinds_of_key(world.source_flavor);
    for kind in &kinds {
        create(&world, kind, "updated_at", 2_500).await;
    }
    let changes = |name: &str, round: u32| {
        let deleted = format!("n % 600 = {round}");
        (format!("DELETE FROM {name} WHERE {deleted}"), deleted)
    };
    let tables = kinds.map(|(name, ..)| name);
    assert_looks_find(&world, "--capture cursor", &tables, changes).await;
    for table in tables {
        world.assert_equal(table).await;
    }
}

/// Such a listing asks for pages with no upper bound, which those runs carry past the end of their segments.
async fn a_busy_table_is_listed_past_runs_of_new_and_deleted_keys(world: World) {
    create(&world, &kinds_of_key(world.source_flavor)[2], "updated_at", 40_000).await;
    world.config("batch_rows = 2000");
    let sync = world.spawn("sync --log-level debug --source-budget 100% --capture cursor");
    await_audits(&sync, 1).await;
    let change = async |sql: &str| {
        world.source.execute(sql).await;
        world.target.wait_count("by_text", world.source.count("by_text").await).await;
    };
    for round in 1.. {
        assert!(round <= 40, "the table is never listed without digests");
        change(&format!("DELETE FROM by_text WHERE n % 199 = {round}")).await;
        if sync.log().contains("without their digests") {
            break;
        }
    }

    change(&format!(
        "BEGIN; DELETE FROM by_text WHERE n % 199 = 0 OR id LIKE 'D%';
         INSERT INTO by_text (n, updated_at, id) SELECT -n, '2019-01-01', concat('B-', n) FROM {}; COMMIT",
        world.source_flavor.series(4_500)
    ))
    .await;

    world.assert_equal("by_text").await;
    assert_eq!(sync.log().matches(AUDITED).count(), 1, "a look has asked for a further audit");
    sync.stop().await.succeeds();
}

/// `changes` gives a round's statements for a table, and what is true of the target's rows that lack them.
async fn assert_looks_find(
    world: &World,
    flags: &str,
    tables: &[&str],
    changes: impl Fn(&str, u32) -> (String, String),
) {
    let sync = world.spawn(&format!("sync --log-level debug --source-budget 50% {flags}"));
    await_audits(&sync, tables.len()).await;
    let by_timer = || sync.log().matches(BY_TIMER).count();
    // An audit whose time has come can find the changes first. Then the round proves nothing.
    for round in 1.. {
        assert!(round <= 4, "only audits have found the changes");
        let before = by_timer();
        for name in tables {
            world.source.execute(&changes(name, round).0).await;
        }
        for name in tables {
            world.target.wait_count(&format!("{name} WHERE {}", changes(name, round).1), 0).await;
        }
        if by_timer() == before {
            break;
        }
    }
    assert_eq!(sync.log().matches(AUDITED).count(), tables.len(), "a look has asked for a further audit");
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_row_that_comes_to_meet_its_filter_unwritten_takes_the_place_of_another() {
    let world = World::new().await;
    create(&world, &kinds_of_key(Flavor::Postgres)[0], "updated_at", 100).await;
    world.source.execute("CREATE TABLE hidden (n int PRIMARY KEY); INSERT INTO hidden VALUES (1)").await;
    world.config("exclude = ['hidden']\ntables.by_integer.filter = 'n NOT IN (SELECT n FROM hidden)'");
    let changes = |_: &str, round: u32| {
        let is_missing = format!("NOT EXISTS (SELECT 1 FROM by_integer other WHERE other.n = {round})");
        ("UPDATE hidden SET n = n + 1".into(), format!("n = {round} + 1 OR {is_missing}"))
    };
    assert_looks_find(&world, "--compare-every off", &["by_integer"], changes).await;
    assert_eq!(world.target.count("by_integer").await, 99);
}

#[tokio::test]
async fn commits_without_ddl_do_not_have_the_catalog_read_every_second() {
    let world = World::new().await;
    create_plain(&world, 100).await;
    let sync = world.spawn("sync --log-level debug");
    await_audits(&sync, 1).await;
    let readings = || sync.log().matches("read the source's catalog").count() as u64;
    let (before, began) = (readings(), Instant::now());

    for id in 1..=30 {
        world.source.execute(&format!("DELETE FROM plain WHERE id = {id}")).await;
        sleep(Duration::from_millis(200)).await;
    }

    // One reading is due every 10 s, and one or two may follow the start.
    assert!(before > 0 && readings() - before <= 3 + began.elapsed().as_secs() / 10, "{}", sync.log());
    world.source.execute("ALTER TABLE plain ADD added int DEFAULT 7").await;
    world.wait_equal("plain").await;
    sync.stop().await.succeeds();
}

async fn a_mass_delete_stops_the_table_and_removes_nothing(world: World) {
    create_plain(&world, 2_000).await;
    let mut sync = world.spawn("sync --log-level debug --source-budget 50%");
    await_audits(&sync, 1).await;
    world.source.execute("DELETE FROM plain WHERE id > 1500").await;
    world.wait_equal("plain").await;

    // Stopped, so that no look is under way.
    sync.signal(Signal::STOP);
    world.source.execute("DELETE FROM plain WHERE id > 100").await;
    sync.signal(Signal::CONT);

    sync.wait_for_log("--allow-mass-delete").await;
    assert_eq!(world.target.count("plain").await, 1_500);
}

async fn keys_that_the_servers_order_differently_are_compared_without_moving_the_rows(world: World) {
    const ROWS: u64 = 6_000;
    create(&world, &kinds_of_key(world.source_flavor)[2], "updated_at", ROWS).await;
    world.run("sync --once").await.succeeds();
    let damage = "UPDATE by_text SET note = 'damaged' WHERE n = 10; DELETE FROM by_text WHERE n = 11";
    world.target.execute(damage).await;
    world.source.execute("DELETE FROM by_text WHERE n = 12").await;
    let (source, target) = (Proxy::to(&world.source_url).await, Proxy::to(&world.target_url).await);

    let verified = world.rowtide("verify --json").source(&source.url).target(&target.url).run().await;

    let found = &verified.exits_with(3).json()["tables"][0];
    assert_eq!([&found["missing"], &found["extra"], &found["different"]], [1, 1, 1]);
    let moved = source.bytes() + target.bytes();
    assert!(moved < ROWS * 400 / 2, "{moved} bytes were moved");
    assert_eq!(report(&world, "sync --once --compare-every off").await["deleted"], 1);
    world.run("verify --repair").await.succeeds();
    world.assert_equal("by_text").await;
}

async fn without_room_for_a_temporary_file_sweeps_take_over(world: World) {
    // More keys than stay in memory.
    let create = "CREATE TABLE long (id varchar(700) PRIMARY KEY, note text);
        INSERT INTO long SELECT lpad(n::text, 600, '0'), 'first' FROM generate_series(1, 2500) n";
    world.source.execute(create).await;
    let mut sync = world.rowtide("sync --source-budget 50%").env("TMPDIR", "/nonexistent").spawn();
    sync.wait_for_log("TMPDIR").await;

    world
        .source
        .execute("DELETE FROM long WHERE id LIKE '%77'; UPDATE long SET note = 'second' WHERE id LIKE '%78'")
        .await;

    world.wait_equal("long").await;
    sync.stop().await.succeeds();
}

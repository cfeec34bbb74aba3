//! A running `sync` finds deletes and unstamped changes by looking at the source alone, whatever the key.

use super::{create_plain, report};
use crate::support::{Flavor, Process, Proxy, Signal, World, eventually, on_every_server, on_pairs};

on_every_server!(
    deletes_and_unstamped_updates_arrive_with_every_kind_of_key,
    a_mass_delete_stops_the_table_and_removes_nothing,
    keys_that_the_servers_order_differently_are_compared_without_moving_the_rows,
);
on_pairs!(without_room_for_a_temporary_file_sweeps_take_over, postgres: Postgres -> MySql);

/// Logged for an audit that a look has asked for. Those that only a timer starts are at least 10 s apart.
const AUDITED: &str = "audited the table";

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
    world.source.execute(&sql).await;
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
    let sync = world.spawn("sync --log-level debug --source-budget 50%");
    await_audits(&sync, kinds.len()).await;

    for (name, ..) in &kinds {
        let changes = format!(
            "DELETE FROM {name} WHERE n % 600 = 1; UPDATE {name} SET note = 'unstamped' WHERE n % 600 = 2;
             UPDATE {name} SET part = 99 WHERE n = 3"
        );
        world.source.execute(&changes).await;
    }

    for (name, ..) in &kinds {
        world
            .target
            .wait_count(
                &format!("{name} WHERE n % 600 = 1 OR n % 600 = 2 AND note <> 'unstamped' OR n = 3 AND part <> 99"),
                0,
            )
            .await;
        world.wait_equal(name).await;
    }
    assert_eq!(sync.log().matches(AUDITED).count(), kinds.len(), "a look has asked for a further audit");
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

//! A pipeline between two databases, as an earlier run left it in its target.

use serde_json::Value;

use super::{Fixtures, SETTINGS, lines};
use crate::items::versions;
use crate::support::{Flavor, World, on_pairs};

macro_rules! on_every_fixture {
    ($($test:ident),+ $(,)?) => {$(
        on_pairs!($test, mysql: Postgres -> MySql, mariadb: Postgres -> MariaDb, postgres: MySql -> Postgres);
    )+};
}
on_every_fixture!(
    all_of_it_is_shown,
    no_field_is_dropped,
    sync_goes_on_from_it,
    it_moves_to_scans_without_a_new_backfill,
    a_newer_format_is_refused_and_left_alone
);

async fn restore(world: &World) {
    world.config(SETTINGS);
    let file = world.flavor.either("postgres.sql", "mysql.sql");
    Fixtures::restore_source(world).await.restore_target(world, file).await;
}

async fn all_of_it_is_shown(world: World) {
    restore(&world).await;
    let report = async |command: &str| world.run(&format!("{command} --json")).await.succeeds().json();

    let status = report("status").await;
    assert_eq!(status["processes"], 0);
    assert_eq!(
        lines(&status["tables"], "phase backfill parked"),
        [r#"backfilling|{"copied":1,"expected":5}|0"#, "idle|null|1", "idle|null|0"]
    );
    assert_eq!(lines(&status["tables"], "read written deleted rejected")[1], "4|3|1|1");
    assert_eq!(
        lines(&report("offsets list").await["tables"], "offset open_transactions reads_from"),
        [
            "2025-06-15T14:00:00.000000Z|0|2025-06-15T14:00:00.000000Z",
            "2025-06-15T13:00:00.000000Z|1|2025-06-15T12:00:00.000000Z",
            "null|0|null"
        ]
    );
    assert_eq!(
        lines(&report("offsets history").await["checkpoints"], "id offset open_transactions"),
        ["1|2025-06-15T12:00:00.000000Z|0", "2|2025-06-15T13:00:00.000000Z|1"]
    );
    let parked = report("errors list").await;
    assert_eq!(lines(&parked["rows"], "key column attempts waiting"), [r#"["4"]|note|1|false"#]);
    assert!(lines(&parked["rows"], "reason")[0].starts_with("the text is too long"), "{parked}");
}

/// A field that is no longer known would be passed over without a word.
async fn no_field_is_dropped(world: World) {
    restore(&world).await;
    let documents = async || -> Vec<Value> {
        let query = "SELECT state FROM _rowtide_pipelines; SELECT state FROM _rowtide_tables ORDER BY table_name";
        world.target.lines(query).await.iter().map(|json| serde_json::from_str(json).expect("JSON")).collect()
    };
    let mut expected = documents().await;
    expected[1..].iter_mut().for_each(|table| table["comparison_due"] = true.into());
    // These read each document, and store it again.
    for command in ["offsets rebind", "pause", "resume"] {
        world.run(command).await.succeeds();
    }
    for (expected, stored) in expected.iter().zip(documents().await) {
        for (field, value) in expected.as_object().expect("an object") {
            assert_eq!(stored.get(field), Some(value), "{field}");
        }
    }
}

async fn sync_goes_on_from_it(world: World) {
    restore(&world).await;
    let (source, target) = (&world.source, &world.target);
    let first_rows =
        async || [versions(&world, "orders").await.remove(&1), versions(&world, "events").await.remove(&1)];
    let before = first_rows().await;
    // Order 5 is stamped before the offset, as by the transaction that was open then.
    let changes = "UPDATE orders SET note = 'later', updated_at = '2025-07-01' WHERE id IN (2, 4);
        INSERT INTO orders VALUES (5, 'slow', '2025-06-15 12:30'); INSERT INTO tags VALUES ('newer')";
    source.execute(changes).await;
    world.run("sync --once --capture cursor --compare-every off").await.succeeds();
    for table in ["orders", "events", "tags"] {
        world.assert_equal(table).await;
    }
    assert_eq!(first_rows().await, before, "rows that were in the target were copied again");

    // A second delete of order 3 finds the tombstone of the first.
    let buried = target.value("SELECT version FROM _rowtide_tombstones").await;
    for change in ["INSERT INTO orders VALUES (3, 'again', CURRENT_TIMESTAMP(6))", "DELETE FROM orders WHERE id = 3"] {
        source.execute(change).await;
        world.run("sync --once --compare-every off").await.succeeds();
    }
    assert!(target.value("SELECT version FROM _rowtide_tombstones").await > buried);
}

/// The stored state has no position for xmin, so one comparison covers all that came before.
async fn it_moves_to_scans_without_a_new_backfill(world: World) {
    restore(&world).await;
    let (source, target) = (&world.source, &world.target);
    let untouched =
        "SELECT _rowtide_version FROM orders WHERE id = 1; SELECT _rowtide_version FROM tags WHERE name = 'new'";
    let before = target.lines(untouched).await;
    let unstamped = |note: &str| {
        format!("UPDATE orders SET note = '{note}' WHERE id > 1; UPDATE tags SET name = '{note}' WHERE name <> 'new'")
    };
    let all_are_equal = async || {
        for table in ["orders", "events", "tags"] {
            world.wait_equal(table).await;
        }
    };
    source.execute(&unstamped("before")).await;
    world.run("sync --once --compare-every off").await.succeeds();
    if world.source_flavor == Flavor::Postgres {
        world.assert_equal("orders").await;
        let compared =
            async || lines(&world.run("status --json --table orders").await.json()["tables"], "last_comparison");
        let first = compared().await;
        source.execute(&unstamped("after")).await;
        world.run("sync --once --compare-every 36500d").await.succeeds();
        world.assert_equal("orders").await;
        world.assert_equal("tags").await;
        assert_eq!(compared().await, first, "it was compared again");
    }

    let sync = world.spawn("sync --compare-every 36500d");
    all_are_equal().await;
    source.execute(&format!("{}; DELETE FROM events WHERE id = 3", unstamped("live"))).await;
    all_are_equal().await;
    sync.stop().await.succeeds();
    assert_eq!(target.lines(untouched).await, before, "rows that were in the target were copied again");
}

async fn a_newer_format_is_refused_and_left_alone(world: World) {
    restore(&world).await;
    let upgrade = "UPDATE _rowtide_pipelines SET format = 1000, state = 'unheard of';
        ALTER TABLE _rowtide_tables RENAME COLUMN state TO document";
    world.target.execute(upgrade).await;
    let everything = "SELECT * FROM _rowtide_pipelines; SELECT * FROM _rowtide_workers; SELECT * FROM _rowtide_errors;
        SELECT * FROM _rowtide_targets ORDER BY id; SELECT id, _rowtide_version FROM events ORDER BY id";
    let before = world.target.lines(everything).await;
    let commands = "sync, sync --once, backfill --restart, replay --checkpoint 1, verify --repair, finish, \
        finish --undo, check, schema, status, offsets, offsets rebind, errors drop, errors retry, pause, remove --yes";
    for command in commands.split(", ") {
        world.run(command).await.exits_with(1).logs("has format 1000").logs("Upgrade rowtide");
    }
    world.run("sync --once --name another").await.exits_with(1).logs("has format 1000");
    assert_eq!(world.target.lines(everything).await, before);
}

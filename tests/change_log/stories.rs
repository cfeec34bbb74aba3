//! What must hold for every kind of log.

use std::cell::Cell;
use std::time::Duration;

use super::{COMPARED, ONCE, SYNC, Source, WITHOUT_LOG, by_comparison, by_hints, create_plain, logged_tables};
use crate::items::versions;
use crate::support::{World, eventually};

pub async fn changes_of_every_kind_arrive(source: &Source) {
    let world = source.synced_world(20_000).await;
    let unchanged = versions(&world, "plain").await[&9].clone();
    let changes = "INSERT INTO plain VALUES (0, 'new'), (-1, 'brief'); DELETE FROM plain WHERE id IN (-1, 2);
        UPDATE plain SET note = 'second' WHERE id = 1; UPDATE plain SET id = 30003 WHERE id = 3;
        BEGIN; UPDATE plain SET note = 'kept' WHERE id = 4; SAVEPOINT a; DELETE FROM plain WHERE id = 5; ROLLBACK TO a; COMMIT;
        UPDATE plain SET note = 'many' WHERE id > 100; DELETE FROM plain WHERE id BETWEEN 19000 AND 20000";
    world.source.execute(changes).await;
    let open = world.begin("UPDATE plain SET note = 'late' WHERE id = 6").await;
    world.source.execute("UPDATE plain SET note = 'early' WHERE id = 7").await;
    by_hints(&world).await;
    world.assert_equal("plain").await;
    open.execute("COMMIT").await;
    by_hints(&world).await;
    world.assert_equal("plain").await;
    assert_eq!(versions(&world, "plain").await[&9], unchanged);
}

pub async fn truncate_and_ddl_have_the_table_compared(source: &Source) {
    let world = source.synced_world(50).await;
    world.source.execute("TRUNCATE plain; INSERT INTO plain VALUES (1, 'alone')").await;
    by_comparison(&world, "comparing").await;

    let sync = world.spawn(SYNC);
    let first = world.source_flavor.either("", " FIRST");
    let retype = world.source_flavor.either("ALTER id TYPE bigint USING id + 1", "MODIFY id bigint");
    for ddl in [&format!("ADD extra int DEFAULT 7{first}"), retype, "DROP extra"] {
        let insert = "INSERT INTO plain (id, note) SELECT max(id) + 1, 'more' FROM plain";
        world.source.execute(&format!("{insert}; ALTER TABLE plain {ddl}; {insert}")).await;
        let rows = "SELECT id, note FROM plain ORDER BY id";
        eventually("the rows are equal", async || world.source.lines(rows).await == world.target.lines(rows).await)
            .await;
    }
    sync.stop().await.succeeds().never_mentions(WITHOUT_LOG);
}

pub async fn a_pipeline_goes_to_the_log_and_back_without_a_backfill(source: &Source) {
    let world = source.world().await;
    crate::operations::create_items(&world, 100).await;
    world.run("sync --once").await.succeeds();
    let unchanged = versions(&world, "items").await[&50].clone();
    world.set_up_log().await;
    for (round, command) in [ONCE, "sync --once --compare-every off", ONCE].into_iter().enumerate() {
        let unstamped = format!("UPDATE items SET note = 'round {round}' WHERE id = 1 + {round}");
        world.source.execute(&format!("{unstamped}; DELETE FROM items WHERE id = 11 + {round}")).await;
        world.run(command).await.succeeds();
        world.assert_equal("items").await;
        assert_eq!(logged_tables(&world).await.is_empty(), command != ONCE);
    }
    assert_eq!(versions(&world, "items").await[&50], unchanged);
}

/// `tables` makes some that the log cannot cover, each with the row 1. `expected` has their names, and why.
pub async fn uncovered_tables_are_followed_in_other_ways(world: &World, tables: &str, expected: &[(&str, &str)]) {
    create_plain(world, "plain", 3).await;
    let common = "CREATE VIEW seen AS SELECT DISTINCT * FROM plain; CREATE TABLE keyless (id int, note varchar(9));
        CREATE TABLE floating (id float PRIMARY KEY, note varchar(9));
        CREATE TABLE versioned (id int PRIMARY KEY, note varchar(9), revision int NOT NULL DEFAULT 1)";
    world.source.execute(&format!("{common}; {tables}")).await;
    world.config("include = ['*', 'seen']\n[tables.seen]\nkey = ['id']\n[tables.versioned]\nversion_column = 'revision'\ndeletes = 'sweep'");
    world.set_up_log().await;
    let expected = [
        expected,
        &[("seen", "a view"), ("keyless", "no unique index"), ("floating", "key column"), ("versioned", "no version")],
    ]
    .concat();

    let review = world.run("check --capture log --json").await.succeeds().json();
    for table in review["tables"].as_array().expect("tables") {
        let name = table["table"].as_str().and_then(|name| name.split_once('.')).expect("a name").1;
        let why = expected.iter().find(|(own, _)| *own == name).map(|(_, why)| why);
        assert_eq!(table["contract"]["capture"][0] == "log", why.is_none(), "{table}");
        assert!(why.is_none_or(|why| table["findings"].to_string().contains(why)), "{table}");
    }
    for change in [
        "INSERT INTO {} (id, note) VALUES (7, 'a'), (8, 'b')",
        "UPDATE {} SET note = 'c'",
        "DELETE FROM {} WHERE id = 7",
    ] {
        for (table, _) in expected.iter().filter(|(table, _)| *table != "seen").chain([&("plain", "")]) {
            world.source.execute(&change.replace("{}", table)).await;
        }
        world.run("sync --once --capture log").await.succeeds();
        for (table, _) in &expected {
            let rows = format!("SELECT concat(id, note) FROM {table} ORDER BY 1");
            assert_eq!(world.source.lines(&rows).await, world.target.lines(&rows).await, "{table}");
        }
    }
    assert_eq!(logged_tables(world).await, ["plain"]);
}

/// `hide` has the next commit logged and kept waiting, which the `waiting` sessions show. `show` ends the wait.
pub async fn a_hidden_commit_is_awaited(source: &Source, hide: &[&str], waiting: &str, show: &[&str]) {
    let (world, newcomer) = (source.synced_world(10).await, source.world().await);
    create_plain(&newcomer, "plain", 10).await;
    newcomer.set_up_log().await;
    let run_each = async |statements: &[&str]| {
        for statement in statements {
            world.source.execute(statement).await;
        }
    };
    for world in [&world, &newcomer] {
        let writer = world.source_session().await;
        run_each(hide).await;
        let meanwhile = async {
            world.source.wait_count(waiting, 1).await;
            let mut sync = world.spawn(SYNC);
            if std::ptr::eq(world, &newcomer) {
                // Its backfill would miss the commit, which is before its first position or holds its slot up.
                tokio::time::sleep(Duration::from_secs(2)).await;
            } else {
                sync.wait_for_log("reading the source's log").await;
                by_hints(world).await;
                sync.kill().await.never_mentions(COMPARED);
                by_hints(world).await;
                assert_eq!(world.target.count("plain WHERE note = 'first'").await, 10);
                sync = world.spawn(SYNC);
            }
            run_each(show).await;
            sync
        };
        let change = "BEGIN; UPDATE plain SET note = 'hidden' WHERE id = 1; DELETE FROM plain WHERE id = 2; COMMIT";
        let ((), sync) = tokio::join!(writer.execute(change), meanwhile);
        world.wait_equal("plain").await;
        sync.stop().await.succeeds().never_mentions(COMPARED);
    }
}

pub async fn nothing_is_lost_under_writes_and_kills(source: &Source) {
    let world = source.world().await;
    create_plain(&world, "plain", 3_000).await;
    world.set_up_log().await;
    let is_over = Cell::new(false);
    let write = async |seed| {
        let (session, mut random) = (world.source_session().await, fastrand::Rng::with_seed(seed));
        while !is_over.get() {
            let (id, other) = (random.u32(..200), random.u32(..200));
            let change = match random.u8(..4) {
                0 => format!("DELETE FROM plain WHERE id = {id}"),
                1 => format!("INSERT INTO plain VALUES ({id}, 'new')"),
                2 => format!("UPDATE plain SET id = {other} WHERE id = {id}"),
                _ => format!("UPDATE plain SET note = '{}' WHERE id = {id}", random.u32(..)),
            };
            let _duplicate_key = session.try_execute(&change).await;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let kill = async {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5 {
            let mut sync = world.spawn(SYNC);
            sync.wait_for_log("reading the source's log").await;
            tokio::time::sleep(Duration::from_millis(random.u64(..1_500))).await;
            sync.kill().await.never_mentions(WITHOUT_LOG);
        }
        is_over.set(true);
    };
    tokio::join!(write(1), write(2), kill);
    by_hints(&world).await;
    world.assert_equal("plain").await;
}

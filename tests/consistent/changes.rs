//! Replays, repairs, schema changes and new tables, while a report is being read.

use super::{
    ONCE, SYNC, assert_round_lands, await_promise,
    bank::{Bank, TABLES},
    create_family, promise,
};
use crate::support::{Flavor, World, on_every_server, on_pairs};

on_every_server!(
    a_replay_and_a_repair_go_through_rounds,
    a_new_column_and_a_new_table_tear_nothing,
    it_is_switched_on_and_off_without_a_backfill,
);
on_pairs!(a_repair_needs_no_running_sync, postgres: Postgres -> Postgres, sqlite: MySql -> Sqlite);

async fn a_replay_and_a_repair_go_through_rounds(world: World) {
    let bank = Bank::open(&world).await;
    let sync = world.spawn(SYNC);
    let story = async {
        bank.await_reads(100).await;
        world.run("replay --since 1h").await.succeeds();
        world.target.execute("UPDATE checking SET updated_at = '2001-01-01' WHERE id = 1").await;
        world.run("verify --repair --table checking").await.succeeds();
        assert_eq!(world.target.count("checking WHERE updated_at < '2002-01-01'").await, 0);
        bank.await_reads(100).await;
    };
    // The promise is never withdrawn, so every read counts.
    await_promise(&world).await;
    bank.during(false, story).await;
    bank.assert_sound().await;
    sync.stop().await.succeeds();
}

async fn a_repair_needs_no_running_sync(world: World) {
    create_family(&world, 5).await;
    world.run(ONCE).await.succeeds();
    let spoil = "UPDATE parents SET name = 'edited', _rowtide_version = 9000000000000000000 WHERE id = 1; \
                 INSERT INTO parents (id, name, child_id) VALUES (77, 'foreign', 1)";
    world.target.execute(spoil).await;
    world.source.execute("UPDATE children SET place = 9 WHERE id = 2").await;

    world.run("verify --repair --table parents").await.succeeds();

    world.assert_equal("parents").await;
    world.assert_equal("children").await;
    assert_eq!(promise(&world, "default").await, (true, 0));
}

async fn a_new_column_and_a_new_table_tear_nothing(world: World) {
    let bank = Bank::open(&world).await;
    let mut sync = world.spawn(SYNC);
    await_promise(&world).await;
    let whole = async |from: &str, rows: u64| {
        let query = format!("SELECT (SELECT COUNT(*) FROM {from}) FROM _rowtide_groups WHERE consistent");
        // Once the statement works and the promise holds, the rows must all be there.
        while !world.target.try_lines(&query).await.unwrap_or_default().pop().is_some_and(|count| {
            assert_eq!(count, rows.to_string(), "{from}");
            true
        }) {
            tokio::task::yield_now().await;
        }
    };
    let story = async {
        bank.await_reads(100).await;
        world.source.execute("ALTER TABLE savings ADD COLUMN rate int NOT NULL DEFAULT 3").await;
        whole("savings WHERE rate = 3", 10).await;
        let series = world.source_flavor.series(3_000);
        world
            .source
            .execute(&format!("CREATE TABLE loans (id int PRIMARY KEY); INSERT INTO loans SELECT n FROM {series}"))
            .await;
        world.wait_equal("loans").await;
        await_promise(&world).await;
        bank.await_reads(100).await;
    };
    bank.during(false, story).await;
    bank.assert_sound().await;
    assert!(world.target.value("SELECT table_names FROM _rowtide_groups").await.contains("loans"));

    world.source.execute("DROP TABLE loans").await;
    sync.wait_for_log("it is no longer in the source").await;
    sync.stop().await.succeeds();
    assert_round_lands(&world, &TABLES).await;
}

#[tokio::test]
async fn the_promise_is_withdrawn_while_a_new_table_is_copied_and_the_others_go_on() {
    let world = World::on(Flavor::Postgres).await;
    let bank = Bank::open(&world).await;
    world.run(ONCE).await.succeeds();
    world
        .source
        .execute("CREATE TABLE loans AS SELECT generate_series(1, 50) id; ALTER TABLE loans ADD PRIMARY KEY (id)")
        .await;
    let gate = "CREATE TABLE loans (id int PRIMARY KEY, _rowtide_version bigint NOT NULL DEFAULT 0);
        CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE TRIGGER gate BEFORE INSERT ON loans EXECUTE FUNCTION gate(); SELECT pg_advisory_lock(1)";
    world.target.execute(&format!("{gate}; ALTER TABLE loans OWNER TO {}", world.target_name)).await;
    let sync = world.spawn(SYNC);

    bank.during(false, bank.await_reads(500)).await;
    assert_eq!(promise(&world, "default").await, (false, 0));
    world.target.execute("SELECT pg_advisory_unlock(1)").await;

    await_promise(&world).await;
    world.assert_equal("loans").await;
    bank.assert_sound().await;
    sync.stop().await.succeeds();
}

async fn it_is_switched_on_and_off_without_a_backfill(world: World) {
    let bank = Bank::open(&world).await;
    world.run("sync --once").await.succeeds();
    for (command, promises) in [(SYNC, true), ("sync --poll 50ms", false), (SYNC, true)] {
        let sync = world.spawn(command);
        let story = async {
            if promises {
                return bank.await_reads(200).await;
            }
            world.target.wait_count("_rowtide_groups WHERE consistent", 0).await;
            let newest = world.target.value("SELECT MAX(_rowtide_version) FROM checking").await;
            world
                .target
                .wait_count(&format!("(SELECT 1 FROM checking WHERE _rowtide_version > {newest} LIMIT 1) own"), 1)
                .await;
        };
        bank.during(true, story).await;
        sync.stop().await.succeeds().never_mentions("backfill");
        assert_eq!(promise(&world, "default").await.0, promises);
    }
    assert_round_lands(&world, &TABLES).await;
    bank.assert_sound().await;
}

#[tokio::test]
async fn a_target_that_is_put_back_to_an_earlier_round_is_compared() {
    let world = World::on(Flavor::Postgres).await;
    create_family(&world, 5).await;
    world.run(ONCE).await.succeeds();
    world.source.execute("UPDATE parents SET name = 'second' WHERE id = 1").await;
    world.run(ONCE).await.succeeds();
    world.target.execute("UPDATE parents SET name = 'name1' WHERE id = 1; UPDATE _rowtide_groups SET rounds = 1").await;
    assert_round_lands(&world, &["parents", "children"]).await;
}

#[tokio::test]
async fn an_emptied_target_table_is_copied_in_a_round_and_a_truncated_source_needs_consent() {
    let world = World::new().await;
    create_family(&world, 1_200).await;
    world.run(ONCE).await.succeeds();
    world.target.execute("DELETE FROM parents").await;
    assert_round_lands(&world, &["parents", "children"]).await;

    world.source.execute("TRUNCATE children; UPDATE parents SET child_id = 0").await;
    world.run(ONCE).await.exits_with(3).prints("--allow-mass-delete");
    assert_eq!(
        (world.target.count("children").await, world.target.count("parents WHERE child_id = 0").await),
        (1_200, 0)
    );
    world.run(&format!("{ONCE} --allow-mass-delete")).await.succeeds();
    assert_round_lands(&world, &["parents", "children"]).await;
}

#[tokio::test]
async fn a_single_run_makes_the_regular_comparison_when_that_is_due() {
    let world = World::new().await;
    create_family(&world, 3).await;
    world.run(ONCE).await.succeeds();
    world.target.execute("UPDATE parents SET name = 'edited'").await;
    world.run("sync --once --consistent --compare-every 1ms").await.succeeds();
    world.assert_equal("parents").await;

    let sync = world.spawn("sync --consistent --compare-every 1s");
    await_promise(&world).await;
    world.target.execute("UPDATE children SET place = 0").await;
    world.wait_equal("children").await;
    sync.stop().await.succeeds();
}

//! PostgreSQL tables that inherit from others. Each row arrives once.

use crate::conformance::orders::TIGHT;
use crate::support::{Flavor, World};

/// `events` holds id 1, and `chunks.a` and `chunks.b`, which no default selects, hold the even and odd ids to 40.
async fn hypertable() -> World {
    let world = World::on(Flavor::Postgres).await;
    let sql = "CREATE TABLE events (id int PRIMARY KEY, note text, updated_at timestamptz NOT NULL DEFAULT now());
        CREATE INDEX ON events (updated_at, id);
        CREATE SCHEMA chunks;
        CREATE TABLE chunks.a (LIKE events INCLUDING ALL) INHERITS (events);
        CREATE TABLE chunks.b (own int, PRIMARY KEY (id)) INHERITS (events);
        INSERT INTO events VALUES (1);
        INSERT INTO chunks.a SELECT generate_series(2, 40, 2);
        INSERT INTO chunks.b SELECT generate_series(3, 40, 2)";
    world.source.execute(sql).await;
    world
}

#[tokio::test]
async fn children_that_are_not_selected_arrive_with_their_parent() {
    let world = hypertable().await;
    world.run("check").await.succeeds().prints("inherit from it").prints("chunks.b").prints("not copied: own");
    world.run("sync --once --batch-rows 7").await.succeeds();
    world.assert_equal("events").await;

    let changes = "UPDATE events SET note = 'new', updated_at = now() WHERE id < 9;
        CREATE TABLE chunks.c () INHERITS (chunks.a); INSERT INTO chunks.c VALUES (41)";
    world.source.execute(changes).await;
    world.run(&format!("sync --once {TIGHT}")).await.succeeds().never_mentions("backfilling again");
    world.assert_equal("events").await;

    world.source.execute("DELETE FROM events WHERE id < 5; DROP TABLE chunks.c").await;
    world.run("finish").await.succeeds().prints("not copied: own");
    world.assert_equal("events").await;
}

#[tokio::test]
async fn a_first_child_and_later_ones_are_noticed_by_a_running_sync() {
    let world = World::new().await;
    let sql = "CREATE TABLE events (id int PRIMARY KEY, updated_at timestamptz NOT NULL DEFAULT now());
        CREATE INDEX ON events (updated_at, id); INSERT INTO events VALUES (1);
        CREATE TABLE idle (LIKE events INCLUDING ALL); CREATE SCHEMA chunks";
    world.source.execute(sql).await;
    let sync = world.spawn(&format!("sync {TIGHT}"));
    world.wait_equal("events").await;

    for id in [2, 3] {
        let child = format!("CREATE TABLE chunks.c{id} () INHERITS (events); INSERT INTO chunks.c{id} VALUES ({id})");
        world.source.execute(&child).await;
        world.wait_equal("events").await;
    }
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_selected_child_brings_its_own_rows_and_those_of_its_descendants() {
    let world = hypertable().await;
    let sql = "CREATE TABLE special (PRIMARY KEY (id)) INHERITS (chunks.a); INSERT INTO special VALUES (2), (50);
        CREATE TABLE chunks.s () INHERITS (special); INSERT INTO chunks.s VALUES (51)";
    world.source.execute(sql).await;

    world.run("sync --once --batch-rows 7").await.succeeds();

    world.assert_equal("special").await;
    assert_eq!(world.target.value("SELECT count(*), max(id) FROM events").await, "40|40");
    world.run("verify --table events").await.succeeds();

    world.source.execute("DELETE FROM special WHERE id = 2").await;
    world.run(&format!("sync --once --exclude special {TIGHT}")).await.succeeds();
    world.assert_equal("events").await;
}

#[tokio::test]
async fn a_parent_whose_children_are_all_selected_keeps_only_its_own_rows() {
    let world = hypertable().await;

    world.run("sync --once --table events --table chunks.*").await.succeeds();

    assert_eq!(world.target.lines("SELECT id FROM events").await, ["1"]);
    assert_eq!(world.differences_between("chunks.a", "a").await, []);
    world.run("verify --table events --table chunks.*").await.succeeds();
}

#[tokio::test]
async fn a_key_that_two_children_share_stops_the_table() {
    let world = hypertable().await;
    world.run("sync --once").await.succeeds();

    world.source.execute("INSERT INTO chunks.b VALUES (2, 'twin', '2020-01-01')").await;

    world.run("sync --once").await.exits_with(3).prints("(2) is repeated");
    world.run("check").await.exits_with(3).prints("several rows");
}

#[tokio::test]
async fn a_delete_in_a_child_arrives_though_the_parent_s_delete_log_misses_it() {
    let world = hypertable().await;
    world.config("[tables.events]\ndelete_log = \"events_gone\"");
    world.source.execute(&world.run("schema --for source").await.succeeds().stdout).await;
    world.run("sync --once").await.succeeds();

    world.source.execute("DELETE FROM events WHERE id < 4").await;
    world.run("sync --once").await.succeeds();

    world.assert_equal("events").await;
}

//! Topics, clusters and states that are not the ones that a process knew.

use std::fs;

use super::{Route, Topics, broker::Broker};
use crate::items::{CAPTURE_ONLY, create_items};
use crate::support::{Flavor, Signal, World, eventually};

/// No comparison may hide a row that was lost.
const FOLLOW: &str = "sync --capture cursor --compare-every off --lag 0s";

#[tokio::test]
async fn a_topic_that_is_made_anew_under_running_processes_is_filled_again() {
    let route = Route::synced(Flavor::MySql, "partitions=1", 5).await;
    let world = &route.world;
    let mut running = [route.producer(FOLLOW).spawn(), route.consumer(FOLLOW).spawn()];
    let mut next_id = 100;
    // With the topic of shapes, whose new message takes the old one's offset, and then without.
    for tables in [&["items", "_rowtide_shapes"][..], &["items"]] {
        world.source.execute(&format!("INSERT INTO items VALUES ({next_id}, 'running')")).await;
        world.wait_equal("items").await;
        running.iter_mut().for_each(|process| process.signal(Signal::STOP));
        for table in tables {
            route.topics.delete(table).await;
            route.topics.create(table, 1).await;
        }
        // Enough for the new topic to outgrow the old one.
        let ids = format!("generate_series({next_id} + 1, {next_id} * 2 - 1) id");
        world.source.execute(&format!("INSERT INTO items SELECT id, 'later' FROM {ids}")).await;
        next_id *= 2;
        running[0].signal(Signal::CONT);

        let new = route.other_target(Flavor::Postgres).await;
        let _newcomer = route.consumer_for(&new, FOLLOW).spawn();
        new.wait_equal("items").await;
        running[1].signal(Signal::CONT);
        world.wait_equal("items").await;
    }
}

#[tokio::test]
async fn a_topic_that_has_lost_its_last_messages_is_filled_again() {
    let route = Route::to(Flavor::MySql).await.with("partitions=1");
    let world = &route.world;
    create_items(world, 5).await;
    route.send().await;
    let backup = route.topics.read("items");
    world.source.execute("DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (6, 'lost')").await;
    route.send().await;

    route.topics.delete("items").await;
    route.topics.create("items", 1).await;
    route.topics.append("items", &backup).await;
    route.sync().await;
    world.assert_equal("items").await;
}

const SENT_TABLES: [&str; 2] = ["_rowtide_sent", "_rowtide_sending"];

async fn back_up_entries(state: &World) {
    let copies = SENT_TABLES.map(|table| format!("CREATE TABLE backup{table} AS TABLE {table};")).concat();
    state.target.execute(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {copies} COMMIT")).await;
}

/// The leases stay, so only the entries themselves can show the restore.
fn restore_of_entries() -> String {
    SENT_TABLES.map(|table| format!("DELETE FROM {table}; INSERT INTO {table} TABLE backup{table};")).concat()
}

#[tokio::test]
async fn a_state_that_is_restored_while_a_batch_is_sent_loses_no_delete() {
    let (route, state) = Route::with_state_in_postgres(20).await;
    let world = &route.world;
    let send = async || route.producer_with(&state, "sync --once --lag 0s").run().await;
    send().await.succeeds();
    back_up_entries(&state).await;
    world.source.execute("INSERT INTO items SELECT generate_series(21, 60), 'after the backup'").await;
    // The restore lands as the batch's own entries are committed, and leaves the ends as they were.
    let trigger = format!(
        "CREATE SEQUENCE restores;
         CREATE FUNCTION restore() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN IF nextval('restores') = 1 THEN {} END IF; RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER restore AFTER INSERT ON _rowtide_sending INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION restore()",
        restore_of_entries()
    );
    state.target.execute(&trigger).await;
    let capture = route.producer_with(&state, &format!("sync --once {CAPTURE_ONLY}"));
    capture.run().await.succeeds().logs("did not know of some messages");

    world.source.execute("DELETE FROM items WHERE id % 2 = 0").await;
    send().await.succeeds();
    route.consume("sync --once").await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_delete_that_meets_a_restored_state_is_still_sent() {
    let (route, state) = Route::with_state_in_postgres(20).await;
    let world = &route.world;
    // Capture sends a delete for a row that stops meeting the filter, without first asking what was sent.
    world.config("[tables.items]\nfilter = \"note <> 'gone'\"");
    let with_state = |job: &str| route.producer_with(&state, &format!("{job} --lag 0s"));
    let copy = route.other_target(Flavor::MySql).await;
    with_state("sync --once").run().await.succeeds();
    back_up_entries(&state).await;
    let _running =
        [with_state("sync --capture cursor --compare-every off").spawn(), route.consumer_for(&copy, "sync").spawn()];
    world.source.execute("INSERT INTO items SELECT generate_series(21, 60), 'after the backup'").await;
    copy.wait_equal("items").await;
    state.target.wait_count("_rowtide_sent JOIN _rowtide_sending USING (topic_id, batch)", 0).await;

    state
        .target
        .execute(&format!("BEGIN; SELECT FROM _rowtide_topics FOR UPDATE; {} COMMIT", restore_of_entries()))
        .await;
    world.source.execute("UPDATE items SET note = 'gone', updated_at = now() WHERE id = 30").await;
    copy.target.wait_count("items WHERE id = 30", 0).await;
}

#[tokio::test]
async fn a_delete_that_was_only_entered_is_sent_once_the_row_is_found_in_the_topic() {
    let (route, state) = Route::with_state_in_postgres(5).await;
    let world = &route.world;
    let send = async || route.producer_with(&state, "sync --once --lag 0s").run().await;
    send().await.succeeds();

    // What a process leaves that deletes row 1 while a restored state knows none of the messages.
    world.source.execute("DELETE FROM items WHERE id = 1").await;
    let unaware = "UPDATE _rowtide_sent SET version = 0 WHERE topic_id LIKE '%ends';
        UPDATE _rowtide_sent SET row_hash = NULL, version = version + 1
        WHERE row_hash IS NOT NULL AND key_id = (SELECT min(key_id) FROM _rowtide_sent WHERE row_hash IS NOT NULL)";
    state.target.execute(unaware).await;

    send().await.succeeds();
    route.consume("sync --once").await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_restored_producer_sends_the_deletes_of_rows_that_came_after_its_backup() {
    let route = Route::synced(Flavor::MySql, "", 20).await;
    let world = &route.world;
    let [state, backup] = ["rowtide.sqlite", "backup.sqlite"].map(|name| world.directory().join(name));
    let file = rusqlite::Connection::open(&state).expect("the producer's state");
    file.execute("VACUUM INTO ?", [backup.to_string_lossy()]).expect("a backup");
    drop(file);
    world.source.execute("INSERT INTO items VALUES (21, 'brief'), (22, 'stays')").await;
    route.sync().await;

    for companion in ["rowtide.sqlite-wal", "rowtide.sqlite-shm"] {
        let _absent = fs::remove_file(world.directory().join(companion));
    }
    fs::rename(backup, state).expect("a restore");
    world.source.execute("DELETE FROM items WHERE id = 21").await;
    route.produce("sync --once").await.succeeds().logs("did not know of some messages");
    route.consume("sync --once").await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn two_sources_never_share_a_topic() {
    let route = Route::synced(Flavor::MySql, "", 0).await;
    let (world, second) = (&route.world, World::new().await);
    create_items(&second, 3).await;
    let other = |arguments: &str| second.rowtide(arguments).target(&route.topics.url);
    other("sync --once").run().await.exits_with(3).prints("belongs to another producer");
    assert_eq!(route.topics.read("items"), []);

    let mut first = route.producer("sync --adopt").spawn();
    world.source.execute("INSERT INTO items VALUES (1, 'running')").await;
    eventually("the row is sent", async || route.topics.read("items").len() == 1).await;
    other("sync --once").run().await.exits_with(3).prints("--adopt");
    other("sync --once --adopt").run().await.succeeds();
    first.wait_for_log("belongs to another producer").await;
    let _stopped = first.stop().await;

    let before = route.topics.read("items");
    world.source.execute("INSERT INTO items VALUES (9, 'too late')").await;
    for command in ["sync --once", "replay --since 2000-01-01"] {
        route.produce(command).await.exits_with(3).prints("belongs to another producer");
    }
    assert_eq!(route.topics.read("items"), before);
}

#[tokio::test]
async fn another_cluster_at_the_address_stops_a_consumer_and_is_filled_by_a_producer() {
    let (mut broker, world) = (Broker::new(), World::new().await);
    broker.start().await;
    let route = Route { world, topics: Topics::on(&broker.url(), "shop") };
    let world = &route.world;
    create_items(world, 20).await;
    let (producer, consumer) = (route.producer(FOLLOW).spawn(), route.consumer(FOLLOW).spawn());
    world.wait_equal("items").await;

    broker.kill();
    let mut impostor = Broker::at(broker.port);
    impostor.start().await;
    world.source.execute("UPDATE items SET note = 'second', updated_at = now() WHERE id < 5").await;
    let new = route.other_target(Flavor::Postgres).await;
    let _newcomer = route.consumer_for(&new, FOLLOW).spawn();
    new.wait_equal("items").await;
    producer.stop().await.succeeds();

    consumer.wait().await.exits_with(1).logs("another Kafka cluster").logs("offsets rebind");
    route.consume("sync --once").await.exits_with(3).prints("offsets rebind");
    assert_eq!(world.target.count("items WHERE note = 'first'").await, 20);
    route.consume("offsets rebind").await.succeeds();
    route.consume("sync --once").await.succeeds();
    world.assert_equal("items").await;
}

//! Processes that die or stall, and what they leave behind.

use rdkafka::producer::{FutureProducer, Producer};

use super::{Route, Topics, broker::Broker, topics::PATIENCE, under_live_writes};
use crate::items::create_items;
use crate::support::{Flavor, Process, Proxy, Signal, World, eventually};

/// No comparison may hide a row that was lost.
const FOLLOW: &str = "sync --capture cursor --compare-every off";

async fn wait_for_share(consumer: &mut Process, partitions: u32) {
    let share = format!("partitions={partitions}");
    eventually("the consumer has its share", async || {
        consumer.log().lines().rfind(|line| line.contains("divided")).is_some_and(|line| line.ends_with(&share))
    })
    .await;
}

/// Takes the transactional id under which `items` is sent.
fn fence_producer(route: &Route) -> FutureProducer {
    let number = xxhash_rust::xxh3::xxh3_64(route.topics.name("items").as_bytes()) % 4;
    let mut config = route.topics.client();
    config.set("transactional.id", route.topics.name(&format!("rowtide.default.{number}")));
    let rival: FutureProducer = config.set("transaction.timeout.ms", "600000").create().expect("a producer");
    rival.init_transactions(PATIENCE).expect("the id");
    rival
}

#[tokio::test]
async fn two_targets_converge_while_the_producer_a_consumer_and_the_broker_are_killed() {
    let (mut broker, world) = (Broker::new(), World::new().await);
    broker.start().await;
    let topics = Topics::on(&format!("kafka://127.0.0.1:{}", broker.port), "shop");
    let route = Route { world, topics }.with("session.timeout.ms=6000");
    let targets = [&route.world, &route.other_target(Flavor::Postgres).await];
    create_items(&route.world, 500).await;
    route.world.config("lease = '5s'\n[defaults]\nsweep_every = '500ms'\nallow_mass_delete = true");

    let mut producer = route.producer(FOLLOW).spawn();
    let mut consumers = Vec::from([0, 0, 1, 1].map(|target| route.consumer_for(targets[target], FOLLOW).spawn()));
    let mut sent = 0;
    // Enough new keys to reach every partition.
    let mut rows_flow = async || {
        let ids = format!("generate_series({}, {}) id", 1_001 + sent, 1_020 + sent);
        route.world.source.execute(&format!("INSERT INTO items SELECT id, 'mark' FROM {ids}")).await;
        sent += 20;
        for target in targets {
            target.target.wait_count("items WHERE id > 1000", sent).await;
        }
    };
    under_live_writes(route.world.source_session().await, 600, async {
        for consumer in &mut consumers {
            wait_for_share(consumer, 2).await;
        }
        rows_flow().await;

        producer.signal(Signal::KILL);
        producer = route.producer(FOLLOW).spawn();
        rows_flow().await;

        for (consumer, target) in [(0, 0), (2, 1)] {
            consumers[consumer].signal(Signal::KILL);
            consumers[consumer] = route.consumer_for(targets[target], FOLLOW).spawn();
        }
        rows_flow().await;

        broker.kill();
        broker.start().await;
        rows_flow().await;
    })
    .await;

    for target in targets {
        target.wait_equal("items").await;
    }
    for process in consumers.into_iter().chain([producer]) {
        process.stop().await.succeeds().never_mentions("ERROR");
    }
}

#[tokio::test]
async fn a_consumer_that_stalls_loses_its_partition_and_then_writes_reverts_nothing() {
    let route = Route::synced(Flavor::Postgres, "partitions=1&session.timeout.ms=6000", 3).await;
    let (world, proxy) = (&route.world, Proxy::to(&route.world.target_url).await);
    let mut stalled = route.consumer("sync").target(&proxy.url).spawn();
    wait_for_share(&mut stalled, 1).await;

    let lock = world.target_session().await;
    lock.execute("BEGIN; SELECT 1 FROM _rowtide_targets FOR UPDATE").await;
    world.source.execute("UPDATE items SET note = 'older', updated_at = now()").await;
    route.send().await;
    world
        .target
        .wait_count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'", 1)
        .await;
    stalled.signal(Signal::STOP);
    proxy.cut();
    lock.execute("COMMIT").await;

    world.source.execute("UPDATE items SET note = 'newer', updated_at = now(); DELETE FROM items WHERE id = 2").await;
    route.send().await;
    let successor = route.consumer("sync").spawn();
    world.wait_equal("items").await;
    successor.stop().await.succeeds();

    let stale = async || route.report("status").await["stale"].as_u64();
    let before = stale().await;
    stalled.signal(Signal::CONT);
    eventually("the stalled write is refused", async || stale().await > before).await;
    assert_eq!(world.target.lines("SELECT id, note FROM items ORDER BY id").await, ["1|newer", "3|newer"]);
}

#[tokio::test]
async fn a_consumer_that_is_stopped_hands_its_partitions_over() {
    // So long a session that only leaving the group can end it in time.
    let route = Route::synced(Flavor::MySql, "session.timeout.ms=290000", 3).await;
    let [mut leaving, mut staying] = [(); 2].map(|()| route.consumer("sync").spawn());
    wait_for_share(&mut leaving, 2).await;
    wait_for_share(&mut staying, 2).await;
    assert_eq!(route.report("status").await["phase"], "following");
    leaving.stop().await.succeeds();
    wait_for_share(&mut staying, 4).await;
}

/// The state is locked meanwhile, so that the backfill cannot end before it is fenced.
#[tokio::test]
async fn a_backfill_that_is_fenced_with_several_batches_under_way_loses_none() {
    let (route, state) = Route::with_state_in_postgres(200_000).await;
    route.world.source.execute("ANALYZE items").await;
    let producer = route.producer_with(&state, "backfill --batch-rows 1000").spawn();
    state.target.wait_count("(SELECT FROM _rowtide_sent LIMIT 1 OFFSET 5000) more", 1).await;

    let lock = state.target_session().await;
    lock.execute("BEGIN; SELECT FROM _rowtide_topics FOR UPDATE").await;
    let _rival = fence_producer(&route);
    lock.execute("COMMIT").await;

    producer.wait().await.succeeds().logs("retrying error=the target");
    route.producer_with(&state, "verify").run().await.succeeds();
    route.consume("sync --once").await.succeeds();
    route.world.assert_equal("items").await;
}

#[tokio::test]
async fn the_open_transaction_of_a_dead_producer_holds_nobody_up_and_is_never_applied() {
    let route = Route::synced(Flavor::MySql, "partitions=1", 3).await;
    route.world.source.execute("INSERT INTO items VALUES (4, 'before')").await;
    route.send().await;
    let dead = fence_producer(&route);
    dead.begin_transaction().expect("a transaction");
    route.topics.publish_by(&dead, "items", Some(b"never committed")).await;

    route.consume("sync --once").await.succeeds().logs("left a transaction open");
    route.world.assert_equal("items").await;
    route.world.source.execute("INSERT INTO items VALUES (5, 'after')").await;
    route.sync().await;
    route.world.assert_equal("items").await;
}

#[tokio::test]
async fn a_target_that_is_restored_under_a_running_consumer_is_filled_again() {
    let route = Route::synced(Flavor::Postgres, "", 20).await;
    let world = &route.world;
    world.target.execute("CREATE TABLE backup AS SELECT state FROM _rowtide_tables").await;
    let _consumer = route.consumer("sync").spawn();
    world.source.execute("INSERT INTO items SELECT id, 'later' FROM generate_series(21, 22) id").await;
    route.send().await;
    eventually("the rows are counted", async || route.report("status").await["read"] == 22).await;

    let restore = "DELETE FROM items WHERE id > 20; UPDATE _rowtide_tables SET state = (SELECT state FROM backup), revision = revision + 1";
    world.target.execute(restore).await;
    world.wait_equal("items").await;
}

//! The route through Kafka, and the same route for bare clients that neither parse nor check a row.

use std::{
    env, fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    consumer::{BaseConsumer, Consumer},
    producer::{BaseProducer, BaseRecord, Producer},
};

use crate::{
    baselines,
    bed::Bed,
    measure::{self, Sample},
};

const PARTITIONS: i32 = 4;
const PATIENCE: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(1);
const PRODUCER_SECONDS: &str = "s into Kafka";

fn broker() -> String {
    env::var("ROWTIDE_TEST_KAFKA").expect("scripts/bench starts a broker")
}

/// Runs `command` into new topics, and then from those into the target.
pub async fn route(bed: &Bed, command: &str) -> Sample {
    let (world, run) = (&bed.world, fastrand::u32(..));
    let topics = format!("{}/bench{run}", broker());
    bed.reset_target(true).await;
    let produced = measure::rowtide(world.rowtide(&format!("{command} --state sqlite:{run}.sqlite")).target(&topics));
    let figures = vec![(produced.seconds, PRODUCER_SECONDS)];
    Sample { figures, ..produced.then(measure::rowtide(world.rowtide(command).source(&topics))) }
}

/// Bounds a tool that gives rowtide's guarantees, and runs in two steps as in `route`.
///
/// First the source prints the rows, while ready ones are sent and their keys are stored, each in a single transaction.
/// Then the floor runs, while the messages are read and dropped. Within a step, no part waits for another.
pub async fn bound(bed: &Bed) -> Sample {
    let topic = format!("bound{}", fastrand::u32(..));
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker().trim_start_matches("kafka://"));
    let admin: AdminClient<_> = config.create().expect("an admin client");
    let new = NewTopic::new(&topic, PARTITIONS, TopicReplication::Fixed(1));
    admin.create_topics([&new], &AdminOptions::new()).await.expect("an answer").remove(0).expect("a topic");
    let text = fs::read_to_string(baselines::ready_rows(bed)).expect("the file just written");
    let rows: Vec<_> = text.lines().map(|line| (line.split_once('\t').expect("a key").0, line)).collect();
    let state = bed.world.directory().join(format!("{topic}.sqlite"));

    let (send, store) = (|| send(config.clone(), &topic, &rows), || store_keys(&state, &rows));
    let produced = beside(vec![baselines::printing(bed, "true")], &[&send, &store]);
    let consumed = beside(baselines::floor(bed).await, &[&|| read(config.clone(), &topic, rows.len())]);
    Sample { seconds: produced + consumed, figures: vec![(produced, PRODUCER_SECONDS)], ..Sample::default() }
}

/// The seconds that `clients` and `tasks` take, all at once.
fn beside(clients: Vec<Command>, tasks: &[&(dyn Fn() + Sync)]) -> f64 {
    let began = Instant::now();
    thread::scope(|scope| {
        for task in tasks {
            scope.spawn(task);
        }
        measure::together(clients);
    });
    began.elapsed().as_secs_f64()
}

fn send(mut config: ClientConfig, topic: &str, rows: &[(&str, &str)]) {
    config.set("transactional.id", topic).set("compression.codec", "lz4").set("retry.backoff.ms", "10");
    let producer: BaseProducer = config.create().expect("a producer");
    producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).expect("a transaction");
    for (key, line) in rows {
        while producer.send(BaseRecord::to(topic).key(*key).payload(*line)).is_err() {
            assert!(producer.in_flight_count() > 0, "a message is refused, though the queue is empty");
            producer.poll(MOMENT);
        }
    }
    // The driver's own flush looks only every 100 ms.
    while producer.flush(Duration::ZERO).is_err() {
        producer.poll(MOMENT);
    }
    producer.commit_transaction(PATIENCE).expect("the commit");
}

/// The least that a producer that polls must keep to find hard deletes and changed rows: a hash for each key.
fn store_keys(file: &Path, rows: &[(&str, &str)]) {
    let state = rusqlite::Connection::open(file).expect("a file");
    state.execute_batch("BEGIN; CREATE TABLE sent (id INTEGER PRIMARY KEY, hash INTEGER)").expect("a table");
    let mut insert = state.prepare("INSERT INTO sent VALUES (?, ?)").expect("a statement");
    for (key, line) in rows {
        let id: i64 = key.parse().expect("a number");
        insert.execute((id, xxhash_rust::xxh3::xxh3_64(line.as_bytes()).cast_signed())).expect("a row");
    }
    state.execute_batch("COMMIT").expect("the commit");
}

fn read(mut config: ClientConfig, topic: &str, messages: usize) {
    config.set("group.id", topic).set("enable.auto.commit", "false").set("check.crcs", "true");
    let reader: BaseConsumer = config.set("fetch.queue.backoff.ms", "10").create().expect("a consumer");
    let starts = (0..PARTITIONS).map(|partition| ((topic.to_owned(), partition), Offset::Beginning)).collect();
    TopicPartitionList::from_topic_map(&starts).and_then(|starts| reader.assign(&starts)).expect("an assignment");
    for _ in 0..messages {
        reader.poll(PATIENCE).expect("an answer from the broker").expect("a message");
    }
}

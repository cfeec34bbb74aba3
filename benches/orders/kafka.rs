//! The route through Kafka, and the same route for bare clients that neither parse nor check a row.

use std::{
    env,
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use clap::Parser;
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
    let admin: AdminClient<_> = config().create().expect("an admin client");
    let new = NewTopic::new(&topic, PARTITIONS, TopicReplication::Fixed(1));
    admin.create_topics([&new], &AdminOptions::new()).await.expect("an answer").remove(0).expect("a topic");
    let (rows, state) = (baselines::ready_rows(bed), bed.world.directory().join(format!("{topic}.sqlite")));
    let (mut send, mut store, mut read) = (bare_client("send"), bare_client("store"), bare_client("read"));
    send.arg(&rows).arg(&topic);
    store.arg(&rows).arg(state);
    read.arg(&topic).arg(bed.rows.to_string());

    let produced = measure::together(vec![baselines::printing(bed, "true"), send, store]);
    let consumed = measure::together(baselines::floor(bed).await.into_iter().chain([read]).collect());
    Sample { figures: vec![(produced.seconds, PRODUCER_SECONDS)], ..produced.then(consumed) }
}

/// Each runs in a process of its own. Otherwise its memory would count towards the peak of every program started later.
#[derive(Parser)]
pub enum BareClient {
    Send { rows: PathBuf, topic: String },
    Store { rows: PathBuf, state: PathBuf },
    Read { topic: String, messages: u64 },
}

fn bare_client(name: &str) -> Command {
    let mut client = Command::new(env::current_exe().expect("this program's path"));
    client.env(BareClient::VARIABLE, "1").arg(name);
    client
}

impl BareClient {
    /// Set when the benchmark starts itself as one of these.
    pub const VARIABLE: &str = "ROWTIDE_BENCH_BARE_CLIENT";

    pub fn run(self) {
        match self {
            Self::Send { rows, topic } => send(&rows, &topic),
            Self::Store { rows, state } => store_keys(&rows, &state),
            Self::Read { topic, messages } => read(&topic, messages),
        }
    }
}

fn config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker().trim_start_matches("kafka://"));
    config
}

/// Calls `take` with each row's key and line.
fn for_each_row(file: &Path, mut take: impl FnMut(&str, &str)) {
    let (mut rows, mut line) = (BufReader::with_capacity(1 << 16, File::open(file).expect("a file")), String::new());
    while rows.read_line(&mut line).expect("a line") > 0 {
        take(line.split_once('\t').expect("a key").0, &line);
        line.clear();
    }
}

fn send(rows: &Path, topic: &str) {
    let mut config = config();
    config.set("transactional.id", topic).set("compression.codec", "lz4").set("retry.backoff.ms", "10");
    let producer: BaseProducer = config.create().expect("a producer");
    // Until it is connected to a broker, the driver looks for the coordinator only every 500 ms.
    for _ in 0..2 {
        producer.client().fetch_metadata(Some(topic), PATIENCE).expect("the topic");
    }
    producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).expect("a transaction");
    for_each_row(rows, |key, line| {
        while producer.send(BaseRecord::to(topic).key(key).payload(line)).is_err() {
            assert!(producer.in_flight_count() > 0, "a message is refused, though the queue is empty");
            producer.poll(MOMENT);
        }
    });
    // The driver's own flush looks only every 100 ms.
    while producer.flush(Duration::ZERO).is_err() {
        producer.poll(MOMENT);
    }
    producer.commit_transaction(PATIENCE).expect("the commit");
}

/// The least that a producer that polls must keep to find hard deletes and changed rows: a hash for each key.
fn store_keys(rows: &Path, state: &Path) {
    let state = rusqlite::Connection::open(state).expect("a file");
    state.execute_batch("BEGIN; CREATE TABLE sent (id INTEGER PRIMARY KEY, hash INTEGER)").expect("a table");
    let mut insert = state.prepare("INSERT INTO sent VALUES (?, ?)").expect("a statement");
    for_each_row(rows, |key, line| {
        let id: i64 = key.parse().expect("a number");
        insert.execute((id, xxhash_rust::xxh3::xxh3_64(line.as_bytes()).cast_signed())).expect("a row");
    });
    state.execute_batch("COMMIT").expect("the commit");
}

fn read(topic: &str, messages: u64) {
    let mut config = config();
    config.set("group.id", topic).set("enable.auto.commit", "false").set("check.crcs", "true");
    let reader: BaseConsumer = config.set("fetch.queue.backoff.ms", "10").create().expect("a consumer");
    let starts = (0..PARTITIONS).map(|partition| ((topic.to_owned(), partition), Offset::Beginning)).collect();
    TopicPartitionList::from_topic_map(&starts).and_then(|starts| reader.assign(&starts)).expect("an assignment");
    for _ in 0..messages {
        reader.poll(PATIENCE).expect("an answer from the broker").expect("a message");
    }
}

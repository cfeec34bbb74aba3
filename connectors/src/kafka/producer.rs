//! Sending, one transaction at a time for each transactional id.
//!
//! A compacted topic keeps a key's last message, so messages must arrive in the order of their
//! versions. A batch is admitted only after its producer has fenced every other with its id, and
//! can be sent only while no other has fenced it. So no other producer gets in between the two.
//! Within one producer, its [queue](super::queue) keeps the order.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, FutureProducer, FutureRecord, Producer};
use rdkafka::types::RDKafkaErrorCode as Code;
use rowtide_pipeline::{Class, Error, Result};
use scopeguard::ScopeGuard;
use tokio::sync::OnceCell;

use super::client::{Acknowledged, Context, Detached, HEARING, REQUEST_TIMEOUT};
use super::cluster::{Cluster, is_other_cluster};
use super::continuity::{Offsets, other_cluster};
use super::errors::{code_of, is_fenced};
use super::queue::{Place, Queue, unconfirmed};

/// Topics are spread over this many ids. Every process of a pipeline must use the same number.
const IDS: usize = 4;

const BATCH_BYTES: usize = 256 << 10;
/// How long a new producer waits for its connections before it goes on without them.
const CONNECT_WITHIN: Duration = Duration::from_secs(1);
/// For sending a transaction, and again for its commit.
const WITHIN: Duration = Duration::from_secs(30);

pub(super) struct Client {
    /// Replaced by an error for the waiting batches when a send fails or is dropped. That send may still be under way,
    /// and only a new producer can fence it.
    producer: parking_lot::Mutex<Result<Arc<Detached<BaseProducer<Context>>>>>,
    batch_bytes: usize,
}

pub(super) struct Producers {
    cluster: Arc<Cluster>,
    pipeline: String,
    queues: [Queue<Arc<Client>, Messages>; IDS],
    publisher: OnceCell<Detached<FutureProducer<Context>>>,
}

/// Where a message's key and value are.
pub(super) type Span = (Range<usize>, Range<usize>);

/// A batch's keys and values in one buffer. Only those that `spans` lists are sent.
pub(super) struct Messages {
    /// The batch's number in the state, once it is admitted.
    pub number: i64,
    pub bytes: Vec<u8>,
    pub spans: Vec<Span>,
}

impl Messages {
    fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.spans.iter().map(|(key, value)| (&self.bytes[key.clone()], &self.bytes[value.clone()]))
    }
}

impl Producers {
    pub fn new(cluster: Arc<Cluster>, pipeline: &str) -> Self {
        Self { cluster, pipeline: pipeline.to_owned(), queues: Default::default(), publisher: OnceCell::new() }
    }

    /// `limit` is the most bytes that the topic takes in one batch of messages.
    ///
    /// Only a backfill's batches overlap, as they rarely share a key. To share one is safe, but the later batch would
    /// meet an unconfirmed entry, and might have to read that row again.
    pub async fn place(
        &self,
        topic: &str,
        limit: usize,
        is_backfill: bool,
    ) -> Result<Place<'_, Arc<Client>, Messages>> {
        let number = xxhash_rust::xxh3::xxh3_64(topic.as_bytes()) as usize % IDS;
        let wanted = BATCH_BYTES.min(limit / 2).max(1);
        let usable = |client: &Arc<Client>| client.batch_bytes <= wanted && client.producer.lock().is_ok();
        self.queues[number].place(is_backfill, usable, async { self.start(number, wanted).await.map(Arc::new) }).await
    }

    /// Sends one message outside any transaction, so that no open one can hide it from consumers.
    pub async fn publish(&self, topic: &str, (key, value): (String, Vec<u8>)) -> Result<()> {
        let settings = &self.cluster.settings;
        let context = Context::new(&settings.address);
        let create = || async {
            let config = settings.client(&[("acks", "all"), ("linger.ms", "0"), ("message.timeout.ms", "10000")])?;
            context.create(&config).map(Detached::new)
        };
        let publisher = self.publisher.get_or_try_init(create).await?.get();
        let record = FutureRecord::to(topic).key(&key).payload(&value);
        publisher.send(record, REQUEST_TIMEOUT).await.map(drop).map_err(|(error, _)| context.failure(&error))
    }

    async fn start(&self, number: usize, batch_bytes: usize) -> Result<Client> {
        let settings = &self.cluster.settings;
        let mut config = settings.client(&[
            ("compression.codec", "lz4"),
            ("linger.ms", "2"),
            ("batch.size", &batch_bytes.to_string()),
            ("message.max.bytes", "1000000000"),
            ("partitioner", "murmur2_random"),
            ("retry.backoff.ms", "10"),
            ("transaction.timeout.ms", "30000"),
        ])?;
        let id = format!("{}.rowtide.{}.{number}", settings.prefix, self.pipeline);
        config.set("acks", "all").set("enable.idempotence", "true").set("transactional.id", id);
        config.set("delivery.report.only.error", "false");
        let producer = Detached::new(Context::new(&settings.address).create::<BaseProducer<_>>(&config)?);
        let topic = settings.shapes_topic();
        let init = move |producer: &BaseProducer<Context>| {
            // With no broker connected, the driver would wait 500 ms before it looks for the coordinator again. The first
            // answer only names the brokers. If this fails, the next call meets the same cause and reports it.
            (0..2).try_for_each(|_| producer.client().fetch_metadata(Some(&topic), CONNECT_WITHIN).map(drop)).ok();
            producer.init_transactions(REQUEST_TIMEOUT * 2).map_err(|error| {
                producer.poll(HEARING);
                match producer.context().failure(&error) {
                    error if error.class == Class::Transient => error.next(
                        "Check that it is running, and has as many brokers as its \
                            transaction.state.log.replication.factor",
                    ),
                    error => error,
                }
            })
        };
        producer.call(init).await.map(|()| Client { producer: Ok(Arc::new(producer)).into(), batch_bytes })
    }
}

/// The offsets that the broker gave to messages, and whether it then committed them all.
type Answer = (Offsets, Result<()>);

impl Client {
    /// Sends `batches` in one transaction. Commits nothing in another cluster than the one with `cluster_id`.
    pub async fn send(&self, cluster_id: &str, topic: &str, batches: Vec<Messages>) -> Result<Answer> {
        let (cluster_id, topic) = (cluster_id.to_owned(), topic.to_owned());
        let send = move |producer: &BaseProducer<Context>| transact(producer, &cluster_id, &topic, &batches);
        let producer = self.producer.lock().clone()?;
        let mut failure = scopeguard::guard(unconfirmed(), |error| *self.producer.lock() = Err(error));
        let (offsets, committed) = producer.call(send).await?;
        match &committed {
            Ok(()) => drop(ScopeGuard::into_inner(failure)),
            Err(error) if error.class == Class::Transient => *failure = error.clone(),
            // It may concern this topic alone.
            Err(_) => {}
        }
        Ok((offsets, committed))
    }
}

fn transact(producer: &BaseProducer<Context>, cluster_id: &str, topic: &str, batches: &[Messages]) -> Result<Answer> {
    let messages: usize = batches.iter().map(|batch| batch.spans.len()).sum();
    if messages == 0 {
        return Ok((Offsets::new(), Ok(())));
    }
    let require_same_cluster =
        || if is_other_cluster(producer.client(), cluster_id) { Err(other_cluster()) } else { Ok(()) };
    require_same_cluster()?;
    let sent = send_all(producer, topic, batches);
    require_same_cluster()?;
    let committed = sent.and_then(|()| producer.commit_transaction(WITHIN)).map_err(|error| {
        if is_fenced(code_of(&error)) || producer.client().fatal_error().is_some_and(|(code, _)| is_fenced(code)) {
            // Pause so that the other process can send. Otherwise the two would fence each other for ever.
            std::thread::sleep(Duration::from_millis(fastrand::u64(1_000..2_000)));
        }
        producer.context().failure(&error)
    });
    let Acknowledged { messages: acknowledged, offsets } = producer.context().take_acknowledged();
    // The driver refuses to commit after a failed message, but a record counts only by the broker's own answer.
    if committed.is_ok() && acknowledged != messages {
        let cause = format!("the broker acknowledged {acknowledged} of {messages} messages");
        return Ok((offsets, Err(Error::new(Class::Transient, cause).next("Run it again"))));
    }
    Ok((offsets, committed))
}

/// Begins a transaction, and returns once the broker has answered for every message.
fn send_all(producer: &BaseProducer<Context>, topic: &str, batches: &[Messages]) -> KafkaResult<()> {
    let began = Instant::now();
    let wait = || {
        producer.poll(Duration::from_millis(1));
        if began.elapsed() < WITHIN { Ok(()) } else { Err(KafkaError::Flush(Code::OperationTimedOut)) }
    };
    producer.begin_transaction()?;
    for (key, value) in batches.iter().flat_map(Messages::iter) {
        let mut record = BaseRecord::to(topic).key(key).payload(value);
        while let Err((error, unsent)) = producer.send(record) {
            if code_of(&error) == Code::QueueFull {
                wait()?
            } else {
                return Err(error);
            }
            record = unsent;
        }
    }
    // The driver's own flush looks only every 100 ms.
    while producer.flush(Duration::ZERO).is_err() {
        wait()?;
    }
    Ok(())
}

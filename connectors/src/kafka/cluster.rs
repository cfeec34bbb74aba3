//! Topics and their offsets.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use rowtide_pipeline::Result;
use rowtide_schemas::Positions;
use tokio::sync::OnceCell;

use super::client::{Context, Detached, HEARING, REQUEST_TIMEOUT};
use super::errors::code_of;
use super::settings::Settings;
use crate::Address;

/// How long a new topic's partitions may take to get their leaders.
const LEADERS_WITHIN: Duration = Duration::from_secs(30);

pub(super) struct Cluster {
    pub settings: Settings,
    asker: OnceCell<Detached<BaseConsumer<Context>>>,
    /// `read_uncommitted`, so that end offsets include open transactions.
    peeker: OnceCell<Detached<BaseConsumer<Context>>>,
    admin: OnceCell<Detached<AdminClient<Context>>>,
}

/// A topic's or a broker's settings. Empty if this user may not see them.
pub(super) type Config = BTreeMap<String, String>;

pub(super) struct Layout {
    pub brokers: Vec<i32>,
    /// The fewest that a partition of the topic has. `None` if there is no such topic.
    pub replicas: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Isolation {
    Committed,
    Uncommitted,
}

impl Cluster {
    pub fn new(address: &Address) -> Result<Arc<Self>> {
        // Set up by librdkafka, OpenSSL would free itself at exit, under threads that still use it.
        openssl_sys::init();
        Ok(Arc::new(Self {
            settings: Settings::new(address)?,
            asker: OnceCell::new(),
            peeker: OnceCell::new(),
            admin: OnceCell::new(),
        }))
    }

    /// A consumer that is told its partitions and commits nothing. Aborted messages stay hidden from it.
    pub fn reader(&self, defaults: &[(&str, &str)]) -> Result<BaseConsumer<Context>> {
        self.consumer(Isolation::Committed, defaults)
    }

    fn consumer(&self, isolation: Isolation, defaults: &[(&str, &str)]) -> Result<BaseConsumer<Context>> {
        let mut config = self
            .settings
            .client(&[&[("fetch.wait.max.ms", "100"), ("fetch.queue.backoff.ms", "10")], defaults].concat())?;
        config
            .set("group.id", format!("{}.rowtide-reader", self.settings.prefix))
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            // Checksums are off by default, so a bit that flipped on the broker's disk would reach the target.
            .set("check.crcs", "true")
            .set(
                "isolation.level",
                if isolation == Isolation::Committed { "read_committed" } else { "read_uncommitted" },
            )
            .set("auto.offset.reset", "error");
        Context::new(&self.settings.address).create(&config)
    }

    async fn ask<T: Send + 'static>(
        &self,
        isolation: Isolation,
        question: impl FnOnce(&BaseConsumer<Context>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let asker = if isolation == Isolation::Committed { &self.asker } else { &self.peeker };
        let asker = asker.get_or_try_init(|| async { self.consumer(isolation, &[]).map(Detached::new) }).await?;
        let asking = |asker: &BaseConsumer<Context>| {
            let answer = question(asker);
            // A broker may not yet know that it leads a new partition. It says so itself, so there is no more to hear.
            let is_answered = answer.as_ref().err().is_none_or(|error| code_of(error) == Code::NotLeaderForPartition);
            let until = Instant::now() + if is_answered { Duration::ZERO } else { HEARING };
            while asker.poll(until.saturating_duration_since(Instant::now())).is_some() {}
            answer.inspect(|_| asker.context().forget_cause()).map_err(|error| asker.context().failure(&error))
        };
        asker.call(asking).await
    }

    /// The id of the cluster that answers at the address now.
    pub async fn id(&self) -> Result<String> {
        self.partitions(&self.settings.shapes_topic()).await?;
        self.last_id().await
    }

    /// The id that came with the last list of partitions.
    pub async fn last_id(&self) -> Result<String> {
        let unanswered = KafkaError::MetadataFetch(Code::OperationTimedOut);
        self.ask(Isolation::Committed, |asker| asker.client().fetch_cluster_id(REQUEST_TIMEOUT).ok_or(unanswered)).await
    }

    /// Empty if there is no such topic.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<i32>> {
        let topic = topic.to_owned();
        self.ask(Isolation::Committed, move |asker| {
            let metadata = asker.fetch_metadata(Some(&topic), REQUEST_TIMEOUT)?;
            match metadata.topics().first().map(|found| (found.error().map(Code::from), found.partitions())) {
                None | Some((Some(Code::UnknownTopicOrPartition), _)) => Ok(Vec::new()),
                Some((Some(code), _)) => Err(KafkaError::MetadataFetch(code)),
                Some((None, partitions)) => Ok(partitions.iter().map(|partition| partition.id()).collect()),
            }
        })
        .await
    }

    pub async fn layout(&self, topic: &str) -> Result<Layout> {
        let topic = topic.to_owned();
        self.ask(Isolation::Committed, move |asker| {
            let metadata = asker.fetch_metadata(Some(&topic), REQUEST_TIMEOUT)?;
            let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            Ok(Layout {
                brokers: metadata.brokers().iter().map(|broker| broker.id()).collect(),
                replicas: partitions.map(|partition| partition.replicas().len()).min(),
            })
        })
        .await
    }

    /// What each of `partitions` has at `place`: its start, its end, or a time in milliseconds.
    /// `None` if nothing is that late.
    async fn offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        place: Offset,
        isolation: Isolation,
    ) -> Result<BTreeMap<i32, Option<i64>>> {
        let asked: Vec<_> = partitions.iter().map(|partition| ((topic.to_owned(), *partition), place)).collect();
        self.ask(isolation, move |asker| {
            let found = asker.offsets_for_times(
                TopicPartitionList::from_topic_map(&asked.into_iter().collect())?,
                REQUEST_TIMEOUT,
            )?;
            let offset = |found: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
                found.error().map(|()| (found.partition(), found.offset().to_raw().filter(|offset| *offset >= 0)))
            };
            found.elements().iter().map(offset).collect()
        })
        .await
    }

    /// Empty if there is no such topic. An open transaction lies past the end.
    pub async fn extents(&self, topic: &str) -> Result<BTreeMap<i32, Range<i64>>> {
        let partitions = self.partitions(topic).await?;
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let starts = self.offsets(topic, &partitions, Offset::Beginning, Isolation::Committed).await?;
        let ends = self.offsets(topic, &partitions, Offset::End, Isolation::Committed).await?;
        Ok(starts
            .into_iter()
            .zip(ends.into_values())
            .map(|((partition, start), end)| (partition, start.unwrap_or_default()..end.unwrap_or_default()))
            .collect())
    }

    /// Where each partition ends, with open transactions. Empty if there is no such topic.
    pub async fn written_ends(&self, topic: &str) -> Result<Positions> {
        let partitions = self.partitions(topic).await?;
        if partitions.is_empty() {
            return Ok(Positions::new());
        }
        let ends = self.offsets(topic, &partitions, Offset::End, Isolation::Uncommitted).await?;
        Ok(ends.into_iter().map(|(partition, end)| (partition, end.unwrap_or_default())).collect())
    }

    /// The offset of the first message in partition 0 that is later than `millis`.
    pub async fn first_after(&self, topic: &str, millis: i64) -> Result<Option<i64>> {
        let later = Offset::Offset(millis.saturating_add(1).max(0));
        Ok(self.offsets(topic, &[0], later, Isolation::Committed).await?.remove(&0).flatten())
    }

    /// A commit is acknowledged a moment before readers see it, so this waits a while for open transactions.
    pub async fn settled_ends(&self, topic: &str) -> Result<Positions> {
        let (partitions, began) = (self.partitions(topic).await?, Instant::now());
        if partitions.is_empty() {
            return Ok(Positions::new());
        }
        let written = self.offsets(topic, &partitions, Offset::End, Isolation::Uncommitted).await?;
        loop {
            let ends = self.offsets(topic, &partitions, Offset::End, Isolation::Committed).await?;
            if written.values().zip(ends.values()).any(|(written, end)| written > end) {
                if began.elapsed() < REQUEST_TIMEOUT {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    continue;
                }
                tracing::warn!(topic, "a producer has left a transaction open; this run ends where that begins");
            }
            return Ok(ends.into_iter().map(|(partition, end)| (partition, end.unwrap_or_default())).collect());
        }
    }

    pub async fn positions_at(&self, topic: &str, millis: i64) -> Result<Positions> {
        // Read the end offsets first, so that no message that is sent meanwhile is skipped.
        let extents = self.extents(topic).await?;
        let found = self
            .offsets(
                topic,
                &extents.keys().copied().collect::<Vec<_>>(),
                Offset::Offset(millis.max(0)),
                Isolation::Committed,
            )
            .await?;
        Ok(extents
            .into_iter()
            .map(|(partition, extent)| (partition, found.get(&partition).copied().flatten().unwrap_or(extent.end)))
            .collect())
    }

    async fn admin(&self) -> Result<(&AdminClient<Context>, AdminOptions)> {
        let create =
            || async { Context::new(&self.settings.address).create(&self.settings.client(&[])?).map(Detached::new) };
        Ok((
            self.admin.get_or_try_init(create).await?.get(),
            AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT * 2)).operation_timeout(Some(REQUEST_TIMEOUT)),
        ))
    }

    /// Returns once the topic can be used.
    pub async fn create(&self, topic: &str, partitions: i32, config: &[(String, String)]) -> Result<()> {
        let mut config: BTreeMap<_, _> = config.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        config.entry("cleanup.policy").or_insert("compact");
        let new = NewTopic {
            name: topic,
            num_partitions: partitions,
            replication: TopicReplication::Fixed(self.settings.replication),
            config: config.into_iter().collect(),
        };
        let (admin, options) = self.admin().await?;
        let context = admin.inner().context();
        for outcome in admin.create_topics([&new], &options).await.map_err(|error| context.failure(&error))? {
            match outcome {
                Ok(_) | Err((_, Code::TopicAlreadyExists)) => {}
                Err((_, code)) => {
                    return Err(context.failure_of(code).about(format!("cannot create the topic {topic}")));
                }
            }
        }
        let began = Instant::now();
        while began.elapsed() < LEADERS_WITHIN {
            if self.extents(topic).await.is_ok_and(|extents| !extents.is_empty()) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(context.failure_of(Code::LeaderNotAvailable))
    }

    /// The longest batch of messages that the topic takes.
    pub async fn message_limit(&self, topic: &str) -> Result<usize> {
        const BROKERS_DEFAULT: usize = 1_048_588;
        let config = self.topic_config(topic).await?;
        Ok(config.get("max.message.bytes").and_then(|limit| limit.parse().ok()).unwrap_or(BROKERS_DEFAULT))
    }

    pub async fn topic_config(&self, topic: &str) -> Result<Config> {
        self.config(ResourceSpecifier::Topic(topic)).await
    }

    pub async fn broker_config(&self, broker: i32) -> Result<Config> {
        self.config(ResourceSpecifier::Broker(broker)).await
    }

    async fn config(&self, of: ResourceSpecifier<'_>) -> Result<Config> {
        let (admin, options) = self.admin().await?;
        let described = admin.describe_configs([&of], &options).await;
        let described = described.map_err(|error| admin.inner().context().failure(&error))?;
        let entries = described.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }
}

/// Whether `client` last heard from another cluster than the one with `id`. It asks no broker.
pub(super) fn is_other_cluster(client: &Client<Context>, id: &str) -> bool {
    client.fetch_cluster_id(Duration::ZERO).is_some_and(|found| found != id)
}

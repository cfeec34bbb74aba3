//! One test's topics, as another client sees them.

use std::{collections::BTreeMap, env, time::Duration};

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::KafkaError,
    producer::{FutureProducer, FutureRecord},
};
use url::Url;

use crate::support::{clean_up, eventually};

pub const PATIENCE: Duration = Duration::from_secs(60);

/// Topics are named by their tables here.
pub struct Topics {
    pub url: Url,
    pub prefix: String,
    is_shared: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sent {
    pub partition: i32,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Topics {
    pub fn on_shared_broker(prefix: &str) -> Self {
        let broker = env::var("ROWTIDE_TEST_KAFKA").expect("ROWTIDE_TEST_KAFKA: run this through scripts/test");
        let mut topics = Self::on(&broker, prefix);
        topics.is_shared = true;
        topics
    }

    pub fn on(broker: &str, prefix: &str) -> Self {
        let mut url = Url::parse(broker).expect("a broker's URL");
        url.set_path(prefix);
        Self { url, prefix: prefix.to_owned(), is_shared: false }
    }

    pub fn name(&self, table: &str) -> String {
        format!("{}.{table}", self.prefix)
    }

    pub fn broker(&self) -> &str {
        &self.url[url::Position::BeforeHost..url::Position::AfterPort]
    }

    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.broker());
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client().create().expect("an admin client")
    }

    /// Each topic's partitions.
    fn all(&self) -> BTreeMap<String, Vec<i32>> {
        let metadata = self.admin().inner().fetch_metadata(None, PATIENCE).expect("the broker's topics");
        let own = metadata.topics().iter().filter(|topic| topic.name().starts_with(&self.prefix));
        own.map(|topic| (topic.name().to_owned(), topic.partitions().iter().map(|part| part.id()).collect())).collect()
    }

    fn each_partition(&self, table: &str, offset: Offset) -> TopicPartitionList {
        let topic = self.name(table);
        let each = self.all()[&topic].iter().map(|partition| ((topic.clone(), *partition), offset)).collect();
        TopicPartitionList::from_topic_map(&each).expect("a list of partitions")
    }

    /// The key and value of each committed message.
    pub fn messages(&self, table: &str) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.read(table).into_iter().map(|sent| (sent.key, sent.value)).collect()
    }

    pub fn read(&self, table: &str) -> Vec<Sent> {
        let mut config = self.client();
        config.set("group.id", self.name("test")).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        let (reader, partitions): (BaseConsumer, _) =
            (config.create().expect("a consumer"), self.each_partition(table, Offset::Beginning));
        reader.assign(&partitions).expect("an assignment");
        let (mut messages, mut unread) = (Vec::new(), self.all()[&self.name(table)].clone());
        while !unread.is_empty() {
            match reader.poll(PATIENCE).expect("an answer from the broker") {
                Err(KafkaError::PartitionEOF(partition)) => unread.retain(|other| *other != partition),
                message => {
                    let message = message.expect("a message");
                    let [key, value] = [message.key(), message.payload()].map(|part| part.unwrap_or_default().to_vec());
                    messages.push(Sent { partition: message.partition(), key, value });
                }
            }
        }
        // Partitions are fetched in any order. The sort is stable, so each keeps its own.
        messages.sort_by_key(|sent: &Sent| sent.partition);
        messages
    }

    /// The offset that the only consumer group has committed in each partition.
    pub fn committed(&self, table: &str) -> BTreeMap<String, i64> {
        let groups = self.admin().inner().fetch_group_list(None, PATIENCE).expect("the broker's groups");
        let group = groups.groups().iter().find(|group| group.name().starts_with(&self.prefix)).expect("a group");
        let member: BaseConsumer = self.client().set("group.id", group.name()).create().expect("a consumer");
        let offsets = member.committed_offsets(self.each_partition(table, Offset::Invalid), PATIENCE).expect("offsets");
        offsets.elements().iter().filter_map(|at| Some((at.partition().to_string(), at.offset().to_raw()?))).collect()
    }

    /// Moves a group to the start of each partition, and leaves `metadata` with its offsets.
    pub async fn rewind(&self, group: &str, table: &str, metadata: &str) {
        let member: BaseConsumer = self.client().set("group.id", group).create().expect("a consumer");
        let offsets = self.each_partition(table, Offset::Offset(0));
        offsets.elements().iter_mut().for_each(|offset| offset.set_metadata(metadata));
        eventually("the group takes the offsets", async || member.commit(&offsets, CommitMode::Sync).is_ok()).await;
    }

    pub fn cluster_id(&self) -> String {
        self.admin().inner().fetch_cluster_id(PATIENCE).expect("the cluster's id")
    }

    pub async fn create(&self, table: &str, partitions: i32) {
        let topic = self.name(table);
        let new = NewTopic::new(&topic, partitions, TopicReplication::Fixed(1));
        self.admin().create_topics([&new], &AdminOptions::new()).await.expect("an answer").remove(0).expect("a topic");
        eventually("the topic is there", async || self.all().contains_key(&topic)).await;
    }

    pub async fn append(&self, table: &str, messages: &[Sent]) {
        let (topic, producer): (_, FutureProducer) = (self.name(table), self.client().create().expect("a producer"));
        for Sent { partition, key, value } in messages {
            let record = FutureRecord::to(&topic).partition(*partition).key(key).payload(value);
            producer.send(record, PATIENCE).await.expect("the message is taken");
        }
    }

    /// Adds a message to partition 0.
    pub async fn publish(&self, table: &str, value: Option<&[u8]>) {
        self.publish_by(&self.client().create().expect("a producer"), table, value).await;
    }

    pub async fn publish_by(&self, producer: &FutureProducer, table: &str, value: Option<&[u8]>) {
        let topic = self.name(table);
        let record = FutureRecord { payload: value, ..FutureRecord::to(&topic).key("foreign").partition(0) };
        producer.send(record, PATIENCE).await.expect("the message is taken");
    }

    /// Replaces all of the topic's own settings with this one.
    pub async fn configure(&self, table: &str, setting: &str, value: &str) {
        let (topic, admin, options) = (self.name(table), self.admin(), AdminOptions::new());
        let change = AlterConfig::new(ResourceSpecifier::Topic(&topic)).set(setting, value);
        admin.alter_configs([&change], &options).await.expect("an answer").remove(0).expect("the setting is taken");
        eventually("the broker has the setting", async || {
            let found = admin.describe_configs([&ResourceSpecifier::Topic(&topic)], &options).await.expect("an answer");
            found
                .iter()
                .flatten()
                .any(|found| found.get(setting).is_some_and(|entry| entry.value.as_deref() == Some(value)))
        })
        .await;
    }

    /// Removes every message, as retention would.
    pub async fn expire(&self, table: &str) {
        let (admin, ends) = (self.admin(), self.each_partition(table, Offset::End));
        let starts = admin.delete_records(&ends, &AdminOptions::new()).await.expect("an answer");
        starts.elements().iter().for_each(|start| start.error().expect("the messages are removed"));
    }

    pub async fn delete(&self, table: &str) {
        let topic = self.name(table);
        self.admin().delete_topics(&[&topic], &AdminOptions::new()).await.expect("an answer");
        eventually("the topic is gone", async || !self.all().contains_key(&topic)).await;
    }

    pub fn exist(&self) -> bool {
        !self.all().is_empty()
    }
}

impl Drop for Topics {
    fn drop(&mut self) {
        let topics = if self.is_shared { self.all() } else { BTreeMap::new() };
        if !topics.is_empty() {
            let (admin, topics): (_, Vec<_>) = (self.admin(), topics.keys().map(String::as_str).collect());
            clean_up(async || drop(admin.delete_topics(&topics, &AdminOptions::new()).await.expect("an answer")));
        }
    }
}

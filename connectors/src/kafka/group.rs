//! Membership of a consumer group. The member reads nothing itself: it only learns its share, and commits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use rowtide_pipeline::{Class, Error, Group, Result, Share};
use rowtide_schemas::{Positions, TableName};
use tokio::sync::watch;

use super::client::{Context, PATIENCE};
use super::cluster::Cluster;
use crate::blocking;

pub(super) struct KafkaGroup {
    cluster: Arc<Cluster>,
    member: Arc<BaseConsumer<Context>>,
    /// The tables that it has subscribed to, by topic.
    tables: Arc<Mutex<BTreeMap<String, TableName>>>,
    share: watch::Receiver<Share>,
    listener: Option<std::thread::JoinHandle<()>>,
}

impl KafkaGroup {
    pub fn new(cluster: Arc<Cluster>, id: &str) -> Result<Self> {
        let defaults = [
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "1000"),
            ("partition.assignment.strategy", "roundrobin"),
            ("topic.metadata.refresh.interval.ms", "10000"),
        ];
        let mut config = cluster.settings.client(&defaults)?;
        config.set("group.id", id).set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config.set("auto.offset.reset", "latest").set("queued.min.messages", "1");
        let member: Arc<BaseConsumer<_>> = Arc::new(Context::new(&cluster.settings.address).create(&config)?);
        let (tables, (sender, share)) = (Arc::<Mutex<_>>::default(), watch::channel(Share::new()));
        let (listening, subscribed) = (member.clone(), tables.clone());
        let listener = std::thread::spawn(move || listen(&listening, &subscribed, &sender));
        Ok(Self { cluster, member, tables, share, listener: Some(listener) })
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&BaseConsumer<Context>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let member = self.member.clone();
        let answer = blocking(move || call(&member).map_err(|error| member.context().failure(&error)));
        tokio::time::timeout(PATIENCE * 2, answer)
            .await
            .map_err(|_| Error::new(Class::Transient, "the group's coordinator did not answer"))??
    }
}

/// Runs until nobody holds a receiver, and then leaves the group, so that the others need not wait for a timeout.
fn listen(member: &BaseConsumer<Context>, tables: &Mutex<BTreeMap<String, TableName>>, sender: &watch::Sender<Share>) {
    while !sender.is_closed() {
        member.poll(Duration::from_millis(100));
        let Ok(assignment) = member.assignment() else { continue };
        let mut share = Share::new();
        for part in assignment.elements() {
            if let Some(table) = tables.lock().get(part.topic()) {
                share.entry(table.clone()).or_default().insert(part.partition());
            }
        }
        if sender.send_if_modified(|known| std::mem::replace(known, share.clone()) != share) {
            member.pause(&assignment).ok();
            tracing::info!(partitions = assignment.count(), "the group has divided its partitions");
        }
    }
    if !tables.lock().is_empty() {
        member.unsubscribe();
        (0..5).for_each(|_| drop(member.poll(Duration::from_millis(20))));
    }
}

impl Drop for KafkaGroup {
    fn drop(&mut self) {
        self.share = watch::channel(Share::new()).1;
        self.listener.take().map(std::thread::JoinHandle::join);
        // Closing waits for the coordinator, which may be down.
        let member = self.member.clone();
        std::thread::spawn(move || {
            while Arc::strong_count(&member) > 1 {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
    }
}

#[async_trait]
impl Group for KafkaGroup {
    fn follow(&self, tables: &[TableName]) -> Result<watch::Receiver<Share>> {
        let wanted: BTreeMap<_, _> =
            tables.iter().map(|table| (self.cluster.settings.topic(&table.name), table.clone())).collect();
        if std::mem::replace(&mut *self.tables.lock(), wanted.clone()) != wanted {
            let topics: Vec<_> = wanted.keys().map(String::as_str).collect();
            self.member.subscribe(&topics).map_err(|error| self.member.context().failure(&error))?;
        }
        Ok(self.share.clone())
    }

    async fn committed(&self, table: &TableName, partitions: &[i32], mark: &str) -> Result<Positions> {
        let (mut asked, topic, mark) =
            (TopicPartitionList::new(), self.cluster.settings.topic(&table.name), mark.to_owned());
        for partition in partitions {
            asked.add_partition(&topic, *partition);
        }
        self.call(move |member| {
            let found = member.committed_offsets(asked, PATIENCE)?;
            let ours = found
                .elements()
                .into_iter()
                .filter(|part| part.metadata() == mark || !part.metadata().starts_with("rowtide "));
            Ok(ours
                .filter_map(|part| {
                    if let Offset::Offset(next) = part.offset() { Some((part.partition(), next)) } else { None }
                })
                .collect())
        })
        .await
    }

    async fn commit(&self, table: &TableName, positions: &Positions, mark: &str) -> Result<()> {
        let (topic, positions, mark) = (self.cluster.settings.topic(&table.name), positions.clone(), mark.to_owned());
        // A member goes on at once; a run that is about to end waits.
        let mode = if self.tables.lock().is_empty() { CommitMode::Sync } else { CommitMode::Async };
        self.call(move |member| {
            let mut offsets = TopicPartitionList::new();
            for (partition, next) in positions {
                let mut part = offsets.add_partition(&topic, partition);
                part.set_metadata(&mark);
                part.set_offset(Offset::Offset(next))?;
            }
            member.commit(&offsets, mode)
        })
        .await
    }
}

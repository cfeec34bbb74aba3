//! Membership of a consumer group. The member reads nothing itself: it only learns its share, and commits.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use rowtide_pipeline::{Class, Error, Group, Result, Share};
use rowtide_schemas::{Positions, TableName};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::client::{Context, REQUEST_TIMEOUT};
use super::cluster::Cluster;
use super::threads;
use crate::blocking;

pub(super) struct KafkaGroup {
    cluster: Arc<Cluster>,
    /// The consumer lives on a thread of its own, because closing it blocks.
    member: Weak<BaseConsumer<Context>>,
    /// The tables that it has subscribed to, by topic.
    tables: Arc<Mutex<BTreeMap<String, TableName>>>,
    share: watch::Receiver<Share>,
    leaving: DropGuard,
}

impl KafkaGroup {
    pub fn new(cluster: Arc<Cluster>, id: &str) -> Result<Self> {
        let mut defaults = vec![("topic.metadata.refresh.interval.ms", "10000")];
        if !cluster.settings.broker_runs_groups() {
            defaults.extend([
                ("session.timeout.ms", "10000"),
                ("heartbeat.interval.ms", "1000"),
                ("partition.assignment.strategy", "roundrobin"),
            ]);
        }
        let mut config = cluster.settings.client(&defaults)?;
        config.set("group.id", id).set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config.set("auto.offset.reset", "latest").set("queued.min.messages", "1");
        let member: Arc<BaseConsumer<_>> = Arc::new(Context::new(&cluster.settings.address).create(&config)?);
        let (tables, (sender, share)) = (Arc::<Mutex<_>>::default(), watch::channel(Share::new()));
        let leaving = CancellationToken::new();
        let group =
            Self { cluster, member: Arc::downgrade(&member), tables, share, leaving: leaving.clone().drop_guard() };
        let tables = group.tables.clone();
        threads::spawn(move || {
            while !leaving.is_cancelled() {
                listen(&member, &tables, &sender);
            }
            // Drop the consumer first: dropping `sender` signals that the member has left the group.
            drop((member, sender));
        });
        Ok(group)
    }

    fn member(&self) -> Result<Arc<BaseConsumer<Context>>> {
        self.member.upgrade().ok_or_else(Error::interrupted)
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&BaseConsumer<Context>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let member = self.member()?;
        let answer = blocking(move || call(&member).map_err(|error| member.context().failure(&error)));
        tokio::time::timeout(REQUEST_TIMEOUT * 2, answer)
            .await
            .map_err(|_| Error::new(Class::Transient, "the group's coordinator did not answer"))??
    }
}

fn listen(member: &BaseConsumer<Context>, tables: &Mutex<BTreeMap<String, TableName>>, sender: &watch::Sender<Share>) {
    if let Some(Err(error)) = member.poll(Duration::from_millis(100))
        && let error = member.context().failure(&error)
        && !matches!(error.class, Class::Transient | Class::Changed)
    {
        tracing::error!(%error, "the group gives this process no partitions");
    }
    let Ok(assignment) = member.assignment() else { return };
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

#[async_trait]
impl Group for KafkaGroup {
    fn follow(&self, tables: &[TableName]) -> Result<watch::Receiver<Share>> {
        let wanted: BTreeMap<_, _> =
            tables.iter().map(|table| (self.cluster.settings.topic(&table.name), table.clone())).collect();
        if std::mem::replace(&mut *self.tables.lock(), wanted.clone()) != wanted {
            let topics: Vec<_> = wanted.keys().map(String::as_str).collect();
            let member = self.member()?;
            member.subscribe(&topics).map_err(|error| member.context().failure(&error))?;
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
            let found = member.committed_offsets(asked, REQUEST_TIMEOUT)?;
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
        // A running member commits asynchronously. A run that is about to end waits for its commit.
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

    async fn leave(&self) {
        self.leaving.token().cancel();
        if !self.tables.lock().is_empty() {
            tokio::time::timeout(REQUEST_TIMEOUT, self.share.clone().wait_for(|_| false)).await.ok();
        }
    }
}

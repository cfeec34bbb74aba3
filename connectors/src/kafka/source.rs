//! Kafka as a source. Its catalog is the topic of shapes, and its rows come only as a log.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use async_stream::try_stream;
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rowtide_pipeline::{
    Class, Error, Finding, Group, Log, Message, Origin, Payload, Result, SourceConnector, SourceInfo, SourceNeed,
    Stretch, TableInfo, TableSpec,
};
use rowtide_schemas::{Positions, SourceTime, TableName};

use super::client::{Detached, REQUEST_TIMEOUT};
use super::cluster::{Cluster, is_other_cluster};
use super::decoder::Decoder;
use super::group::KafkaGroup;
use super::merge::Merge;
use super::reader::{Amount, Assignment, FIRST_WAIT, LIMITS, NEXT_WAIT, Raw, assign, poll};
use super::review;
use super::shapes::{Histories, Shapes};
use crate::{Address, Options};

#[derive(Clone)]
pub(crate) struct KafkaSource {
    cluster: Arc<Cluster>,
    shapes: Arc<Shapes>,
    pipeline: String,
    /// Of the cluster that answered first. Offsets mean nothing in another.
    cluster_id: Arc<OnceLock<String>>,
    /// What concerns all tables is said of the first.
    has_reviewed_shapes: Arc<AtomicBool>,
}

impl KafkaSource {
    pub fn new(address: &Address, options: &Options) -> Result<Self> {
        let cluster = Cluster::new(address)?;
        let shapes = Arc::new(Shapes::new(cluster.clone()));
        Ok(Self {
            shapes,
            cluster,
            pipeline: options.pipeline.clone(),
            cluster_id: Arc::default(),
            has_reviewed_shapes: Arc::default(),
        })
    }

    /// Passes on what the cluster has just answered, unless it is another cluster than before.
    async fn if_same_cluster<T>(&self, answer: Result<T>) -> Result<T> {
        if answer.as_ref().is_err_and(|error| !error.is_about_one_table()) {
            return answer;
        }
        let id = self.cluster.last_id().await?;
        if *self.cluster_id.get_or_init(|| id.clone()) == id { answer } else { Err(self.other_cluster()) }
    }

    fn other_cluster(&self) -> Error {
        let (address, was) = (&self.cluster.settings.address, self.cluster_id.get().map_or("", String::as_str));
        Error::new(
            Class::Refused,
            format!("{address} is now another Kafka cluster than {was}, whose offsets are stored"),
        )
        .next("Check the source URL. If the topics have moved there, run `rowtide offsets rebind`")
    }

    async fn histories(&self) -> Result<Histories> {
        self.if_same_cluster(self.shapes.refreshed().await).await
    }

    /// Fails if the table is no longer as `spec` has it.
    fn decoder(&self, histories: &Histories, spec: &Arc<TableSpec>) -> Result<Decoder> {
        let history = histories
            .get(&spec.name().name)
            .filter(|history| history.table(&self.cluster.settings.prefix) == spec.source);
        let history = history.ok_or_else(|| {
            Error::new(Class::Changed, format!("{} has a new shape", spec.name())).next("Run `rowtide sync`")
        })?;
        Ok(Decoder::new(spec.clone(), history.clone()))
    }

    async fn decode(&self, decoder: &mut Decoder, table: usize, raws: &[Raw], reached: &Positions) -> Result<Stretch> {
        let (stretch, has_other_shape) = decoder.stretch(table, raws, reached);
        if !has_other_shape {
            return Ok(stretch);
        }
        // Even a shape that is known may have become the latest again, with columns that must not be passed over.
        let known = decoder.history.shapes.len();
        *decoder = self.decoder(&self.histories().await?, &decoder.spec.clone())?;
        Ok(if decoder.history.shapes.len() == known { stretch } else { decoder.stretch(table, raws, reached).0 })
    }
}

/// It has no `pressure`, as Kafka slows its clients down by itself.
#[async_trait]
impl SourceConnector for KafkaSource {
    async fn describe(&self) -> Result<SourceInfo> {
        let (id, prefix) = (self.if_same_cluster(self.cluster.id().await).await?, &self.cluster.settings.prefix);
        Ok(SourceInfo {
            product: format!("Kafka (cluster {id})"),
            identity: format!("{id}/{prefix}"),
            default_schema: prefix.clone(),
            zones: Vec::new(),
            blind: None,
            blind_to_prepared: None,
        })
    }

    async fn catalog(&self) -> Result<Vec<TableInfo>> {
        Ok(self.histories().await?.values().map(|history| history.table(&self.cluster.settings.prefix)).collect())
    }

    /// Messages are timed by their producers' hosts, so this host's clock is as good.
    async fn clock(&self) -> Result<SourceTime> {
        Ok(jiff::Timestamp::now().into())
    }

    async fn review(&self, table: &TableSpec) -> Result<Vec<Finding>> {
        let mut findings: Vec<_> = self.admit(table.name()).await.err().map(Finding::from).into_iter().collect();
        if !self.has_reviewed_shapes.swap(true, Ordering::Relaxed) {
            findings.extend(review::shapes_topic(&self.cluster).await?);
        }
        findings.extend(review::table_topic(&self.cluster, &self.cluster.settings.topic(&table.name().name)).await?);
        let is_cut = self.extents(table.name()).await?.values().any(|extent| extent.start > 0);
        let cut = Finding::warning(
            "retention has removed the topic's first messages, so no new target can be built from it",
            "Give the topic cleanup.policy=compact",
        );
        findings.extend(is_cut.then_some(cut));
        Ok(findings)
    }

    async fn setup(&self, table: &TableSpec, need: SourceNeed) -> Result<Vec<String>> {
        let read = format!("-- Read and Describe on the topic {}", self.cluster.settings.topic(&table.name().name));
        Ok(matches!(need, SourceNeed::Grant).then_some(read).into_iter().collect())
    }

    fn log(&self) -> Option<&dyn Log> {
        Some(self)
    }
}

#[async_trait]
impl Log for KafkaSource {
    async fn admit(&self, table: &TableName) -> Result<()> {
        let Some(fault) = self.shapes.known().await.get(&table.name).and_then(|history| history.fault.clone()) else {
            return Ok(());
        };
        Err(Error::needs_person(
            format!("its shape in {} is refused: {fault}", self.cluster.settings.shapes_topic()),
            "Find out who wrote it, and restart the producer, which publishes the table's shape again",
        ))
    }

    async fn origin(&self, table: &TableName) -> Option<Origin> {
        self.shapes.known().await.get(&table.name).map(|history| history.latest.origin())
    }

    async fn extents(&self, table: &TableName) -> Result<BTreeMap<i32, Range<i64>>> {
        let topic = self.cluster.settings.topic(&table.name);
        let missing = || {
            Error::needs_person(
                format!("the topic {topic} does not exist"),
                "Run its producer, or leave the table out with --exclude",
            )
        };
        Some(self.if_same_cluster(self.cluster.extents(&topic).await).await?)
            .filter(|extents| !extents.is_empty())
            .ok_or_else(missing)
    }

    async fn ends(&self, table: &TableName) -> Result<Positions> {
        self.if_same_cluster(self.cluster.settled_ends(&self.cluster.settings.topic(&table.name)).await).await
    }

    async fn positions_at(&self, table: &TableName, SourceTime(micros): SourceTime) -> Result<Positions> {
        let topic = self.cluster.settings.topic(&table.name);
        self.if_same_cluster(self.cluster.positions_at(&topic, micros / 1_000).await).await
    }

    fn read(
        &self,
        from: Vec<(Arc<TableSpec>, Positions)>,
        rows: usize,
        bytes: usize,
    ) -> BoxStream<'static, Result<Vec<Stretch>>> {
        let source = self.clone();
        Box::pin(try_stream! {
            let histories = source.shapes.known().await;
            let decoders = from.iter().map(|(spec, _)| source.decoder(&histories, spec));
            let mut decoders = decoders.collect::<Result<Vec<_>>>()?;
            let place = |(table, (spec, positions)): (usize, (Arc<TableSpec>, Positions))| {
                (source.cluster.settings.topic(&spec.name().name), (table, positions))
            };
            let assignment = Arc::new(Mutex::<Assignment>::new(from.into_iter().enumerate().map(place).collect()));
            let reader = Detached::new(source.cluster.reader(&LIMITS)?);
            let assigned = assignment.clone();
            reader.call(move |reader| assign(reader, &assigned.lock())).await?;
            let mut merge = Merge::new(Amount { rows, bytes });
            loop {
                let (assignment, mut stretches) = (assignment.clone(), Vec::new());
                let (room, wait) = (merge.room(), if merge.is_empty() { FIRST_WAIT } else { NEXT_WAIT });
                merge.add(reader.call(move |reader| poll(reader, &mut assignment.lock(), room, wait)).await?);
                if source.cluster_id.get().is_some_and(|id| is_other_cluster(reader.get().client(), id)) {
                    Err(source.other_cluster())?;
                }
                for (table, raws, reached) in merge.take() {
                    stretches.push(source.decode(&mut decoders[table], table, &raws, &reached).await?);
                }
                yield stretches;
            }
        })
    }

    async fn reread(
        &self,
        table: &Arc<TableSpec>,
        Payload { partition, offset, bytes }: &Payload,
    ) -> Result<Option<Message>> {
        if bytes.is_some() {
            let raw =
                Raw { partition: *partition, offset: *offset, sent_at: SourceTime::BEGINNING, value: bytes.clone() };
            let mut decoder = self.decoder(&self.shapes.known().await, table)?;
            return Ok(self.decode(&mut decoder, 0, &[raw], &Positions::new()).await?.messages.pop());
        }
        if !self.extents(table.name()).await?.get(partition).is_some_and(|extent| extent.contains(offset)) {
            return Ok(None);
        }
        let moved = Log::read(self, vec![(table.clone(), Positions::from([(*partition, *offset)]))], 1, 1);
        let mut moved = moved.filter(|read| std::future::ready(!read.as_ref().is_ok_and(Vec::is_empty)));
        let stretches = tokio::time::timeout(REQUEST_TIMEOUT * 6, moved.next())
            .await
            .map_err(|_| Error::new(Class::Transient, "Kafka did not answer"))?;
        let mut messages = stretches.transpose()?.into_iter().flatten().flat_map(|stretch| stretch.messages);
        Ok(messages.find(|message| message.payload.offset == *offset))
    }

    async fn group(&self, target_id: &str) -> Result<Arc<dyn Group>> {
        let settings = &self.cluster.settings;
        // Two targets in one group would each get only some of the rows.
        let name = settings.group.clone().unwrap_or_else(|| format!("{}.rowtide.{}", settings.prefix, self.pipeline));
        Ok(Arc::new(KafkaGroup::new(self.cluster.clone(), &format!("{name}.{target_id}"))?))
    }
}

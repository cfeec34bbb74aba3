//! The topic of table shapes. A shape is published before any message that names it, and stays for good.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Message, Offset, TopicPartitionList};
use rowtide_pipeline::{Class, Error, Index, Result, TableInfo, TableSpec, UserType};
use rowtide_schemas::{Column, Shape, TableName};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::client::{Context, Detached, PATIENCE};
use super::cluster::Cluster;

const FORMAT: u32 = 1;

/// All that a consumer needs to create a table and read its messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Announcement {
    format: u32,
    /// What the table is called in targets.
    name: String,
    pub topic: String,
    /// New whenever the topic is.
    instance: String,
    engine: String,
    pub shape: Shape,
    indexes: Vec<Index>,
    types: Vec<UserType>,
}

pub(super) fn shape_of(spec: &TableSpec) -> Shape {
    let column = |(position, column): (usize, &rowtide_pipeline::SpecColumn)| Column {
        name: column.target.clone(),
        nullable: column.source.nullable && !spec.key.contains(&position),
        ..column.source.clone()
    };
    Shape::new(spec.name().clone(), spec.columns.iter().enumerate().map(column).collect(), spec.key.clone())
}

impl Announcement {
    pub fn new(spec: &TableSpec, topic: &str, instance: &str) -> Self {
        let renamed = |index: &Index| {
            let columns = index.columns.iter().map(|name| Some(spec.columns[spec.position_of(name)?].target.clone()));
            Some(Index { columns: columns.collect::<Option<_>>()?, primary: false, ..index.clone() })
        };
        Self {
            format: FORMAT,
            name: spec.target.clone(),
            topic: topic.to_owned(),
            instance: instance.to_owned(),
            engine: spec.source.engine.clone(),
            shape: shape_of(spec),
            indexes: spec.source.indexes.iter().filter_map(renamed).collect(),
            types: spec.source.types.clone(),
        }
    }

    /// Keyed so that compaction keeps each shape once.
    pub fn message(&self) -> (String, Vec<u8>) {
        (format!("{} {:016x}", self.topic, self.shape.fingerprint), serde_json::to_vec(self).unwrap_or_default())
    }
}

/// A table's shapes so far.
#[derive(Clone, Debug)]
pub(super) struct History {
    pub latest: Announcement,
    pub shapes: HashMap<u64, Shape>,
}

impl History {
    /// The table as it is now. A column is nullable if any older message may leave it so.
    pub fn table(&self, prefix: &str) -> TableInfo {
        let Announcement { name, instance, engine, shape, indexes, types, .. } = self.latest.clone();
        let key = Index {
            name: "PRIMARY".into(),
            columns: shape.key_columns().map(|column| column.name.clone()).collect(),
            unique: true,
            primary: true,
        };
        let mut columns = shape.columns;
        for (_, column) in columns.iter_mut().enumerate().filter(|(position, _)| !shape.key.contains(position)) {
            column.nullable |= self
                .shapes
                .values()
                .any(|old| position_in(old, column).is_none_or(|position| old.columns[position].nullable));
        }
        TableInfo {
            name: TableName { schema: prefix.to_owned(), name },
            id: instance,
            engine,
            is_view: false,
            is_partitioned: false,
            columns,
            indexes: [vec![key], indexes].concat(),
            types,
        }
    }
}

/// Where messages of `shape` have `column`: under its id, which outlasts a rename, or else under its name.
pub(super) fn position_in(shape: &Shape, column: &Column) -> Option<usize> {
    let by_id = shape.columns.iter().position(|old| {
        old.id.is_some() && old.id == column.id && shape.columns.iter().all(|other| other.name != column.name)
    });
    by_id.or_else(|| shape.columns.iter().position(|old| old.name == column.name))
}

/// By the table's name.
pub(super) type Histories = Arc<BTreeMap<String, History>>;

pub(super) struct Shapes {
    cluster: Arc<Cluster>,
    /// With the offset that they were read to.
    known: Mutex<(Histories, i64)>,
}

impl Shapes {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, known: Mutex::default() }
    }

    pub async fn known(&self) -> Histories {
        self.known.lock().await.0.clone()
    }

    /// Reads what has been published since the last call.
    pub async fn refreshed(&self) -> Result<Histories> {
        let (mut known, topic) = (self.known.lock().await, self.cluster.settings.shapes_topic());
        let extent = self.cluster.extents(&topic).await?.remove(&0).unwrap_or_default();
        if known.1 > extent.end {
            *known = Default::default();
        }
        let (from, end) = (known.1.max(extent.start), extent.end);
        if from < end {
            let values =
                Detached::new(self.cluster.reader(&[])?).call(move |reader| read(reader, &topic, from, end)).await?;
            values.iter().try_for_each(|value| add(Arc::make_mut(&mut known.0), value))?;
            known.1 = end;
        }
        Ok(known.0.clone())
    }
}

fn add(histories: &mut BTreeMap<String, History>, value: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    if let Some(Head { format }) = serde_json::from_slice(value).ok().filter(|head: &Head| head.format > FORMAT) {
        let cause = format!("a table's shape has format {format}, and this rowtide knows formats up to {FORMAT}");
        return Err(Error::new(Class::Refused, cause).next("Upgrade rowtide"));
    }
    let Some(latest) = serde_json::from_slice::<Announcement>(value).ok().filter(|found| found.shape.is_sound()) else {
        tracing::warn!("the topic of shapes has a message that is not rowtide's; it is passed over");
        return Ok(());
    };
    let mut shapes = histories.remove(&latest.name).map(|old| old.shapes).unwrap_or_default();
    shapes.insert(latest.shape.fingerprint, latest.shape.clone());
    histories.insert(latest.name.clone(), History { latest, shapes });
    Ok(())
}

fn read(reader: &BaseConsumer<Context>, topic: &str, from: i64, end: i64) -> Result<Vec<Vec<u8>>> {
    let failed = |error| reader.context().failure(&error);
    let mut assignment = TopicPartitionList::new();
    assignment
        .add_partition_offset(topic, 0, Offset::Offset(from))
        .and_then(|()| reader.assign(&assignment))
        .map_err(failed)?;
    let (mut values, mut heard) = (Vec::new(), Instant::now());
    while reader.position().map_err(failed)?.elements().iter().all(|at| at.offset().to_raw() < Some(end)) {
        match reader.poll(Duration::from_millis(5)).transpose().map_err(failed)? {
            Some(message) => {
                values.extend(message.payload().map(<[u8]>::to_vec));
                heard = Instant::now();
            }
            None if heard.elapsed() > PATIENCE * 2 => return Err(reader.context().failure_of(Code::OperationTimedOut)),
            None => {}
        }
    }
    Ok(values)
}

//! Reading the topic of shapes. A shape is published before any message that names it, and stays for good.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Message, Offset, TopicPartitionList};
use rowtide_pipeline::Result;
use tokio::sync::Mutex;

use super::client::{Context, Detached, PATIENCE};
use super::cluster::Cluster;
use super::history::{History, add};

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

//! Reading the topic of shapes. A shape is published before any message that names it, and stays for good.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Message, Offset, TopicPartitionList};
use rowtide_pipeline::Result;
use tokio::sync::Mutex;

use super::client::{Context, Detached, REQUEST_TIMEOUT};
use super::cluster::Cluster;
use super::errors::{code_of, is_about_a_group, is_forbidden};
use super::history::{History, add};

/// By the table's name.
pub(super) type Histories = Arc<BTreeMap<String, History>>;

pub(super) struct Shapes {
    cluster: Arc<Cluster>,
    known: Mutex<Known>,
    /// The broker does not let this user read the topic.
    forbidden: Arc<AtomicBool>,
}

#[derive(Default)]
struct Known {
    histories: Histories,
    /// The offset that they were read to.
    end: i64,
    /// The latest timestamp before `end`, in milliseconds.
    latest: i64,
}

impl Shapes {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, known: Mutex::default(), forbidden: Arc::default() }
    }

    pub async fn known(&self) -> Histories {
        self.known.lock().await.histories.clone()
    }

    /// Reads what has been published since the last call.
    pub async fn refreshed(&self) -> Result<Histories> {
        let (mut known, topic) = (self.known.lock().await, self.cluster.settings.shapes_topic());
        let extent = self.cluster.extents(&topic).await?.remove(&0).unwrap_or_default();
        if self.is_replaced(&known, &topic, extent.end).await? {
            *known = Known::default();
        }
        let unread = known.end.max(extent.start)..extent.end;
        if !unread.is_empty() {
            let forbidden = self.forbidden.clone();
            let reader = Detached::new(self.cluster.reader(&[])?);
            for (sent_at, value) in reader.call(move |reader| read(reader, &topic, unread, &forbidden)).await? {
                known.latest = known.latest.max(sent_at);
                value.iter().try_for_each(|value| add(Arc::make_mut(&mut known.histories), value))?;
            }
            known.end = extent.end;
        }
        Ok(known.histories.clone())
    }

    /// As [`refreshed`](Self::refreshed), for a producer, which need not be allowed to read.
    pub async fn if_readable(&self) -> Result<Option<Histories>> {
        let is_forbidden = || self.forbidden.load(Ordering::Relaxed);
        if is_forbidden() {
            return Ok(None);
        }
        self.refreshed().await.map(Some).or_else(|error| if is_forbidden() { Ok(None) } else { Err(error) })
    }

    /// A topic that was made anew can be as long as the old one, but its messages are later than those that were read.
    async fn is_replaced(&self, known: &Known, topic: &str, end: i64) -> Result<bool> {
        if known.end == 0 || known.end > end {
            return Ok(known.end > end);
        }
        Ok(self.cluster.first_after(topic, known.latest).await?.is_some_and(|first| first < known.end))
    }
}

/// Each message's timestamp and value.
fn read(
    reader: &BaseConsumer<Context>,
    topic: &str,
    offsets: Range<i64>,
    forbidden: &AtomicBool,
) -> Result<Vec<(i64, Option<Vec<u8>>)>> {
    let failed = |error| {
        forbidden.fetch_or(is_forbidden(code_of(&error)), Ordering::Relaxed);
        reader.context().failure(&error)
    };
    let mut assignment = TopicPartitionList::new();
    assignment
        .add_partition_offset(topic, 0, Offset::Offset(offsets.start))
        .and_then(|()| reader.assign(&assignment))
        .map_err(failed)?;
    let (mut values, mut heard) = (Vec::new(), Instant::now());
    while reader.position().map_err(failed)?.elements().iter().all(|at| at.offset().to_raw() < Some(offsets.end)) {
        let polled = reader.poll(Duration::from_millis(5));
        match polled.filter(|polled| !polled.as_ref().is_err_and(is_about_a_group)).transpose().map_err(failed)? {
            Some(message) => {
                values
                    .push((message.timestamp().to_millis().unwrap_or_default(), message.payload().map(<[u8]>::to_vec)));
                heard = Instant::now();
            }
            None if heard.elapsed() > REQUEST_TIMEOUT * 2 => {
                return Err(reader.context().failure_of(Code::OperationTimedOut));
            }
            None => {}
        }
    }
    Ok(values)
}

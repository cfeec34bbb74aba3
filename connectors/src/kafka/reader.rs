//! Reading topics from given offsets.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Message as _, Offset, TopicPartitionList};
use rowtide_pipeline::{Class, Payload, Result};
use rowtide_schemas::{MAX_MESSAGE_BYTES, Positions, SourceTime};

use super::client::{Context, REQUEST_TIMEOUT};
use super::continuity::Offsets;
use super::errors::is_about_a_group;

/// How long to wait for a first message, and for each that follows.
pub(super) const FIRST_WAIT: Duration = Duration::from_millis(50);
pub(super) const NEXT_WAIT: Duration = Duration::from_millis(2);

/// They bound a reader's memory.
pub(super) const LIMITS: [(&str, &str); 5] = [
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "20000"),
    ("fetch.max.bytes", "1048576"),
    // So that one fetch brings several partitions, which can then be merged.
    ("max.partition.fetch.bytes", "262144"),
    // `MAX_MESSAGE_BYTES` and a MiB.
    ("receive.message.max.bytes", "537919488"),
];
const _: () = assert!(MAX_MESSAGE_BYTES + (1 << 20) == 537_919_488);

/// A message as it was read.
pub(super) struct Raw {
    pub partition: i32,
    pub offset: i64,
    pub sent_at: SourceTime,
    pub value: Option<bytes::Bytes>,
}

/// A number of messages, and the memory that they take.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub rows: usize,
    pub bytes: usize,
}

impl Amount {
    pub fn add(&mut self, raw: &Raw) {
        self.rows += 1;
        self.bytes += raw.value.as_ref().map_or(0, |value| value.len()) + Payload::OVERHEAD_BYTES;
    }

    pub fn without(self, other: Self) -> Self {
        Self { rows: self.rows.saturating_sub(other.rows), bytes: self.bytes.saturating_sub(other.bytes) }
    }

    pub fn is_below(self, most: Self) -> bool {
        self.rows < most.rows && self.bytes < most.bytes
    }
}

/// What has come for each table that has moved: its place, its messages, and its new positions.
pub(super) type Polled = Vec<(usize, Vec<Raw>, Positions)>;

/// Each topic's place in what was asked for, and where its partitions stand.
pub(super) type Assignment = BTreeMap<String, (usize, Positions)>;

pub(super) fn assign(reader: &BaseConsumer<Context>, assignment: &Assignment) -> Result<()> {
    let each = assignment.iter().flat_map(|(topic, (_, positions))| {
        positions.iter().map(|(partition, next)| ((topic.clone(), *partition), Offset::Offset(*next)))
    });
    TopicPartitionList::from_topic_map(&each.collect())
        .and_then(|list| reader.assign(&list))
        .map_err(|error| reader.context().failure(&error))
}

pub(super) fn poll(
    reader: &BaseConsumer<Context>,
    assignment: &mut Assignment,
    most: Amount,
    first_wait: Duration,
) -> Result<Polled> {
    let (mut read, mut buffer) = (BTreeMap::<usize, Vec<Raw>>::new(), BytesMut::new());
    let (mut amount, began) = (Amount::default(), Instant::now());
    while amount.is_below(most) && began.elapsed() < FIRST_WAIT * 2 {
        let message = match reader.poll(if amount.rows == 0 { first_wait } else { NEXT_WAIT }) {
            None => break,
            Some(Ok(message)) => message,
            Some(Err(error)) if is_about_a_group(&error) => continue,
            Some(Err(error)) => match reader.context().failure(&error) {
                // The client connects again by itself.
                error if error.class == Class::Transient => break,
                error => return Err(error),
            },
        };
        let value = message.payload().map(|value| {
            if buffer.capacity() < value.len() {
                buffer.reserve(value.len().max(64 << 10));
            }
            buffer.extend_from_slice(value);
            buffer.split().freeze()
        });
        let sent_at = SourceTime(message.timestamp().to_millis().unwrap_or_default().saturating_mul(1_000));
        let raw = Raw { partition: message.partition(), offset: message.offset(), sent_at, value };
        amount.add(&raw);
        if let Some((table, _)) = assignment.get(message.topic()) {
            read.entry(*table).or_default().push(raw);
        }
    }
    // A position also moves over the marks that end transactions.
    let mut moved = HashMap::<usize, Positions>::new();
    for at in reader.position().map_err(|error| reader.context().failure(&error))?.elements() {
        if let (Some((table, positions)), Offset::Offset(next)) = (assignment.get_mut(at.topic()), at.offset())
            && positions.insert(at.partition(), next) != Some(next)
        {
            moved.entry(*table).or_default().insert(at.partition(), next);
        }
    }
    Ok(moved.into_iter().map(|(table, reached)| (table, read.remove(&table).unwrap_or_default(), reached)).collect())
}

/// A read of some offsets of one topic.
pub(super) struct Bounded {
    assignment: Assignment,
    unread: Offsets,
    /// When it last got further. `None` until it has begun.
    moved: Option<Instant>,
}

impl Bounded {
    pub fn new(topic: &str, mut unread: Offsets) -> Self {
        unread.retain(|_, offsets| !offsets.is_empty());
        let starts = unread.iter().map(|(partition, offsets)| (*partition, offsets.start)).collect();
        Self { assignment: Assignment::from([(topic.to_owned(), (0, starts))]), unread, moved: None }
    }

    pub fn is_done(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn poll(&mut self, reader: &BaseConsumer<Context>) -> Result<Vec<Raw>> {
        if self.moved.is_none() {
            assign(reader, &self.assignment)?;
        }
        let moved = *self.moved.get_or_insert_with(Instant::now);
        let most = Amount { rows: 10_000, bytes: 4 << 20 };
        let Some((_, mut raws, reached)) = poll(reader, &mut self.assignment, most, FIRST_WAIT)?.pop() else {
            let has_stalled = moved.elapsed() > REQUEST_TIMEOUT * 2;
            return if has_stalled {
                Err(reader.context().failure_of(Code::OperationTimedOut))
            } else {
                Ok(Vec::new())
            };
        };
        self.moved = Some(Instant::now());
        raws.retain(|raw| self.unread.get(&raw.partition).is_some_and(|offsets| offsets.contains(&raw.offset)));
        self.unread.retain(|partition, offsets| reached.get(partition).is_none_or(|next| *next < offsets.end));
        Ok(raws)
    }
}

//! Reading topics from given offsets.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Message as _, Offset, TopicPartitionList};
use rowtide_pipeline::{Class, Result};
use rowtide_schemas::{MAX_MESSAGE_BYTES, Positions, SourceTime};

use super::client::{Context, REQUEST_TIMEOUT};
use super::continuity::Offsets;
use super::errors::is_about_a_group;

/// How long to wait for a first message, and for each that follows.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const NEXT_WAIT: Duration = Duration::from_millis(2);
/// What a message costs besides its bytes, which are held twice.
const MESSAGE_BYTES: usize = 200;

/// They bound a reader's memory. The last is `MAX_MESSAGE_BYTES` and a MiB.
pub(super) const LIMITS: [(&str, &str); 4] = [
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "20000"),
    ("fetch.max.bytes", "1048576"),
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

/// Each topic's place in what was asked for, and where its partitions stand.
pub(super) type Assignment = HashMap<String, (usize, Positions)>;

pub(super) fn assign(reader: &BaseConsumer<Context>, assignment: &Assignment) -> Result<()> {
    let each = assignment.iter().flat_map(|(topic, (_, positions))| {
        positions.iter().map(|(partition, next)| ((topic.clone(), *partition), Offset::Offset(*next)))
    });
    TopicPartitionList::from_topic_map(&each.collect())
        .and_then(|list| reader.assign(&list))
        .map_err(|error| reader.context().failure(&error))
}

/// What has come for each table that has moved: its place, its messages, and its new positions.
pub(super) fn poll(
    reader: &BaseConsumer<Context>,
    assignment: &mut Assignment,
    rows: usize,
    bytes: usize,
) -> Result<Vec<(usize, Vec<Raw>, Positions)>> {
    let (mut read, mut buffer) = (HashMap::<usize, Vec<Raw>>::new(), BytesMut::new());
    let (mut count, mut size, began) = (0, 0, Instant::now());
    while count < rows && size < bytes && began.elapsed() < FIRST_WAIT * 2 {
        let message = match reader.poll(if count == 0 { FIRST_WAIT } else { NEXT_WAIT }) {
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
        (count, size) = (count + 1, size + message.payload_len() + MESSAGE_BYTES);
        let sent_at = SourceTime(message.timestamp().to_millis().unwrap_or_default().saturating_mul(1_000));
        if let Some((table, _)) = assignment.get(message.topic()) {
            read.entry(*table).or_default().push(Raw {
                partition: message.partition(),
                offset: message.offset(),
                sent_at,
                value,
            });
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
        let Some((_, mut raws, reached)) = poll(reader, &mut self.assignment, 10_000, 4 << 20)?.pop() else {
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

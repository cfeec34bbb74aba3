//! Reading topics from given offsets.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use rowtide_pipeline::{Class, Result};
use rowtide_schemas::{Positions, SourceTime};

use super::client::Context;

/// How long to wait for a first message, and for each that follows.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const NEXT_WAIT: Duration = Duration::from_millis(2);
/// What a message costs besides its bytes, which are held twice.
const MESSAGE_BYTES: usize = 200;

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

//! Reading topics from given offsets, and messages as rows of the table as it is now.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use rowtide_pipeline::{Class, Message, Payload, Result, Stretch, TableSpec};
use rowtide_schemas::{Envelope, Positions, RowBuilder, Shape, SourceTime, Unreadable, decode};

use super::client::Context;
use super::history::{History, position_in};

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

/// Turns one table's messages into records with its spec's columns.
pub(super) struct Decoder {
    pub spec: Arc<TableSpec>,
    pub history: History,
    /// By fingerprint: where that shape has each of the spec's columns. `None` if it has another key.
    places: HashMap<u64, Option<Vec<Option<usize>>>>,
    buffer: RowBuilder,
    met_other_shape: bool,
}

impl Decoder {
    pub fn new(spec: Arc<TableSpec>, history: History) -> Self {
        Self { spec, history, places: HashMap::new(), buffer: RowBuilder::default(), met_other_shape: false }
    }

    /// Also says whether any message had another shape than the latest.
    pub fn stretch(&mut self, table: usize, raws: &[Raw], reached: &Positions) -> (Stretch, bool) {
        self.met_other_shape = false;
        let message = |raw: &Raw| {
            // A message without a value is Kafka's own way to forget a key, and says nothing of the row.
            let content = raw.value.as_ref().map_or(Ok(None), |value| self.decode(value)).map_err(|why| match why {
                Unreadable::Malformed(why) => why,
                Unreadable::UnknownShape(fingerprint) => {
                    format!("its shape {fingerprint:016x} is not in the topic of shapes")
                }
            });
            let bytes = raw.value.clone().filter(|value| value.len() <= Payload::MOST_BYTES);
            Message {
                payload: Payload { partition: raw.partition, offset: raw.offset, bytes },
                sent_at: raw.sent_at,
                content,
            }
        };
        let messages = raws.iter().map(message).collect();
        (Stretch { table, messages, reached: reached.clone() }, self.met_other_shape)
    }

    fn decode(&mut self, value: &[u8]) -> Result<Option<Envelope>, Unreadable> {
        let find = |fingerprint| {
            self.met_other_shape |= fingerprint != self.history.latest.shape.fingerprint;
            self.history.shapes.get(&fingerprint)
        };
        let (shape, mut envelope) = decode(value, find, &mut self.buffer)?;
        let Some(places) = self.places.entry(shape.fingerprint).or_insert_with(|| places(&self.spec, shape)) else {
            return Ok(None);
        };
        let is_as_sent = places.len() == shape.columns.len()
            && places.iter().enumerate().all(|(position, place)| *place == Some(position));
        if let Some(row) = envelope.record.row.as_mut().filter(|_| !is_as_sent) {
            let cells: Vec<_> = row.cells().collect();
            places.iter().for_each(|place| self.buffer.push(place.and_then(|place| cells[place])));
            *row = self.buffer.finish();
        }
        Ok(Some(envelope))
    }
}

/// A message from before a column was added leaves it NULL, until the backfill that follows brings its value.
fn places(spec: &TableSpec, shape: &Shape) -> Option<Vec<Option<usize>>> {
    let places: Vec<_> = spec.columns.iter().map(|column| position_in(shape, &column.source)).collect();
    spec.key.iter().map(|part| places[*part]).eq(shape.key.iter().copied().map(Some)).then_some(places)
}

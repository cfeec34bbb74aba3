//! Messages as rows of the table as it is now.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_pipeline::{Message, Payload, Stretch, TableSpec};
use rowtide_schemas::{Envelope, Positions, RowBuilder, Shape, Unreadable, decode};

use super::history::{History, position_in};
use super::reader::Raw;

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

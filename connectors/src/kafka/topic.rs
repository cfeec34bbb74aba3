//! An open topic. To the engine it looks like a table, whose rows are what was last sent for each key.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rowtide_pipeline::{Batch, Class, Difference, Error, Outcome, Purpose, Result, SinkTable, TargetIdentity};
use rowtide_schemas::{Key, KeyRange, MAX_MESSAGE_BYTES, Positions, Record, Row, Shape, Version};

use super::cluster::Cluster;
use super::producer::{Client, Messages, Producers, Span};
use super::shapes::Shapes;
use crate::append_only::{Admitted, Sent, hash_of};

/// A batch's header and a message's own, and what compression may add.
const OVERHEAD_BYTES: usize = 512;
/// About what a binary message has besides its row. Reserving that saves copying the buffer as it grows.
const USUAL_ENVELOPE_BYTES: usize = 64;

pub(super) struct Topic {
    pub identity: TargetIdentity,
    pub cluster: Arc<Cluster>,
    /// Of the cluster in which it was opened.
    pub cluster_id: String,
    pub shapes: Arc<Shapes>,
    pub producers: Arc<Producers>,
    pub name: String,
    pub sent: Sent,
    pub shape: Shape,
    /// The topic's `max.message.bytes`.
    pub limit: usize,
    /// The ends that the state had when the topic was opened, raised by the batches that were confirmed here.
    pub seen_ends: Mutex<Positions>,
}

impl Topic {
    /// Adds the bytes of the record's message, or says why it has none.
    fn encode(&self, record: &Record, backfilled: bool, now: i64, messages: &mut Messages) -> Result<Span, String> {
        let (format, start) = (self.cluster.settings.format, messages.bytes.len());
        self.shape.encode_key(format, &record.key, &mut messages.bytes)?;
        let middle = messages.bytes.len();
        self.shape.encode(format, record, backfilled, now, &mut messages.bytes)?;
        let (end, limit) = (messages.bytes.len(), self.limit.min(MAX_MESSAGE_BYTES));
        if (end - start) / 1_000 * 1_001 + 1_000 + OVERHEAD_BYTES > limit {
            messages.bytes.truncate(start);
            return Err(format!(
                "its message has {} bytes, and the topic takes {limit}. Raise the topic's max.message.bytes",
                end - start
            ));
        }
        Ok((start..middle, middle..end))
    }

    /// Sends admitted `batches`, and confirms them. The next transaction waits, and so sees the ends that this one stores.
    async fn send(&self, client: Arc<Client>, batches: Vec<Messages>) -> Result<()> {
        let numbers: Vec<_> = batches.iter().map(|batch| batch.number).collect();
        let known_ends = self.known_ends().await?;
        let (offsets, committed) = client.send(&self.cluster_id, &self.name, batches).await?;
        let starts: Positions = offsets.iter().map(|(partition, offsets)| (*partition, offsets.start)).collect();
        self.require_appended(&known_ends, &starts).await?;
        committed?;
        self.catch_up(&known_ends, &starts).await?;
        let ends = offsets.into_iter().map(|(partition, offsets)| (partition, offsets.end)).collect();
        self.sent.confirm(&self.identity.id, &numbers, &known_ends, &ends).await?;
        self.seen_ends.lock().extend(ends);
        Ok(())
    }
}

#[async_trait]
impl SinkTable for Topic {
    fn identity(&self) -> &TargetIdentity {
        &self.identity
    }

    async fn write(&self, batch: &Batch) -> Result<Outcome> {
        let (backfilled, now) = (batch.purpose == Purpose::Backfill, jiff::Timestamp::now().as_millisecond());
        let size = |record: &Record| record.row.as_ref().map_or(0, |row| row.packed().len()) + USUAL_ENVELOPE_BYTES;
        let mut messages = Messages {
            number: 0,
            bytes: Vec::with_capacity(batch.records.iter().map(size).sum()),
            spans: Vec::with_capacity(batch.records.len()),
        };
        // Encode first, as a topic's batches are admitted one at a time.
        let spans: Vec<_> =
            batch.records.iter().map(|record| self.encode(record, backfilled, now, &mut messages)).collect();
        let hashes: Vec<_> = batch.records.iter().map(|record| record.row.as_ref().map(hash_of)).collect();

        let place = self.producers.place(&self.name, self.limit, backfilled).await?;
        let queue = |position: usize, version| {
            let record = &batch.records[position];
            let span = if version == record.version {
                spans[position].clone()?
            } else {
                self.encode(&Record { version, ..record.clone() }, backfilled, now, &mut messages)?
            };
            messages.spans.push(span);
            Ok(())
        };
        let Admitted { outcome, number } = self.sent.admit(&self.identity, batch, &hashes, queue).await?;
        // No other open topic has this address while a batch of this one is waiting.
        let id = std::ptr::from_ref(self).addr();
        place.send(id, Messages { number, ..messages }, |client, batches| self.send(client, batches)).await?;
        Ok(outcome)
    }

    async fn versions(&self, keys: &[Key]) -> Result<HashMap<Key, Version>> {
        self.sent.versions(keys).await
    }

    async fn keys(&self, range: &KeyRange, limit: usize) -> Result<Vec<(Key, Version)>> {
        self.sent.keys(range, limit).await
    }

    async fn live_among(&self, keys: &[Key]) -> Result<Vec<(Key, Version)>> {
        self.sent.live_among(keys).await
    }

    async fn witnesses(&self) -> Result<Vec<Key>> {
        self.require_continuity().await?;
        if self.cluster.message_limit(&self.name).await? != self.limit {
            return Err(Error::new(Class::Changed, "the topic was altered"));
        }
        Ok(self.sent.page(None, 4).await?.into_iter().map(|(key, _)| key).collect())
    }

    async fn differences(&self, rows: &[(Key, Row)]) -> Result<Vec<Difference>> {
        self.sent.differences(rows).await
    }

    async fn purge_tombstones(&self, version: Version) -> Result<()> {
        self.sent.purge(version).await
    }
}

//! An open topic. To the engine it looks like a table, whose rows are what was last sent for each key.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use rowtide_pipeline::{
    Batch, Class, Difference, Error, Mismatch, Outcome, Purpose, Rejection, Result, SinkTable, TargetIdentity,
};
use rowtide_schemas::{Key, KeyRange, MAX_MESSAGE_BYTES, Positions, Record, Row, Shape, Version};

use super::cluster::Cluster;
use super::producer::{Messages, Producers, Span};
use super::sent::{Entry, Sent, hash_of};
use super::shapes::Shapes;

/// A batch's header and a message's own, and what compression may add.
const OVERHEAD_BYTES: usize = 512;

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
}

enum Admission {
    Send,
    Stale,
    /// A higher version may exist, so the record must not be sent. That version may never have been sent either, so
    /// the row must be read again.
    ReadAgain,
}

fn admission(record: &Record, entry: Option<&Entry>, purged_below: Version) -> Admission {
    match entry {
        Some(entry) if entry.confirmed && entry.version >= record.version => Admission::Stale,
        Some(entry) if entry.version > record.version => Admission::ReadAgain,
        None if record.row.is_some() && record.version < purged_below => Admission::ReadAgain,
        _ => Admission::Send,
    }
}

impl Topic {
    async fn entries<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> Result<HashMap<Key, Entry>> {
        self.sent.entries(&mut self.sent.pool.session().await?, keys).await
    }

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
}

#[async_trait]
impl SinkTable for Topic {
    fn identity(&self) -> &TargetIdentity {
        &self.identity
    }

    async fn write(&self, batch: &Batch) -> Result<Outcome> {
        let (backfilled, now) = (batch.purpose == Purpose::Backfill, jiff::Timestamp::now().as_millisecond());
        // Encode before taking the turn, which serialises the topic's batches.
        let mut messages = Messages::default();
        let prepare =
            |record: &Record| (self.encode(record, backfilled, now, &mut messages), record.row.as_ref().map(hash_of));
        let prepared: Vec<_> = batch.records.iter().map(prepare).collect();

        let mut turn = self.producers.turn(&self.name, self.limit).await?;
        let mut session = self.sent.pool.session().await?;
        let purged_below = self.sent.lock(&mut session, &self.identity.id).await?;
        let known = self.sent.ends(&mut session).await?;
        let entries = self.sent.entries(&mut session, batch.records.iter().map(|record| &record.key)).await?;
        let replaces: HashMap<_, _> = batch.replaces.iter().map(|(key, seen)| (key, *seen)).collect();
        let (mut outcome, mut entered) = (Outcome::default(), Vec::new());
        for (original, (mut span, hash)) in batch.records.iter().zip(prepared) {
            let (key, entry) = (&original.key, entries.get(&original.key));
            // Consumers hold the version that is replaced, so only a higher one can replace it.
            let replaced = entry.map(|entry| entry.version).filter(|held| replaces.get(key) == Some(held));
            let record = &Record {
                version: replaced.map_or(original.version, |Version(held)| Version(held + 1)),
                ..original.clone()
            };
            if replaced.is_some() {
                span = self.encode(record, backfilled, now, &mut messages);
            }
            let may_be_there = entry.map_or(self.identity.adopted, Entry::is_live);
            let refusal = match admission(record, entry, purged_below) {
                Admission::Stale => {
                    outcome.stale += 1;
                    continue;
                }
                Admission::ReadAgain => Some((
                    "it was read before a later message that may not have been sent, and must be read again".into(),
                    true,
                )),
                Admission::Send if record.row.is_none() && !may_be_there => None,
                Admission::Send => span.map(|span| messages.spans.push(span)).err().map(|why| (why, false)),
            };
            if let Some((reason, waits)) = refusal {
                outcome.rejected.push(Rejection {
                    key: key.detached(),
                    version: original.version,
                    column: None,
                    reason,
                    waits,
                    payload: None,
                });
                continue;
            }
            outcome.written += u64::from(record.row.is_some());
            outcome.stale += u64::from(record.row.is_none() && !may_be_there);
            outcome.deleted += u64::from(record.row.is_none() && may_be_there);
            entered.push((key, record.version, hash));
        }
        let number = self.sent.enter(session, &entered).await?;
        let (offsets, committed) = turn.send(&self.cluster_id, &self.name, messages).await?;
        let starts: Positions = offsets.iter().map(|(partition, offsets)| (*partition, offsets.start)).collect();
        self.require_appended(&known, &starts).await?;
        committed?;
        self.catch_up(&known, &starts).await?;
        let ends = offsets.into_iter().map(|(partition, offsets)| (partition, offsets.end)).collect();
        self.sent.confirm(&self.identity.id, Some(number), &ends).await.map(|()| outcome)
    }

    async fn versions(&self, keys: &[Key]) -> Result<HashMap<Key, Version>> {
        let certain = |entry: Entry| if entry.confirmed { entry.version } else { Version::UNSTAMPED };
        Ok(self.entries(keys).await?.into_iter().map(|(key, entry)| (key, certain(entry))).collect())
    }

    /// No range has an end here, as nothing can be digested.
    async fn keys(&self, range: &KeyRange, limit: usize) -> Result<Vec<(Key, Version)>> {
        Ok(self
            .sent
            .page(range.after.as_ref(), limit)
            .await?
            .into_iter()
            .map(|(key, entry)| (key, entry.version))
            .collect())
    }

    async fn live_among(&self, keys: &[Key]) -> Result<Vec<(Key, Version)>> {
        Ok(self
            .entries(keys)
            .await?
            .into_iter()
            .filter(|(_, entry)| entry.is_live())
            .map(|(key, entry)| (key, entry.version))
            .collect())
    }

    async fn witnesses(&self) -> Result<Vec<Key>> {
        self.require_continuity().await?;
        if self.cluster.message_limit(&self.name).await? != self.limit {
            return Err(Error::new(Class::Changed, "the topic was altered"));
        }
        Ok(self.sent.page(None, 4).await?.into_iter().map(|(key, _)| key).collect())
    }

    async fn differences(&self, rows: &[(Key, Row)]) -> Result<Vec<Difference>> {
        let entries = self.entries(rows.iter().map(|(key, _)| key)).await?;
        let difference = |(key, row): &(Key, Row)| {
            let entry = entries.get(key);
            let mismatch = match entry.filter(|entry| entry.is_live()) {
                Some(entry) if entry.confirmed && entry.hash == Some(hash_of(row)) => return None,
                Some(_) => Mismatch::Different(Vec::new()),
                None => Mismatch::Missing,
            };
            Some(Difference { key: key.clone(), mismatch, seen: entry.map_or(Version::FOREIGN, |entry| entry.version) })
        };
        Ok(rows.iter().filter_map(difference).collect())
    }

    async fn purge_tombstones(&self, version: Version) -> Result<()> {
        self.sent.purge(version).await
    }
}

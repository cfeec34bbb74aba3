//! Whether a topic and the producer's state still describe the same messages.
//!
//! The state keeps where each partition ended after the last confirmed batch, by the offsets that the broker
//! answered with. A partition that ends earlier has lost messages: it was made anew, restored or cut short. One
//! that goes further has messages which the state may not know, as when the state was restored. Those are read and
//! entered as unconfirmed, so that the sweep and the comparison look at their keys.
//!
//! The topic of shapes says whose a topic is: the claim that was announced last.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use rowtide_pipeline::{Class, Error, Result};
use rowtide_schemas::{Key, Positions, Record, RowBuilder, Shape, Version, decode};

use super::client::Detached;
use super::reader;
use super::shapes::Histories;
use super::topic::Topic;
use crate::append_only::{has_gone_back, require_not_restored};
use crate::sql::Locality;

/// The offsets of some messages, by partition.
pub(super) type Offsets = BTreeMap<i32, Range<i64>>;

/// The mark that ends a transaction takes an offset too.
const MARKER: i64 = 1;

/// What a key's messages have left in the topic.
struct Found {
    version: Version,
    is_live: bool,
}

fn messages_lost() -> Error {
    Error::new(Class::Changed, "the topic has lost messages: it was deleted, restored or cut short")
}

pub(super) fn other_cluster() -> Error {
    Error::new(Class::Changed, "another Kafka cluster answers at the target's address")
}

/// The instance of the claim that was announced last for `topic`.
pub(super) fn announced(histories: &Histories, topic: &str) -> Option<String> {
    histories.values().find(|history| history.latest.topic == topic).map(|history| history.latest.instance.clone())
}

impl Topic {
    /// Fails as `Changed` if this is no longer the topic that was opened, or no longer this pipeline's.
    pub(super) async fn require_continuity(&self) -> Result<()> {
        // In this order, as a batch may be confirmed meanwhile.
        let known = self.known_ends().await?;
        let ends = self.cluster.written_ends(&self.name).await?;
        if self.cluster.last_id().await? != self.cluster_id {
            return Err(other_cluster());
        }
        if ends.is_empty() || has_gone_back(&known, &ends) {
            return Err(messages_lost());
        }
        let histories = self.shapes.if_readable().await?;
        if histories.is_some_and(|histories| announced(&histories, &self.name).as_ref() != Some(&self.identity.id)) {
            return Err(Error::new(Class::Changed, "the topic of shapes no longer names this pipeline for the topic"));
        }
        Ok(())
    }

    /// The stored ends. Fails as `Changed` if they have gone back, as the state then lacks some of what was sent.
    pub(super) async fn known_ends(&self) -> Result<Positions> {
        let before = self.seen_ends.lock().clone();
        let known = self.sent.ends(&mut self.sent.pool.session().await?).await?;
        require_not_restored(&before, &known).map(|()| known)
    }

    /// Fails as `Changed` if new messages began at `starts`, below the `known` ends. That is stored, as the
    /// topic's ends no longer show it once the topic has grown.
    pub(super) async fn require_appended(&self, known: &Positions, starts: &Positions) -> Result<()> {
        if starts.iter().all(|(partition, start)| known.get(partition) <= Some(start)) {
            return Ok(());
        }
        // An end that no topic can reach, so that every later opening finds the loss too.
        self.sent.raise_ends(&self.identity.id, &Positions::from([(0, i64::MAX)])).await?;
        Err(messages_lost())
    }

    /// Brings the state up to the topic's ends. A state that has no ends yet is taken to know every message.
    pub(super) async fn align(&self) -> Result<()> {
        let known = self.known_ends().await?;
        let extents = self.cluster.extents(&self.name).await?;
        let ends = extents.into_iter().map(|(partition, extent)| (partition, extent.end)).collect();
        if known.is_empty() {
            self.sent.raise_ends(&self.identity.id, &ends).await?;
        } else {
            self.catch_up(&known, &ends).await?;
        }
        // The stored ends are now at least these. To read them again could take a restored state for the true one.
        let stored =
            |(partition, end): (i32, i64)| (partition, (end - MARKER).max(*known.get(&partition).unwrap_or(&0)));
        *self.seen_ends.lock() = ends.into_iter().map(stored).collect();
        Ok(())
    }

    /// Enters the messages between the `known` ends and `until`, if there are any.
    pub(super) async fn catch_up(&self, known: &Positions, until: &Positions) -> Result<()> {
        let gap = |(partition, until): (&i32, &i64)| {
            let from = known.get(partition).copied().unwrap_or_default();
            (from + MARKER < *until).then_some((*partition, from..*until))
        };
        let gaps: Offsets = until.iter().filter_map(gap).collect();
        if gaps.is_empty() {
            return Ok(());
        }
        // An empty batch, whose loss would show a restore even if every key is found to be known.
        let mut session = self.sent.pool.session().await?;
        self.sent.lock(&mut session, &self.identity.id).await?;
        let mut batches = vec![self.sent.enter(session, &[], Locality::Scattered).await?];
        match self.shapes.if_readable().await? {
            Some(histories) => match self.enter_unknown(&histories, gaps, &mut batches).await? {
                0 => {}
                keys => tracing::warn!(
                    topic = self.name,
                    keys,
                    "the state did not know of some messages, as after a restore; their keys are checked again"
                ),
            },
            None => tracing::warn!(
                topic = self.name,
                "the topic may have messages that the state does not know of, and this user may not read them. \
                 If the state was restored, run `rowtide verify --repair` for each target"
            ),
        }
        self.sent.note_found(&self.identity.id, &batches, known, until).await
    }

    /// Gives the number of keys that it entered, and adds their batches to `batches`.
    async fn enter_unknown(&self, histories: &Histories, mut gaps: Offsets, batches: &mut Vec<i64>) -> Result<usize> {
        let history = histories.values().find(|history| history.latest.topic == self.name);
        let key_names = |shape: &Shape| -> Vec<_> { shape.key_columns().map(|column| column.name.clone()).collect() };
        let mut shapes = history.map(|history| history.shapes.clone()).unwrap_or_default();
        shapes.retain(|_, shape| key_names(shape) == key_names(&self.shape));

        // Retention may have removed the first of them.
        let extents = self.cluster.extents(&self.name).await?;
        for (partition, gap) in &mut gaps {
            gap.start = gap.start.max(extents.get(partition).map_or(0, |extent| extent.start));
        }
        let reader = Detached::new(self.cluster.reader(&reader::LIMITS)?);
        let mut unread = reader::Bounded::new(&self.name, gaps);
        let (mut entered, mut buffer) = (0, RowBuilder::default());
        while !unread.is_done() {
            let raws;
            (unread, raws) = reader.call(move |reader| unread.poll(reader).map(|raws| (unread, raws))).await?;
            let mut newest = HashMap::new();
            for value in raws.iter().filter_map(|raw| raw.value.as_ref()) {
                if let Ok((_, envelope)) = decode(value, |fingerprint| shapes.get(&fingerprint), &mut buffer) {
                    let Record { key, version, row } = envelope.record;
                    let found = newest.entry(key).or_insert(Found { version, is_live: false });
                    *found = Found { version: version.max(found.version), is_live: row.is_some() };
                }
            }
            entered += self.enter_found(newest, batches).await?;
        }
        Ok(entered)
    }

    async fn enter_found(&self, found: HashMap<Key, Found>, batches: &mut Vec<i64>) -> Result<usize> {
        if found.is_empty() {
            return Ok(0);
        }
        let mut session = self.sent.pool.session().await?;
        self.sent.lock(&mut session, &self.identity.id).await?;
        let entries = self.sent.entries(&mut session, found.keys()).await?;
        let version_to_enter = |key, found: &Found| match entries.get(key) {
            // A delete that was entered while the state did not know the row may not have been sent.
            Some(entry) if entry.version > found.version && entry.hash.is_none() && found.is_live => {
                Some(entry.version)
            }
            Some(entry) if entry.version >= found.version => None,
            _ => Some(found.version),
        };
        let unknown: Vec<_> =
            found.iter().filter_map(|(key, found)| Some((key, version_to_enter(key, found)?, None))).collect();
        batches.push(self.sent.enter(session, &unknown, Locality::Scattered).await?);
        Ok(unknown.len())
    }
}

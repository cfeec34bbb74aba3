//! Writes one table's part of a round. Each record ends as written, postponed or parked, or else the round fails.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::{Key, Record, Version};

use super::reader::{RecordReader, Records};
use crate::config::OnError;
use crate::delivery::{Pager, Table, describe};
use crate::error::{Error, Result};
use crate::feeds::key_file::{KeyFile, KeySpool};
use crate::ports::{Batch, Outcome, Purpose, Rejection};
use crate::state::Tally;
use crate::stopwatch::Activity;

/// A table's parked keys are kept in memory, so that each round can count them.
const MOST_PARKED: usize = 50_000;

pub(super) struct Writer {
    /// Within the round.
    pub table: Arc<Table>,
    pub written: Written,
    /// Rows that a unique value or a foreign key keeps out for now.
    pub postponed: KeySpool,
    /// How long the source has taken to give the rows.
    pub busy: Duration,
}

#[derive(Clone)]
pub(super) struct Written {
    pub version: Version,
    pub tally: Tally,
    /// The rows that this round parks, by their packed keys.
    pub rejected: BTreeMap<Vec<u8>, Rejection>,
    /// All that are parked once it is committed, each with whether waiting can help.
    pub parked: BTreeMap<Vec<u8>, bool>,
}

/// What becomes of a row that the target refuses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    /// It is postponed if waiting can help.
    First,
    /// The same, for a row that was postponed.
    Again,
    /// It is postponed in any case, as the round may yet be rolled back to a savepoint.
    Tentative,
    Last,
}

impl Writer {
    pub fn new(table: Arc<Table>, version: Version, parked: BTreeMap<Vec<u8>, bool>, file: &Arc<KeyFile>) -> Self {
        Self {
            table,
            written: Written { version, tally: Tally::default(), rejected: BTreeMap::new(), parked },
            postponed: KeySpool::new(file),
            busy: Duration::ZERO,
        }
    }

    /// Whether the target may lack a row that it was sent, or keep one that is gone.
    pub fn is_behind(&self) -> bool {
        !self.postponed.is_empty() || !self.written.parked.is_empty()
    }

    /// Sends each key's row, or a delete if it has none.
    pub async fn send_keys(&mut self, mut keys: &[Key], attempt: Attempt) -> Result<()> {
        let table = self.table.clone();
        while !keys.is_empty() {
            // Rows that wait for each other land more easily in one batch.
            let at_once = if attempt == Attempt::First { table.keys_at_once() } else { keys.len() };
            let some;
            (some, keys) = keys.split_at(at_once.min(keys.len()));
            self.send_all(RecordReader::of_keys(&table, some, self.written.version), attempt).await?;
        }
        Ok(())
    }

    pub async fn send_spool(&mut self, spool: &KeySpool, attempt: Attempt) -> Result<()> {
        for keys in spool.chunks() {
            self.send_keys(&keys?, attempt).await?;
        }
        Ok(())
    }

    /// `pager` must be of `table`, which is this writer's.
    pub async fn send_pages(&mut self, table: &Table, pager: Pager<'_>) -> Result<()> {
        self.send_all(RecordReader::new(table, pager, self.written.version), Attempt::First).await
    }

    /// Reads each page while the one before it is written.
    async fn send_all(&mut self, mut reader: RecordReader<'_>, attempt: Attempt) -> Result<()> {
        let mut next = reader.next().await?;
        while let Some(read) = next {
            ((), next) = tokio::try_join!(self.write(read, attempt), reader.next())?;
        }
        self.busy += reader.pager.take_busy();
        Ok(())
    }

    async fn write(&mut self, mut read: Records, attempt: Attempt) -> Result<()> {
        let purpose = if attempt == Attempt::First { Purpose::Change } else { Purpose::Retry };
        let batch = Batch { records: std::mem::take(&mut read.records), purpose, replaces: Vec::new() };
        let mut outcome = self.apply(&batch).await?;
        outcome.rejected.append(&mut read.refused);
        let Written { tally, parked, rejected, .. } = &mut self.written;
        let sent = batch.records.len() as u64;
        *if attempt == Attempt::First { &mut tally.read } else { &mut tally.retried } += sent;
        let refused: HashSet<_> = outcome.rejected.iter().map(|rejection| &rejection.key).collect();
        let landed = || batch.records.iter().filter(|record| !refused.contains(&record.key));
        if attempt == Attempt::Tentative {
            // A deferred write may have applied them already, without counting them.
            outcome.written = landed().filter(|record| record.row.is_some()).count() as u64;
            (outcome.deleted, outcome.stale) = (landed().count() as u64 - outcome.written, 0);
        }
        *tally +=
            Tally { written: outcome.written, stale: outcome.stale, deleted: outcome.deleted, ..Tally::default() };
        if !parked.is_empty() {
            for record in landed() {
                parked.remove(record.key.packed());
                rejected.remove(record.key.packed());
            }
        }
        outcome.rejected.into_iter().try_for_each(|rejection| self.refused(rejection, attempt))
    }

    /// A round has the last word, so it also replaces a version from a clock that had jumped ahead.
    async fn apply(&self, batch: &Batch) -> Result<Outcome> {
        let Table { target, load, .. } = &*self.table;
        if batch.records.is_empty() {
            return Ok(Outcome::default());
        }
        let _writing = load.stopwatch.time(Activity::Writing);
        let mut outcome = target.write(batch).await?;
        target.take_collisions();
        if outcome.stale == 0 {
            return Ok(outcome);
        }
        let mut ahead = self.versions_ahead(&batch.records).await?;
        // A row and its tombstone can each be ahead, and one attempt lowers only the higher of the two.
        for _ in 0..2 {
            ahead.retain(|key, _| outcome.rejected.iter().all(|rejection| rejection.key != *key));
            let records: Vec<_> =
                batch.records.iter().filter(|record| ahead.contains_key(&record.key)).cloned().collect();
            if records.is_empty() {
                return Ok(outcome);
            }
            let replaces = records.iter().map(|record| (record.key.clone(), ahead[&record.key])).collect();
            let again = Batch { records, purpose: batch.purpose, replaces };
            let Outcome { written, stale, deleted, rejected } = target.write(&again).await?;
            outcome.stale = (outcome.stale + stale).saturating_sub(again.records.len() as u64);
            (outcome.written, outcome.deleted) = (outcome.written + written, outcome.deleted + deleted);
            outcome.rejected.extend(rejected);
            ahead = self.versions_ahead(&again.records).await?;
        }
        let Some(key) = ahead.keys().next() else { return Ok(outcome) };
        Err(Error::needs_person(
            format!("the target holds row {key} at a version from the future, and does not let it be lowered"),
            "Disable the trigger or rule that keeps `_rowtide_version` as it is",
        ))
    }

    async fn versions_ahead(&self, records: &[Record]) -> Result<HashMap<Key, Version>> {
        let keys: Vec<_> = records.iter().map(|record| record.key.clone()).collect();
        let mut held = self.table.target.versions(&keys).await?;
        held.retain(|_, seen| *seen > self.written.version);
        Ok(held)
    }

    fn refused(&mut self, rejection: Rejection, attempt: Attempt) -> Result<()> {
        if attempt == Attempt::Tentative || rejection.waits && attempt != Attempt::Last {
            return self.postponed.push(&rejection.key);
        }
        let Written { tally, parked, rejected, .. } = &mut self.written;
        if self.table.spec.rules.on_error == OnError::Stop {
            return Err(held(&rejection));
        }
        if parked.len() >= MOST_PARKED {
            return Err(Error::needs_person(
                format!("more than {MOST_PARKED} of its rows would be parked, such as {}", describe(&rejection)),
                "Mend the target's column, or leave these rows out with a `filter`",
            ));
        }
        tally.rejected += 1;
        parked.insert(rejection.key.packed().to_vec(), rejection.waits);
        rejected.insert(rejection.key.packed().to_vec(), rejection);
        Ok(())
    }
}

fn held(rejection: &Rejection) -> Error {
    let next_step = "Its group stays at the last good state until that is mended; or set `on_error = \"park\"`";
    Error::needs_person(describe(rejection), next_step)
}

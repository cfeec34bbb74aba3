//! One table of a group: what it brings to each round, and what a committed round leaves in its state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::{Key, Offset, Sample, SourceTime, TableName, Version};
use tokio::time::Instant;

use super::audit::Suspects;
use super::changes::Manifest;
use super::writer::Written;
use crate::delivery::{KEYS_AT_ONCE, Table, describe, require_few_parked};
use crate::error::Result;
use crate::feeds::compare::Foreign;
use crate::feeds::hints::{Collected, Subscription};
use crate::feeds::key_file::{KeyFile, KeySpool};
use crate::planning::RoundMethod;
use crate::ports::{LogPosition, SinkTable, XidSnapshot};
use crate::state::{Backfill, HeldLease, LastRound, Parked, TableState, Urgency, XminOffset};

/// How often the parked rows that waiting can help are tried again.
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// An offset that is stored late only has some rows read again.
const STORE_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Member<'a> {
    pub table: Arc<Table>,
    pub lease: &'a HeldLease,
    pub hints: Option<&'a Subscription<'a>>,
    /// Its target within the current round.
    pub target: Arc<dyn SinkTable>,
    pub method: RoundMethod,
    pub suspects: Suspects,
}

/// What a member carries from one round to the next.
pub(super) struct Memory {
    /// As of the last round, if that is known to be what the target shows.
    pub manifest: Option<Manifest>,
    /// That round's number.
    pub round: u64,
    /// The hints that the next round must read.
    pub hints: Collected,
    /// Those that came after the current round's snapshot, which the round after it must read again.
    pub later_hints: Collected,
    /// Further keys that it must read.
    pub extra: KeySpool,
    /// What the error table held when the table was opened. `None` until that has been read.
    pub once_parked: Option<KeySpool>,
    /// The rows that this process's rounds have parked, by their packed keys, each with whether waiting can help.
    pub parked: BTreeMap<Vec<u8>, bool>,
    retried: Instant,
    /// Rows have moved since the state was last sent to be `stored`.
    has_news: bool,
    stored: Instant,
}

/// What a round must do for a table, besides following its changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owed {
    Nothing,
    Comparison(Foreign),
    /// Every row is written again, as after a column was added.
    Copy,
}

/// What all tables of a committed round have in common.
pub(super) struct Moment<'a> {
    pub group: &'a str,
    pub number: u64,
    /// Taken before the snapshot.
    pub sample: &'a Sample,
    pub begun: Instant,
    pub xids: Option<&'a XidSnapshot>,
}

/// What a round has done for one table.
pub(super) struct Part {
    pub owed: Owed,
    pub manifest: Option<Manifest>,
    pub position: Option<Arc<LogPosition>>,
    /// Set if every row was compared: how many only the target has.
    pub foreign_rows: Option<u64>,
}

impl Memory {
    pub fn new(file: &Arc<KeyFile>) -> Self {
        Self {
            manifest: None,
            round: 0,
            hints: Collected::new(file),
            later_hints: Collected::new(file),
            extra: KeySpool::new(file),
            once_parked: None,
            parked: BTreeMap::new(),
            retried: Instant::now(),
            has_news: false,
            stored: Instant::now(),
        }
    }

    /// The parked rows that are due for another attempt.
    pub fn take_waiting(&mut self) -> Vec<Key> {
        if self.retried.elapsed() < RETRY_EVERY {
            return Vec::new();
        }
        self.retried = Instant::now();
        self.parked.iter().filter(|(_, waits)| **waits).map(|(packed, _)| Key::unpack(packed.clone())).collect()
    }
}

impl Member<'_> {
    pub fn name(&self) -> &TableName {
        self.table.name()
    }

    /// Whether its rows are in, or are left to a round. A table that has been in one gets no other writes.
    pub(super) fn is_ready(&self) -> bool {
        self.lease.read(|state| state.is_backfilled() || state.last_round().is_some() && !is_being_copied(state))
    }

    /// `rounds` is how many the target has had.
    pub(super) fn owed(&self, rounds: u64) -> Owed {
        self.lease.read(|state| {
            let last = state.last_round();
            let was_restored = last.is_some_and(|last| last.number > rounds);
            let offset = state.offset.as_ref().map(|offset| offset.sample().time);
            let was_moved =
                last.zip(offset).is_some_and(|(last, offset)| last.as_of.is_some_and(|then| then != offset));
            let lacks_rows = state.binding.as_ref().is_some_and(|binding| !binding.dropped.is_empty());
            if state.backfill == Backfill::Due {
                Owed::Copy
            } else if last.is_some_and(|last| last.removes_foreign_rows) {
                Owed::Comparison(Foreign::Remove)
            } else if state.owes_comparison() || was_restored || was_moved || lacks_rows {
                Owed::Comparison(Foreign::in_table(&self.table))
            } else {
                Owed::Nothing
            }
        })
    }

    /// The state says that the table is in `group` before the target refuses other writes, so that commands know why.
    pub(super) async fn enlist(&self, group: &str) -> Result<()> {
        if self.lease.read(|state| state.group() != Some(group)) {
            let round =
                Some(LastRound { group: group.to_owned(), number: 0, as_of: None, removes_foreign_rows: false });
            self.lease.update(Urgency::Soon, |state| state.edit_scanning(|scanning| scanning.round = round));
        }
        if self.lease.read(|state| state.last_round().is_some_and(|last| last.number == 0)) {
            self.lease.commit().await?;
        }
        Ok(())
    }

    /// Gathers the keys that are known before a round begins. The state cannot be asked once it has.
    pub(super) async fn prepare(&self, memory: &mut Memory, file: &Arc<KeyFile>) -> Result<()> {
        let Table { store, retry, .. } = &*self.table;
        self.suspects.take().iter().try_for_each(|key| memory.extra.push(key))?;
        if memory.once_parked.is_some() {
            return Ok(());
        }
        let (mut keys, mut after) = (KeySpool::new(file), None::<Key>);
        loop {
            let page = retry.run(|| store.parked(self.name(), Parked::All, after.as_ref(), KEYS_AT_ONCE)).await?;
            page.iter().try_for_each(|parked| keys.push(&parked.rejection.key))?;
            let Some(last) = page.last() else { break };
            after = Some(last.rejection.key.clone());
        }
        memory.once_parked = Some(keys);
        Ok(())
    }

    /// Brings the error table up to a round that has been committed, and only then the offsets.
    pub(super) async fn record(
        &self,
        memory: &mut Memory,
        written: Written,
        part: Part,
        moment: &Moment<'_>,
    ) -> Result<()> {
        let Part { owed, manifest, position, foreign_rows } = part;
        self.record_parked(memory, &written).await?;
        (memory.manifest, memory.round) = (manifest, moment.number);
        memory.hints.clear();
        drop(memory.extra.take());
        self.suspects.note_committed();
        self.table.count(written.tally);

        let Moment { group, number, sample, begun, xids } = *moment;
        let time = sample.time;
        memory.has_news |= written.tally.read > 0;
        let is_first = self.lease.read(|state| state.last_round().is_none_or(|last| last.number == 0));
        let is_due = is_first || owed != Owed::Nothing || memory.has_news && memory.stored.elapsed() >= STORE_EVERY;
        if is_due {
            (memory.has_news, memory.stored) = (false, Instant::now());
        }
        self.lease.update(if is_due { Urgency::Soon } else { Urgency::Idle }, |state| {
            state.offset.iter_mut().for_each(|offset| *offset = Offset::at(sample.clone()));
            state.edit_scanning(|scanning| {
                scanning.xmin.iter_mut().zip(xids).for_each(|(offset, xids)| *offset = XminOffset::at(xids.clone()));
                scanning.round =
                    Some(LastRound { group: group.to_owned(), number, as_of: Some(time), removes_foreign_rows: false });
            });
            if owed != Owed::Nothing {
                state.comparison_due = false;
                state.end_comparison();
            }
            if owed == Owed::Copy {
                state.advance_backfill(&Backfill::Due, Backfill::Finishing);
            }
            foreign_rows.into_iter().for_each(|rows| state.note_comparison(time, rows));
            if let Some(position) = position {
                // The log is read from the lowest position that any table has stored.
                if state.log_offset().is_some_and(|own| own.position.offset < position.offset) {
                    state.advance_in_log(&position);
                }
                state.note_log_mark(time, true);
            }
            state.note_sweep(time);
            if self.method != RoundMethod::Stamps {
                state.note_scan(time);
            }
            state.note_commit((written.tally.read > 0).then_some(SourceTime(written.version.0)));
        });
        self.table.progress.update(self.name(), |progress| progress.caught_up = Some(begun));
        match written.rejected.values().next() {
            Some(first) => require_few_parked(&self.table, first).await,
            None => Ok(()),
        }
    }

    async fn record_parked(&self, memory: &mut Memory, written: &Written) -> Result<()> {
        let Table { store, retry, .. } = &*self.table;
        let rejected: Vec<_> = written.rejected.values().cloned().collect();
        if let Some(first) = rejected.first() {
            retry.drain(|| store.park(self.name(), &rejected)).await?;
            if self.table.parking_warnings.is_due() {
                let (rows, first) = (rejected.len(), describe(first));
                tracing::warn!(table = %self.name(), rows, first, "parked rows; see `rowtide errors list`");
            }
        }
        let was_parked = memory.parked.keys().filter(|packed| !written.parked.contains_key(*packed));
        let landed = Ok(was_parked.map(|packed| Key::unpack(packed.clone())).collect());
        for keys in memory.once_parked.iter().flat_map(KeySpool::chunks).chain([landed]) {
            let landed = keys?.into_iter().filter(|key| !written.parked.contains_key(key.packed()));
            let landed: Vec<(Key, Version)> = landed.map(|key| (key, written.version)).collect();
            if !landed.is_empty() {
                retry.drain(|| store.unpark(self.name(), &landed)).await?;
            }
        }
        drop(memory.once_parked.as_mut().map(KeySpool::take));
        memory.parked.clone_from(&written.parked);
        Ok(())
    }
}

fn is_being_copied(state: &TableState) -> bool {
    matches!(state.backfill, Backfill::Copying { .. })
}

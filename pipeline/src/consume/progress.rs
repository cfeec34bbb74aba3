//! A consumer's offset. Any number of processes move it forward; only a new epoch moves it back.

use std::collections::BTreeMap;

use rowtide_schemas::{Offset, Positions, SourceTime};

use crate::state::edit;
use crate::table::Table;
use crate::{Class, Error, Group, Result, TableState, Tally};

#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    pub positions: Positions,
    /// For each partition, when the last message before its position was sent.
    pub times: BTreeMap<i32, SourceTime>,
}

impl Progress {
    /// False if the state is no longer in `epoch`.
    pub fn advance(&self, state: &mut TableState, epoch: u64) -> bool {
        let current = epoch_of(state) == Some(epoch);
        if let (true, Some(Offset::Logged { sample, times, .. })) = (current, &mut state.offset) {
            for (partition, next) in &self.positions {
                sample.positions.entry(*partition).and_modify(|stored| *stored = *next.max(stored)).or_insert(*next);
            }
            for (partition, time) in &self.times {
                times.entry(*partition).and_modify(|stored| *stored = *time.max(stored)).or_insert(*time);
            }
            let each = sample.positions.keys().map(|partition| times.get(partition).copied().unwrap_or(sample.time));
            sample.time = each.min().unwrap_or(sample.time);
        }
        current
    }
}

/// `None` if the table has to be opened before anything is stored for it.
pub(super) fn epoch_of(state: &TableState) -> Option<u64> {
    match (&state.binding, &state.offset) {
        (Some(_), Some(Offset::Logged { epoch, .. })) => Some(*epoch),
        _ => None,
    }
}

pub(super) fn offset_moved() -> Error {
    Error::new(Class::Changed, "its offset was moved")
}

/// Goes with the group's offsets, so that those of another target table or epoch are not taken for this one's.
pub(super) fn mark(table: &Table, epoch: u64) -> String {
    format!("rowtide {} {epoch}", table.target.identity().id)
}

pub(super) struct Recorder<'a> {
    group: &'a dyn Group,
    epoch: u64,
    counted: Tally,
}

impl<'a> Recorder<'a> {
    pub fn new(table: &Table, group: &'a dyn Group, epoch: u64) -> Self {
        Self { group, epoch, counted: table.tally() }
    }

    pub async fn record(&mut self, table: &Table, progress: &Progress) -> Result<()> {
        let tally = table.tally();
        let news = tally - std::mem::replace(&mut self.counted, tally);
        let advance = |state: &mut TableState| {
            state.tally += news;
            state.last_commit = state.last_commit.max(progress.times.values().max().copied());
            progress.advance(state, self.epoch)
        };
        if table.retry.drain(|| edit(&*table.engine.store, table.name(), advance)).await? != Some(true) {
            return Err(offset_moved());
        }
        // The stored offset is what counts. A group refuses commits from all but its present members.
        if let Err(error) = self.group.commit(table.name(), &progress.positions, &mark(table, self.epoch)).await {
            tracing::debug!(table = %table.name(), %error, "the group's offsets were not committed");
        }
        Ok(())
    }
}

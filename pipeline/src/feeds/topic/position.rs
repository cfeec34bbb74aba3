//! A consumer's offset. Any number of processes move it forward; only a new epoch moves it back.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowtide_schemas::{Offset, Positions, Sample, SourceTime};

use super::open::ConsumedTable;
use crate::error::{Class, Error, Result};
use crate::ports::Group;
use crate::state::{TableState, Tally, edit};

#[derive(Clone, Debug, Default)]
pub(super) struct ReadPosition {
    pub positions: Positions,
    /// For each partition, when the last message before its position was sent.
    pub times: BTreeMap<i32, SourceTime>,
}

impl ReadPosition {
    pub fn advance(&self, state: &mut TableState) {
        if let Some(Offset::Logged { sample, times, .. }) = &mut state.offset {
            raise(&mut sample.positions, &self.positions);
            raise(times, &self.times);
            let each = sample.positions.keys().map(|partition| times.get(partition).copied().unwrap_or(sample.time));
            sample.time = each.min().unwrap_or(sample.time);
        }
    }
}

fn raise<T: Copy + Ord>(marks: &mut BTreeMap<i32, T>, to: &BTreeMap<i32, T>) {
    for (partition, new) in to {
        marks.entry(*partition).and_modify(|old| *old = *new.max(old)).or_insert(*new);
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

impl ConsumedTable {
    /// The stored offset, unless it was moved, or is behind what was `seen` before, as in a restored target.
    fn offset_in(&self, state: &TableState, seen: &Positions) -> Option<Sample> {
        let sample = state.offset.as_ref().filter(|_| epoch_of(state) == Some(self.epoch))?.sample();
        seen.iter().all(|(partition, next)| sample.positions.get(partition) >= Some(next)).then(|| sample.clone())
    }

    pub async fn stored(&self) -> Result<(TableState, Sample)> {
        let (table, seen) = (&self.table, self.seen.lock().clone());
        let stored = table.retry.run(|| table.store.table(table.name())).await?.ok_or_else(offset_moved)?;
        let sample = self.offset_in(&stored.state, &seen).ok_or_else(offset_moved)?;
        raise(&mut self.seen.lock(), &sample.positions);
        Ok((stored.state, sample))
    }

    /// Stores `position` together with another change.
    pub async fn store(&self, position: &ReadPosition, change: impl Fn(&mut TableState)) -> Result<()> {
        let (table, seen) = (&self.table, self.seen.lock().clone());
        let unless_moved = |state: &mut TableState| {
            self.offset_in(state, &seen).map(|_| {
                position.advance(state);
                change(state);
            })
        };
        let store = || table.unless_restored(edit(&*table.store, table.name(), unless_moved));
        let stored = table.retry.drain(store).await?;
        stored.flatten().ok_or_else(offset_moved).map(|()| raise(&mut self.seen.lock(), &position.positions))
    }

    /// Goes with the group's offsets, so that those of another target table or epoch are not taken for this one's.
    pub fn mark(&self) -> String {
        format!("rowtide {} {}", self.table.target.identity().id, self.epoch)
    }
}

pub(super) struct PositionRecorder {
    open: Arc<ConsumedTable>,
    group: Arc<dyn Group>,
    counted: Tally,
}

impl PositionRecorder {
    pub fn new(open: Arc<ConsumedTable>, group: Arc<dyn Group>) -> Self {
        Self { counted: open.table.tally(), open, group }
    }

    pub async fn record(&mut self, position: &ReadPosition) -> Result<()> {
        let (name, tally) = (self.open.table.name(), self.open.table.tally());
        let news = tally - std::mem::replace(&mut self.counted, tally);
        let count = |state: &mut TableState| {
            state.tally += news;
            state.note_commit(position.times.values().max().copied());
        };
        self.open.store(position, count).await?;
        // The stored offset is what counts. A group refuses commits from all but its present members.
        if let Err(error) = self.group.commit(name, &position.positions, &self.open.mark()).await {
            tracing::debug!(table = %name, %error, "the group's offsets were not committed");
        }
        Ok(())
    }
}

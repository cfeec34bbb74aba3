//! What a consumer does for a table besides reading.

use rowtide_schemas::{Offset, SourceTime};

use super::open::{Open, start_over};
use super::progress::{Progress, epoch_of, offset_moved};
use crate::state::edit;
use crate::{Backfill, Class, Error, Log, Result, TableState};

/// How stale an idle table's lag may look.
const IDLE_EVERY: std::time::Duration = std::time::Duration::from_secs(5);

impl Open {
    async fn state(&self) -> Result<TableState> {
        let table = &self.table;
        let state = table.retry.run(|| table.engine.store.table(table.name())).await?.map(|stored| stored.state);
        state.filter(|state| epoch_of(state) == Some(self.epoch)).ok_or_else(offset_moved)
    }

    async fn change(&self, change: impl Fn(&mut TableState)) -> Result<()> {
        let table = &self.table;
        let in_epoch = |state: &mut TableState| (epoch_of(state) == Some(self.epoch)).then(|| change(state));
        table.retry.run(|| edit(&*table.engine.store, table.name(), in_epoch)).await?.flatten().ok_or_else(offset_moved)
    }

    /// Fails as `Changed` if the offset was moved, or the target table altered or emptied. An emptied one starts over.
    pub async fn watch(&self) -> Result<()> {
        let old = self.state().await?.witnesses;
        let (new, lost) = self.table.look_at_witnesses(&old).await?;
        // Without tombstones, deletes look the same.
        if lost && self.table.spec.version_column.is_none() {
            tracing::warn!(table = %self.table.name(), "the target table was emptied; reading its topic again");
            self.change(start_over).await?;
            return Err(Error::new(Class::Changed, "the target table was emptied"));
        }
        if new == old { Ok(()) } else { self.change(|state| state.witnesses.clone_from(&new)).await }
    }

    /// Notes the partitions that have nothing more to give, and once all have been so, makes the indexes.
    pub async fn note_caught_up(&self, log: &dyn Log) -> Result<()> {
        let (table, state, now) = (&self.table, self.state().await?, self.table.clock().await?);
        let Some(sample) = state.offset.as_ref().map(Offset::sample) else { return Ok(()) };
        if state.backfill == Backfill::Done && now.since(sample.time) < IDLE_EVERY {
            return Ok(());
        }
        let extents = table.retry.run(|| log.extents(table.name())).await?;
        let drained = extents
            .iter()
            .filter(|(partition, extent)| sample.positions.get(partition).is_some_and(|next| *next >= extent.end));
        let progress =
            Progress { times: drained.map(|(partition, _)| (*partition, now)).collect(), ..Progress::default() };
        let is_current = progress.times.len() == extents.len() || now.since(sample.time) < IDLE_EVERY;
        if is_current && state.backfill != Backfill::Done {
            table.retry.run(|| table.target.finish_backfill()).await?;
        }
        let note = |state: &mut TableState| {
            progress.advance(state, self.epoch);
            if is_current {
                state.backfill = Backfill::Done;
            }
        };
        self.change(note).await
    }

    /// Retention counts from the slowest partition's position and not from now, as older messages are yet to come.
    pub async fn purge_tombstones(&self) -> Result<()> {
        let table = &self.table;
        let reached = self.state().await?.offset.map_or(SourceTime::BEGINNING, |offset| offset.sample().time);
        table
            .retry
            .run(|| table.target.purge_tombstones(reached.minus(table.spec.rules.tombstone_retention).into()))
            .await
    }
}

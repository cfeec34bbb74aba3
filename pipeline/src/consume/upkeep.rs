//! What a consumer does for a table besides reading.

use std::sync::Arc;
use std::time::Duration;

use super::open::{Open, start_over};
use super::progress::Progress;
use crate::{Backfill, Class, Error, Log, Result, TableState};

/// How stale an idle table's lag may look.
const IDLE_EVERY: Duration = Duration::from_secs(5);

impl Open {
    /// Fails as `Changed` if the offset was moved, or the target table is no longer what it was.
    /// An emptied one starts over.
    pub async fn watch(&self) -> Result<()> {
        let state = self.stored().await?.0;
        let (new, lost) = self.table.look_at_witnesses(&state.witnesses).await?;
        if lost {
            tracing::warn!(table = %self.table.name(), "the target table was emptied; reading its topic again");
            self.store(&Progress::default(), start_over).await?;
            return Err(Error::new(Class::Changed, "the target table was emptied"));
        }
        self.table.require_same_target(|now| state.target_was_replaced(now)).await?;
        if new == state.witnesses {
            Ok(())
        } else {
            self.store(&Progress::default(), |state| state.witnesses.clone_from(&new)).await
        }
    }

    /// Notes the partitions that have nothing more to give. True if the indexes are due, because all
    /// partitions have been so, or a run has `ended`.
    pub async fn note_caught_up(&self, log: &dyn Log, ended: bool) -> Result<bool> {
        let (table, (state, sample), now) = (&self.table, self.stored().await?, self.table.clock().await?);
        let is_recent = now.since(sample.time) < IDLE_EVERY;
        if state.backfill == Backfill::Done && is_recent {
            return Ok(false);
        }
        let extents = table.retry.run(|| log.extents(table.name())).await?;
        let drained = extents
            .iter()
            .filter(|(partition, extent)| sample.positions.get(partition).is_some_and(|next| *next >= extent.end));
        let progress =
            Progress { times: drained.map(|(partition, _)| (*partition, now)).collect(), ..Progress::default() };
        let is_current = ended || is_recent || progress.times.len() == extents.len();
        self.store(&progress, |_| ()).await?;
        Ok(is_current && state.backfill != Backfill::Done)
    }

    pub async fn build_indexes(self: Arc<Self>) -> Result<()> {
        let (table, no_progress) = (&self.table, Progress::default());
        // The last chance to notice that a dump was loaded, as the table is accepted afterwards as it is found.
        self.watch().await?;
        self.store(&no_progress, |state| state.backfill = Backfill::Finishing).await?;
        table.retry.run(|| table.target.finish_backfill()).await?;
        let incarnation = table.retry.run(|| table.target.incarnation()).await?;
        let finish = |state: &mut TableState| {
            state.accept_target(&incarnation);
            state.backfill = Backfill::Done;
        };
        self.store(&no_progress, finish).await?;
        self.watch().await
    }

    /// A target inserts no row that is older than a delete which it has forgotten, and a consumer cannot read that
    /// row afresh. So it forgets none while the log or the error table may still hold so old a message.
    pub async fn purge_tombstones(&self, log: &dyn Log) -> Result<()> {
        let (table, name, retention) = (&self.table, self.table.name(), self.table.spec.rules.tombstone_retention);
        let horizon = self.stored().await?.1.time.minus(retention);
        let newer = table.retry.run(|| log.positions_at(name, horizon)).await?;
        let extents = table.retry.run(|| log.extents(name)).await?;
        if extents.iter().any(|(partition, extent)| newer.get(partition) > Some(&extent.start))
            || table.retry.run(|| table.engine.store.count_parked(name, 1)).await? > 0
        {
            return Ok(());
        }
        // A message's version is somewhat older than the message.
        table.retry.run(|| table.target.purge_tombstones(horizon.minus(retention).into())).await
    }
}

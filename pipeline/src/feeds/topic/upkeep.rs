//! What a consumer does for a table besides reading.

use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use super::open::{ConsumedTable, start_over};
use super::position::ReadPosition;
use crate::catalog::TableInfo;
use crate::delivery::{Table, retry_parked};
use crate::error::{Class, Error, Result};
use crate::ports::Log;
use crate::state::{Backfill, Parked, TableState};

const PURGE_EVERY: Duration = Duration::from_secs(60);
/// With many tables, each is checked less often.
const CHECK_PER_TABLE: Duration = Duration::from_millis(100);
const SHORTEST_CHECK: Duration = Duration::from_secs(1);
const LONGEST_CHECK: Duration = Duration::from_secs(30);
/// How stale an idle table's lag may look.
const IDLE_EVERY: Duration = Duration::from_secs(5);

impl ConsumedTable {
    /// Notifies `caught_up` when the indexes are due. `tables` counts those of the process. Ends only with an error.
    pub async fn keep_up(&self, log: &dyn Log, caught_up: &Notify, tables: impl Fn() -> usize) -> Result<()> {
        let mut wait = SHORTEST_CHECK;
        let mut purged = Instant::now();
        // Only on the second check, so that the tables do not all query the servers together from then on.
        let mut jitter = fastrand::f64();
        loop {
            self.table.retry.sleep(wait).await?;
            let began = Instant::now();
            self.require_unchanged().await?;
            if self.note_caught_up(log).await? {
                caught_up.notify_one();
            }
            retry_parked(&self.table, Parked::Waiting).await?;
            if purged.elapsed() >= PURGE_EVERY {
                self.purge_tombstones(log).await?;
                purged = Instant::now();
            }
            let spacing = (CHECK_PER_TABLE * tables() as u32).mul_f64(std::mem::replace(&mut jitter, 1.0));
            wait = spacing.max(began.elapsed() * 10).clamp(SHORTEST_CHECK, LONGEST_CHECK);
        }
    }

    /// Builds the indexes once the table has `caught_up` and it is its `turn`. Ends only with an error.
    pub async fn keep_indexing(&self, caught_up: &Notify, turn: &Mutex<()>) -> Result<()> {
        loop {
            self.table.retry.unless_stopped(caught_up.notified()).await?;
            let _turn = self.table.retry.unless_stopped(turn.lock()).await?;
            self.build_indexes().await?;
        }
    }

    /// The same chores once, after a run that is meant to end has read all its messages.
    pub async fn finish(&self, log: &dyn Log) -> Result<()> {
        self.note_caught_up(log).await?;
        self.build_indexes().await?;
        self.purge_tombstones(log).await?;
        self.require_unchanged().await
    }

    /// Ends with `Changed` once the log has a new shape for the table.
    pub async fn watch_shape(&self) -> Result<()> {
        let Table { catalog, retry, .. } = &*self.table;
        loop {
            retry.sleep(Duration::from_millis(500)).await?;
            self.require_shape(&retry.run(|| catalog.recent()).await?.value)?;
        }
    }

    pub fn require_shape(&self, catalog: &[TableInfo]) -> Result<()> {
        let opened = &self.table.spec.source;
        if catalog.iter().any(|table| table.name == opened.name && table != opened) {
            return Err(Error::new(Class::Changed, "it has a new shape"));
        }
        Ok(())
    }

    /// Fails as `Changed` if the offset was moved, or the target table is no longer what it was.
    /// An emptied one starts over.
    pub async fn require_unchanged(&self) -> Result<()> {
        let state = self.stored().await?.0;
        let (new, lost) = self.table.read_sentinel_keys(&state.witnesses).await?;
        if lost {
            tracing::warn!(table = %self.table.name(), "the target table was emptied; reading its topic again");
            self.store(&ReadPosition::default(), start_over).await?;
            return Err(Error::new(Class::Changed, "the target table was emptied"));
        }
        self.table.require_same_target(|now| state.target_was_replaced(now)).await?;
        if new == state.witnesses {
            Ok(())
        } else {
            self.store(&ReadPosition::default(), |state| state.set_sentinel_keys(new.clone(), state.witnessed_at)).await
        }
    }

    /// Advances the time of the partitions that are fully read. True if all are, and the indexes are not built yet.
    async fn note_caught_up(&self, log: &dyn Log) -> Result<bool> {
        let (table, (state, sample), now) = (&self.table, self.stored().await?, self.table.clock().await?);
        let is_recent = now.since(sample.time) < IDLE_EVERY;
        if state.is_backfilled() && is_recent {
            return Ok(false);
        }
        let extents = table.retry.run(|| log.extents(table.name())).await?;
        let drained = extents
            .iter()
            .filter(|(partition, extent)| sample.positions.get(partition).is_some_and(|next| *next >= extent.end));
        let position = ReadPosition {
            times: drained.map(|(partition, _)| (*partition, now)).collect(),
            ..ReadPosition::default()
        };
        let is_current = is_recent || position.times.len() == extents.len();
        self.store(&position, |_| ()).await?;
        Ok(is_current && !state.is_backfilled())
    }

    async fn build_indexes(&self) -> Result<()> {
        if self.stored().await?.0.is_backfilled() {
            return Ok(());
        }
        let (table, no_position) = (&self.table, ReadPosition::default());
        // Check for a restore now, as after the build `accept_target` records the table's identity unchecked.
        self.require_unchanged().await?;
        self.store(&no_position, |state| state.backfill = Backfill::Finishing).await?;
        table.retry.run(|| table.target.finish_backfill()).await?;
        let incarnation = table.retry.run(|| table.target.incarnation()).await?;
        let finish = |state: &mut TableState| {
            state.accept_target(&incarnation);
            state.backfill = Backfill::Done;
        };
        self.store(&no_position, finish).await?;
        self.require_unchanged().await
    }

    /// A target inserts no row that is older than a delete which it has forgotten, and a consumer cannot read that
    /// row afresh. So it forgets none while the log or the error table may still hold so old a message.
    async fn purge_tombstones(&self, log: &dyn Log) -> Result<()> {
        let (table, name, retention) = (&self.table, self.table.name(), self.table.spec.rules.tombstone_retention);
        let horizon = self.stored().await?.1.time.minus(retention);
        let newer = table.retry.run(|| log.positions_at(name, horizon)).await?;
        let extents = table.retry.run(|| log.extents(name)).await?;
        if extents.iter().any(|(partition, extent)| newer.get(partition) > Some(&extent.start))
            || table.retry.run(|| table.store.count_parked(name, 1)).await? > 0
        {
            return Ok(());
        }
        // A message's version is somewhat older than the message.
        table.retry.run(|| table.target.purge_tombstones(horizon.minus(retention).into())).await
    }
}

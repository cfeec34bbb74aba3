//! Noticing that an open table is no longer what it was, in the source or in the target.

use tokio::time::Instant;

use super::runner::{CHECK_PER_TABLE, SECOND, TARGET_CHECK_PER_TABLE, TableRunner};
use crate::catalog::TableInfo;
use crate::delivery::Table;
use crate::error::{Class, Error, Result};
use crate::lineage::Lineage;
use crate::state::{Provenance, TableState, Urgency, lease_lost};

impl TableRunner<'_> {
    /// Ends with `Changed` when the lease, the source table or the target table is no longer what it was.
    pub(super) async fn watch(&self) -> Result<()> {
        let table = &self.table;
        // Jitter on the first check, so that the tables do not all query the target together.
        let (mut checked, mut share) = (Instant::now(), fastrand::f64());
        loop {
            let wait = self.lease.keeper.spaced(CHECK_PER_TABLE, SECOND);
            self.lease.revoked.run_until_cancelled(table.retry.sleep(wait)).await.ok_or_else(lease_lost)??;
            self.require_catalog(&table.retry.run(|| table.catalog.recent()).await?.value)?;
            self.require_lineage(&table.retry.run(|| table.catalog.recent_lineage()).await?.value)?;
            let has_written = self.lease.read(|state| state.tally.written != state.witnessed_at);
            if has_written
                || checked.elapsed() >= self.lease.keeper.spaced(TARGET_CHECK_PER_TABLE, SECOND).mul_f64(share)
            {
                Box::pin(self.require_target()).await?;
                (checked, share) = (Instant::now(), 1.0);
            }
        }
    }

    /// Fails with `Changed` if something happened to either table before `asked`.
    pub(super) async fn require_unchanged(&self, asked: Instant) -> Result<()> {
        let Table { retry, catalog, .. } = &*self.table;
        self.require_catalog(&retry.run(|| catalog.since(asked)).await?.value)?;
        self.require_lineage(&retry.run(|| catalog.lineage_since(asked)).await?.value)?;
        self.require_coverage().await?;
        Box::pin(self.require_target()).await
    }

    pub(super) fn require_catalog(&self, catalog: &[TableInfo]) -> Result<()> {
        let spec = &self.table.spec;
        let log = spec.delete_log.iter().filter_map(|log| log.spec.as_ref());
        if log.chain([spec]).all(|spec| catalog.contains(&spec.source)) {
            return Ok(());
        }
        Err(Error::new(Class::Changed, "the source table has changed"))
    }

    pub(super) fn require_lineage(&self, lineage: &Lineage) -> Result<()> {
        if self.provenance().is_none_or(|stored| stored.is_current(&self.table.spec.source, lineage)) {
            return Ok(());
        }
        Err(Error::new(Class::Changed, "the source table was altered, or its server has restarted"))
    }

    pub(super) async fn require_target(&self) -> Result<()> {
        if self.check_sentinel_keys().await? {
            return Err(emptied());
        }
        self.table.require_same_target(|now| self.lease.read(|state| state.target_was_replaced(now))).await
    }

    fn provenance(&self) -> Option<Provenance> {
        self.lease.read(|state| state.binding.as_ref()?.provenance.clone())
    }

    /// Makes the backfill due if somebody has emptied the target table, and says whether they have.
    /// A count would not show it: capture may have refilled a few rows by now.
    pub(super) async fn check_sentinel_keys(&self) -> Result<bool> {
        let table = &self.table;
        let (old, written_then, written) =
            self.lease.read(|state| (state.witnesses.clone(), state.witnessed_at, state.tally.written));
        let (new, lost) = table.read_sentinel_keys(&old).await?;
        // A queue is filled and drained again by rowtide's own deletes.
        let deleted = self.lease.read(|state| state.tally.deleted);
        let lacks_what_was_written = old.is_empty() && new.is_empty() && written > written_then + deleted;
        let emptied = lost || lacks_what_was_written;
        self.lease.update(if new == old { Urgency::Stored } else { Urgency::Idle }, |state| {
            state.set_sentinel_keys(new, written)
        });
        if emptied {
            tracing::warn!(table = %table.name(), "the target table was emptied; backfilling again");
            self.lease.update(Urgency::Soon, TableState::request_backfill);
        }
        Ok(emptied)
    }
}

fn emptied() -> Error {
    Error::new(Class::Changed, "the target table was emptied")
}

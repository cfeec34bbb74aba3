//! Noticing that an open table is no longer what it was, in the source or in the target.

use tokio::time::Instant;

use super::holder::{GLANCE_PER_TABLE, Holder, SECOND, TARGET_LOOK_PER_TABLE};
use crate::state::{Provenance, Urgency, lease_lost};
use crate::{Backfill, Class, Error, Lineage, Result, TableInfo};

impl Holder {
    /// Ends with `Changed` when the lease, the source table or the target table is no longer what it was.
    pub(super) async fn watch(&self) -> Result<()> {
        let (table, engine) = (&self.table, &self.table.engine);
        // The first look comes early by chance, so that the tables do not all look at once.
        let (mut witnessed, mut share) = (Instant::now(), fastrand::f64());
        loop {
            let wait = self.worker.spaced(GLANCE_PER_TABLE, SECOND);
            self.ledger.revoked.run_until_cancelled(table.retry.sleep(wait)).await.ok_or_else(lease_lost)??;
            self.require_catalog(&table.retry.run(|| engine.recent_catalog()).await?.value)?;
            self.require_lineage(&table.retry.run(|| engine.recent_lineage()).await?.value)?;
            let has_written = self.ledger.read(|state| state.tally.written != state.witnessed_at);
            if has_written || witnessed.elapsed() >= self.worker.spaced(TARGET_LOOK_PER_TABLE, SECOND).mul_f64(share) {
                self.require_target().await?;
                (witnessed, share) = (Instant::now(), 1.0);
            }
        }
    }

    /// Fails with `Changed` if something happened to either table before `asked`.
    pub(super) async fn require_unchanged(&self, asked: Instant) -> Result<()> {
        let (retry, engine) = (&self.table.retry, &self.table.engine);
        self.require_catalog(&retry.run(|| engine.catalog_since(asked)).await?.value)?;
        self.require_lineage(&retry.run(|| engine.lineage_since(asked)).await?.value)?;
        self.require_target().await
    }

    fn require_catalog(&self, catalog: &[TableInfo]) -> Result<()> {
        let spec = &self.table.spec;
        let log = spec.delete_log.iter().filter_map(|log| log.spec.as_ref());
        if log.chain([spec]).all(|spec| catalog.contains(&spec.source)) {
            return Ok(());
        }
        Err(Error::new(Class::Changed, "the source table has changed"))
    }

    fn require_lineage(&self, lineage: &Lineage) -> Result<()> {
        if self.provenance().is_none_or(|stored| stored.is_current(&self.table.spec.source, lineage)) {
            return Ok(());
        }
        Err(Error::new(Class::Changed, "the source table was altered, or its server has restarted"))
    }

    pub(super) async fn require_target(&self) -> Result<()> {
        if self.check_witnesses().await? {
            return Err(emptied());
        }
        self.table.require_same_target(|now| self.ledger.read(|state| state.target_was_replaced(now))).await
    }

    fn provenance(&self) -> Option<Provenance> {
        self.ledger.read(|state| state.binding.as_ref()?.provenance.clone())
    }

    /// Makes the backfill due if somebody has emptied the target table, and says whether they have.
    /// A count would not show it: capture may have refilled a few rows by now.
    pub(super) async fn check_witnesses(&self) -> Result<bool> {
        let table = &self.table;
        let (old, written_then, written) =
            self.ledger.read(|state| (state.witnesses.clone(), state.witnessed_at, state.tally.written));
        let (new, lost) = table.look_at_witnesses(&old).await?;
        let unwitnessed = old.is_empty() && new.is_empty() && written > written_then;
        let emptied = lost || unwitnessed;
        self.ledger.update(if new == old { Urgency::Stored } else { Urgency::Idle }, |state| {
            (state.witnesses, state.witnessed_at) = (new, written)
        });
        if emptied {
            tracing::warn!(table = %table.name(), "the target table was emptied; backfilling again");
            self.ledger.update(Urgency::Soon, |state| state.backfill = Backfill::Due);
        }
        Ok(emptied)
    }
}

fn emptied() -> Error {
    Error::new(Class::Changed, "the target table was emptied")
}

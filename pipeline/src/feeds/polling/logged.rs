//! A polled table's dealings with the source's log: taking to it, doing without it, and coming back to it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::runner::{CHECK_PER_TABLE, SECOND, Shared, TableRunner};
use crate::config::TableSpec;
use crate::error::{Class, Error, Result};
use crate::feeds::backfill_bound::BackfillBound;
use crate::feeds::hints::{Listener, LogReader, Subscription};
use crate::planning::Tracking;
use crate::ports::Coverage;
use crate::retry::Retry;
use crate::state::{HeldLease, TableState, Urgency};

impl Shared {
    /// A bounded backfill stops short of the present, where a position in the log would be.
    pub fn usable_log(&self) -> Option<&LogReader> {
        self.log.as_ref().filter(|_| self.bound == BackfillBound::default())
    }

    /// `None` if the table is followed in other ways.
    pub async fn subscribe(
        &self,
        spec: &Arc<TableSpec>,
        tracking: Tracking,
        lease: &HeldLease,
        retry: &Retry,
    ) -> Result<Option<Subscription<'_>>> {
        let Some(log) = self.usable_log().filter(|_| tracking.wants_log) else { return Ok(None) };
        if let Some(why) = log.watch(spec, retry).await? {
            tracing::warn!(table = %spec.name(), fix = why.fix, "{}", why.message);
            return Ok(None);
        }
        let subscription = log.subscribe(spec, lease, self.patience_with_log(), retry).await?;
        if subscription.is_none() {
            tracing::warn!(
                table = %spec.name(),
                "the log is out of reach, in use or held up by an open transaction; following the table in other ways meanwhile"
            );
        }
        Ok(subscription)
    }

    /// What was spent waiting for the log before a claim is not spent again.
    fn patience_with_log(&self) -> Duration {
        let is_late =
            self.log.as_ref().is_some_and(|log| !log.is_connected()) && self.has_waited.load(Ordering::Relaxed);
        if is_late { SECOND } else { LogReader::PATIENCE }
    }
}

impl TableRunner<'_> {
    /// Runs `work` while the table's hints are delivered, if it has any.
    pub(super) async fn with_hints(&self, work: BoxFuture<'_, Result<()>>) -> Result<()> {
        let Some(hints) = &self.hints else { return work.await };
        let enough = CancellationToken::new();
        let follow = hints.follow(&self.table, self.lease, self, &enough).boxed();
        self.table.retry.together([follow, work.inspect(|_| enough.cancel()).boxed()]).await
    }

    /// Ends with `Changed` when the log has ceased to cover the table, or has come to.
    pub(super) async fn keep_checking_coverage(&self) -> Result<()> {
        let table = &self.table;
        let Some(log) = self.shared.usable_log().filter(|_| table.tracking.wants_log) else { return Ok(()) };
        let mut checked = None;
        loop {
            table.retry.sleep(self.lease.keeper.spaced(2 * CHECK_PER_TABLE, 2 * SECOND)).await?;
            // Coverage is part of the catalog, which is not read again while nothing is committed.
            let catalog = table.retry.run(|| table.catalog.recent()).await?.begun;
            let may_differ = checked.replace(catalog) != Some(catalog);
            if self.hints.is_some() && may_differ {
                self.require_coverage().await?;
            } else if self.hints.is_none() {
                if may_differ {
                    Box::pin(log.watch(&self.planned, &table.retry)).await?;
                    log.set_wanted(table.name(), true);
                }
                if log.is_watching(table.name()) && log.is_connected() {
                    Box::pin(log.prepare(&self.planned, &table.retry)).await?;
                }
                if log.is_prepared(table.name()) {
                    return Err(Error::new(Class::Changed, "it can now be captured from the log"));
                }
            }
        }
    }

    pub(super) async fn require_coverage(&self) -> Result<()> {
        let Some(hints) = &self.hints else { return Ok(()) };
        match self.table.retry.run(|| self.planner.log_coverage(&self.planned)).await? {
            Coverage::Covered { revision } if revision == hints.start.revision => Ok(()),
            _ => Err(Error::new(Class::Changed, "what the log shows of it has changed")),
        }
    }
}

impl Listener for TableRunner<'_> {
    fn caught_up(&self, instant: Instant) {
        self.caught_up.send_replace(Some(instant));
    }

    fn request_comparison(&self) {
        self.lease.update(Urgency::Soon, TableState::request_comparison);
        self.owes_comparison.store(true, Ordering::Relaxed);
    }
}

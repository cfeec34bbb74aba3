//! Keeps new changes flowing while a pass looks far back for those of a slow transaction.
//!
//! These reads take turns with the pass's own statements, so there is still one capture reader.
//! They move no offset: a later pass covers their stamps by the rule, and skips what they sent.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::SourceTime;
use tokio::time::Instant;

use super::poll::Poller;
use super::window::windows;
use crate::config::Cursor;
use crate::delivery::{Flow, Page, Route, Table};
use crate::error::Result;

pub(super) struct LiveTail<'a> {
    table: &'a Arc<Table>,
    poller: &'a Poller,
    cursor: &'a Cursor,
    since: SourceTime,
    due: Instant,
}

impl<'a> LiveTail<'a> {
    /// `None` if the pass does not look back, or if a short stretch is costly to read.
    pub fn of_pass(table: &'a Arc<Table>, poller: &'a Poller, look_back: Duration, end: SourceTime) -> Option<Self> {
        let poll = poller.every;
        let looks_back = look_back > table.spec.rules.lag + poll;
        let cursor = table.spec.stamp().filter(|cursor| looks_back && !cursor.is_costly())?;
        Some(Self { table, poller, cursor, since: end.minus(poll), due: Instant::now() + poll })
    }

    /// Sends the newest changes, if a poll has gone by. `sift` drops the rows that were sent before.
    pub async fn read<P>(&mut self, flow: &mut Flow<'_, P>, mut sift: impl FnMut(&mut Page, SourceTime)) -> Result<()> {
        let Self { table, poller, .. } = *self;
        let began = Instant::now();
        if began < self.due {
            return Ok(());
        }
        let now = table.retry.run(|| poller.sampler.since(began)).await?.value.time;
        let stretch = windows(self.cursor, table.spec.rules.lag, self.since.min(now), now);
        let mut pager = flow.pager(Route::Windows(stretch.into(), self.cursor.paging));
        while let Some(mut page) = pager.next().await? {
            sift(&mut page, now);
            flow.send_page(page).await?;
        }
        flow.send_large_rows().await?;
        // The pass gets at least half of the time, so that it ends under any load.
        self.due = began + poller.every.max(2 * began.elapsed());
        self.since = now;
        Ok(())
    }
}

//! Keeps new changes flowing while a pass looks far back for those of a slow transaction.
//!
//! These reads take turns with the pass's own statements, so there is still one capture reader.
//! They move no offset: a later pass covers their stamps by the rule, and skips what they sent.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::SourceTime;
use tokio::time::Instant;

use super::windows;
use crate::flow::{Flow, Page, Route};
use crate::table::Table;
use crate::{Cursor, Result};

pub(super) struct Ahead<'a> {
    table: &'a Arc<Table>,
    cursor: &'a Cursor,
    since: SourceTime,
    due: Instant,
}

impl<'a> Ahead<'a> {
    /// `None` if the pass does not look back, or if a short stretch is costly to read.
    pub fn of_pass(table: &'a Arc<Table>, look_back: Duration, end: SourceTime) -> Option<Self> {
        let poll = table.engine.settings.poll;
        let looks_back = look_back > table.spec.rules.lag + poll;
        let cursor = table.spec.cursor.as_ref().filter(|cursor| looks_back && !cursor.is_costly())?;
        Some(Self { table, cursor, since: end.minus(poll), due: Instant::now() + poll })
    }

    /// Sends the newest changes, if a poll has gone by. `sift` drops the rows that were sent before.
    pub async fn read<P>(&mut self, flow: &mut Flow<'_, P>, mut sift: impl FnMut(&mut Page, SourceTime)) -> Result<()> {
        let (table, began) = (self.table, Instant::now());
        if began < self.due {
            return Ok(());
        }
        let now = table.retry.run(|| table.engine.sampler.since(began)).await?.value.time;
        let stretch = windows(self.cursor, table.spec.rules.lag, self.since.min(now), now);
        let mut pager = flow.pager(Route::Windows(stretch.into(), self.cursor.paging));
        while let Some(mut page) = pager.next().await? {
            sift(&mut page, now);
            flow.send_page(page).await?;
        }
        flow.send_large_rows().await?;
        // The pass gets at least half of the time, so that it ends under any load.
        (self.since, self.due) = (now, began + table.engine.settings.poll.max(2 * began.elapsed()));
        Ok(())
    }
}

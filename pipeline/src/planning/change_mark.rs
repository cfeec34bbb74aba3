//! Knowing cheaply that the source has committed nothing, or no DDL.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::latest::{Latest, Reading};
use crate::ports::SourceConnector;

/// The source's mark, and when it was first seen.
type Mark = Option<(String, Instant)>;

#[derive(Clone, Copy)]
pub(crate) enum MovedBy {
    AnyCommit,
    Ddl,
}

pub(crate) struct ChangeMark {
    source: Arc<dyn SourceConnector>,
    moved_by: MovedBy,
    latest: Latest<Mark>,
}

impl ChangeMark {
    pub fn new(source: Arc<dyn SourceConnector>, moved_by: MovedBy) -> Self {
        Self { source, moved_by, latest: Latest::default() }
    }

    /// Nothing moved the mark from the returned instant until `not_before`. `None` if the source cannot tell.
    pub async fn unchanged_since(&self, not_before: Instant) -> Option<Instant> {
        self.unchanged(|reading| reading.begun >= not_before).await
    }

    /// The same until a moment that [is recent](Reading::is_recent).
    pub async fn unchanged_of_late(&self, age: Duration) -> Option<Instant> {
        self.unchanged(|reading| reading.is_recent(age)).await
    }

    async fn unchanged(&self, will_do: impl FnOnce(&Reading<Mark>) -> bool) -> Option<Instant> {
        let reading = self.latest.unless(will_do, |previous| async move {
            let mark = self.read().await;
            let same =
                previous.and_then(|previous| previous.value.clone()).filter(|(old, _)| Some(old) == mark.as_ref());
            Ok(same.or_else(|| Some((mark?, Instant::now()))))
        });
        reading.await.ok()?.value.as_ref().map(|(_, since)| *since)
    }

    /// A failure is not reported here, as the next read of a table meets it too.
    async fn read(&self) -> Option<String> {
        match self.moved_by {
            MovedBy::AnyCommit => self.source.change_probe()?.commit_mark().await.ok()?,
            MovedBy::Ddl => self.source.snapshot_source()?.catalog_mark().await.ok()?,
        }
    }
}

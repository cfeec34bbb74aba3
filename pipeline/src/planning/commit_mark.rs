//! Knowing cheaply that the source has committed nothing.

use std::sync::Arc;

use tokio::time::Instant;

use crate::latest::Latest;
use crate::ports::SourceConnector;

pub(crate) struct CommitMark {
    source: Arc<dyn SourceConnector>,
    /// The source's mark, and when it was first seen.
    latest: Latest<Option<(String, Instant)>>,
}

impl CommitMark {
    pub fn new(source: Arc<dyn SourceConnector>) -> Self {
        Self { source, latest: Latest::default() }
    }

    /// Nothing was committed in the source from the returned instant until `not_before`. `None` if it cannot tell.
    pub async fn unchanged_since(&self, not_before: Instant) -> Option<Instant> {
        let probe = self.source.change_probe()?;
        let reading = self.latest.since(not_before, |previous| async move {
            // A failure is not reported here, as the next read of a table meets it too.
            let mark = probe.commit_mark().await.ok().flatten();
            let same =
                previous.and_then(|previous| previous.value.clone()).filter(|(old, _)| Some(old) == mark.as_ref());
            Ok(same.or_else(|| Some((mark?, Instant::now()))))
        });
        reading.await.ok()?.value.as_ref().map(|(_, since)| *since)
    }
}

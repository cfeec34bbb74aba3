//! Looks for changes on behalf of many idle tables at once.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_schemas::Window;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::latest::Latest;
use crate::{Source, TableSpec};

/// Time for the other tables of a poll to bring their questions.
const GATHER: Duration = Duration::from_millis(2);
const TABLES_AT_ONCE: usize = 100;

pub(crate) struct Lookout {
    source: Arc<dyn Source>,
    questions: Mutex<Vec<Question>>,
    asking: tokio::sync::Mutex<()>,
    /// The source's commit mark, and when it was first seen.
    mark: Latest<Option<(String, Instant)>>,
    /// Held by the one table that keeps reading the mark. The others sleep in its queue.
    pub watch: tokio::sync::Mutex<()>,
}

struct Question {
    windows: Vec<(Arc<TableSpec>, Window)>,
    are_empty: oneshot::Sender<bool>,
}

impl Lookout {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self {
            source,
            questions: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
            mark: Latest::default(),
            watch: tokio::sync::Mutex::default(),
        }
    }

    /// Nothing was committed in the source from the returned instant until `not_before`. `None` if it cannot tell.
    pub async fn still_since(&self, not_before: Instant) -> Option<Instant> {
        let reading = self.mark.since(not_before, |previous| async move {
            // Whoever then reads a table meets the same failure, and reports it.
            let mark = self.source.commit_mark().await.ok().flatten();
            let same =
                previous.and_then(|previous| previous.value.clone()).filter(|(old, _)| Some(old) == mark.as_ref());
            Ok(same.or_else(|| Some((mark?, Instant::now()))))
        });
        reading.await.ok()?.value.as_ref().map(|(_, since)| *since)
    }

    /// True if a statement begun after this call found no row in `windows`.
    pub async fn are_empty(&self, windows: Vec<(Arc<TableSpec>, Window)>) -> bool {
        let (are_empty, mut answer) = oneshot::channel();
        self.questions.lock().push(Question { windows, are_empty });
        tokio::select! {
            biased;
            answer = &mut answer => return answer.unwrap_or(false),
            _asking = self.asking.lock() => self.answer_all().await,
        }
        answer.await.unwrap_or(false)
    }

    /// One locked or dropped table fails a whole statement. Unanswered, each table then reads for itself.
    async fn answer_all(&self) {
        sleep(GATHER).await;
        let mut questions = std::mem::take(&mut *self.questions.lock());
        while !questions.is_empty() {
            let asked = questions.split_off(questions.len().saturating_sub(TABLES_AT_ONCE));
            let windows: Vec<_> = asked.iter().flat_map(|question| question.windows.clone()).collect();
            let probed = self.source.occupied(&windows).await;
            let Ok(occupied) = probed.inspect_err(|error| tracing::debug!(%error, "a probe of idle tables failed"))
            else {
                continue;
            };
            tracing::trace!(tables = asked.len(), "probed idle tables");
            let mut first = 0;
            for Question { windows, are_empty } in asked {
                let own = first..first + windows.len();
                first = own.end;
                are_empty.send(!occupied.iter().any(|position| own.contains(position))).ok();
            }
        }
    }
}

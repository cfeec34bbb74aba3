//! Polls the idle tables of a process together, so that many of them cost the source little more than one.
//!
//! The probe's interval grows with the number of tables. At each tick it asks the cheapest question that can rule a
//! change out: whether the source has committed anything, and if it has, which of the tables have a row in their
//! window. Only those are then read. A skipped poll moves no offset, so a wrong guess costs only time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_schemas::Window;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::sampler::Sampler;
use crate::config::TableSpec;
use crate::delivery::Table;
use crate::ports::{ChangeProbe, Scans, SourceConnector};

const INTERVAL_PER_TABLE: Duration = Duration::from_millis(3);
const LONGEST_INTERVAL: Duration = Duration::from_millis(1_500);
/// With many tables, probing all of them so often costs too much. Even a late counter then tells when to read a table.
const WITH_LATE_COUNTERS: Slack = Slack { after_tables: 500, per_table: Duration::from_millis(12) };
/// Where counters move with the commit, relying on them delays little.
const WITH_PROMPT_COUNTERS: Slack = Slack { after_tables: 50, per_table: Duration::from_millis(30) };
/// A pass is made after this long without a commit too, so that the offset follows the clock.
const LONGEST_SKIP: Duration = Duration::from_secs(60);
/// With very many tables it is this much for each, as every pass has an offset to store.
const SKIP_PER_TABLE: Duration = Duration::from_millis(60);
/// Time for the other tables of a tick to bring their windows.
const GATHER: Duration = Duration::from_millis(2);
pub(crate) const TABLES_IN_A_PROBE: usize = 100;

pub(crate) struct IdleProbe {
    source: Arc<dyn SourceConnector>,
    sampler: Arc<Sampler>,
    poll: Duration,
    questions: Mutex<Vec<Question>>,
    asking: tokio::sync::Mutex<()>,
    /// Held by the one table that keeps reading the commit mark. The others sleep in its queue.
    reading_mark: tokio::sync::Mutex<()>,
}

/// What each table past the first so many adds to the interval of those that rely on their counters.
struct Slack {
    after_tables: usize,
    per_table: Duration,
}

struct Question {
    windows: Vec<(Arc<TableSpec>, Window)>,
    are_empty: oneshot::Sender<bool>,
}

/// When a table last made a pass, and when a pass last found a row or its counter moved.
#[derive(Clone, Copy)]
pub(super) struct LastSeen {
    pub pass: Instant,
    pub change: Instant,
}

impl IdleProbe {
    pub fn new(source: Arc<dyn SourceConnector>, sampler: Arc<Sampler>, poll: Duration) -> Self {
        Self {
            source,
            sampler,
            poll,
            questions: Mutex::default(),
            asking: Default::default(),
            reading_mark: Default::default(),
        }
    }

    /// How much later one of so many `tables` is probed if it has a counter, whose moves then have it make a pass.
    pub fn slack_for_counter(&self, tables: usize) -> Duration {
        let is_prompt = self.source.scans().is_some_and(Scans::counts_at_commit);
        let Slack { after_tables, per_table } = if is_prompt { WITH_PROMPT_COUNTERS } else { WITH_LATE_COUNTERS };
        per_table * tables.saturating_sub(after_tables) as u32
    }

    /// Waits until `table`, one of so many `tables`, needs a pass, and returns that moment. `None`, at once, if
    /// the tables are so few, or this one changed so lately, that it should be read at every poll.
    pub(super) async fn until_due(&self, table: &Table, tables: usize, last: LastSeen) -> Option<Instant> {
        let prompt = LONGEST_INTERVAL.min(INTERVAL_PER_TABLE * tables as u32);
        let is_counted = table.is_counted.load(Ordering::Relaxed);
        let slack = if is_counted { self.slack_for_counter(tables) } else { Duration::ZERO };
        let longest = prompt + slack;
        let interval = longest.min(last.change.elapsed() / 2);
        let in_whole_polls = |interval: Duration| {
            let polls = interval.as_nanos().checked_div(self.poll.as_nanos()).filter(|polls| *polls > 0)?;
            Some(self.poll * polls as u32)
        };
        let every = in_whole_polls(interval)?;
        // A table whose interval is still growing comes back for a longer one. A view can change without a commit.
        if interval < longest || table.spec.source.is_view {
            let due = self.sampler.tick_after(Instant::now(), every);
            sleep_until(due).await;
            return Some(due);
        }
        let deadline = self.sampler.tick_after(last.pass + LONGEST_SKIP.max(SKIP_PER_TABLE * tables as u32), every);
        let after_commit = async {
            // Other tables wait behind the one that reads the mark, so that is always read at the prompt interval.
            let due = self.until_commit(table, last.pass, in_whole_polls(prompt).unwrap_or(self.poll)).await;
            if slack.is_zero() {
                return due;
            }
            let due = self.sampler.tick_after(due, every);
            sleep_until(due).await;
            due
        };
        // The deadline first, as a statement that is given up costs its connection.
        tokio::select! {
            biased;
            () = sleep_until(deadline) => Some(deadline),
            due = after_commit => Some(due),
        }
    }

    /// Returns a moment at which something may have been committed since `passed`.
    async fn until_commit(&self, table: &Table, passed: Instant, every: Duration) -> Instant {
        let mut due = self.sampler.tick_after(Instant::now(), every);
        let mut turn = None;
        loop {
            sleep_until(due).await;
            let since = match Box::pin(table.catalog.commit_mark.unchanged_since(due)).await {
                Some(since) if since <= passed => since,
                since => return since.map_or(due, |since| since.max(due)),
            };
            if turn.is_none() {
                turn = Some(self.reading_mark.lock().await);
            } else {
                table.progress.note_no_commits(since, due);
                due = self.sampler.tick_after(Instant::now(), every);
            }
        }
    }

    /// True if a statement begun after this call found no row in `windows`.
    pub(super) async fn are_empty(&self, windows: Vec<(Arc<TableSpec>, Window)>) -> bool {
        let Some(probe) = self.source.change_probe() else { return false };
        let (are_empty, mut answer) = oneshot::channel();
        self.questions.lock().push(Question { windows, are_empty });
        tokio::select! {
            biased;
            answer = &mut answer => return answer.unwrap_or(false),
            _asking = self.asking.lock() => self.answer_all(probe).await,
        }
        answer.await.unwrap_or(false)
    }

    /// One locked or dropped table fails a whole statement. Unanswered, each table then reads for itself.
    async fn answer_all(&self, probe: &dyn ChangeProbe) {
        sleep(GATHER).await;
        let mut questions = std::mem::take(&mut *self.questions.lock());
        while !questions.is_empty() {
            let asked = questions.split_off(questions.len().saturating_sub(TABLES_IN_A_PROBE));
            let windows: Vec<_> = asked.iter().flat_map(|question| question.windows.clone()).collect();
            let probed = probe.occupied(&windows).await;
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

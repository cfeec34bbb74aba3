//! Trying transient failures again, and giving way to a request to stop.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use rowtide_schemas::TableName;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::error::{Class, Error, Result, first_cause};
use crate::waits::{Waiting, Waits};

const WARN_EVERY: Duration = Duration::from_secs(10);
/// An attempt that fails after this long has probably waited for a lock, and kept a connection meanwhile.
const SLOW_FAILURE: Duration = Duration::from_millis(900);
/// A longer attempt gives its turn up, as it may be at work, or be waiting for one that needs the turn.
const LONGEST_TURN: Duration = Duration::from_secs(6);

#[derive(Clone)]
pub(crate) struct Retry {
    pub stop: CancellationToken,
    patience: Option<Duration>,
    /// Shared, so that an outage is logged once and not once for each table.
    warnings: Arc<LogLimiter>,
    /// When an operation last failed that had been failing for a while, and why.
    struggled: Arc<Mutex<Option<(Instant, Error)>>>,
    pub waits: Arc<Waits>,
    /// The tables that its operations are for, if any.
    tables: Option<Arc<[TableName]>>,
    /// Taken by each attempt that follows a slow failure, so that locked tables leave connections for the others.
    slow_turns: Option<Arc<Semaphore>>,
}

/// Keeps a recurring warning from flooding the log.
#[derive(Default)]
pub(crate) struct LogLimiter(Mutex<Option<Instant>>);

impl LogLimiter {
    pub fn is_due(&self) -> bool {
        let mut warned = self.0.lock();
        let due = warned.is_none_or(|at| at.elapsed() >= WARN_EVERY);
        if due {
            *warned = Some(Instant::now());
        }
        due
    }
}

/// The failures of one operation so far.
pub(crate) struct Attempts {
    since: Option<Instant>,
    delays: ExponentialBackoff,
    last_was_slow: bool,
    waiting: Option<Waiting>,
}

impl Default for Attempts {
    fn default() -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_max_delay(Duration::from_secs(2))
            .without_max_times()
            .with_jitter()
            .with_jitter_seed(fastrand::u64(..));
        Self { since: None, delays: delays.build(), last_was_slow: false, waiting: None }
    }
}

impl Retry {
    pub fn new(stop: CancellationToken, patience: Option<Duration>) -> Self {
        Self {
            stop,
            patience,
            warnings: Arc::default(),
            struggled: Arc::default(),
            waits: Arc::default(),
            tables: None,
            slow_turns: None,
        }
    }

    /// The same policy under another reason to stop.
    pub fn under(&self, stop: CancellationToken) -> Self {
        Self { stop, ..self.clone() }
    }

    /// The same policy for work on `tables`, which count as waiting while it fails.
    pub fn on_behalf_of(&self, tables: &[TableName]) -> Self {
        Self { tables: Some(tables.into()), ..self.clone() }
    }

    /// For one table's work, which can be stopped by itself.
    pub fn for_table(&self, slow_turns: Arc<Semaphore>) -> Self {
        Self { slow_turns: Some(slow_turns), ..self.under(self.stop.child_token()) }
    }

    /// Runs `operation` until it succeeds. A request to stop abandons it.
    pub async fn run<T, F: Future<Output = Result<T>>>(&self, operation: impl FnMut() -> F) -> Result<T> {
        self.unless_stopped(self.drain(operation)).await?
    }

    /// Runs `operation` until it succeeds. A request to stop lets the current attempt finish.
    pub async fn drain<T, F: Future<Output = Result<T>>>(&self, mut operation: impl FnMut() -> F) -> Result<T> {
        let mut attempts = Attempts::default();
        loop {
            // Boxed, as each caller's future would otherwise hold copies of it, which overflow an unoptimised stack.
            match Box::pin(self.attempt(&mut attempts, Box::pin(operation()))).await {
                Ok(value) => return Ok(value),
                Err(error) => self.back_off(&mut attempts, error).await?,
            }
        }
    }

    /// Runs `operation` once, after waiting for a turn if the attempt before it failed slowly.
    pub async fn attempt<T>(&self, attempts: &mut Attempts, operation: impl Future<Output = Result<T>>) -> Result<T> {
        let turn = match self.slow_turns.as_ref().filter(|_| attempts.last_was_slow) {
            Some(turns) => self.unless_stopped(turns.acquire()).await?.ok(),
            None => None,
        };
        let give_up_turn = async move {
            if let Some(_turn) = turn {
                sleep(LONGEST_TURN).await;
            }
            std::future::pending().await
        };
        let began = Instant::now();
        let outcome = tokio::select! { biased; outcome = operation => outcome, never = give_up_turn => never };
        attempts.last_was_slow = began.elapsed() >= SLOW_FAILURE;
        outcome
    }

    /// Waits before the next attempt, or returns the error if there should be none.
    pub async fn back_off(&self, attempts: &mut Attempts, error: Error) -> Result<()> {
        if error.class != Class::Transient {
            return Err(error);
        }
        let failing_for = attempts.since.get_or_insert_with(Instant::now).elapsed();
        if self.patience.is_some_and(|patience| failing_for >= patience) {
            return Err(error);
        }
        let has_lasted = failing_for >= Duration::from_millis(500);
        if has_lasted {
            *self.struggled.lock() = Some((Instant::now(), error.clone()));
        }
        if let Some(waiting) = &attempts.waiting {
            waiting.set_reason(error.cause.clone());
        } else if let Some(tables) = self.tables.clone().filter(|_| has_lasted || attempts.last_was_slow) {
            attempts.waiting = Some(self.waits.begin(tables, error.cause.clone()));
        }
        if self.warnings.is_due() {
            tracing::warn!(%error, "retrying");
        }
        self.sleep(attempts.delays.next().unwrap_or(WARN_EVERY)).await
    }

    /// How long one operation is retried. `None` is for ever.
    pub fn patience(&self) -> Option<Duration> {
        self.patience
    }

    /// The failure of an operation that keeps failing, if any does.
    pub fn struggle(&self) -> Option<Error> {
        // Longer than the longest wait between attempts.
        self.struggled.lock().clone().filter(|(at, _)| at.elapsed() < Duration::from_secs(5)).map(|(_, error)| error)
    }

    /// Runs all `parts`. When one fails, the others are told to stop, and finish what they have begun.
    pub async fn together<'a>(&self, parts: impl IntoIterator<Item = BoxFuture<'a, Result<()>>>) -> Result<()> {
        let or_stop = |part: BoxFuture<'a, Result<()>>| part.inspect_err(|_| self.stop.cancel());
        let parts: Vec<_> = parts.into_iter().map(or_stop).collect();
        first_cause(join_all(parts).await)
    }

    pub async fn sleep(&self, duration: Duration) -> Result<()> {
        self.unless_stopped(sleep(duration)).await
    }

    /// Boxes `future` at once. Each `async fn` that it passed through would otherwise hold one more copy of it.
    pub fn unless_stopped<T>(&self, future: impl Future<Output = T>) -> impl Future<Output = Result<T>> {
        self.stop.run_until_cancelled(Box::pin(future)).map(|ended| ended.ok_or_else(Error::interrupted))
    }
}

//! Trying transient failures again, and giving way to a request to stop.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{Class, Error, Result};

const WARN_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Retry {
    pub stop: CancellationToken,
    patience: Option<Duration>,
    /// Shared, so that an outage is logged once and not once for each table.
    warnings: Arc<Sparingly>,
    /// When an operation last failed that had been failing for a while.
    struggled: Arc<Mutex<Option<Instant>>>,
}

/// Keeps a recurring warning from flooding the log.
#[derive(Default)]
pub(crate) struct Sparingly(Mutex<Option<Instant>>);

impl Sparingly {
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
}

impl Default for Attempts {
    fn default() -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_max_delay(Duration::from_secs(2))
            .without_max_times()
            .with_jitter()
            .with_jitter_seed(fastrand::u64(..));
        Self { since: None, delays: delays.build() }
    }
}

impl Retry {
    pub fn new(stop: CancellationToken, patience: Option<Duration>) -> Self {
        Self { stop, patience, warnings: Arc::default(), struggled: Arc::default() }
    }

    /// The same policy under another reason to stop.
    pub fn under(&self, stop: CancellationToken) -> Self {
        Self { stop, ..self.clone() }
    }

    /// Runs `operation` until it succeeds. A request to stop abandons it.
    pub async fn run<T, F: Future<Output = Result<T>>>(&self, operation: impl FnMut() -> F) -> Result<T> {
        self.unless_stopped(self.drain(operation)).await?
    }

    /// Runs `operation` until it succeeds. A request to stop lets the current attempt finish.
    pub async fn drain<T, F: Future<Output = Result<T>>>(&self, mut operation: impl FnMut() -> F) -> Result<T> {
        let mut attempts = Attempts::default();
        loop {
            match operation().await {
                Ok(value) => return Ok(value),
                Err(error) => self.back_off(&mut attempts, error).await?,
            }
        }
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
        if failing_for >= Duration::from_millis(500) {
            *self.struggled.lock() = Some(Instant::now());
        }
        if self.warnings.is_due() {
            tracing::warn!(%error, "retrying");
        }
        self.sleep(attempts.delays.next().unwrap_or(WARN_EVERY)).await
    }

    pub fn is_struggling(&self) -> bool {
        // Longer than the longest wait between attempts.
        self.struggled.lock().is_some_and(|at| at.elapsed() < Duration::from_secs(5))
    }

    pub async fn sleep(&self, duration: Duration) -> Result<()> {
        self.unless_stopped(sleep(duration)).await
    }

    pub async fn unless_stopped<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        self.stop.run_until_cancelled(future).await.ok_or_else(Error::interrupted)
    }
}

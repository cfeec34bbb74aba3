//! Where a process's time goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    WaitingForConnection,
    Reading,
    /// Includes committing.
    Writing,
    Committing,
    Throttled,
}

/// Sums over all workers, so a total can rise faster than the clock. Clones share their totals.
#[derive(Clone, Debug, Default)]
pub struct Stopwatch(Arc<[AtomicU64; 5]>);

impl Stopwatch {
    /// Counts until the result is dropped.
    #[must_use]
    pub fn time(&self, activity: Activity) -> impl Drop + Send + '_ {
        scopeguard::guard(Instant::now(), move |began| self.add(activity, began.elapsed()))
    }

    pub(crate) fn add(&self, activity: Activity, time: Duration) {
        self.0[activity as usize].fetch_add(time.as_micros() as u64, Ordering::Relaxed);
    }

    pub fn total(&self, activity: Activity) -> Duration {
        Duration::from_micros(self.0[activity as usize].load(Ordering::Relaxed))
    }
}

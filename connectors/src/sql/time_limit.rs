//! How long a statement may take. The server cancels one that takes longer, which frees its locks. If no answer
//! has come a little after that, the connection is taken for dead.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

/// How long past a statement's limit to wait for the server's answer.
pub(crate) const GRACE: Duration = Duration::from_secs(3);
/// The server ends a session that sits in a transaction for this long, as a frozen process's does.
pub(crate) const IDLE_SECONDS: u64 = 15;
const MOST_DOUBLINGS: u32 = 7;
const DOUBLING_LASTS: Duration = Duration::from_secs(60 * 60);

/// Runs `ping` now and then, so that a transaction is not taken for a frozen process's while it waits for the other server.
pub(crate) fn keep_alive<F: Future<Output = ()> + Send>(
    ping: impl Fn() -> F + Send + 'static,
) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(IDLE_SECONDS / 4)).await;
            ping().await;
        }
    }))
}

/// The limit doubles for an hour whenever a statement exceeds it. Otherwise a table that needs longer could never be read.
pub(crate) struct TimeLimit {
    usual: Duration,
    doubled: Mutex<(u32, Instant)>,
}

impl TimeLimit {
    pub fn new(usual: Duration) -> Self {
        Self { usual, doubled: Mutex::new((0, Instant::now())) }
    }

    pub fn limit(&self) -> Duration {
        let (doublings, since) = *self.doubled.lock();
        self.usual.saturating_mul(1 << if since.elapsed() < DOUBLING_LASTS { doublings } else { 0 })
    }

    /// The most that the limit can grow to.
    pub fn longest(&self) -> Duration {
        self.usual.saturating_mul(1 << MOST_DOUBLINGS)
    }

    /// The server has ended a statement at `limit`.
    pub fn was_too_short(&self, limit: Duration) {
        if limit == self.limit() {
            let doublings = (limit.div_duration_f64(self.usual).log2().round() as u32 + 1).min(MOST_DOUBLINGS);
            *self.doubled.lock() = (doublings, Instant::now());
            tracing::warn!(?limit, "a statement met `statement_timeout`; allowing twice as long for an hour");
        }
    }
}

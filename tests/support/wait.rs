//! Waiting for conditions, never for durations.

use std::{thread, time::Duration};

use tokio::time::{Instant, sleep};

/// Generous, because only a failing test waits this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until the condition holds: `eventually("the row arrives", async || ...).await`.
pub async fn eventually(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    assert!(holds_in_time(&mut condition).await, "gave up after {PATIENCE:?} waiting until {description}");
}

pub(super) async fn holds_in_time(mut condition: impl AsyncFnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let began = Instant::now();
        if condition().await {
            return true;
        }
        if began > deadline {
            return false;
        }
        // A costly condition must leave time for the work that it waits for.
        sleep(began.elapsed().max(Duration::from_millis(20))).await;
    }
}

/// Runs asynchronous clean-up from `drop`, where the test's own runtime cannot be re-entered.
pub fn clean_up(work: impl AsyncFnOnce() + Send) {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime for cleaning up").block_on(work());
    };
    let result = thread::scope(|scope| scope.spawn(run).join());
    // A second panic would abort every test.
    assert!(result.is_ok() || thread::panicking(), "cleaning up failed");
}

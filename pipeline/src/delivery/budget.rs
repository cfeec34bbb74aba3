//! The share of the source's time that goes to finding nothing.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// Keeps work that finds no changes (unindexed polls, sweeps, comparisons) to about 5% of the source's time.
///
/// Whoever has kept the source busy rests 19 times as long, multiplied by the number who are resting.
/// So the shares add up to the budget, and a cheap table never waits for a costly one's debt.
#[derive(Default)]
pub(crate) struct Budget {
    resting: AtomicU32,
}

/// One consumer of the budget.
pub(crate) struct Pace<'a> {
    budget: Option<&'a Budget>,
    usual: Duration,
}

impl Budget {
    pub fn pace(&self) -> Pace<'_> {
        Pace { budget: Some(self), usual: Duration::ZERO }
    }
}

impl Pace<'_> {
    /// For work that a person is waiting for.
    pub fn flat_out() -> Self {
        Self { budget: None, usual: Duration::ZERO }
    }

    pub async fn rest(&mut self, busy: Duration) {
        let Some(budget) = self.budget else { return };
        // One slow statement, as on a new connection, is mostly forgiven; a run of them is not.
        let charged = busy.min(self.usual * 3 + Duration::from_millis(1));
        self.usual = charged.max(self.usual * 9 / 10);
        let sharers = budget.resting.fetch_add(1, Ordering::Relaxed) + 1;
        let _rested = scopeguard::guard((), |()| {
            budget.resting.fetch_sub(1, Ordering::Relaxed);
        });
        tokio::time::sleep(charged * 19 * sharers).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn several_consumers_together_stay_within_the_budget() {
        let (budget, step) = (Budget::default(), Duration::from_millis(100));
        let started = tokio::time::Instant::now();
        let consume = || async {
            let mut pace = budget.pace();
            for _ in 0..200 {
                tokio::time::sleep(step).await;
                pace.rest(step).await;
            }
        };
        tokio::join!(consume(), consume(), consume());
        let share = (step * 600).div_duration_f64(started.elapsed());
        assert!((0.04..0.07).contains(&share), "{share}");
    }
}

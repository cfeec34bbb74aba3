//! Limits on the load that rowtide puts on the source.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// The user's cap on rows read each second, shared by all workers.
pub(crate) struct RowRate(Option<(DefaultDirectRateLimiter, NonZeroU32)>);

impl RowRate {
    pub fn new(per_second: Option<u32>) -> Self {
        Self(per_second.and_then(NonZeroU32::new).map(|rate| {
            let burst = NonZeroU32::new(rate.get() / 10).unwrap_or(NonZeroU32::MIN);
            (RateLimiter::direct(Quota::per_second(rate).allow_burst(burst)), burst)
        }))
    }

    /// The most rows that one statement should touch, so that the load is smooth.
    pub fn burst(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |(_, burst)| burst.get() as usize)
    }

    pub async fn take(&self, mut rows: u64) {
        let Some((limiter, burst)) = &self.0 else { return };
        while let Some(part) = NonZeroU32::new(rows.min(burst.get().into()) as u32) {
            // Fails only for more than the burst.
            limiter.until_n_ready(part).await.ok();
            rows -= u64::from(part.get());
        }
    }
}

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

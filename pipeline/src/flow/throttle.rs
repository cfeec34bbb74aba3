//! The user's limits on load, and backing off from servers that are under strain.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::sizing::LEAST_ROWS;
use crate::{Activity, Load, Stopwatch};

/// Bytes are counted in cells of this size, as a bucket's clock is too coarse for single ones.
const CELL_BYTES: u64 = 64;
/// Each level halves the batches, and roughly the share of time that readers work.
const HIGHEST_LEVEL: u32 = 4;
const RISE_EVERY: Duration = Duration::from_millis(900);
const EASE_EVERY: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(5);

/// A token bucket that holds a tenth of a second, so that the load is smooth.
struct Bucket(Option<(DefaultDirectRateLimiter, NonZeroU32)>);

impl Bucket {
    fn new(per_second: Option<u64>) -> Self {
        Self(per_second.and_then(|rate| NonZeroU32::new(rate.try_into().unwrap_or(u32::MAX))).map(|rate| {
            let burst = NonZeroU32::new(rate.get() / 10).unwrap_or(NonZeroU32::MIN);
            (RateLimiter::direct(Quota::per_second(rate).allow_burst(burst)), burst)
        }))
    }

    fn burst(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |(_, burst)| burst.get() as usize)
    }

    async fn take(&self, mut tokens: u64) {
        let Some((limiter, burst)) = &self.0 else { return };
        while let Some(part) = NonZeroU32::new(tokens.min(burst.get().into()) as u32) {
            // Fails only for more than the burst.
            limiter.until_n_ready(part).await.ok();
            tokens -= u64::from(part.get());
        }
    }
}

/// How far the process has backed off. It rises quickly and eases slowly.
#[derive(Default)]
struct BackOff {
    level: u32,
    why: String,
    changed: Option<Instant>,
    strained: Option<Instant>,
}

/// Shared by all workers of a process.
pub(crate) struct Throttle {
    rows: Bucket,
    bytes: Bucket,
    pause: Duration,
    adaptive: bool,
    back_off: Mutex<BackOff>,
    stopwatch: Stopwatch,
}

impl Throttle {
    pub fn new(load: &Load, stopwatch: Stopwatch) -> Self {
        Self {
            rows: Bucket::new(load.max_rows_per_second.map(u64::from)),
            bytes: Bucket::new(load.max_bytes_per_second.map(|bytes| bytes.div_ceil(CELL_BYTES))),
            pause: load.batch_pause,
            adaptive: load.adaptive,
            back_off: Mutex::default(),
            stopwatch,
        }
    }

    /// The most rows that one statement should touch.
    pub fn burst(&self) -> usize {
        self.rows.burst()
    }

    /// The most bytes that one statement should fetch.
    pub fn burst_bytes(&self) -> usize {
        self.bytes.burst().saturating_mul(CELL_BYTES as usize)
    }

    /// `rows`, made fewer while backing off.
    pub fn batch(&self, rows: usize) -> usize {
        (rows >> self.back_off.lock().level).max(rows.min(LEAST_ROWS)).min(self.burst()).max(1)
    }

    /// Waits until a batch that has been read may go on. `busy` is how long one like it keeps a server.
    pub async fn pay(&self, rows: u64, bytes: u64, busy: Duration) {
        if rows == 0 {
            return;
        }
        let rest = (busy * ((1 << self.back_off.lock().level) - 1)).min(LONGEST_REST) + self.pause;
        let _throttled = self.stopwatch.time(Activity::Throttled);
        tokio::join!(self.rows.take(rows), self.bytes.take(bytes.div_ceil(CELL_BYTES)));
        if !rest.is_zero() {
            sleep(rest).await;
        }
    }

    pub fn strain(&self, why: String) {
        let mut back_off = self.back_off.lock();
        if !self.adaptive {
            return;
        }
        if back_off.level == 0 {
            tracing::warn!(why, "backing off");
        }
        if back_off.changed.is_none_or(|at| at.elapsed() >= RISE_EVERY) || back_off.level == 0 {
            (back_off.level, back_off.changed) = (HIGHEST_LEVEL.min(back_off.level + 1), Some(Instant::now()));
        }
        (back_off.why, back_off.strained) = (why, Some(Instant::now()));
    }

    /// Comes back one level, if there has been no strain and no other step for a while.
    pub fn ease(&self) {
        let mut back_off = self.back_off.lock();
        if back_off.level > 0 && back_off.changed.max(back_off.strained).is_none_or(|at| at.elapsed() >= EASE_EVERY) {
            (back_off.level, back_off.changed) = (back_off.level - 1, Some(Instant::now()));
            if back_off.level == 0 {
                tracing::info!("back at full speed");
            }
        }
    }

    /// The level and its reason, while backing off.
    pub fn backing_off(&self) -> Option<(u32, String)> {
        let back_off = self.back_off.lock();
        (back_off.level > 0).then(|| (back_off.level, back_off.why.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn backing_off_is_quick_and_recovery_gradual() {
        let throttle = Throttle::new(&Load::default(), Stopwatch::default());
        let mut batches = Vec::new();
        for second in 0..14 {
            if second < 5 {
                throttle.strain("lock waits".into())
            } else {
                throttle.ease()
            }
            batches.push(throttle.batch(400));
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(batches, [200, 100, 50, 50, 50, 50, 50, 50, 100, 100, 200, 200, 400, 400]);
        assert_eq!(throttle.backing_off(), None);
    }
}

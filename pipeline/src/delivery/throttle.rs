//! The user's limits on load, and backing off from servers that are under strain.
//!
//! The limits bind all work. Backing off slows only bulk work: changes come at the application's pace, so
//! capture that rested would have the same rows to move later, and fall behind for as long as the strain lasts.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::sizing::LEAST_ROWS;
use crate::config::Load;
use crate::stopwatch::{Activity, Stopwatch};

/// Bytes are counted in cells of this size, as a bucket's clock is too coarse for single ones.
const CELL_BYTES: u64 = 64;
/// Each level halves the batches, and roughly the share of time that readers work.
const HIGHEST_LEVEL: u32 = 4;
const RISE_EVERY: Duration = Duration::from_millis(900);
const EASE_EVERY: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(5);

/// The runtime's clock, which the simulation controls.
struct RuntimeClock;

impl Clock for RuntimeClock {
    type Instant = std::time::Instant;

    fn now(&self) -> Self::Instant {
        Instant::now().into_std()
    }
}

type Limiter = RateLimiter<NotKeyed, InMemoryState, RuntimeClock, NoOpMiddleware<std::time::Instant>>;

/// A token bucket that holds a tenth of a second, so that the load is smooth. Takers are served in turn.
struct Bucket(Option<(tokio::sync::Mutex<Limiter>, NonZeroU32)>);

impl Bucket {
    fn new(per_second: Option<u64>) -> Self {
        Self(per_second.and_then(|rate| NonZeroU32::new(rate.try_into().unwrap_or(u32::MAX))).map(|rate| {
            let burst = NonZeroU32::new(rate.get() / 10).unwrap_or(NonZeroU32::MIN);
            (RateLimiter::direct_with_clock(Quota::per_second(rate).allow_burst(burst), RuntimeClock).into(), burst)
        }))
    }

    fn burst(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |(_, burst)| burst.get() as usize)
    }

    async fn take(&self, mut tokens: u64) {
        let Some((limiter, burst)) = &self.0 else { return };
        while let Some(part) = NonZeroU32::new(tokens.min(burst.get().into()) as u32) {
            let limiter = limiter.lock().await;
            // The outer error is only for more than the burst.
            while let Ok(Err(refusal)) = limiter.check_n(part) {
                sleep_until(refusal.earliest_possible().into()).await;
            }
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
    rows: Arc<Bucket>,
    bytes: Arc<Bucket>,
    /// Bulk workers queue for the buckets as one, so that capture gets at least half of each limit.
    bulk_turn: tokio::sync::Mutex<()>,
    bulk_work: Arc<Notify>,
    bulk_reads: AtomicUsize,
    pause: Duration,
    adaptive: bool,
    back_off: Mutex<BackOff>,
    stopwatch: Stopwatch,
}

impl Throttle {
    pub fn new(load: &Load, stopwatch: Stopwatch) -> Self {
        Self {
            rows: Bucket::new(load.max_rows_per_second.map(u64::from)).into(),
            bytes: Bucket::new(load.max_bytes_per_second.map(|bytes| bytes.div_ceil(CELL_BYTES))).into(),
            bulk_turn: tokio::sync::Mutex::default(),
            bulk_work: Arc::default(),
            bulk_reads: AtomicUsize::new(0),
            pause: load.batch_pause,
            adaptive: load.adaptive,
            back_off: Mutex::default(),
            stopwatch,
        }
    }

    /// The same limits, but no rests, which would keep a round's snapshot and locks for longer.
    pub fn for_round(&self) -> Self {
        let unlimited = Self::new(&Load { adaptive: false, ..Load::default() }, self.stopwatch.clone());
        Self { rows: self.rows.clone(), bytes: self.bytes.clone(), ..unlimited }
    }

    /// The most rows that one statement should touch.
    pub fn burst(&self) -> usize {
        self.rows.burst()
    }

    /// The most bytes that one statement should fetch.
    pub fn burst_bytes(&self) -> usize {
        self.bytes.burst().saturating_mul(CELL_BYTES as usize)
    }

    /// The size of a batch of bulk work: `rows`, made fewer while backing off.
    pub fn batch(&self, rows: usize) -> usize {
        self.bulk_work.notify_one();
        (rows >> self.back_off.lock().level).max(rows.min(LEAST_ROWS)).min(self.burst()).max(1)
    }

    /// The size of a step of a scan, whose rows stay in the source: `size`, made smaller while backing off.
    pub fn scan_step(&self, size: u32) -> u32 {
        (size >> self.back_off.lock().level).max(1)
    }

    /// Waits until a batch of bulk work that has been read may go on. `busy` is how long one like it keeps a server.
    pub async fn pay(&self, rows: u64, bytes: u64, busy: Duration) {
        if rows == 0 {
            return;
        }
        self.bulk_work.notify_one();
        let _throttled = self.stopwatch.time(Activity::Throttled);
        let turn = self.bulk_turn.lock().await;
        self.take(rows, bytes).await;
        drop(turn);
        let level = self.back_off.lock().level;
        rest((busy * ((1 << level) - 1)).min(LONGEST_REST) + self.pause).await;
    }

    /// Waits until a batch of changes that has been read may go on. Only the user's limits hold it.
    pub async fn pay_for_changes(&self, rows: u64, bytes: u64) {
        if rows == 0 {
            return;
        }
        let _throttled = self.stopwatch.time(Activity::Throttled);
        self.take(rows, bytes).await;
        rest(self.pause).await;
    }

    async fn take(&self, rows: u64, bytes: u64) {
        tokio::join!(self.rows.take(rows), self.bytes.take(bytes.div_ceil(CELL_BYTES)));
    }

    /// Counts a read of bulk work as under way until the result is dropped.
    pub fn begin_bulk_read(&self) -> impl Sized {
        self.bulk_reads.fetch_add(1, Ordering::Relaxed);
        scopeguard::guard((), |()| {
            self.bulk_reads.fetch_sub(1, Ordering::Relaxed);
        })
    }

    pub fn is_reading_bulk(&self) -> bool {
        self.bulk_reads.load(Ordering::Relaxed) > 0
    }

    /// Resolves once there has been bulk work, or backing off has begun, since it last resolved.
    pub fn bulk_work(&self) -> impl Future<Output = ()> + use<> {
        self.bulk_work.clone().notified_owned()
    }

    pub fn strain(&self, why: String) {
        let mut back_off = self.back_off.lock();
        if !self.adaptive {
            return;
        }
        if back_off.level == 0 {
            self.bulk_work.notify_one();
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

    /// Comes back to full speed at once, as backing off has not helped.
    pub fn release(&self, why: &str) {
        if std::mem::take(&mut *self.back_off.lock()).level > 0 {
            tracing::info!(why, "back at full speed, as backing off does not relieve the strain");
        }
    }

    /// The level and its reason, while backing off.
    pub fn backing_off(&self) -> Option<(u32, String)> {
        let back_off = self.back_off.lock();
        (back_off.level > 0).then(|| (back_off.level, back_off.why.clone()))
    }
}

async fn rest(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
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

    #[tokio::test(start_paused = true)]
    async fn backing_off_rests_bulk_work_and_not_capture() {
        let (throttle, began) = (Throttle::new(&Load::default(), Stopwatch::default()), Instant::now());
        throttle.strain("lock waits".into());
        throttle.pay_for_changes(1_000, 0).await;
        assert_eq!(began.elapsed(), Duration::ZERO);
        throttle.pay(1_000, 0, Duration::from_secs(1)).await;
        assert_eq!(began.elapsed(), Duration::from_secs(1));
    }

    #[tokio::test(start_paused = true)]
    async fn capture_gets_half_of_a_limit_beside_any_number_of_bulk_workers() {
        let load = Load { max_rows_per_second: Some(1_000), ..Load::default() };
        let (throttle, began) = (Throttle::new(&load, Stopwatch::default()), Instant::now());
        let bulk = (0..8).map(async |_| {
            loop {
                throttle.pay(100, 0, Duration::ZERO).await;
            }
        });
        let capture = async {
            for _ in 0..50 {
                throttle.pay_for_changes(100, 0).await;
            }
        };
        tokio::select! { () = capture => {}, _ = futures_util::future::join_all(bulk) => {} }
        assert!((9.0..10.5).contains(&began.elapsed().as_secs_f64()), "{:?}", began.elapsed());
    }
}

//! Watching the servers for strain that backing off can relieve.
//!
//! A server's counts of waiting and active sessions include the application's own. So each count has a background:
//! what it was as bulk work began, or what was left of it after backing off as far as possible. Only a count
//! that is over both its limit and its background is strain.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{Engine, Load};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Strain for this many looks in a row has taken the throttle to its highest level, and left it there for a while.
const LOOKS_TO_RELIEVE: usize = 6;
/// A background falls to the highest count of this many looks.
const LOOKS_REMEMBERED: usize = 30;

/// What a server shows of its load, as far as the user may see.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    /// Sessions that are waiting for a lock, less those that are known not to wait for rowtide.
    pub lock_waits: u64,
    pub active_sessions: u64,
    /// Of this server behind its primary, or of its slowest replica behind it.
    pub replica_lag: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Strain {
    Absent,
    Present,
    /// Backing off has not lessened it, so it is background from now on.
    Unrelieved,
}

/// One count of sessions on one server, over time.
#[derive(Clone, Default)]
struct Gauge {
    background: u64,
    /// The newest first.
    counts: VecDeque<u64>,
    strained_looks: usize,
}

impl Gauge {
    fn note(&mut self, count: u64, limit: u64) -> Strain {
        // Only what lasts from one look to the next is strain.
        let lasting = count.min(self.counts.front().copied().unwrap_or_default());
        self.counts.push_front(count);
        self.counts.truncate(LOOKS_REMEMBERED);
        let highest_of = |looks| self.counts.iter().take(looks).copied().max().unwrap_or_default();
        if self.counts.len() == LOOKS_REMEMBERED {
            self.background = self.background.min(highest_of(LOOKS_REMEMBERED));
        }
        // Counts waver, so a change of up to a quarter means nothing.
        if lasting <= limit.max(self.background + self.background / 4) {
            self.strained_looks = 0;
            return Strain::Absent;
        }
        self.strained_looks += 1;
        let peak = highest_of(LOOKS_TO_RELIEVE);
        if self.strained_looks < LOOKS_TO_RELIEVE || count < peak - peak / 4 {
            return Strain::Present;
        }
        self.background = peak;
        self.strained_looks = 0;
        Strain::Unrelieved
    }
}

#[derive(Clone, Default)]
struct Gauges {
    lock_waits: Gauge,
    active_sessions: Gauge,
}

impl Gauges {
    fn note(&mut self, load: &Load, now: Pressure) -> [(Strain, String); 3] {
        let lock_waits = self.lock_waits.note(now.lock_waits, load.max_lock_waits);
        let active_sessions = self.active_sessions.note(now.active_sessions, load.max_active_sessions);
        // It has no background: whatever began it, more work lengthens a replica's backlog.
        let replica_lag = if now.replica_lag > load.max_replica_lag { Strain::Present } else { Strain::Absent };
        [
            (lock_waits, format!("lock waits ({})", now.lock_waits)),
            (active_sessions, format!("active sessions ({})", now.active_sessions)),
            (replica_lag, format!("replica lag ({} s)", now.replica_lag.as_secs())),
        ]
    }
}

impl Engine {
    /// Each server's name and pressure. One that does not answer is met, and reported, by whoever needs it.
    async fn look(&self) -> Vec<(&'static str, Option<Pressure>)> {
        let replicas = self.replicas.iter().map(|replica| ("a watched replica", replica.pressure()));
        let servers = [("the source", self.source.pressure()), ("the target", self.sink.pressure())];
        let mut looks = Vec::new();
        for (server, look) in servers.into_iter().chain(replicas) {
            looks.push(async move { (server, timeout(LOOK_EVERY * 2, look).await.ok().and_then(Result::ok)) });
        }
        join_all(looks).await
    }

    /// The servers' gauges as bulk work begins.
    async fn background(&self) -> Vec<Gauges> {
        let gauge = |background| Gauge { background, ..Gauge::default() };
        let gauges = |pressure: Pressure| Gauges {
            lock_waits: gauge(pressure.lock_waits),
            // The workers may have begun their first statements.
            active_sessions: gauge(pressure.active_sessions.saturating_sub(self.settings.workers as u64)),
        };
        self.look().await.into_iter().map(|(_, pressure)| gauges(pressure.unwrap_or_default())).collect()
    }

    /// Takes one look, and moves the throttle.
    async fn steer(&self, gauges: &mut [Gauges]) {
        let mut signs = Vec::new();
        for ((server, pressure), gauges) in self.look().await.into_iter().zip(gauges) {
            let noted = pressure.into_iter().flat_map(|pressure| gauges.note(&self.settings.load, pressure));
            signs.extend(noted.map(|(strain, sign)| (strain, format!("{sign} on {server}"))));
        }
        let first = |wanted| signs.iter().find(|(strain, _)| *strain == wanted).map(|(_, why)| why);
        match (first(Strain::Present), first(Strain::Unrelieved)) {
            (Some(why), _) => self.throttle.strain(why.clone()),
            (None, Some(why)) => self.throttle.release(why),
            (None, None) => self.throttle.ease(),
        }
    }

    /// Whether rows have moved since `rows_read` were read, or the throttle has yet to ease.
    fn needs_watching(&self, rows_read: u64) -> bool {
        self.throttle.bulk_work().now_or_never().is_some()
            || self.board.rows_read() != rows_read
            || self.throttle.is_reading_bulk()
            || self.lanes.is_writing()
            || self.throttle.backing_off().is_some()
    }

    /// Has the throttle follow the servers until the engine stops or is dropped.
    pub(crate) fn start_watching_pressure(self: &Arc<Self>) {
        if self.settings.load.adaptive {
            tokio::spawn(self.retry.stop.clone().run_until_cancelled_owned(watch(Arc::downgrade(self))));
        }
    }

    /// Runs `work`. The engine minds the servers' pressure by itself, so this adds nothing.
    pub async fn minding_pressure<T>(&self, work: impl Future<Output = T>) -> T {
        work.await
    }

    /// How far the process has backed off, from 1 to 4, and why.
    pub fn backing_off(&self) -> Option<(u32, String)> {
        self.throttle.backing_off()
    }
}

/// An idle process asks nothing. Ends once the engine is gone.
async fn watch(engine: Weak<Engine>) -> Option<Infallible> {
    loop {
        let bulk_work = engine.upgrade()?.throttle.bulk_work();
        bulk_work.await;
        let mut gauges = engine.upgrade()?.background().await;
        loop {
            let rows_read = engine.upgrade()?.board.rows_read();
            sleep(LOOK_EVERY).await;
            let engine = engine.upgrade()?;
            if !engine.needs_watching(rows_read) {
                break;
            }
            engine.steer(&mut gauges).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each count: `-` for no strain, `S` for strain, and `U` when it is found unrelieved.
    fn verdicts(gauge: &mut Gauge, counts: &[u64]) -> String {
        let letter = |count: &u64| match gauge.note(*count, 100) {
            Strain::Absent => '-',
            Strain::Present => 'S',
            Strain::Unrelieved => 'U',
        };
        counts.iter().map(letter).collect()
    }

    #[test]
    fn strain_that_yields_to_backing_off_counts_each_time() {
        let counts = [300, 300, 280, 250, 220, 190, 160, 130, 90, 300, 300];
        assert_eq!(verdicts(&mut Gauge::default(), &counts), "-SSSSSSS--S");
    }

    #[test]
    fn strain_that_does_not_yield_is_background_until_it_grows_or_ends() {
        let mut gauge = Gauge::default();
        assert_eq!(verdicts(&mut gauge, &[110, 112, 110, 111, 110, 110, 110, 115, 115]), "-SSSSSU--");
        assert_eq!(verdicts(&mut gauge, &[200, 200, 110]), "-S-");
        verdicts(&mut gauge, &[5; LOOKS_REMEMBERED]);
        assert_eq!(verdicts(&mut gauge, &[110, 110]), "-S");
    }
}

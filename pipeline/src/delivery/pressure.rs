//! Watching the servers for strain that backing off can relieve.
//!
//! A server's counts of waiting and active sessions include the application's own. So each count has a background:
//! what it was as bulk work began, or what was left of it after backing off as far as possible. Only a count
//! that is over both its limit and its background is strain.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::load_control::LoadControl;
use super::progress::ProgressTracker;
use crate::config::Load;
use crate::error::Result;
use crate::ports::Pressure;
use crate::servers::Servers;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Strain for this many looks in a row has taken the throttle to its highest level, and left it there for a while.
const LOOKS_TO_RELIEVE: usize = 6;
/// A background falls to the highest count of this many looks.
const LOOKS_REMEMBERED: usize = 30;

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

/// Moves the throttle as the servers' pressure changes.
pub(crate) struct PressureWatcher {
    pub servers: Servers,
    pub limits: Load,
    pub load: Arc<LoadControl>,
    pub progress: ProgressTracker,
}

impl PressureWatcher {
    /// Never ends. A process that does no bulk work asks the servers nothing.
    pub async fn run(self) {
        loop {
            self.load.throttle.bulk_work().await;
            let mut gauges = self.background().await;
            loop {
                let rows_read = self.progress.rows_read();
                sleep(LOOK_EVERY).await;
                if !self.needs_watching(rows_read) {
                    break;
                }
                self.steer(&mut gauges).await;
            }
        }
    }

    /// Each server's name and pressure. A failure is not reported here, as the work on that server meets it too.
    async fn look(&self) -> Vec<(&'static str, Option<Pressure>)> {
        let replicas = self.servers.replicas.iter().map(|replica| ("a watched replica", replica.pressure()));
        let servers = [("the source", self.servers.source.pressure()), ("the target", self.servers.sink.pressure())];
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
            active_sessions: gauge(pressure.active_sessions.saturating_sub(self.load.workers as u64)),
        };
        self.look().await.into_iter().map(|(_, pressure)| gauges(pressure.unwrap_or_default())).collect()
    }

    /// Takes one look, and moves the throttle.
    async fn steer(&self, gauges: &mut [Gauges]) {
        let mut signs = Vec::new();
        for ((server, pressure), gauges) in self.look().await.into_iter().zip(gauges) {
            let noted = pressure.into_iter().flat_map(|pressure| gauges.note(&self.limits, pressure));
            signs.extend(noted.map(|(strain, sign)| (strain, format!("{sign} on {server}"))));
        }
        let first = |wanted| signs.iter().find(|(strain, _)| *strain == wanted).map(|(_, why)| why);
        match (first(Strain::Present), first(Strain::Unrelieved)) {
            (Some(why), _) => self.load.throttle.strain(why.clone()),
            (None, Some(why)) => self.load.throttle.release(why),
            (None, None) => self.load.throttle.ease(),
        }
    }

    /// Whether rows have moved since `rows_read` were read, or the throttle has yet to ease.
    fn needs_watching(&self, rows_read: u64) -> bool {
        self.load.throttle.bulk_work().now_or_never().is_some()
            || self.progress.rows_read() != rows_read
            || self.load.throttle.is_reading_bulk()
            || self.load.lanes.is_writing()
            || self.load.throttle.backing_off().is_some()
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

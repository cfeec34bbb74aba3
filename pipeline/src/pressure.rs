//! Watching the servers for strain, while rows are moving.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{Engine, Load};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// What a server shows of its load, as far as the user may see.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    /// Sessions that are waiting for a lock.
    pub lock_waits: u64,
    pub active_sessions: u64,
    /// Of this server behind its primary, or of its slowest replica behind it.
    pub replica_lag: Duration,
}

/// What is over its limit. `before` is the look before, as only what lasts is strain.
fn strain(load: &Load, before: Pressure, now: Pressure) -> Option<String> {
    if before.lock_waits.min(now.lock_waits) > load.max_lock_waits {
        Some(format!("lock waits ({})", now.lock_waits))
    } else if before.active_sessions.min(now.active_sessions) > load.max_active_sessions {
        Some(format!("active sessions ({})", now.active_sessions))
    } else {
        (now.replica_lag > load.max_replica_lag).then(|| format!("replica lag ({} s)", now.replica_lag.as_secs()))
    }
}

impl Engine {
    /// An idle process asks nothing.
    async fn watch_pressure(&self) -> Infallible {
        let (mut before, mut moved) = (vec![Pressure::default(); 2 + self.replicas.len()], 0);
        loop {
            sleep(LOOK_EVERY).await;
            let is_idle = std::mem::replace(&mut moved, self.board.rows_read()) == moved && !self.lanes.is_writing();
            if !self.settings.load.adaptive || is_idle && self.throttle.backing_off().is_none() {
                continue;
            }
            let servers = [("the source", self.source.pressure()), ("the target", self.sink.pressure())];
            let servers = servers
                .into_iter()
                .chain(self.replicas.iter().map(|replica| ("a watched replica", replica.pressure())));
            let looks = servers.map(|(server, look)| async move { (server, timeout(LOOK_EVERY * 2, look).await) });
            for ((server, look), before) in join_all(looks).await.into_iter().zip(&mut before) {
                // A server that does not answer is met, and reported, by whoever needs it.
                let Ok(Ok(now)) = look else { continue };
                if let Some(why) = strain(&self.settings.load, std::mem::replace(before, now), now) {
                    self.throttle.strain(format!("{why} on {server}"));
                }
            }
            self.throttle.ease();
        }
    }

    /// Runs `work` with the throttle following the servers.
    pub async fn minding_pressure<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! { done = work => done, never = self.watch_pressure() => match never {} }
    }

    /// How far the process has backed off, from 1 to 4, and why.
    pub fn backing_off(&self) -> Option<(u32, String)> {
        self.throttle.backing_off()
    }
}

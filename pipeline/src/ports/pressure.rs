//! What a server shows of its load.

use std::time::Duration;

/// What a server shows of its load, as far as the user may see.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    /// Sessions that are waiting for a lock, less those that are known not to wait for rowtide.
    pub lock_waits: u64,
    pub active_sessions: u64,
    /// Of this server behind its primary, or of its slowest replica behind it.
    pub replica_lag: Duration,
}

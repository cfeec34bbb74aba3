//! The holder's copy of a table's state.
//!
//! Changes are made here only after the sink has acknowledged what they describe, and are stored
//! a little later. Storing late is safe: an older offset only means that rows are read again.

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::scanning::LogOffset;
use super::store::{Lease, Requests, StoredTable};
use super::table_state::TableState;

/// How soon a change should be stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    #[default]
    Stored,
    /// With the other idle tables.
    Idle,
    Soon,
}

pub(crate) struct LeasedState {
    pub lease: Lease,
    /// The registration under which the lease was taken.
    pub worker: String,
    /// Cancelled when the lease is found to be no longer the current one.
    pub revoked: CancellationToken,
    pub requests: watch::Sender<Requests>,
    /// With the urgency of the changes that are not stored yet.
    state: Mutex<(TableState, Urgency)>,
    stored_log_offset: Mutex<Option<LogOffset>>,
}

impl LeasedState {
    pub(super) fn new(stored: StoredTable, worker: String) -> Self {
        Self {
            lease: stored.lease,
            worker,
            revoked: CancellationToken::new(),
            requests: watch::Sender::default(),
            stored_log_offset: Mutex::default(),
            state: Mutex::new((stored.state, Urgency::Stored)),
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&TableState) -> T) -> T {
        look(&self.state.lock().0)
    }

    pub fn update<T>(&self, urgency: Urgency, change: impl FnOnce(&mut TableState) -> T) -> T {
        let (state, pending) = &mut *self.state.lock();
        *pending = urgency.max(*pending);
        change(state)
    }

    /// The last one that was stored under this lease.
    pub fn stored_log_offset(&self) -> Option<LogOffset> {
        self.stored_log_offset.lock().clone()
    }

    pub(super) fn note_stored(&self, state: &TableState) {
        *self.stored_log_offset.lock() = state.log_offset().cloned();
    }

    /// The state, if it has changes at least as urgent as `urgency`. They then count as stored.
    pub(super) fn take(&self, urgency: Urgency) -> Option<TableState> {
        let (state, pending) = &mut *self.state.lock();
        (*pending >= urgency).then(|| {
            *pending = Urgency::Stored;
            state.clone()
        })
    }
}

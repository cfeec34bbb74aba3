//! A table's one capture reader, at which its cursor and xmin take turns.
//!
//! Both read the clock after their snapshot, so two at once could give the older state the higher version. They also
//! share what was sent, so that xmin does not send a stamped row again.

use std::ops::{Deref, DerefMut};

use rowtide_schemas::{SourceTime, Window};
use tokio::sync::{Mutex, MutexGuard};

use super::sent_rows::SentRowCache;

/// Each is a condition in xmin's scan, so they must stay few.
const MOST_DELIVERED: usize = 8;

#[derive(Default)]
pub(crate) struct CaptureReader(Mutex<Sent>);

#[derive(Default)]
pub(crate) struct Sent {
    pub rows: SentRowCache,
    /// Windows that were read whole after every xid below the one beside them had ended. They stand for the rows of
    /// long passes, which are too many to remember one by one.
    delivered: Vec<(u64, Window)>,
    /// No scan by xmin will meet a row with a lower xid.
    xmin_floor: Option<u64>,
    /// The last turn may have left rows unacknowledged.
    is_unsettled: bool,
}

pub(crate) struct Turn<'a>(MutexGuard<'a, Sent>);

impl CaptureReader {
    pub async fn turn(&self) -> Turn<'_> {
        let mut sent = self.0.lock().await;
        if sent.is_unsettled {
            sent.rows = SentRowCache::default();
        }
        sent.is_unsettled = true;
        Turn(sent)
    }
}

impl Turn<'_> {
    /// All that was sent in this turn is acknowledged.
    pub fn end(mut self) {
        self.0.is_unsettled = false;
    }
}

impl Deref for Turn<'_> {
    type Target = Sent;

    fn deref(&self) -> &Sent {
        &self.0
    }
}

impl DerefMut for Turn<'_> {
    fn deref_mut(&mut self) -> &mut Sent {
        &mut self.0
    }
}

impl Sent {
    pub fn delivered(&self) -> Vec<(u64, Window)> {
        self.delivered.clone()
    }

    pub(super) fn note_delivered(&mut self, ended_below: u64, windows: Vec<Window>) {
        self.delivered.extend(windows.into_iter().map(|window| (ended_below, window)));
        self.delivered.truncate(MOST_DELIVERED);
    }

    pub fn raise_xmin_floor(&mut self, floor: u64) {
        self.xmin_floor = Some(floor);
        self.delivered.retain(|(ended_below, _)| *ended_below > floor);
    }

    /// Forgets the rows that were sent before `time`, unless xmin may still meet them.
    pub fn forget_before(&mut self, time: SourceTime) {
        self.rows.forget_before(time, self.xmin_floor);
    }
}

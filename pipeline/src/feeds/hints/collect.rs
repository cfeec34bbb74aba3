//! Gathers a table's hints for a round, which reads their keys in one snapshot.
//!
//! The snapshot sees every commit whose hints had passed the gate before it was taken. It may also see later ones, whose
//! hints have all come once a mark has followed it. Nothing tells which of those it sees, so they are read in this round
//! and again in the next.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::inbox::{Reached, Taken};
use super::subscription::Subscription;
use crate::delivery::SIMPLE_KEYS_AT_ONCE;
use crate::error::Result;
use crate::feeds::key_file::{KeyFile, KeySpool};
use crate::ports::{Hint, LogPosition};

/// A log that is lost sends no mark, and wakes nobody.
const RECHECK_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Collected {
    pub keys: KeySpool,
    /// Why any row may have changed, if so.
    pub doubt: Option<&'static str>,
}

impl Collected {
    pub fn new(file: &Arc<KeyFile>) -> Self {
        Self { keys: KeySpool::new(file), doubt: None }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.doubt.is_none()
    }

    /// Leaves `later` empty.
    pub fn append(&mut self, later: &mut Self) -> Result<()> {
        self.doubt = self.doubt.or(later.doubt.take());
        self.keys.append(later.keys.take())
    }

    pub fn clear(&mut self) {
        self.doubt = None;
        drop(self.keys.take());
    }
}

impl Subscription<'_> {
    /// Takes the hints that have come. Gives the position that holds once they are delivered.
    pub fn collect(&self, into: &mut Collected) -> Result<Arc<LogPosition>> {
        Ok(self.drain(into)?.position)
    }

    /// Takes at least the hints of every commit that was visible at `instant`. A mark must have been requested since.
    ///
    /// The source can show a commit a moment before it says so. So the hints that are still at the gate are copied to
    /// `held`. They come again when they pass it.
    pub async fn collect_until(&self, instant: Instant, into: &mut Collected, held: &mut Collected) -> Result<()> {
        while self.drain(into)?.mark.is_none_or(|mark| mark.begun < instant) {
            timeout(RECHECK_EVERY, self.arrivals.notified()).await.ok();
        }
        if let Some(session) = &self.reader.inboxes.lock().session {
            for (_, hint) in session.held.iter().filter(|(table, _)| *table == self.table) {
                match hint {
                    Hint::Key(key) => held.keys.push(key)?,
                    Hint::Doubt(reason) => held.doubt = Some(reason),
                }
            }
        }
        // A later mark may have let some of them pass meanwhile.
        self.drain(into).map(drop)
    }

    /// Returns when a hint or a mark may have come.
    pub async fn until_news(&self) {
        self.arrivals.notified().await;
    }

    fn drain(&self, into: &mut Collected) -> Result<Reached> {
        loop {
            let Taken { keys, doubt, reached, is_all } = self.take(SIMPLE_KEYS_AT_ONCE)?;
            keys.iter().try_for_each(|key| into.keys.push(key))?;
            into.doubt = into.doubt.or(doubt);
            if is_all {
                return Ok(reached);
            }
        }
    }
}

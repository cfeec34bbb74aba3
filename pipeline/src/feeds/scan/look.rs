//! One look at a table: its pace, and the keys that it has seen come and go.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::Key;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::delivery::{Pace, Table};
use crate::error::Result;

/// With more, a sweep or a comparison is quicker than looking each one up.
const MOST_MOVED_KEYS: usize = 50_000;

/// The size of a look's next statement, after one of `size` that `took` so long.
pub(super) fn next_size(size: u32, most: u32, took: Duration) -> u32 {
    const STATEMENT_TIME: Duration = Duration::from_millis(500);
    if took > STATEMENT_TIME { size.div_ceil(2) } else { most.min(size * 2) }
}

pub(crate) struct Look<'a> {
    pub(super) table: &'a Arc<Table>,
    pub pace: Pace<'a>,
    /// How many it has gone over.
    pub rows: u64,
    hurry: &'a Hurry,
    /// Keys that have left their segment.
    pub gone: HashSet<Key>,
    /// Keys that are new in their segment, or whose row has another hash.
    pub changed: HashSet<Key>,
    pub has_overflowed: bool,
    /// Why the manifest could not be kept.
    pub failure: Option<io::Error>,
}

/// Lets another process's request to catch up have a look made at once, and without rests.
#[derive(Default)]
pub(crate) struct Hurry(watch::Sender<Looks>);

#[derive(Default)]
struct Looks {
    wanted: Option<Instant>,
    /// When the last complete look began.
    made: Option<Instant>,
}

impl Hurry {
    /// Returns once a look that began at `asked` or later has ended.
    pub async fn look_since(&self, asked: Instant) {
        self.0.send_modify(|looks| looks.wanted = Some(asked));
        self.0.subscribe().wait_for(|looks| looks.made >= Some(asked)).await.ok();
    }

    pub fn note_look(&self, began: Instant) {
        self.0.send_modify(|looks| looks.made = Some(began));
    }

    /// `None` if a look is wanted before `wait` ends.
    pub async fn unless_wanted<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let (mut looks, made) = (self.0.subscribe(), self.0.borrow().made);
        let until_wanted = async { drop(looks.wait_for(|looks| looks.wanted > made).await) };
        tokio::select! { biased; done = wait => Some(done), () = until_wanted => None }
    }
}

impl<'a> Look<'a> {
    pub fn new(table: &'a Arc<Table>, pace: Pace<'a>, hurry: &'a Hurry) -> Self {
        Self {
            table,
            pace,
            rows: 0,
            hurry,
            gone: HashSet::new(),
            changed: HashSet::new(),
            has_overflowed: false,
            failure: None,
        }
    }

    /// Asks the source a question that goes over many rows, and pays for it.
    pub async fn ask<T, F: Future<Output = Result<T>>>(
        &mut self,
        question: impl FnMut() -> F,
    ) -> Result<(T, Duration)> {
        let table = self.table;
        let (answer, took) = table.ask_timed(question).await?;
        // The rows stay in the source, so the limits on rows and bytes do not count them. Backing off does apply.
        table.retry.unless_stopped(table.load.throttle.pay(1, 0, took)).await?;
        self.rest(took).await.map(|()| (answer, took))
    }

    pub(super) async fn rest(&mut self, busy: Duration) -> Result<()> {
        self.table.retry.unless_stopped(self.hurry.unless_wanted(self.pace.rest(busy))).await.map(drop)
    }

    /// Takes the entries of `new` out of `old`, and notes those that are not the same there. Gives their number.
    pub(super) fn note_changed(&mut self, old: &mut HashMap<Key, u64>, new: &[(Key, u64)]) -> usize {
        let changed: Vec<_> = new.iter().filter(|(key, hash)| old.remove(key) != Some(*hash)).collect();
        // xmin brings those by itself, but for a row that has come to meet a condition without being written.
        if (!self.table.tracking.by_xmin || self.table.spec.has_conditions()) && self.has_room_for(changed.len()) {
            self.changed.extend(changed.iter().map(|(key, _)| key.detached()));
        }
        changed.len()
    }

    pub(super) fn note_gone(&mut self, gone: HashMap<Key, u64>) {
        if self.has_room_for(gone.len()) {
            self.gone.extend(gone.into_keys());
        }
    }

    fn has_room_for(&mut self, keys: usize) -> bool {
        self.has_overflowed |= self.gone.len() + self.changed.len() + keys > MOST_MOVED_KEYS;
        !self.has_overflowed
    }

    /// `None` after a failure of the key file, with which the look goes on as far as it can.
    pub(super) fn unless_failed<T>(&mut self, outcome: io::Result<T>) -> Option<T> {
        outcome.map_err(|error| self.failure = Some(error)).ok()
    }
}

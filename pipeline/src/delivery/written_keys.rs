//! The keys that this process has written to a table since the last look at it.
//!
//! A row that comes and goes between two looks leaves the source as it was, and yet capture may have copied it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rowtide_schemas::{Key, Record};
use tokio::sync::Notify;

/// For all tables together: about 15 MB.
const MOST_KEYS: usize = 150_000;

pub(crate) struct WrittenKeys {
    noted: Mutex<Noted>,
    of_all_tables: Arc<AtomicUsize>,
    news: Notify,
}

#[derive(Default)]
struct Noted {
    is_wanted: bool,
    keys: HashSet<Key>,
    has_overflowed: bool,
    /// How many of the keys that were taken are still in memory.
    held: usize,
}

impl WrittenKeys {
    pub(super) fn new(of_all_tables: Arc<AtomicUsize>) -> Self {
        Self { noted: Mutex::default(), of_all_tables, news: Notify::new() }
    }

    /// Nothing is noted until it is wanted.
    pub fn set_wanted(&self, is_wanted: bool) {
        self.noted.lock().is_wanted = is_wanted;
        self.take();
        self.hold(0);
    }

    pub(super) fn note(&self, records: &[Record]) {
        let noted = &mut *self.noted.lock();
        let mut rows = records.iter().filter(|record| record.row.is_some()).peekable();
        if !noted.is_wanted || noted.has_overflowed || rows.peek().is_none() {
            return;
        }
        let before = noted.keys.len();
        noted.keys.extend(rows.map(|record| record.key.detached()));
        if self.of_all_tables.fetch_add(noted.keys.len() - before, Ordering::Relaxed) > MOST_KEYS {
            self.of_all_tables.fetch_sub(std::mem::take(&mut noted.keys).len(), Ordering::Relaxed);
            noted.has_overflowed = true;
        }
        self.news.notify_one();
    }

    /// `None` if they were too many to remember.
    pub fn take(&self) -> Option<HashSet<Key>> {
        let noted = &mut *self.noted.lock();
        let keys = std::mem::take(&mut noted.keys);
        self.of_all_tables.fetch_sub(keys.len(), Ordering::Relaxed);
        (!std::mem::take(&mut noted.has_overflowed)).then_some(keys)
    }

    /// Counts so many taken keys against the limit, in place of those before. False if there is no room for them.
    pub fn hold(&self, keys: usize) -> bool {
        let held = &mut self.noted.lock().held;
        let of_others = self.of_all_tables.fetch_sub(*held, Ordering::Relaxed) - *held;
        *held = if of_others + keys <= MOST_KEYS { keys } else { 0 };
        self.of_all_tables.fetch_add(*held, Ordering::Relaxed);
        *held == keys
    }

    pub async fn until_any(&self) {
        let is_empty = |noted: &Noted| noted.keys.is_empty() && !noted.has_overflowed;
        while is_empty(&self.noted.lock()) {
            self.news.notified().await;
        }
    }
}

impl Drop for WrittenKeys {
    fn drop(&mut self) {
        self.set_wanted(false);
    }
}

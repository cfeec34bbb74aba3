//! What capture sent last for each key, so that rows met again in the overlap are not written again.
//!
//! Forgetting is always safe. Remembering is safe when the row names the transaction that wrote it:
//! an equal fingerprint then means that the row has not changed since it was sent, so whatever
//! another reader sent meanwhile was that same state, or is outranked. A row that names no writer
//! may have changed and changed back, with another reader sending the state between. So what was
//! sent of it counts only if it outranks every version that other readers have announced.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};

use rowtide_schemas::SourceTime;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::ports::{Content, Found};

/// For all tables together: about 25 MB.
const MOST_ENTRIES: usize = 400_000;
static ENTRIES: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub(crate) struct SentRowCache {
    /// By the key's hash.
    sent: HashMap<u64, SentRow>,
    pruned_below: Option<SourceTime>,
}

struct SentRow {
    fingerprint: u64,
    /// The end of the pass that sent it.
    at: SourceTime,
    xmin: u32,
}

impl SentRowCache {
    /// Drops the rows that were sent before, and remembers the others as sent by the pass to `time`.
    /// `others_until` is the highest version that other readers may have used, as known after `rows` were read.
    pub fn retain_unsent(&mut self, rows: &mut Vec<Found>, time: SourceTime, others_until: Option<SourceTime>) {
        let before = self.sent.len();
        let room = MOST_ENTRIES.saturating_sub(ENTRIES.load(Ordering::Relaxed));
        rows.retain(|found| {
            let key = xxh3_64(found.key.packed());
            let counts = |sent_at| {
                let is_whole = !matches!(found.content, Content::Large(_));
                found.writer.is_some() || is_whole && others_until.is_some_and(|until| sent_at > until)
            };
            if !counts(time) {
                self.sent.remove(&key);
                return true;
            }
            let mut hasher = Xxh3Default::new();
            found.hash(&mut hasher);
            let fingerprint = hasher.finish();
            match self.sent.get(&key) {
                Some(sent) if sent.fingerprint == fingerprint && counts(sent.at) => return false,
                None if self.sent.len() >= before + room => {}
                _ => drop(
                    self.sent.insert(key, SentRow { fingerprint, at: time, xmin: found.writer.unwrap_or(0) as u32 }),
                ),
            }
            true
        });
        self.account_from(before);
    }

    /// Forgets rows sent by passes that ended before `time`, when that is worth a walk over the map.
    /// Rows with an xid from `xmin_floor` on stay while there is room, as the overlap needs that more.
    pub fn forget_before(&mut self, time: SourceTime, xmin_floor: Option<u64>) {
        const PRUNE_EVERY: std::time::Duration = std::time::Duration::from_secs(1);
        if self.pruned_below.is_some_and(|pruned| time.since(pruned) < PRUNE_EVERY) {
            return;
        }
        let before = self.sent.len();
        let floor = xmin_floor.filter(|_| ENTRIES.load(Ordering::Relaxed) < MOST_ENTRIES * 3 / 4);
        let is_ahead = |xmin: u32| floor.is_some_and(|floor| xmin.wrapping_sub(floor as u32).cast_signed() >= 0);
        self.sent.retain(|_, sent| sent.at >= time || is_ahead(sent.xmin));
        self.sent.shrink_to(2 * self.sent.len());
        self.pruned_below = Some(time);
        self.account_from(before);
    }

    fn account_from(&self, before: usize) {
        ENTRIES.fetch_add(self.sent.len(), Ordering::Relaxed);
        ENTRIES.fetch_sub(before, Ordering::Relaxed);
    }
}

impl Drop for SentRowCache {
    fn drop(&mut self) {
        ENTRIES.fetch_sub(self.sent.len(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use rowtide_schemas::{Key, Row};

    use super::*;

    fn is_sent(recent: &mut SentRowCache, writer: Option<u64>, time: i64, others_until: Option<i64>) -> bool {
        let mut rows = vec![Found { key: Key::new(&["1"]), content: Content::Row(Row::from_cells([None])), writer }];
        recent.retain_unsent(&mut rows, SourceTime(time), others_until.map(SourceTime));
        !rows.is_empty()
    }

    #[test]
    fn a_row_is_sent_again_only_when_it_was_written_again_or_forgotten() {
        let mut recent = SentRowCache::default();
        assert!(is_sent(&mut recent, Some(1), 5, None));
        assert!(!is_sent(&mut recent, Some(1), 5, None));
        assert!(is_sent(&mut recent, Some(2), 5, None));
        recent.forget_before(SourceTime(6), None);
        assert!(is_sent(&mut recent, Some(2), 7, None));
    }

    #[test]
    fn a_row_is_remembered_until_xmin_has_passed_it_also_across_a_wraparound() {
        let is_sent_again = |floor| {
            let mut recent = SentRowCache::default();
            is_sent(&mut recent, Some(5), 1, None);
            recent.forget_before(SourceTime(2), Some(floor));
            is_sent(&mut recent, Some(5), 3, None)
        };
        assert_eq!([(1 << 32) - 9, (1 << 32) + 5, (1 << 32) + 6].map(is_sent_again), [false, false, true]);
    }

    #[test]
    fn a_row_without_a_writer_is_sent_until_it_outranks_other_readers() {
        let mut recent = SentRowCache::default();
        assert!(is_sent(&mut recent, None, 10, Some(0)));
        assert!(!is_sent(&mut recent, None, 20, Some(0)));
        assert!(is_sent(&mut recent, None, 30, Some(25)), "another reader came between");
        assert!(!is_sent(&mut recent, None, 40, Some(25)));
        assert!(is_sent(&mut recent, None, 50, Some(99)));
        assert!(is_sent(&mut recent, None, 60, Some(99)), "another reader may still be at work");
        assert!(is_sent(&mut recent, None, 100, None));
        assert!(is_sent(&mut recent, None, 110, None), "other readers do not announce themselves");
    }
}

//! What capture sent last for each key, so that rows met again in the overlap are not written again.
//!
//! Forgetting is always safe. Remembering is safe when the row names the transaction that wrote it:
//! an equal fingerprint then means that the row has not changed since it was sent, so whatever
//! another reader sent meanwhile was that same state, or is outranked. A row that names no writer
//! may have changed and changed back, so it is remembered only while nobody else writes to the table.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};

use rowtide_schemas::SourceTime;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::{Content, Found};

/// For all tables together: about 20 MB.
const MOST_ENTRIES: usize = 400_000;
static ENTRIES: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub(super) struct Recent {
    /// By the key's hash: the row's fingerprint, and the end of the pass that sent it.
    sent: HashMap<u64, (u64, SourceTime)>,
    pruned_below: Option<SourceTime>,
}

impl Recent {
    /// Drops the rows that were sent before, and remembers the others as sent by the pass to `time`.
    pub fn retain_unsent(&mut self, rows: &mut Vec<Found>, time: SourceTime, sole_writer: bool) {
        let before = self.sent.len();
        let room = MOST_ENTRIES.saturating_sub(ENTRIES.load(Ordering::Relaxed));
        rows.retain(|found| {
            let key = xxh3_64(found.key.packed());
            if found.writer.is_none() && (!sole_writer || matches!(found.content, Content::Large(_))) {
                self.sent.remove(&key);
                return true;
            }
            let mut hasher = Xxh3Default::new();
            found.hash(&mut hasher);
            let fingerprint = hasher.finish();
            match self.sent.get(&key) {
                Some((sent, _)) if *sent == fingerprint => return false,
                None if self.sent.len() >= before + room => {}
                _ => drop(self.sent.insert(key, (fingerprint, time))),
            }
            true
        });
        self.account_from(before);
    }

    /// Forgets rows sent by passes that ended before `time`, when that is worth a walk over the map.
    pub fn forget_before(&mut self, time: SourceTime) {
        const PRUNE_EVERY: std::time::Duration = std::time::Duration::from_secs(1);
        if self.pruned_below.is_some_and(|pruned| time.since(pruned) < PRUNE_EVERY) {
            return;
        }
        let before = self.sent.len();
        self.sent.retain(|_, (_, sent_at)| *sent_at >= time);
        self.sent.shrink_to(2 * self.sent.len());
        self.pruned_below = Some(time);
        self.account_from(before);
    }

    fn account_from(&self, before: usize) {
        ENTRIES.fetch_add(self.sent.len(), Ordering::Relaxed);
        ENTRIES.fetch_sub(before, Ordering::Relaxed);
    }
}

impl Drop for Recent {
    fn drop(&mut self) {
        ENTRIES.fetch_sub(self.sent.len(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use rowtide_schemas::{Key, Row};

    use super::*;

    fn is_sent(recent: &mut Recent, writer: Option<u64>, sole_writer: bool) -> bool {
        let mut rows = vec![Found { key: Key::new(&["1"]), content: Content::Row(Row::from_cells([None])), writer }];
        recent.retain_unsent(&mut rows, SourceTime(5), sole_writer);
        !rows.is_empty()
    }

    #[test]
    fn a_row_is_sent_again_only_when_it_was_written_again_or_forgotten() {
        let mut recent = Recent::default();
        assert!(is_sent(&mut recent, Some(1), false));
        assert!(!is_sent(&mut recent, Some(1), false));
        assert!(is_sent(&mut recent, Some(2), false));
        recent.forget_before(SourceTime(6));
        assert!(is_sent(&mut recent, Some(2), false));
    }

    #[test]
    fn a_row_without_a_writer_is_not_trusted_while_others_write() {
        let mut recent = Recent::default();
        assert!(is_sent(&mut recent, None, true));
        assert!(!is_sent(&mut recent, None, true));
        assert!(is_sent(&mut recent, None, false));
        assert!(is_sent(&mut recent, None, true));
    }
}

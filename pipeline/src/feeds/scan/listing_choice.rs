//! Whether to ask for digests and list the segments that have moved, or to list all segments without asking.
//!
//! A digest costs the server about as much as a listing, and saves only the transfer. So the choice goes by the times
//! that both have taken: next to the server a few moved segments are enough, and over a slow link most must move.

use std::time::Duration;

/// With fewer moved segments than this, digests are kept for the bytes that they save.
const LEAST_MOVED_SHARE: f64 = 1.0 / 64.0;
/// Fewer segments say too little about the next ones.
const LEAST_SEGMENTS: usize = 4;

#[derive(Default)]
pub(super) struct ListingChoice {
    pub digests: Cost,
    pub listings: Cost,
    /// A running mean.
    moved_share: f64,
}

#[derive(Default)]
pub(super) struct Cost {
    time: Duration,
    rows: u64,
}

impl Cost {
    pub fn add(&mut self, time: Duration, rows: u64) {
        self.time += time;
        self.rows += rows;
    }

    fn per_row(&self) -> f64 {
        self.time.as_secs_f64().max(f64::MIN_POSITIVE) / self.rows.max(1) as f64
    }
}

impl ListingChoice {
    /// `moved` may count keys, which can outnumber the segments.
    pub fn note_moved(&mut self, moved: usize, segments: usize) {
        let share = if segments < LEAST_SEGMENTS { 0.0 } else { moved.min(segments) as f64 / segments as f64 };
        self.moved_share = (self.moved_share * 3.0 + share) / 4.0;
    }

    pub fn lists_all(&self) -> bool {
        let saved_by_digests = 1.0 - self.digests.per_row() / self.listings.per_row();
        self.moved_share > saved_by_digests.max(LEAST_MOVED_SHARE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After groups of 32 segments with so many `moved`, where a listing takes `times` as long as a digest.
    fn lists_all(times: u32, moved: &[usize]) -> bool {
        let mut choice = ListingChoice::default();
        choice.digests.add(Duration::from_secs(1), 1_000);
        choice.listings.add(Duration::from_secs(1) * times, 1_000);
        moved.iter().for_each(|moved| choice.note_moved(*moved, 32));
        choice.lists_all()
    }

    #[test]
    fn a_lone_change_keeps_to_digests() {
        assert!(!lists_all(1, &[0, 1]));
    }

    #[test]
    fn a_slow_link_needs_more_moved_segments() {
        assert!(lists_all(1, &[3; 8]));
        assert!(!lists_all(4, &[3; 8]));
        assert!(lists_all(4, &[50; 8]));
    }

    #[test]
    fn digests_come_back_once_the_table_is_quiet() {
        assert!(!lists_all(1, &[&[50; 8][..], &[0; 16]].concat()));
    }
}

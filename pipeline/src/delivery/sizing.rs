//! How many rows a table's next batch should have: what fills a page, and can be read and written in time.

use std::time::Duration;

use parking_lot::Mutex;

use super::lanes::PAGE_BYTES;
use super::load_control::LoadControl;
use crate::stopwatch::Activity;

const FIRST_ROWS: usize = 1_000;
/// Smaller batches would only add round trips.
pub(super) const LEAST_ROWS: usize = 50;
/// A batch that takes this many times the target is a sign of strain.
const SLOW: u32 = 3;

pub(crate) struct Sizing(Mutex<Learnt>);

struct Learnt {
    /// Going by the last page.
    row_bytes: usize,
    /// For reading, and for writing.
    rows_in_time: [usize; 2],
    last_write: Duration,
}

impl Default for Sizing {
    fn default() -> Self {
        Self(Mutex::new(Learnt {
            row_bytes: PAGE_BYTES / FIRST_ROWS,
            rows_in_time: [usize::MAX; 2],
            last_write: Duration::ZERO,
        }))
    }
}

impl Sizing {
    /// Before any backing off.
    pub fn rows(&self, load: &LoadControl) -> usize {
        self.rows_within(load, usize::MAX)
    }

    /// The same, in no more than `most_bytes`.
    pub fn rows_within(&self, load: &LoadControl, most_bytes: usize) -> usize {
        let Learnt { row_bytes, rows_in_time: [read, written], .. } = *self.0.lock();
        // Short of a page, so that rows a little longer than the last still fit.
        let bytes = (PAGE_BYTES * 5 / 8).min(most_bytes).min(load.throttle.burst_bytes());
        (bytes / row_bytes).min(read).min(written).min(load.batch_rows).min(load.throttle.burst()).max(1)
    }

    pub fn learn_bytes(&self, rows: usize, bytes: usize) {
        if rows > 0 {
            self.0.lock().row_bytes = bytes.div_ceil(rows).max(1);
        }
    }

    /// `activity` is reading or writing.
    pub fn learn_time(&self, load: &LoadControl, activity: Activity, rows: usize, took: Duration) {
        let mut learnt = self.0.lock();
        let target = load.batch_time;
        let is_write = activity == Activity::Writing;
        let limit = &mut learnt.rows_in_time[usize::from(is_write)];
        // A target that wants few writes would only be slowed further by smaller ones.
        if !is_write || !load.gathers {
            *limit = steered(*limit, rows, took, target);
        }
        if is_write {
            learnt.last_write = took;
        }
        // A small batch that is slow has waited for something, such as a lock, which backing off would not change.
        if took > target * SLOW && rows >= LEAST_ROWS {
            let server = if is_write { "target" } else { "source" };
            load.throttle.strain(format!("slow batches ({:.1} s) on the {server}", took.as_secs_f64()));
        }
    }

    pub fn last_write(&self) -> Duration {
        self.0.lock().last_write
    }
}

/// The most rows for the next batch, after one of `rows` took `took`. It grows only from batches that were full.
fn steered(limit: usize, rows: usize, took: Duration, target: Duration) -> usize {
    match (rows as f64 * target.div_duration_f64(took)) as usize {
        // A small batch is slow for another reason than its size.
        in_time if took > target && rows > LEAST_ROWS => in_time.max(rows / 4).clamp(LEAST_ROWS, limit.max(LEAST_ROWS)),
        in_time if rows.saturating_mul(2) >= limit => in_time.clamp(limit, limit.saturating_mul(2)),
        _ => limit,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_settle_at_the_target_duration() {
        let (target, per_row) = (Duration::from_secs(1), Duration::from_millis(1));
        for start in [50, 10_000] {
            let limit = (0..8).fold(start, |rows, _| steered(rows, rows, per_row * rows as u32, target));
            assert!((990..=1_000).contains(&limit), "{limit}");
        }
        assert_eq!(steered(5_000, 3, Duration::from_secs(9), target), 5_000);
    }
}

//! Checking a comparison against plain counts.
//!
//! The comparison pages by key as the copy does, so a key that the servers order or spell in an unforeseen way would
//! hide the same rows from both. A count uses no key. While rows are written no two counts agree exactly, so a gap is
//! held against a comparison only if it is larger than all that was seen to move meanwhile.

use std::collections::HashSet;

use rowtide_schemas::Key;

use super::verify::History;
use crate::delivery::Table;
use crate::error::{Error, Result};

const SUSPECTS_REMEMBERED: usize = 20_000;

/// Each side's rows, the source's first. `None` where a side cannot count.
pub(super) struct RowCounts {
    rows: [Option<u64>; 2],
    /// The rows that a running `sync` has delivered.
    delivered: u64,
}

/// What a comparison that found no difference has met.
pub(super) struct Walked {
    pub rows: [u64; 2],
    /// Rows that only the target has, as deletes are off.
    pub kept: u64,
    /// Rows that differed when they were met, and are taken to have moved since.
    pub moved: u64,
}

/// The rows that differed when a walk met them. If none differs at a second look, they have either moved, or cannot be
/// found by their keys. Those of the second kind differ again in the next walk.
#[derive(Default)]
pub(super) struct Suspected {
    rows: u64,
    first: HashSet<String>,
}

impl Suspected {
    pub fn add(&mut self, key: &Key) {
        self.rows += 1;
        if self.first.len() < SUSPECTS_REMEMBERED {
            self.first.insert(key.id());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn count_not_in(&self, earlier: &Self) -> u64 {
        self.rows - self.first.intersection(&earlier.first).count() as u64
    }
}

impl RowCounts {
    pub async fn take(table: &Table, history: History) -> Result<Self> {
        let source = table.rows()?;
        let both = || async { tokio::try_join!(source.count(&table.spec), table.target.count()) };
        let (source, target) = table.ask(both).await?;
        let stored =
            if history == History::Synced { table.retry.run(|| table.store.table(table.name())).await? } else { None };
        let delivered = stored.map_or(0, |stored| stored.state.tally.written + stored.state.tally.deleted);
        Ok(Self { rows: [source, target], delivered })
    }

    /// The failure, if the counts from before and after the walk cannot be explained by it.
    pub async fn refute(&self, table: &Table, history: History, walked: &Walked) -> Result<Option<Error>> {
        if self.gap(self, walked).is_none() {
            return Ok(None);
        }
        let gap = self.gap(&Self::take(table, history).await?, walked);
        let next_step = "Some keys are repeated, or are ordered or spelt in a way that hides rows. Name other columns \
            in `key`, and please report this";
        Ok(gap.map(|gap| Error::needs_person(gap, next_step)))
    }

    fn gap(&self, after: &Self, walked: &Walked) -> Option<String> {
        let counts = [0, 1].map(|side| self.rows[side].zip(after.rows[side]));
        let grown: u64 = counts.iter().flatten().map(|(before, after)| before.abs_diff(*after)).sum();
        let moved = grown + self.delivered.abs_diff(after.delivered) + walked.moved;
        for (side, (counted, met)) in ["source", "target"].into_iter().zip(counts.into_iter().zip(walked.rows)) {
            if let Some((_, rows)) = counted.filter(|(_, rows)| rows.abs_diff(met) > moved) {
                return Some(format!("a plain count finds {rows} rows in the {side}, but the comparison met {met}"));
            }
        }
        let [(_, source), (_, target)] = [counts[0]?, counts[1]?];
        ((source + walked.kept).abs_diff(target) > moved).then(|| {
            format!("a plain count finds {source} rows in the source and {target} in the target, but no row differs")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(source: u64, target: u64, delivered: u64) -> RowCounts {
        RowCounts { rows: [Some(source), Some(target)], delivered }
    }

    fn has_gap(before: &RowCounts, after: &RowCounts, rows: [u64; 2], kept: u64) -> bool {
        before.gap(after, &Walked { rows, kept, moved: 0 }).is_some()
    }

    #[test]
    fn in_a_still_table_one_row_is_a_gap() {
        let (even, uneven) = (counted(5, 5, 0), counted(5, 6, 0));
        assert!(!has_gap(&even, &even, [5, 5], 0));
        assert!(has_gap(&even, &even, [4, 5], 0) && has_gap(&even, &even, [5, 4], 0));
        assert!(has_gap(&uneven, &uneven, [5, 6], 0) && !has_gap(&uneven, &uneven, [5, 6], 1));
    }

    #[test]
    fn in_a_busy_table_only_more_than_has_moved_is_a_gap() {
        let (before, after) = (counted(1_000, 1_000, 0), counted(1_010, 1_008, 8));
        assert!(!has_gap(&before, &after, [1_003, 1_003], 0));
        assert!(has_gap(&before, &after, [900, 900], 0));
    }
}

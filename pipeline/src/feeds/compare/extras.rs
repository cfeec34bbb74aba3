//! Removing the rows that only the target has, unless they are most of a large table.
//!
//! A walk takes time and may have been resumed, so a source that was truncated on the way shows in
//! only a part of it. More than a few rows therefore go only once a fresh count has approved them.

use std::sync::Arc;

use rowtide_schemas::Version;

use super::narrow::Comparison;
use super::reconcile::repair;
use super::same_source::require_same_source;
use crate::delivery::{Pace, Table};
use crate::error::{Error, Result};
use crate::ports::{Difference, Mismatch, Scope};
use crate::state::{Position, TableState, Urgency};

/// Tables with fewer rows may be emptied without asking, if the source is known to be the same.
pub(crate) const LARGE_TABLE_ROWS: u64 = 1_000;
/// One row in this many may go without a fresh count.
const FEW: u64 = 100;
/// More extra rows than this are counted, and then found again to be removed.
const MOST_HELD: usize = 20_000;

/// What becomes of target rows that rowtide did not write and the source does not have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Foreign {
    Keep,
    Remove,
}

impl Foreign {
    /// What becomes of them in a comparison that nobody asked for.
    pub fn in_table(table: &Table) -> Self {
        if table.target.is_overwritten() { Self::Remove } else { Self::Keep }
    }
}

pub(super) struct Extras<'a> {
    table: &'a Arc<Table>,
    foreign: Foreign,
    held: Vec<Difference>,
    /// How many more rows may go before the next count.
    approved: u64,
    /// In a keyless table an update brings one row and takes another away. So many extra rows are no loss.
    replaced: u64,
}

/// Whether `gone` of a table's `rows` may be removed without a sweep, which has the say on mass deletes.
pub(crate) async fn is_safe_to_remove(table: &Table, gone: u64, rows: u64) -> Result<bool> {
    if table.spec.rules.allow_mass_delete || gone <= rows / FEW {
        return Ok(true);
    }
    if gone * 2 > rows {
        return Ok(false);
    }
    let source = table.rows()?;
    Ok(table.ask(|| source.count(&table.spec)).await?.is_some_and(|left| left * 2 >= rows))
}

impl<'a> Extras<'a> {
    pub fn new(table: &'a Arc<Table>, foreign: Foreign) -> Self {
        Self { table, foreign, held: Vec::new(), approved: 0, replaced: 0 }
    }

    pub fn may_remove(&self, found: &Difference) -> bool {
        found.mismatch == Mismatch::Extra
            && self.table.spec.removes_extra_rows()
            && (self.foreign == Foreign::Remove || found.seen != Version::FOREIGN)
    }

    pub fn hold(&mut self, extra: Difference) {
        if self.held.len() < MOST_HELD {
            self.held.push(extra);
        }
    }

    pub fn note_missing(&mut self, rows: usize) {
        if self.table.spec.is_keyless() {
            self.replaced += rows as u64;
        }
    }

    /// The rows that the target would lose, and how many it had.
    fn loss(&self, counts: &Position) -> (u64, u64) {
        (counts.extra_rows.saturating_sub(self.replaced), counts.target_rows.saturating_sub(self.replaced))
    }

    /// Removes the rows that a finished walk has counted.
    pub async fn remove(mut self, counts: &Position, pace: &mut Pace<'_>) -> Result<()> {
        self.approved = self.slack(counts)?;
        let (lost_rows, target_rows) = self.loss(counts);
        if lost_rows * 2 > target_rows && !self.table.spec.rules.allow_mass_delete {
            require_same_source(self.table).await?;
        }
        let held = std::mem::take(&mut self.held);
        self.remove_some(&held, pace).await?;
        if (held.len() as u64) < counts.extra_rows {
            let mut walk = self.walk();
            while let Some(extras) = self.step(&mut walk, pace).await? {
                self.remove_some(&extras, pace).await?;
            }
        }
        Ok(())
    }

    async fn remove_some(&mut self, extras: &[Difference], pace: &mut Pace<'_>) -> Result<()> {
        if extras.len() as u64 > self.approved {
            let mut count = self.walk();
            while self.step(&mut count, pace).await?.is_some() {}
            self.approved = self.slack(&count.position)?.saturating_add(count.position.extra_rows);
        }
        self.approved = self.approved.saturating_sub(extras.len() as u64);
        repair(self.table, extras).await
    }

    fn walk(&self) -> Comparison<'a> {
        // Digests of keys leave foreign rows out.
        Comparison::new(self.table, if self.foreign == Foreign::Remove { Scope::Rows } else { Scope::Keys })
    }

    async fn step(&self, walk: &mut Comparison<'_>, pace: &mut Pace<'_>) -> Result<Option<Vec<Difference>>> {
        let Some((mut found, busy)) = walk.next().await? else { return Ok(None) };
        found.retain(|found| self.may_remove(found));
        walk.position.extra_rows += found.len() as u64;
        self.table.retry.unless_stopped(pace.rest(busy)).await?;
        Ok(Some(found))
    }

    /// How many rows may go uncounted. Fails if `counts` are those of a mass delete.
    fn slack(&self, counts: &Position) -> Result<u64> {
        let (extra_rows, target_rows) = self.loss(counts);
        if target_rows < LARGE_TABLE_ROWS || self.table.spec.rules.allow_mass_delete {
            return Ok(u64::MAX);
        }
        if extra_rows * 2 <= target_rows {
            return Ok(target_rows / FEW);
        }
        // Resumed with these counts, a comparison would refuse again even after the source has been put right.
        self.table.note(Urgency::Soon, TableState::restart_comparison);
        Err(mass_delete(extra_rows, target_rows))
    }
}

pub(crate) fn mass_delete(extra_rows: u64, target_rows: u64) -> Error {
    Error::needs_person(
        format!("{extra_rows} of the target's {target_rows} rows are not in the source, and were not removed"),
        "Was the source truncated, or is it the wrong one? If the rows should go, run again with --allow-mass-delete",
    )
}

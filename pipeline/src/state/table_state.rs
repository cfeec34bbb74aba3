//! The document that is stored for each table. `transitions` has the ways in which it changes.

use std::ops::{AddAssign, Sub};

use rowtide_schemas::{Key, Offset, SourceTime, Version};
use serde::{Deserialize, Serialize};

use super::binding::Binding;
use super::comparison::Position;
use super::scanning::{LastRound, LogOffset, Methods, Scanning};
use crate::catalog::TableInfo;
use crate::config::SpecColumn;
use crate::waits::Wait;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableState {
    /// `None` until the first backfill starts, and after `backfill --restart`.
    pub binding: Option<Binding>,
    /// The columns when the table was last opened.
    pub columns: Vec<SpecColumn>,
    /// The columns that the source's table then had, copied or not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source_columns: Vec<String>,
    pub offset: Option<Offset>,
    /// Capture's versions rise from here, whatever the clock does.
    pub last_version: Version,
    /// No reader but capture has used a later version. Kept for tables whose rows name no writer.
    pub others_until: Option<SourceTime>,
    pub backfill: Backfill,
    /// The sentinel keys: target keys whose disappearance shows that the table was emptied.
    pub witnesses: Vec<Key>,
    /// `tally.written` when the sentinel keys were chosen.
    pub witnessed_at: u64,

    pub swept_at: Option<SourceTime>,
    /// When the last full comparison began, or the backfill that stands for one.
    pub compared_at: Option<SourceTime>,
    pub comparison_due: bool,
    pub comparison: Option<Position>,
    /// Rows that only the target has and rowtide did not write, by the last comparison.
    pub foreign_rows: u64,
    /// The number of the latest request to catch up that was met.
    pub served: u64,

    pub tally: Tally,
    pub last_commit: Option<SourceTime>,
    pub last_error: Option<String>,
    pub stopped: bool,
}

impl TableState {
    /// The columns that were copied, to be matched with those that `source` has now. If the table was made anew, they
    /// lack their ids, which now belong to other columns and would pass for renames.
    pub fn former_columns(&self, source: &TableInfo) -> Vec<SpecColumn> {
        let mut columns = self.columns.clone();
        if self.binding.as_ref().is_some_and(|binding| binding.source_table != source.id) {
            columns.iter_mut().for_each(|column| column.source.id = None);
        }
        columns
    }

    /// When the last complete look for deleted rows began. `None` during a backfill, or if nothing looks for them.
    pub fn deletes_checked_at(&self) -> Option<SourceTime> {
        self.swept_at.filter(|_| self.is_backfilled() && self.methods().is_none_or(|methods| methods.deletes))
    }

    /// The same for changes that no cursor shows.
    pub fn unstamped_checked_at(&self) -> Option<SourceTime> {
        self.scanned_or_compared_at()
            .filter(|_| self.is_backfilled() && self.methods().is_none_or(|methods| methods.unstamped))
    }

    fn scanned_or_compared_at(&self) -> Option<SourceTime> {
        // A scan does not see what a comparison is owed for.
        self.compared_at.max(self.scanning().filter(|_| !self.has_gap()).and_then(|own| own.scanned_at))
    }

    /// Whether a comparison is due or under way for something that capture may have missed.
    pub(crate) fn has_gap(&self) -> bool {
        self.comparison_due || self.comparison.is_some() && self.scanning().is_none_or(|own| !own.is_routine_comparison)
    }

    /// The time up to which the table's inserts and updates have been captured.
    pub fn current_as_of(&self) -> Option<SourceTime> {
        let offset = self.offset.as_ref().map(|offset| offset.sample().time);
        // A delete log has an offset too, which says nothing of updates.
        offset.filter(|_| self.methods().is_none_or(|methods| methods.cursor)).or_else(|| self.scanned_or_compared_at())
    }

    /// The ways in which its inserts and updates were last found, as `check` calls them. Empty before it is opened.
    pub fn capture(&self) -> Vec<&'static str> {
        let Some(scanning) = self.scanning() else { return Vec::new() };
        let has_cursor = scanning.methods.map_or(self.offset.is_some(), |methods| methods.cursor);
        match (has_cursor, scanning.xmin.is_some()) {
            _ if matches!(self.offset, Some(Offset::Logged { .. })) => vec!["messages"],
            _ if scanning.log.is_some() => vec!["log"],
            (true, true) => vec!["cursor", "xmin"],
            (true, false) => vec!["cursor"],
            (false, true) => vec!["xmin"],
            (false, false) => vec!["compare"],
        }
    }

    /// What its last holder was waiting for.
    pub fn wait(&self) -> Option<&Wait> {
        self.binding.as_ref()?.wait.as_ref()
    }

    /// `None` unless the table is captured from the source's log.
    pub fn log_offset(&self) -> Option<&LogOffset> {
        self.scanning()?.log.as_ref()
    }

    /// The group in whose rounds alone the table changes, if it has been in one.
    pub fn group(&self) -> Option<&str> {
        self.last_round().map(|round| round.group.as_str())
    }

    pub(crate) fn last_round(&self) -> Option<&LastRound> {
        self.scanning()?.round.as_ref()
    }

    pub(crate) fn scanning(&self) -> Option<&Scanning> {
        self.binding.as_ref().map(|binding| &binding.scanning)
    }

    fn methods(&self) -> Option<Methods> {
        self.scanning()?.methods
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backfill {
    #[default]
    Due,
    /// `id` names the stored ranges, which hold about `rows` rows.
    Copying {
        id: i64,
        rows: u64,
    },
    /// The rows are in; indexes are not.
    Finishing,
    Done,
}

/// Rows, by what became of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub read: u64,
    pub written: u64,
    pub stale: u64,
    pub deleted: u64,
    pub rejected: u64,
    pub retried: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.written += other.written;
        self.stale += other.stale;
        self.deleted += other.deleted;
        self.rejected += other.rejected;
        self.retried += other.retried;
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            read: self.read - earlier.read,
            written: self.written - earlier.written,
            stale: self.stale - earlier.stale,
            deleted: self.deleted - earlier.deleted,
            rejected: self.rejected - earlier.rejected,
            retried: self.retried - earlier.retried,
        }
    }
}

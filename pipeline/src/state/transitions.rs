//! The ways in which a table's state changes while the table is open.

use std::time::Duration;

use rowtide_schemas::{Key, SourceTime, Version};

use super::comparison::Position;
use super::scanning::Scanning;
use super::table_state::{Backfill, TableState};
use crate::config::SpecColumn;
use crate::lineage::Incarnation;
use crate::ports::LogPosition;
use crate::waits::Wait;

impl TableState {
    /// For a table whose target was its source's source until now. It is not copied when it is first opened, but compared.
    pub(crate) fn of_way_back(columns: Vec<SpecColumn>) -> Self {
        Self { columns, backfill: Backfill::Done, comparison_due: true, ..Self::default() }
    }

    pub(crate) fn note_wait(&mut self, wait: Option<&Wait>) {
        self.binding.iter_mut().for_each(|binding| binding.wait = wait.cloned());
    }

    /// The table is next opened as if for the first time.
    pub(crate) fn forget_binding(&mut self) {
        self.binding = None;
        self.request_backfill();
        self.mark_running();
    }

    pub(crate) fn is_backfilled(&self) -> bool {
        self.backfill == Backfill::Done
    }

    pub(crate) fn request_backfill(&mut self) {
        self.backfill = Backfill::Due;
    }

    /// Does nothing if the backfill is no longer at `from`, as when the target was found emptied meanwhile.
    pub(crate) fn advance_backfill(&mut self, from: &Backfill, to: Backfill) {
        if self.backfill == *from {
            self.backfill = to;
        }
    }

    /// The version for a page that capture read at `clock`. It rises strictly, also when the clock does not.
    pub(crate) fn next_version(&mut self, clock: SourceTime) -> Version {
        self.last_version = Version::from(clock).max(Version(self.last_version.0 + 1));
        self.last_version
    }

    /// A reader other than capture may write versions up to `until`.
    pub(crate) fn announce_reader(&mut self, until: SourceTime) {
        self.others_until = self.others_until.max(Some(until));
    }

    pub(crate) fn note_commit(&mut self, time: Option<SourceTime>) {
        self.last_commit = self.last_commit.max(time);
    }

    /// `written` is the tally as it was before the keys were read.
    pub(crate) fn set_sentinel_keys(&mut self, keys: Vec<Key>, written: u64) {
        self.witnesses = keys;
        self.witnessed_at = written;
    }

    pub(crate) fn forget_sentinel_keys(&mut self) {
        self.witnesses.clear();
    }

    pub(crate) fn note_sweep(&mut self, began: SourceTime) {
        self.swept_at = Some(began);
    }

    pub(crate) fn edit_scanning(&mut self, change: impl FnOnce(&mut Scanning)) {
        if let Some(binding) = &mut self.binding {
            change(&mut binding.scanning);
        }
    }

    /// Every row that was changed before `began` has been delivered, stamped or not.
    pub(crate) fn note_scan(&mut self, began: SourceTime) {
        self.edit_scanning(|scanning| scanning.scanned_at = Some(began));
    }

    pub(crate) fn advance_in_log(&mut self, position: &LogPosition) {
        self.edit_scanning(|scanning| scanning.log.iter_mut().for_each(|log| log.position.clone_from(position)));
    }

    /// The log's hints are delivered up to `time`. Unless a comparison is owed, that counts as a look for deletes, and
    /// if the log shows all of the table's changes (`is_whole`), as one for unstamped changes too.
    pub(crate) fn note_log_mark(&mut self, time: SourceTime, is_whole: bool) {
        self.edit_scanning(|scanning| scanning.log.iter_mut().for_each(|log| log.as_of = time));
        let is_routine = self.scanning().is_some_and(|scanning| scanning.is_routine_comparison);
        if !self.comparison_due && (self.comparison.is_none() || is_routine) {
            self.note_sweep(time);
            if is_whole {
                self.note_scan(time);
            }
        }
    }

    pub(crate) fn request_comparison(&mut self) {
        self.comparison_due = true;
    }

    /// For a table in a group, whose next round then compares it.
    pub(crate) fn request_repair(&mut self, removes_foreign_rows: bool) {
        self.request_comparison();
        self.edit_scanning(|own| {
            own.round.iter_mut().for_each(|last| last.removes_foreign_rows |= removes_foreign_rows)
        });
    }

    /// Whether a comparison was asked for, or has begun, and has not ended.
    pub(crate) fn owes_comparison(&self) -> bool {
        self.comparison_due || self.comparison.is_some()
    }

    /// `interval` is the time between the regular ones.
    pub(crate) fn is_comparison_due(&self, interval: Option<Duration>, now: SourceTime) -> bool {
        let is_overdue = |interval| self.compared_at.is_none_or(|at| now.since(at) >= interval || now < at);
        self.owes_comparison() || interval.is_some_and(is_overdue)
    }

    /// Gives the position to go on from, and when its comparison began. One that was asked for after the stored one
    /// began takes its `start`, and begins `now`.
    pub(crate) fn begin_comparison(&mut self, start: Position, now: SourceTime) -> (Position, SourceTime) {
        let is_due = std::mem::take(&mut self.comparison_due);
        if is_due || self.comparison.is_none() {
            self.comparison = None;
            self.edit_scanning(|scanning| {
                (scanning.comparing_since, scanning.is_routine_comparison) = (Some(now), !is_due)
            });
        }
        let began = self.scanning().and_then(|scanning| scanning.comparing_since);
        (self.comparison.get_or_insert(start).clone(), began.map_or(now, |began| began.min(now)))
    }

    pub(crate) fn advance_comparison(&mut self, position: &Position) {
        self.comparison = Some(position.clone());
    }

    /// The one that is under way, if any, must begin anew.
    pub(crate) fn restart_comparison(&mut self) {
        self.comparison_due |= self.comparison.take().is_some();
    }

    /// Forgets the position that `begin_comparison` stored.
    pub(crate) fn end_comparison(&mut self) {
        self.edit_scanning(|scanning| (scanning.comparing_since, scanning.is_routine_comparison) = (None, false));
        self.comparison = None;
    }

    /// Every row was compared. That is a sweep too, and parks again the rows that a person had dropped.
    pub(crate) fn note_comparison(&mut self, began: SourceTime, foreign_rows: u64) {
        self.compared_at = Some(began);
        self.foreign_rows = foreign_rows;
        self.swept_at = self.swept_at.max(Some(began));
        self.binding.iter_mut().for_each(|binding| binding.dropped.clear());
    }

    /// Whether the target table may have been restored while this state was not.
    /// Building indexes can make the table anew, so meanwhile only the server's run tells.
    pub(crate) fn target_was_replaced(&self, now: &Incarnation) -> bool {
        let Some(stored) = self.binding.as_ref().and_then(|binding| binding.provenance.as_ref()) else { return false };
        stored.target.run != now.run || stored.target.table != now.table && self.backfill != Backfill::Finishing
    }

    /// Accepts the target table as rowtide's own DDL has left it. That excuses no restart of its server.
    pub(crate) fn accept_target(&mut self, now: &Incarnation) {
        if let Some(provenance) = self.binding.as_mut().and_then(|binding| binding.provenance.as_mut()) {
            now.table.clone_into(&mut provenance.target.table);
        }
    }
}

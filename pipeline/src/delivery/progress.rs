//! What this process has done so far, for whoever displays it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_schemas::TableName;
use tokio::time::Instant;

use crate::state::Tally;
use crate::waits::Wait;

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub tally: Tally,
    /// Rows copied and rows expected, while a backfill is under way.
    pub backfill: Option<(u64, u64)>,
    /// All that was committed before this has been delivered.
    pub caught_up: Option<Instant>,
}

/// Its clones show the same.
#[derive(Clone, Default)]
pub struct ProgressTracker {
    tables: Arc<Mutex<BTreeMap<TableName, Progress>>>,
    /// When each group's open snapshot was taken.
    snapshots: Arc<Mutex<BTreeMap<String, Instant>>>,
    pub(crate) waits: Arc<Mutex<BTreeMap<TableName, Wait>>>,
}

impl ProgressTracker {
    pub fn snapshot(&self) -> BTreeMap<TableName, Progress> {
        self.tables.lock().clone()
    }

    pub fn of(&self, table: &TableName) -> Progress {
        self.tables.lock().get(table).copied().unwrap_or_default()
    }

    /// What holds the table up in this process, if anything does.
    pub fn wait_of(&self, table: &TableName) -> Option<Wait> {
        self.waits.lock().get(table).cloned()
    }

    /// How long the source has held the snapshot of the group's round. Zero while none is open.
    pub fn snapshot_age(&self, group: &str) -> Duration {
        self.snapshots.lock().get(group).map_or(Duration::ZERO, Instant::elapsed)
    }

    /// The snapshot counts as open until what is returned is dropped.
    pub(crate) fn note_snapshot<'a>(&'a self, group: &'a str) -> impl Drop + 'a {
        self.snapshots.lock().insert(group.to_owned(), Instant::now());
        scopeguard::guard((), move |()| {
            self.snapshots.lock().remove(group);
        })
    }

    pub(crate) fn rows_read(&self) -> u64 {
        self.tables.lock().values().map(|progress| progress.tally.read).sum()
    }

    /// Nothing was committed from `since` to `until`, so a table that was caught up then still is.
    pub(crate) fn note_no_commits(&self, since: Instant, until: Instant) {
        for caught_up in self.tables.lock().values_mut().filter_map(|progress| progress.caught_up.as_mut()) {
            if (since..until).contains(caught_up) {
                *caught_up = until;
            }
        }
    }

    pub(crate) fn update<T>(&self, table: &TableName, change: impl FnOnce(&mut Progress) -> T) -> T {
        change(self.tables.lock().entry(table.clone()).or_default())
    }
}

//! The promises, judged from what the models saw and never from what the engine says.
//!
//! Once the source's clock has gone back, only a repair may lower a version, and the two sides must
//! still end equal. Nothing more is promised then.

use std::collections::BTreeMap;
use std::time::Duration;

use rowtide_pipeline::{Backfill, Error, TableState};
use rowtide_schemas::Version;

use crate::scenario::Deleting;
use crate::sink::Held;
use crate::source::Committed;
use crate::world::{Values, World};

/// Far more than any run takes that makes progress.
const MOST_STEPS: u32 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    OffsetPassedUndeliveredChange,
    OffsetWentBack,
    OnceLeftUndeliveredChange,
    VersionWentBack,
    /// What capture wrote was replaced with an older state. Other readers' rows may step back for one poll.
    CapturedStateWentBack,
    NeverEqual,
    EngineFailed,
}

/// What the checks need to remember.
#[derive(Default)]
pub struct Witness {
    /// By a sample's clock: the number of commits before it began, and before it ended.
    pub samples: BTreeMap<i64, (i64, i64)>,
    /// Clock readings that can become versions. Capture's come with the number of commits in its snapshot.
    pub readings: BTreeMap<i64, Option<i64>>,
    /// What each rejected record held, by table, id and version.
    pub rejected: BTreeMap<(usize, u32, Version), Option<Values>>,
    /// The sum of the clock's steps back.
    pub clock_lost: Duration,
    /// By table: the commits before its first offset, which are the backfill's to deliver.
    first_offsets: BTreeMap<usize, i64>,
    processes: u32,
    steps: u32,
}

impl Witness {
    pub fn next_process(&mut self) -> u32 {
        self.processes += 1;
        self.processes
    }
}

impl World {
    pub fn count_step(&mut self) {
        self.witness.steps += 1;
        if self.witness.steps == MOST_STEPS {
            self.fail(Violation::EngineFailed, "it calls the servers without end".into());
        }
    }

    /// A row whose last change is among `commits`, and neither in the target nor parked.
    pub fn undelivered(&self, table: usize, commits: impl Fn(&Committed) -> bool) -> Option<String> {
        let is_delivered = |id: &u32, row: &Committed| {
            let parked = self.store.tables[table].parked.get(id);
            self.target.tables[table].rows.get(id).and_then(|held| held.values) == row.live()
                || parked.is_some_and(|parked| self.witness.rejected[&(table, *id, parked.version)] == row.live())
        };
        let (id, row) =
            self.source.tables[table].rows.iter().find(|(id, row)| commits(row) && !is_delivered(id, row))?;
        Some(format!("row {table}.{id} is {row:?}, and the target has {:?}", self.target.tables[table].rows.get(id)))
    }

    /// As [`undelivered`](Self::undelivered), for the changes that capture answers for.
    fn uncaptured(&self, table: usize, after: i64, through: i64) -> Option<String> {
        let is_swept = |row: &Committed| row.deleted && self.scenario.deleting == Deleting::Swept;
        self.undelivered(table, |row| after < row.commit && row.commit <= through && !is_swept(row))
            .filter(|_| self.witness.clock_lost.is_zero())
    }

    /// Runs after every change to the target, the error table or the state.
    pub fn check_offset(&mut self, table: usize) {
        let Some(stored) = &self.store.tables[table].stored else { return };
        let Some(offset) = &stored.state.offset else { return };
        let (passed, at_its_end) = self.witness.samples[&offset.sample().time.0];
        let first = *self.witness.first_offsets.entry(table).or_insert(at_its_end);
        let is_backfilled = matches!(stored.state.backfill, Backfill::Finishing | Backfill::Done);
        if let Some(detail) = self.uncaptured(table, if is_backfilled { 0 } else { first }, passed) {
            self.fail(Violation::OffsetPassedUndeliveredChange, detail);
        }
    }

    /// Runs before a holder stores `state`. An edit from outside may put an older one back, which loses nothing.
    pub fn check_progress(&mut self, table: usize, state: &TableState) {
        let Some(old) = self.store.tables[table].stored.as_ref().map(|stored| &stored.state) else { return };
        let [was, is] = [old, state].map(|state| state.offset.as_ref().map(|offset| offset.sample().time));
        if is < was && self.witness.clock_lost.is_zero() {
            self.fail(Violation::OffsetWentBack, format!("from {was:?} to {is:?}"));
        }
    }

    pub fn check_state(&mut self, table: usize, state: &TableState) {
        self.check_offset(table);
        if let Some(error) = state.last_error.as_ref().filter(|error| is_a_bug(error)) {
            self.fail(Violation::EngineFailed, error.clone());
        }
    }

    /// Runs when a `sync --once` that began after `commits` has reported success for `table`.
    pub fn check_once(&mut self, table: usize, commits: i64) {
        if let Some(detail) = self.uncaptured(table, 0, commits) {
            self.fail(Violation::OnceLeftUndeliveredChange, detail);
        }
    }

    pub fn check_error(&mut self, error: &Error) {
        if is_a_bug(&error.to_string()) {
            self.fail(Violation::EngineFailed, error.to_string());
        }
    }

    /// Runs when the target replaces `old` with `new`.
    pub fn check_write(&mut self, table: usize, id: u32, old: Option<Held>, new: Held, is_repair: bool) {
        let Some(old) = old else { return };
        let clock_is_steady = self.witness.clock_lost.is_zero();
        let violation = if new.version < old.version && (clock_is_steady || !is_repair) {
            Violation::VersionWentBack
        } else if clock_is_steady && self.undoes_capture(table, id, old, new) {
            Violation::CapturedStateWentBack
        } else {
            return;
        };
        self.fail(violation, format!("row {table}.{id} went from {old:?} to {new:?}"));
    }

    fn undoes_capture(&self, table: usize, id: u32, old: Held, new: Held) -> bool {
        // A statement's later pages are a few microseconds above its reading.
        let reading = self.witness.readings.range(..=old.version.0).next_back();
        let (Some((_, Some(snapshot))), false) = (reading, self.scenario.values_repeat) else { return false };
        match (old.values, new.values) {
            (Some(old), Some(new)) => new.value < old.value,
            (Some(old), None) => self.source.tables[table].last_deleted.get(&id).is_none_or(|at| *at < old.value),
            (None, Some(new)) => new.value <= *snapshot,
            (None, None) => false,
        }
    }
}

/// The engine's words for a task of its own that panicked.
fn is_a_bug(error: &str) -> bool {
    error.contains("report this as a bug")
}

//! The promises, judged from what the models saw and never from what the engine says.
//!
//! Once the source's clock has gone back, only a repair may lower a version, and the two sides must
//! still end equal. Nothing more is promised then.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rowtide_pipeline::{Backfill, Batch, Error, Purpose, TableState};
use rowtide_schemas::{Offset, Positions, SourceTime, Version};
use tokio::time::Instant;

use crate::failover::STRANGERS_VALUE;
use crate::link::Link;
use crate::log::Sent;
use crate::scenario::{Deleting, Stamping};
use crate::sink::Held;
use crate::source::Committed;
use crate::world::{Values, World, id_of};

/// Far more than any run takes that makes progress.
const MOST_STEPS: u32 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    OffsetPassedUndeliveredChange,
    OffsetWentBack,
    /// A scan by xmin was stored as complete, but a row that was written before it is not delivered.
    ScanPassedUndeliveredChange,
    OnceLeftUndeliveredChange,
    VersionWentBack,
    /// What capture wrote was replaced with an older state. Other readers' rows may step back for one poll.
    CapturedStateWentBack,
    /// Capture sent a page that it had stamped while it did not hold the table.
    StampedWithoutTheLease,
    /// A worker lost its leases before it had expired.
    DismissedInTime,
    /// A row came from another server at the source's address, or was deleted because that server lacks it.
    TookFromAStranger,
    RateLimitExceeded,
    /// A group that is said to be consistent shows a state that the source never had, or an older one than is said.
    TornGroup,
    NeverEqual,
    EngineFailed,
}

#[derive(Clone, Copy)]
enum FoundBy {
    Cursor,
    Xmin,
    Log,
    Any,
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
    pub first_offsets: BTreeMap<usize, i64>,
    pub restores: u32,
    /// Capture does not answer for the commits up to this one, as when a restore took their rows and left the offsets.
    pub excused_through: i64,
    pub stamps_without_lease: BTreeSet<i64>,
    /// When any worker renewed its registration.
    pub renewals: Vec<Instant>,
    pub looks_at_workers: u32,
    /// The source's clock at each commit, where it has scans.
    pub commit_times: Vec<SourceTime>,
    /// Statements that went over a source table's segments, and over a target table's keys.
    pub surveys: u32,
    pub target_searches: u32,
    /// The `n` of each request for a range's `n`th key.
    pub steps_asked: Vec<u64>,
    /// By process: the rows that it has sent to the target, each by table, id and version.
    sent: BTreeMap<u32, BTreeSet<(usize, u32, Version)>>,
    processes: u32,
    steps: u32,
}

impl Witness {
    pub fn rows_sent(&self) -> usize {
        self.sent.values().map(BTreeSet::len).sum()
    }

    fn sample_at(&self, time: i64) -> Option<&(i64, i64)> {
        let sample = self.samples.get(&time);
        assert!(sample.is_some() || self.samples.keys().all(|taken| time < *taken), "no sample was taken at {time}");
        sample
    }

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
        self.undelivered_among(table, |_, row| commits(row))
    }

    fn undelivered_among(&self, table: usize, is_due: impl Fn(u32, &Committed) -> bool) -> Option<String> {
        let is_delivered = |id: &u32, row: &Committed| {
            let parked = self.store.tables[table].parked.get(id);
            self.target.tables[table].rows.get(id).and_then(|held| held.values) == row.live()
                || parked
                    .is_some_and(|parked| self.witness.rejected.get(&(table, *id, parked.version)) == Some(&row.live()))
        };
        let (id, row) =
            self.source.tables[table].rows.iter().find(|(id, row)| is_due(**id, row) && !is_delivered(id, row))?;
        Some(format!("row {table}.{id} is {row:?}, and the target has {:?}", self.target.tables[table].rows.get(id)))
    }

    /// As [`undelivered`](Self::undelivered), for the changes that capture answers for.
    fn uncaptured(&self, table: usize, after: i64, through: i64, by: FoundBy) -> Option<String> {
        let is_due = |id, row: &Committed| {
            let is_swept = row.deleted && self.scenario.deleting == Deleting::Swept && !self.scenario.consumes();
            let is_logged = row.deleted && self.scenario.deleting == Deleting::Logged;
            let is_stamped = self.source.tables[table].tuples.get(&id).is_none_or(|tuple| tuple.is_stamped);
            let by_cursor = is_logged || is_stamped && self.scenario.stamping != Stamping::NoCursor;
            let is_found = match by {
                FoundBy::Cursor => by_cursor,
                FoundBy::Xmin => !is_logged,
                FoundBy::Log => true,
                FoundBy::Any => by_cursor || self.scenario.has_xmin() || self.scenario.stamping == Stamping::NoCursor,
            };
            after < row.commit && row.commit <= through && is_found && (!is_swept || matches!(by, FoundBy::Log))
        };
        self.undelivered_among(table, is_due).filter(|_| self.witness.clock_lost.is_zero())
    }

    /// What `status` says of unstamped changes must be true.
    fn check_scan(&mut self, table: usize) {
        let Some(stored) = self.store.tables[table].stored.as_ref().filter(|_| self.scenario.has_xmin()) else {
            return;
        };
        let state = &stored.state;
        // After the source has moved, a comparison stands for the scans that were cut off.
        let is_scanned = state.backfill == Backfill::Done && self.runs.source == 0;
        let Some(time) = state.unstamped_checked_at().filter(|_| is_scanned) else { return };
        let passed = self.witness.commit_times.partition_point(|committed| *committed < time) as i64;
        if let Some(detail) = self.uncaptured(table, self.witness.excused_through, passed, FoundBy::Xmin) {
            self.fail(Violation::ScanPassedUndeliveredChange, detail);
        }
    }

    /// A message before `positions` that is neither in the target nor parked, and is not outranked in either.
    fn unconsumed(&self, table: usize, positions: &Positions) -> Option<String> {
        let is_delivered = |sent: &Sent| {
            let held = self.target.tables[table].rows.get(&sent.id).map(|held| held.version);
            let parked = self.store.tables[table].parked.get(&sent.id).map(|parked| parked.version);
            held.max(parked) >= Some(sent.version)
        };
        let mut passed = self.topics.before(table, positions);
        let sent = passed.find(|sent| sent.row.commit > self.witness.excused_through && !is_delivered(sent))?;
        Some(format!("{positions:?} is past {sent:?} of table {table}"))
    }

    /// Runs after every change to the target, the error table or the state.
    pub fn check_offset(&mut self, table: usize) {
        self.check_scan(table);
        let Some(stored) = &self.store.tables[table].stored else { return };
        let Some(offset) = &stored.state.offset else { return };
        if let Offset::Logged { sample, .. } = offset {
            if let Some(detail) = self.unconsumed(table, &sample.positions) {
                self.fail(Violation::OffsetPassedUndeliveredChange, detail);
            }
            return;
        }
        // After a change of the source's role, the offset is put back to before the first sample.
        let Some(&(passed, at_its_end)) = self.witness.sample_at(offset.sample().time.0) else { return };
        let first = *self.witness.first_offsets.entry(table).or_insert(at_its_end);
        let is_backfilled = matches!(stored.state.backfill, Backfill::Finishing | Backfill::Done);
        let after = if is_backfilled { 0 } else { first };
        // What the log has lost or did not name is left to a comparison.
        if self.scenario.logs && (stored.state.comparison_due || stored.state.comparison.is_some()) {
            return;
        }
        let by = if stored.state.log_offset().is_some() { FoundBy::Log } else { FoundBy::Cursor };
        if let Some(detail) = self.uncaptured(table, after.max(self.witness.excused_through), passed, by) {
            self.fail(Violation::OffsetPassedUndeliveredChange, detail);
        }
    }

    /// Runs before a holder stores `state`. An edit from outside may put an older one back, which loses nothing.
    pub fn check_progress(&mut self, table: usize, state: &TableState) {
        let Some(old) = self.store.tables[table].stored.as_ref().map(|stored| &stored.state) else { return };
        let is_blind = |state: &TableState| Some(state.binding.as_ref()?.provenance.as_ref()?.blind);
        let went_back = match (&old.offset, &state.offset) {
            (Some(Offset::Logged { sample: was, epoch, .. }), Some(Offset::Logged { sample: is, epoch: new, .. })) => {
                new < epoch
                    || new == epoch && was.positions.iter().any(|(part, next)| is.positions.get(part) < Some(next))
            }
            // A source in a new role is read again from earlier on.
            _ if self.runs.source > 0 && is_blind(old) != is_blind(state) => false,
            (was, is) => {
                let [was, is] = [was, is].map(|offset| offset.as_ref().map(|offset| offset.sample().time));
                is < was && self.witness.clock_lost.is_zero()
            }
        };
        if went_back {
            self.fail(Violation::OffsetWentBack, format!("from {:?} to {:?}", old.offset, state.offset));
        }
    }

    /// Runs when a process sends `batch`. A row that is sent again, or retried from the error table, was paid for.
    pub fn check_rate(&mut self, link: &Link, table: usize, batch: &Batch) {
        let rows = batch.records.iter().filter(|record| record.row.is_some() && batch.purpose != Purpose::Retry);
        let sent = self.witness.sent.entry(link.process).or_default();
        sent.extend(rows.map(|record| (table, id_of(&record.key), record.version)));
        let (sent, age) = (sent.len(), link.started.elapsed());
        // The bucket starts with a tenth of a second in it.
        if self.scenario.rate_limit.is_some_and(|rate| sent as f64 > f64::from(rate) * (age.as_secs_f64() + 0.11)) {
            self.fail(Violation::RateLimitExceeded, format!("process {} sent {sent} rows in {age:?}", link.process));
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
        let is_logged = self.store.tables[table].stored.as_ref().is_some_and(|own| own.state.log_offset().is_some());
        if let Some(detail) = self.uncaptured(table, 0, commits, if is_logged { FoundBy::Log } else { FoundBy::Any }) {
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
        let was_deleted = self.source.tables[table].last_deleted.contains_key(&id);
        let is_strangers = match new.values {
            Some(values) => values.value == STRANGERS_VALUE,
            None => !was_deleted && old.is_some_and(|old| old.values.is_some()) && self.witness.clock_lost.is_zero(),
        };
        if is_strangers && self.runs.source > 0 {
            return self.fail(Violation::TookFromAStranger, format!("row {table}.{id} went from {old:?} to {new:?}"));
        }
        // A restore ends leases that their holders still trust.
        if self.witness.stamps_without_lease.contains(&new.version.0)
            && self.witness.restores == 0
            && self.witness.clock_lost.is_zero()
        {
            return self.fail(Violation::StampedWithoutTheLease, format!("row {table}.{id} became {new:?}"));
        }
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

//! What this process has seen of the rows that it holds leases on, so that it never stores over an older state.
//!
//! A restore takes the state back along with the target's rows. A holder that went on from memory would then claim
//! rows that are gone. Each save raises a row's count of saves, so a lower count shows a restore. A restore can also
//! take back rows that were written since the last save, so a lease also ends when the server restarts. A *run* is
//! the time from one start of the server to the next.
//!
//! A restore takes a row's fence back too, so that another process can be given the same one. A save therefore also
//! requires that the row has no other owner.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rowtide_schemas::TableName;

/// A table, or one of its backfill's ranges.
pub(super) type Leased = (TableName, Option<u32>);

#[derive(Default)]
pub(super) struct RestoreGuard(Mutex<HashMap<Leased, Seen>>);

#[derive(Clone)]
pub(super) struct Seen {
    run: String,
    /// The worker that claimed it, as an SQL literal.
    owner: String,
    /// The count that the row is known to have reached.
    confirmed: u64,
    /// The highest that was sent. A save whose answer was lost may have stored it.
    sent: u64,
    /// When its row was first found missing.
    missed: Option<Instant>,
}

/// The parts of an UPDATE that stores a leased row.
pub(super) struct Save {
    pub assignment: String,
    pub condition: String,
    count: u64,
}

impl Seen {
    pub fn still_holds(&self, run: &str, saves: u64) -> bool {
        self.run == run && saves >= self.confirmed
    }
}

impl RestoreGuard {
    pub fn claimed(&self, leased: Leased, run: String, owner: String, saves: u64) {
        self.0.lock().insert(leased, Seen { run, owner, confirmed: saves, sent: saves, missed: None });
    }

    /// For a table whose row is missing. True for 10 s if the table had a row before: a dump that is being loaded may
    /// be about to insert it, and would fail if rowtide had inserted another.
    pub fn may_come_back(&self, table: &TableName) -> bool {
        const WAIT: Duration = Duration::from_secs(10);
        let mut known = self.0.lock();
        known
            .get_mut(&(table.clone(), None))
            .is_some_and(|seen| seen.missed.get_or_insert_with(Instant::now).elapsed() < WAIT)
    }

    /// For a lease that another process holds now.
    pub fn forget(&self, leased: &Leased) {
        self.0.lock().remove(leased);
    }

    /// False if a lease was taken in another run of the server.
    pub fn is_of_run(&self, leased: &Leased, run: &str) -> bool {
        self.0.lock().get(leased).is_none_or(|seen| seen.run == run)
    }

    pub fn snapshot(&self) -> HashMap<Leased, Seen> {
        self.0.lock().clone()
    }

    /// `None` if the lease was taken in another run of the server. The count also makes the row change, as MySQL
    /// reports only rows that do.
    pub fn begin_save(&self, leased: &Leased, run: &str) -> Option<Save> {
        let mut known = self.0.lock();
        let seen = known.get_mut(leased).filter(|seen| seen.run == run)?;
        seen.sent += 1;
        Some(Save {
            assignment: format!("saves = {}", seen.sent),
            condition: format!("saves >= {} AND (owner IS NULL OR owner = {})", seen.confirmed, seen.owner),
            count: seen.sent,
        })
    }

    pub fn confirm(&self, leased: &Leased, committed: &Save) {
        self.0.lock().entry(leased.clone()).and_modify(|seen| seen.confirmed = committed.count);
    }
}

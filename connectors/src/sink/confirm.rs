//! A row is written only if the server says so.
//!
//! Where the server's count of a statement is the number of its rows, all are written. Any other row is looked up before
//! the commit, and must then have the record's version or a higher one. Values are read back as well if they are
//! doubtful, or if the table has triggers, rules or children, which can do anything with a row.
//!
//! If a row fails that check, the transaction is rolled back with its counts, and made again without that row.

use std::collections::{HashMap, HashSet};

use rowtide_pipeline::{Rejection, Result};
use rowtide_schemas::{Key, Record};

use super::encode::{EncodedRow, Misfits, Remedy};
use super::read::{Projection, StoredRow};
use super::statements::keys_of;
use super::write::Transaction;
use crate::sql::list;

/// How many rows one statement asks about singly.
const ROWS_AT_ONCE: usize = 200;
const NOT_KEPT: &str = "the target took the row and did not keep it. \
    Disable the trigger or rule that skips it, then run `rowtide errors retry`";
const KEPT_TWICE: &str = "the target would hold the row twice, in tables that inherit from each other. \
    Remove one of them, then run `rowtide errors retry`";
const REWRITTEN: &str = "the target changed the value as it was written. \
    Disable the trigger or rule that does so, or leave the column out with `exclude_columns`";

/// What earlier attempts at a batch have shown the server not to keep.
#[derive(Default)]
pub(super) struct RowsNotKept {
    pub misfits: Misfits,
    pub left_out: HashMap<Key, Rejection>,
}

impl RowsNotKept {
    pub fn is_empty(&self) -> bool {
        self.misfits.is_empty() && self.left_out.is_empty()
    }

    pub fn add(&mut self, later: Self) {
        later.misfits.into_iter().for_each(|(key, columns)| self.misfits.entry(key).or_default().extend(columns));
        self.left_out.extend(later.left_out);
    }
}

/// How a row was counted when the server's count did not prove that it was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unconfirmed {
    /// Its statement passed some rows over, and those were counted as stale.
    PerhapsStale,
    /// Its statement gave no count, and all its rows were counted as written.
    PresumedWritten,
}

impl Transaction<'_> {
    /// Counts the rows of a statement that succeeded, of which the server says that it has `written` so many.
    pub fn count(&mut self, rows: &[&EncodedRow<'_>], written: Option<u64>) {
        let sent = rows.len() as u64;
        let unconfirmed = match written {
            Some(written) if written == sent => None,
            Some(written) if written < sent && !self.is_intercepted => Some(Unconfirmed::PerhapsStale),
            _ => Some(Unconfirmed::PresumedWritten),
        };
        let written = written.filter(|_| unconfirmed == Some(Unconfirmed::PerhapsStale)).unwrap_or(sent);
        self.outcome.written += written;
        self.outcome.stale += sent - written;
        if let Some(unconfirmed) = unconfirmed {
            self.unconfirmed.extend(rows.iter().map(|row| (row.record.key.clone(), unconfirmed)));
        }
    }

    /// Adds to `found` the rows and values that the server did not keep as they were sent.
    pub async fn confirm(&mut self, rows: &[EncodedRow<'_>], found: &mut RowsNotKept) -> Result<()> {
        let mapping = &self.table.mapping;
        let rejected: HashSet<_> = self.outcome.rejected.iter().map(|rejection| &rejection.key).collect();
        let is_unconfirmed = |row: &EncodedRow<'_>| self.unconfirmed.contains_key(&row.record.key);
        let needs_values = |row: &EncodedRow<'_>| {
            self.is_intercepted || !row.doubtful.is_empty() || mapping.own_version.is_some() && is_unconfirmed(row)
        };
        let (with_values, others): (Vec<_>, Vec<_>) = rows
            .iter()
            .filter(|row| needs_values(row) || is_unconfirmed(row))
            .filter(|row| !rejected.contains(&row.record.key) && !found.misfits.contains_key(&row.record.key))
            .partition(|row| needs_values(row));
        let mut stored = self.stored_rows(&keys_of(&with_values), Projection::Values).await?;
        stored.extend(self.stored_rows(&keys_of(&others), Projection::Versions).await?);

        let mut outranked = HashSet::new();
        let mut suspects = Vec::new();
        for row in with_values.into_iter().chain(others) {
            let record = row.record;
            match stored.get(&record.key) {
                Some(stored) if mapping.version.is_some() && stored.version > record.version => {
                    outranked.insert(&record.key);
                }
                stored => suspects.extend(self.flaw(row, stored).map(|flaw| (row, flaw))),
            }
        }
        let undecided = suspects.iter().filter(|(_, flaw)| self.may_be_outranked(flaw));
        outranked.extend(self.outranked(&undecided.map(|(row, _)| row.record).collect::<Vec<_>>()).await?);
        for key in &outranked {
            if self.unconfirmed.get(*key) == Some(&Unconfirmed::PresumedWritten) {
                self.outcome.written -= 1;
                self.outcome.stale += 1;
            }
        }
        suspects.retain(|(row, _)| !outranked.contains(&row.record.key));
        // A row whose key was altered may have overwritten another, which is not to blame.
        if suspects.iter().any(|(_, flaw)| matches!(flaw, Flaw::AlteredKey(_))) {
            suspects.retain(|(_, flaw)| matches!(flaw, Flaw::AlteredKey(_)));
        }
        suspects.into_iter().for_each(|(row, flaw)| self.note(row, flaw, found));
        Ok(())
    }

    fn flaw(&self, row: &EncodedRow<'_>, stored: Option<&StoredRow>) -> Option<Flaw> {
        let (table, mapping) = (self.table, &self.table.mapping);
        let Some(stored) = stored else {
            let doubtful_key = row.doubtful.iter().copied().find(|position| mapping.key.contains(position));
            return Some(doubtful_key.map_or(Flaw::Absent, Flaw::AlteredKey));
        };
        if stored.is_there_twice {
            return Some(Flaw::Twice);
        }
        if mapping.version.is_some() && stored.version < row.record.version {
            return Some(Flaw::Older);
        }
        let mut unequal = table.unequal_columns(row.record.row.as_ref()?, stored);
        let is_vouched_for = !self.is_intercepted && !self.unconfirmed.contains_key(&row.record.key);
        unequal.retain(|position| !is_vouched_for || row.doubtful.contains(position));
        (!unequal.is_empty()).then_some(Flaw::Unequal(unequal))
    }

    /// Whether only the server can tell if a higher version explains the flaw.
    fn may_be_outranked(&self, flaw: &Flaw) -> bool {
        let mapping = &self.table.mapping;
        match flaw {
            // The row may be there under another spelling of its key.
            Flaw::Absent => mapping.key_columns().any(|column| column.respells),
            Flaw::Unequal(positions) => mapping.own_version.is_some_and(|version| positions.contains(&version)),
            Flaw::AlteredKey(_) | Flaw::Twice | Flaw::Older => false,
        }
    }

    /// The keys of those `records` of which the server holds a higher version, by its own comparison.
    async fn outranked<'r>(&mut self, records: &[&'r Record]) -> Result<Vec<&'r Key>> {
        let mapping = &self.table.mapping;
        let mut outranked = Vec::new();
        for records in records.chunks(ROWS_AT_ONCE) {
            let tests = records.iter().map(|record| {
                let row = mapping.among(&mapping.table, [&record.key]);
                format!("EXISTS (SELECT 1 FROM {} WHERE {row} AND {})", mapping.table, mapping.outranks(record))
            });
            let reply = self.session.run(format!("SELECT {}", list(tests))).await?;
            let answers = reply.only_row()?;
            let higher = records.iter().enumerate().filter(|(position, _)| answers.flag(*position));
            outranked.extend(higher.map(|(_, record)| &record.key));
        }
        Ok(outranked)
    }

    fn note(&self, row: &EncodedRow<'_>, flaw: Flaw, found: &mut RowsNotKept) {
        let (table, key) = (self.table, &row.record.key);
        let altered = match flaw {
            Flaw::AlteredKey(position) => Ok(vec![position]),
            Flaw::Unequal(positions) => match positions.iter().find(|position| !row.doubtful.contains(position)) {
                Some(rewritten) => Err((Some(*rewritten), REWRITTEN)),
                None => Ok(positions),
            },
            Flaw::Absent | Flaw::Older => Err((None, NOT_KEPT)),
            Flaw::Twice => Err((None, KEPT_TWICE)),
        };
        match altered {
            Ok(positions) => {
                let why = |position: usize| {
                    table.mapping.columns[position].converter.refusal("the server would alter the value")
                };
                found
                    .misfits
                    .insert(key.clone(), positions.into_iter().map(|position| (position, why(position))).collect());
            }
            Err((column, reason)) => {
                found.left_out.insert(key.clone(), table.rejection(row.record, column, reason.into(), Remedy::Person));
            }
        }
    }
}

/// How the target's row differs from a record that was sent. Columns are given by position.
enum Flaw {
    Absent,
    /// It is absent, and this column of its key is doubtful.
    AlteredKey(usize),
    Twice,
    Older,
    Unequal(Vec<usize>),
}

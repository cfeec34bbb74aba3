//! Rows that are expected to be new, sent without the guard.
//!
//! A row that is there already makes the server complain. At any complaint the whole transaction is
//! rolled back, and the batch is sent again under the guard, by `statements`.

use std::sync::atomic::{AtomicU32, Ordering};

use rowtide_pipeline::{Class, Result};
use rowtide_schemas::Record;

use super::encode::Encoded;
use super::statements::{TRIP_BYTES, quick_statement_bytes, runs};
use super::upsert::Frame;
use super::write::Transaction;

/// Fewer rows are as quick in a guarded statement.
pub(super) const LEAST_BULK_ROWS: usize = 20;

/// Exponential backoff from bulk loads. Without it, a table whose rows are mostly there already would be sent every
/// batch twice: once to the loader, which fails, and once under the guard.
#[derive(Default)]
pub(super) struct BulkLoadBackoff {
    failures: AtomicU32,
    batches_to_skip: AtomicU32,
}

impl BulkLoadBackoff {
    pub fn is_worth_trying(&self) -> bool {
        self.batches_to_skip.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_err()
    }

    pub fn record(&self, succeeded: bool) {
        let failures = if succeeded { 0 } else { (self.failures.load(Ordering::Relaxed) + 1).min(6) };
        self.failures.store(failures, Ordering::Relaxed);
        self.batches_to_skip.store((1 << failures) / 2, Ordering::Relaxed);
    }
}

impl Transaction<'_> {
    /// A row that no statement could carry must not get in by the loader, as it could never be updated.
    pub fn can_load(&self, records: &[&Record]) -> bool {
        let facts = &self.session.facts;
        facts.can_load
            && records
                .iter()
                .filter_map(|record| record.row.as_ref())
                .all(|row| row.packed().len() * 2 < facts.statement_bytes)
    }

    /// False if the loader refused or altered anything. The transaction is then over.
    pub async fn load(&mut self, statement: &str, encoded: &mut Encoded<'_>) -> Result<bool> {
        let rows = encoded.rows.len() as u64;
        match self.session.load(statement, std::mem::take(&mut encoded.text).into()).await {
            Ok(reply)
                if reply.affected == rows
                    && self.table.sink.flavor.complaint(&mut self.session, &reply).await?.is_none() =>
            {
                self.outcome.written += rows;
                Ok(true)
            }
            Ok(_) => self.session.rollback().await.map(|()| false),
            Err(failure) if failure.error.class == Class::Transient => Err(failure.error),
            // The connection may be in mid-load, so it is closed with the session instead.
            Err(_) => Ok(false),
        }
    }

    /// Plain inserts stand in where the loader is switched off, if a packet has ample room for a round trip.
    pub fn can_insert(&self, encoded: &Encoded<'_>) -> bool {
        let facts = &self.session.facts;
        !facts.can_load
            && facts.statement_bytes >= 4 * TRIP_BYTES
            && encoded.rows.iter().all(|row| row.span.len() < TRIP_BYTES)
    }

    /// False if the server refused, skipped or warned of anything. The transaction is then over.
    pub async fn insert(&mut self, encoded: &Encoded<'_>) -> Result<bool> {
        let (insert, rows) = (Frame::insert(&self.table.mapping, &[]), encoded.rows.iter().collect::<Vec<_>>());
        for trip in runs(&rows, TRIP_BYTES) {
            let sql = insert.around(encoded, &runs(trip, quick_statement_bytes(insert.bytes())));
            match self.session.run_joined(&sql).await {
                Ok(reply)
                    if reply.each().all(|reply| reply.warnings == 0)
                        && reply.each().map(|reply| reply.affected).sum::<u64>() == trip.len() as u64 => {}
                Err(failure) if failure.error.class == Class::Transient => return Err(failure.error),
                _ => return self.session.rollback().await.map(|()| false),
            }
        }
        self.outcome.written += rows.len() as u64;
        Ok(true)
    }
}

//! Rows as guarded statements, halved until each failing row stands alone.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use rowtide_pipeline::Result;
use rowtide_schemas::Key;

use super::encode::{Encoded, EncodedRow, Remedy};
use super::read::Projection;
use super::upsert::Frame;
use super::write::Transaction;
use crate::sql::Fault;

/// The most to send in one round trip. If one row fails, all of them are sent again.
pub(super) const TRIP_BYTES: usize = 512 << 10;
/// Among fewer rows, halving finds the orphans as quickly as a query for their parents.
const MANY_ROWS: usize = 8;

/// A row that the server refused, with the server's message.
pub(super) type Refused<T> = (T, Fault, String);

impl Transaction<'_> {
    /// Sends the rows, and returns those that the server refuses in whatever order they come.
    pub async fn upsert<'e, 'r>(&mut self, encoded: &'e Encoded<'r>) -> Result<Vec<Refused<&'e EncodedRow<'r>>>> {
        let (table, limit) = (self.table, self.session.facts.statement_bytes);
        let room = limit.saturating_sub(table.upsert.insert.bytes());
        // Only a batch of one row has pieces. The limit on a statement also holds for the value that they make.
        let bytes = |row: &EncodedRow<'_>| row.span.len() + encoded.pieces.bytes();
        let (mut rows, too_long): (Vec<_>, Vec<_>) = encoded.rows.iter().partition(|row| bytes(row) + 3 <= room);
        if !rows.is_empty() {
            self.send_pieces(&encoded.pieces).await?;
        }
        for row in too_long {
            let reason = format!(
                "the row takes {} bytes, and a statement may take {limit}. {}, then run `rowtide errors retry`",
                bytes(row),
                table.mapping.flavor.behaviour().long_row_remedy
            );
            self.outcome.rejected.push(table.rejection(row.record, None, reason, Remedy::Person));
        }
        let mut lasting = Vec::new();
        loop {
            let mut waiting = self.upsert_once(encoded, &rows).await?;
            let some_landed = waiting.len() < rows.len();
            lasting.extend(waiting.extract_if(.., |(_, fault, _)| *fault == Fault::Value));
            if waiting.is_empty() || !some_landed {
                lasting.extend(waiting);
                return Ok(lasting);
            }
            // A row may have been waiting for a later one of the same batch.
            waiting.reverse();
            let order = self.dependencies(&waiting).await?.blockers_first();
            rows = order.into_iter().map(|position| waiting[position].0).collect();
        }
    }

    async fn upsert_once<'e, 'r>(
        &mut self,
        encoded: &Encoded<'_>,
        rows: &[&'e EncodedRow<'r>],
    ) -> Result<Vec<Refused<&'e EncodedRow<'r>>>> {
        let upsert = &self.table.upsert;
        let Some(update) = &upsert.update else { return self.send_each(&upsert.insert, encoded, rows).await };
        let stored = self.stored_rows(&keys_of(rows), Projection::Versions).await?;
        let (present, absent): (Vec<_>, Vec<_>) = rows.iter().partition(|row| stored.contains_key(&row.record.key));
        let mut refused = self.send_each(update, encoded, &present).await?;
        refused.extend(self.send_each(&upsert.insert, encoded, &absent).await?);
        Ok(refused)
    }

    /// Sends each row once, in order, and counts those that the server takes.
    pub async fn send_each<'e, 'r>(
        &mut self,
        frame: &Frame,
        encoded: &Encoded<'_>,
        rows: &[&'e EncodedRow<'r>],
    ) -> Result<Vec<Refused<&'e EncodedRow<'r>>>> {
        let room = self.session.facts.statement_bytes.saturating_sub(frame.bytes());
        let mut todo: Vec<_> = runs(rows, room.min(TRIP_BYTES)).into_iter().rev().map(<[_]>::to_vec).collect();
        let mut statement_bytes = usize::MAX;
        // The packet must have room for the repeated heads and tails.
        if self.table.mapping.flavor.behaviour().prefers_short_statements
            && room >= 2 * TRIP_BYTES
            && !self.table.has_warned.load(Ordering::Relaxed)
        {
            statement_bytes = quick_statement_bytes(frame.bytes());
        }
        let mut refused = Vec::new();
        let mut has_sought_parents = false;
        while let Some(rows) = todo.pop() {
            let statements = runs(&rows, statement_bytes);
            match (self.try_joined(&frame.around(encoded, &statements)).await?, &rows[..]) {
                // Only the last statement's warnings can be read.
                (Ok(reply), _) if statements.len() > 1 && reply.earlier.iter().any(|earlier| earlier.warnings > 0) => {
                    self.undo().await?;
                    statement_bytes = usize::MAX;
                    todo.push(rows);
                }
                (Ok(reply), _) => {
                    self.table.has_warned.fetch_or(reply.warnings > 0, Ordering::Relaxed);
                    self.count(&rows, frame.rows_written(&reply, &statements));
                }
                (Err((fault, words)), [row]) => refused.push((*row, fault, words)),
                (Err((Fault::Reference, _)), _) if rows.len() >= MANY_ROWS && !has_sought_parents => {
                    has_sought_parents = true;
                    todo.push(rows);
                    let orphans = self.orphans(encoded, &todo.concat()).await?;
                    let keys: HashSet<_> = orphans.iter().map(|(row, ..)| &row.record.key).collect();
                    todo.iter_mut().for_each(|rows| rows.retain(|row| !keys.contains(&row.record.key)));
                    todo.retain(|rows| !rows.is_empty());
                    refused.extend(orphans);
                }
                (Err(_), _) => todo.extend(rows.chunks(rows.len().div_ceil(2)).rev().map(<[_]>::to_vec)),
            }
        }
        Ok(refused)
    }
}

pub(super) fn keys_of<'r>(rows: &[&EncodedRow<'r>]) -> Vec<&'r Key> {
    rows.iter().map(|row| &row.record.key).collect()
}

/// Some servers are quickest with statements whose parsed form stays in the processor's cache.
pub(super) fn quick_statement_bytes(frame_bytes: usize) -> usize {
    (32 << 10).max(16 * frame_bytes)
}

/// Runs of rows that each take at most `bytes` in a statement, or are one row.
pub(super) fn runs<'a, 'e, 'r>(rows: &'a [&'e EncodedRow<'r>], bytes: usize) -> Vec<&'a [&'e EncodedRow<'r>]> {
    let mut used = 0;
    let fits = |row: &&EncodedRow<'_>, next: &&EncodedRow<'_>| {
        used += row.span.len() + 3;
        let fits = used + next.span.len() + 3 <= bytes;
        used *= usize::from(fits);
        fits
    };
    rows.chunk_by(fits).collect()
}

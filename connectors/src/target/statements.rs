//! Rows as guarded statements, halved until each failing row stands alone.

use std::sync::atomic::Ordering;

use rowtide_pipeline::{Purpose, Result};

use super::encode::{Encoded, EncodedRow, Misfits};
use super::upsert::rows_written;
use super::write::Transaction;
use crate::sql::{Fault, Reply, list};

/// For one round trip. A longer one has more to lose.
pub(super) const TRIP_BYTES: usize = 512 << 10;
/// Begins each round trip that may fail for a row's sake.
pub(super) const NEXT_SAVEPOINT: &str = "RELEASE SAVEPOINT rowtide; SAVEPOINT rowtide; ";
const UNDO: &str = "ROLLBACK TO SAVEPOINT rowtide";

/// A row that the server refused, with its words.
pub(super) type Refused<T> = (T, Fault, String);

impl Transaction<'_> {
    /// `INSERT INTO ... VALUES`, with `extra` columns at the end.
    pub fn insert_head(&self, extra: &[String]) -> String {
        let (table, columns) = (&self.table.mapping.table, list(self.table.column_names().iter().chain(extra)));
        if self.session.dialect().is_mysql() {
            format!("INSERT INTO {table} ({columns}) VALUES ")
        } else {
            format!("INSERT INTO {table} AS _rowtide_old ({columns}) OVERRIDING SYSTEM VALUE VALUES ")
        }
    }

    pub async fn upsert(&mut self, encoded: &Encoded<'_>, purpose: Purpose, found: &mut Misfits) -> Result<()> {
        let (table, head) = (self.table, self.insert_head(&[]));
        let room =
            self.session.facts.statement_bytes.saturating_sub(NEXT_SAVEPOINT.len() + head.len() + table.upsert.0.len());
        let (mut rows, too_long): (Vec<_>, Vec<_>) = encoded.rows.iter().partition(|row| row.span.len() + 3 <= room);
        for row in too_long {
            let limit = self.session.facts.statement_bytes;
            let reason = format!(
                "the row takes {} bytes, and a statement may take {limit}. \
                 Raise the target's max_allowed_packet, then run `rowtide errors retry`",
                row.span.len()
            );
            self.outcome.rejected.push(table.rejection(row.record, None, reason, false));
        }
        let mut refused = Vec::new();
        while !rows.is_empty() {
            let before = rows.len();
            refused = self.upsert_each(&head, room, encoded, &rows).await?;
            // A row may have been waiting for a later one of the same batch. Backwards, a whole chain lands at once.
            let may_land_now = refused.len() < before && refused.iter().any(|(_, fault, _)| *fault != Fault::Value);
            rows = if may_land_now { refused.iter().rev().map(|(row, ..)| *row).collect() } else { Vec::new() };
        }
        if purpose == Purpose::Retry {
            self.swap(encoded, &mut refused).await?;
        }
        for (row, fault, words) in refused {
            let column = self.culprit(row, fault, &words);
            match column.filter(|position| {
                row.doubtful.contains(position) && table.mapping.columns[*position].slot.nulls_misfits()
            }) {
                Some(position) => found.entry(row.record.key.clone()).or_default().push((position, words)),
                None => self.outcome.rejected.push(table.rejection(row.record, column, words, fault != Fault::Value)),
            }
        }
        Ok(())
    }

    async fn upsert_each<'e, 'r>(
        &mut self,
        head: &str,
        room: usize,
        encoded: &Encoded<'_>,
        rows: &[&'e EncodedRow<'r>],
    ) -> Result<Vec<Refused<&'e EncodedRow<'r>>>> {
        let (tail, mut todo, mut refused) =
            (self.table.upsert.0.as_str(), runs(rows, room.min(TRIP_BYTES)), Vec::new());
        todo.reverse();
        let mut statement_bytes = usize::MAX;
        // The packet must have room for the repeated heads and tails.
        if self.session.dialect().is_mysql() && room >= 2 * TRIP_BYTES && !self.table.has_warned.load(Ordering::Relaxed)
        {
            statement_bytes = quick_statement_bytes(head.len() + tail.len());
        }
        while let Some(rows) = todo.pop() {
            let statements = runs(rows, statement_bytes);
            let sql = join_statements(NEXT_SAVEPOINT, head, tail, encoded, &statements);
            match (self.try_statement(sql).await?, rows) {
                // Only the last statement's warnings can be read.
                (Ok(reply), _) if statements.len() > 1 && reply.earlier.iter().any(|earlier| earlier.warnings > 0) => {
                    self.session.run(UNDO).await?;
                    statement_bytes = usize::MAX;
                    todo.push(rows);
                }
                (Ok(reply), _) => {
                    self.table.has_warned.fetch_or(reply.warnings > 0, Ordering::Relaxed);
                    let written = reply.each().map(|reply| rows_written(self.session.dialect(), reply)).sum();
                    self.outcome.written += written;
                    self.outcome.stale += (rows.len() as u64).saturating_sub(written);
                }
                (Err((fault, words)), [row]) => refused.push((*row, fault, words)),
                (Err(_), _) => todo.extend(rows.chunks(rows.len().div_ceil(2)).rev()),
            }
        }
        Ok(refused)
    }

    /// Runs `change` so that a row's fault undoes only it.
    pub async fn try_change(&mut self, change: &str) -> Result<Result<Reply, (Fault, String)>> {
        self.try_statement([NEXT_SAVEPOINT, change].concat().into_bytes()).await
    }

    /// As [`try_change`](Self::try_change), for a statement that starts with [`NEXT_SAVEPOINT`].
    pub async fn try_statement(&mut self, sql: Vec<u8>) -> Result<Result<Reply, (Fault, String)>> {
        let fault = match self.session.run(sql).await {
            Ok(reply) => match self.table.sink.flavor.complaint(&mut self.session, &reply).await? {
                None => return Ok(Ok(reply)),
                Some(words) => (Fault::Value, words),
            },
            Err(failure) => failure.fault.ok_or(failure.error)?,
        };
        self.session.run(UNDO).await?;
        Ok(Err(fault))
    }

    /// The column that the server names, or else the only one in doubt.
    fn culprit(&self, row: &EncodedRow<'_>, fault: Fault, words: &str) -> Option<usize> {
        let is_named = |name: &str| {
            [
                format!("column '{name}'"),
                format!(".`{name}`"),
                format!(".{name}'"),
                format!(".{name}` failed"),
                format!("column \"{name}\""),
            ]
            .iter()
            .any(|spelt| words.contains(spelt))
        };
        let named = self
            .table
            .mapping
            .written()
            .find(|(_, column)| is_named(&column.slot.target.name))
            .map(|(position, _)| position);
        named.or(if let [only] = row.doubtful[..] { Some(only) } else { None }).filter(|_| fault == Fault::Value)
    }
}

/// MySQL is quickest with statements whose parsed form stays in the processor's cache.
pub(super) fn quick_statement_bytes(head_and_tail: usize) -> usize {
    (32 << 10).max(16 * head_and_tail)
}

/// One round trip: `first`, and then a statement for each run of rows.
pub(super) fn join_statements(
    first: &str,
    head: &str,
    tail: &str,
    encoded: &Encoded<'_>,
    statements: &[&[&EncodedRow<'_>]],
) -> Vec<u8> {
    let values: usize = statements.iter().copied().flatten().map(|row| row.span.len() + 3).sum();
    let mut sql = Vec::with_capacity(first.len() + values + statements.len() * (head.len() + tail.len()));
    sql.extend_from_slice(first.as_bytes());
    for rows in statements {
        sql.extend_from_slice(head.as_bytes());
        for row in *rows {
            sql.push(b'(');
            sql.extend_from_slice(&encoded.text[row.span.clone()]);
            sql.extend_from_slice(b"),");
        }
        sql.pop();
        sql.extend_from_slice(tail.as_bytes());
        sql.push(b';');
    }
    sql.pop();
    sql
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

//! Rows that no update can write: those that have swapped a unique value, so that none can go before the others, and
//! those that now belong in another child table. They are removed and inserted again, with the values of the columns
//! that only the target has.

use std::collections::{HashMap, HashSet};

use rowtide_pipeline::{Purpose, Result};
use rowtide_schemas::Key;

use super::delete::Referrers;
use super::encode::{Encoded, EncodedRow};
use super::read::{Projection, StoredRow};
use super::statements::{Refused, keys_of};
use super::upsert::Frame;
use super::write::Transaction;
use crate::sql::{Fault, in_statements};

impl Transaction<'_> {
    /// Whether [`swap`](Self::swap) may land some of `refused`.
    pub fn may_swap(&self, refused: &[Refused<&EncodedRow<'_>>], purpose: Purpose) -> bool {
        let with = |wanted| refused.iter().filter(|(_, fault, _)| *fault == wanted).count();
        purpose == Purpose::Retry && with(Fault::Duplicate) > 1
            || self.table.mapping.has_children() && with(Fault::Value) > 0
    }

    /// Takes the rows that it lands out of `refused`. Needs the exclusive lock.
    pub async fn swap(&mut self, encoded: &Encoded<'_>, refused: &mut Vec<Refused<&EncodedRow<'_>>>) -> Result<()> {
        let mapping = &self.table.mapping;
        let rows: Vec<_> = refused.iter().map(|(row, ..)| *row).collect();
        self.is_at_savepoint = false;
        let stored = self.stored_rows(&keys_of(&rows), Projection::Extras).await?;
        // A stale record changes nothing and so cannot be refused. These have therefore passed the guard.
        // With child tables, a refused value may only mean that the row now belongs in another child.
        let may_move = |(row, fault, _): &Refused<&EncodedRow<'_>>| {
            stored.contains_key(&row.record.key)
                && (*fault == Fault::Duplicate || *fault == Fault::Value && mapping.has_children())
        };
        let dependencies = self.dependencies(refused).await?;
        let mut is_stuck = vec![false; rows.len()];
        dependencies.spread((0..rows.len()).filter(|row| !may_move(&refused[*row])).collect(), &mut is_stuck);

        let references = self.references().await?;
        let extras = mapping.extras.iter().map(|extra| mapping.dialect.name(&extra.column.name).to_string());
        let insert = Frame::insert(mapping, &extras.collect::<Vec<_>>());
        let whole = self.with_extras(encoded, &rows, &stored);
        loop {
            let moving: Vec<_> =
                whole.rows.iter().zip(&is_stuck).filter(|(_, stuck)| !**stuck).map(|(row, _)| row).collect();
            let staying = match self.referenced(&references, &keys_of(&moving), Referrers::All).await? {
                Some((_, parents)) => parents,
                None => self.reinsert(&insert, &whole, &moving).await?,
            };
            if staying.is_empty() {
                break;
            }
            let staying = (0..rows.len()).filter(|row| staying.contains(&rows[*row].record.key));
            dependencies.spread(staying.collect(), &mut is_stuck);
        }
        let mut is_stuck = is_stuck.into_iter();
        refused.retain(|_| is_stuck.next() == Some(true));
        Ok(())
    }

    /// Removes and inserts all of `rows` or none. Returns those that are in the way.
    async fn reinsert(
        &mut self,
        insert: &Frame,
        encoded: &Encoded<'_>,
        rows: &[&EncodedRow<'_>],
    ) -> Result<HashSet<Key>> {
        if rows.is_empty() {
            return Ok(HashSet::new());
        }
        let mapping = &self.table.mapping;
        let counted = (self.outcome.written, self.outcome.stale);
        self.session.run("SAVEPOINT rowtide_swap; SAVEPOINT rowtide").await?;
        self.is_at_savepoint = true;
        let mut failed = Vec::new();
        for rows in in_statements(rows, |row| &row.record.key) {
            let delete =
                format!("DELETE FROM {} WHERE {}", mapping.table, mapping.among(&mapping.table, keys_of(rows)));
            if self.try_change(delete).await?.is_err() {
                failed.extend(rows);
            }
        }
        if failed.is_empty() {
            failed.extend(self.send_each(insert, encoded, rows).await?.into_iter().map(|(row, ..)| row));
        }
        if !failed.is_empty() {
            self.session.run("ROLLBACK TO SAVEPOINT rowtide_swap; SAVEPOINT rowtide").await?;
            self.is_at_savepoint = true;
            (self.outcome.written, self.outcome.stale) = counted;
        }
        Ok(keys_of(&failed).into_iter().cloned().collect())
    }

    /// `rows` again, each followed by what the target holds in its own columns.
    fn with_extras<'r>(
        &self,
        encoded: &Encoded<'_>,
        rows: &[&EncodedRow<'r>],
        stored: &HashMap<Key, StoredRow>,
    ) -> Encoded<'r> {
        let mapping = &self.table.mapping;
        let mut whole = Encoded::default();
        for row in rows {
            let start = whole.text.len();
            whole.text.extend_from_slice(&encoded.text[row.span.clone()]);
            let values = stored.get(&row.record.key).into_iter().flat_map(StoredRow::values);
            for (extra, printed) in mapping.extras.iter().zip(values) {
                let literal = printed.map(|printed| mapping.extra_literal(extra, printed));
                whole.text.push(b',');
                whole.text.extend_from_slice(literal.as_deref().unwrap_or("NULL").as_bytes());
            }
            whole.rows.push(EncodedRow { record: row.record, span: start..whole.text.len(), doubtful: Vec::new() });
        }
        whole
    }
}

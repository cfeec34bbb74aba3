//! Rows that have swapped a unique value. None can be written before the others, so all are
//! removed and inserted again, with the values of the columns that only the target has.

use std::collections::HashSet;

use rowtide_pipeline::Result;
use rowtide_schemas::Key;

use super::encode::{Encoded, EncodedRow};
use super::read::{Held, Look};
use super::statements::{NEXT_SAVEPOINT, Refused};
use super::write::Transaction;
use crate::sql::{Fault, decode, in_statements};

impl Transaction<'_> {
    /// Takes the rows that it lands out of `refused`. Needs the exclusive lock.
    pub async fn swap(&mut self, encoded: &Encoded<'_>, refused: &mut Vec<Refused<&EncodedRow<'_>>>) -> Result<()> {
        let (table, mapping) = (self.table, &self.table.mapping);
        let mut rows: Vec<_> =
            refused.iter().filter(|(_, fault, _)| *fault == Fault::Duplicate).map(|(row, ..)| *row).collect();
        if rows.len() < 2 {
            return Ok(());
        }
        // Colliding proves that a row passed the guard: a stale one changes nothing.
        let held = table.held(&mut self.session, &keys_of(&rows), Look::Extras).await?;
        rows.retain(|row| held.contains_key(&row.record.key));
        let references = table.sink.flavor.references(&mut self.session, &table.name).await?;
        while let Some((_, parents)) = self.referenced(&references, &keys_of(&rows), false).await? {
            rows.retain(|row| !parents.contains(&row.record.key));
        }

        let extras: Vec<_> =
            mapping.extras.iter().map(|extra| mapping.dialect.name(&extra.column.name).to_string()).collect();
        let head = format!("{NEXT_SAVEPOINT}{}", self.insert_head(&extras));
        while rows.len() > 1 {
            self.session.run("SAVEPOINT rowtide_swap; SAVEPOINT rowtide").await?;
            let mut landed = Vec::new();
            if self.remove(&rows).await? {
                for row in &rows {
                    let extras = held.get(&row.record.key).map(|held| self.extra_literals(held)).unwrap_or_default();
                    let sql =
                        [head.as_bytes(), b"(", &encoded.text[row.span.clone()], extras.as_bytes(), b")"].concat();
                    landed.extend(self.try_statement(sql).await?.is_ok().then_some(*row));
                }
            }
            if landed.len() == rows.len() {
                let landed: HashSet<_> = keys_of(&landed).into_iter().collect();
                refused.retain(|(row, ..)| !landed.contains(&row.record.key));
                self.outcome.written += landed.len() as u64;
                break;
            }
            // One collides with a row that is staying. Try again without it.
            self.session.run("ROLLBACK TO SAVEPOINT rowtide_swap; SAVEPOINT rowtide").await?;
            rows = landed;
        }
        Ok(())
    }

    async fn remove(&mut self, rows: &[&EncodedRow<'_>]) -> Result<bool> {
        let mapping = &self.table.mapping;
        for keys in in_statements(&keys_of(rows), |key| key) {
            let delete =
                format!("DELETE FROM {} WHERE {}", mapping.table, mapping.among(&mapping.table, keys.iter().copied()));
            if self.try_change(&delete).await?.is_err() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Each after a comma.
    fn extra_literals(&self, held: &Held) -> String {
        let (mapping, dialect) = (&self.table.mapping, self.table.mapping.dialect);
        let literals = mapping.extras.iter().zip(held.values()).map(|(extra, printed)| match printed {
            Some(printed) => {
                format!(",{}", dialect.literal(&extra.column, &decode(dialect, &extra.column.kind, printed)))
            }
            None => ",NULL".into(),
        });
        literals.collect()
    }
}

fn keys_of<'r>(rows: &[&EncodedRow<'r>]) -> Vec<&'r Key> {
    rows.iter().map(|row| &row.record.key).collect()
}

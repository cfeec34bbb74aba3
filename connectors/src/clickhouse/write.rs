//! Applying a batch. Rows and tombstones are both inserted, and the table's engine keeps the highest version of each key.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use rowtide_pipeline::{Batch, Class, Outcome, Packed, Rejection, Result, VERSION_COLUMN};
use rowtide_schemas::{Record, Row};

use super::client::compressed;
use super::mapping::column_of;
use super::table::ClickHouseTable;

/// A smaller batch is probably all of its table, and should not wait for others.
const LEAST_BULK_BYTES: usize = 64 << 10;

/// A backfill's batch, encoded and compressed.
struct PackedBatch {
    table: Arc<ClickHouseTable>,
    rows: Bytes,
    written: u64,
    rejected: Vec<Rejection>,
}

#[async_trait]
impl Packed for PackedBatch {
    fn bytes(&self) -> usize {
        self.rows.len()
    }

    async fn write(&self) -> Result<Outcome> {
        let Self { table, rows, written, rejected } = self;
        if *written > 0 {
            let sent =
                table.inserter.insert(rows.clone(), rows.len() >= LEAST_BULK_BYTES, |pieces| table.send(pieces)).await;
            // The table has gained a constraint since it was opened.
            sent.map_err(|error| if error.class == Class::Row { error.classed(Class::Changed) } else { error })?;
        }
        Ok(Outcome { written: *written, rejected: rejected.clone(), ..Outcome::default() })
    }
}

impl ClickHouseTable {
    /// `None` if writing the batch may need its records again.
    pub fn packed(self: Arc<Self>, batch: &Batch) -> Result<Option<Box<dyn Packed>>> {
        if self.may_refuse_rows || !batch.replaces.is_empty() || batch.records.iter().any(|record| record.row.is_none())
        {
            return Ok(None);
        }
        let mut rejected = Vec::new();
        let (fitting, rows) = self.encode(&batch.records, &mut rejected)?;
        Ok(Some(Box::new(PackedBatch { table: self, rows, written: fitting.len() as u64, rejected })))
    }

    pub async fn apply(&self, batch: &Batch) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        let (fitting, rows) = self.encode(&batch.records, &mut outcome.rejected)?;
        if fitting.is_empty() {
            return Ok(outcome);
        }
        self.remove_replaced(batch, fitting.iter().copied()).await?;

        let mut result = self.inserter.insert(rows, false, |pieces| self.send(pieces)).await;
        // A constraint refuses a whole insert, with the batches that were joined to this one. So the rows that break it
        // are found by sending this one alone, and then its halves.
        let (mut records, mut todo, mut was_alone) = (&fitting[..], Vec::new(), false);
        loop {
            match (result, records) {
                (Ok(()), _) => {
                    let deleted = records.iter().filter(|record| record.row.is_none()).count();
                    outcome.deleted += deleted as u64;
                    outcome.written += (records.len() - deleted) as u64;
                }
                (Err(error), _) if error.class != Class::Row => return Err(error),
                (Err(_), _) if !was_alone => todo.push(records),
                (Err(error), [record]) => outcome.rejected.push(rejection(record, None, error.cause)),
                (Err(_), _) => todo.extend(records.chunks(records.len().div_ceil(2))),
            }
            let Some(next) = todo.pop() else { return Ok(outcome) };
            let (_, rows) = self.encode(next.iter().copied(), &mut Vec::new())?;
            let _turn = self.inserter.turn.lock().await;
            (result, records, was_alone) = (self.send(vec![rows]).await, next, true);
        }
    }

    /// The records that fit, and their compressed rows.
    fn encode<'r>(
        &self,
        records: impl IntoIterator<Item = &'r Record> + Clone,
        rejected: &mut Vec<Rejection>,
    ) -> Result<(Vec<&'r Record>, Bytes)> {
        let size = records.clone().into_iter().filter_map(|record| Some(record.row.as_ref()?.packed().len())).sum();
        let (mut fitting, mut rows) = (Vec::new(), Vec::with_capacity(size));
        for record in records {
            let start = rows.len();
            match self.mapping.push_record(&mut rows, record) {
                Ok(()) => fitting.push(record),
                Err((position, why)) => {
                    rows.truncate(start);
                    // No row can have a key that does not fit, so there is none to delete.
                    let column = &self.spec.columns[position].source.name;
                    rejected.extend(record.row.as_ref().map(|_| rejection(record, Some(column), why)));
                }
            }
        }
        Ok((fitting, compressed(&rows)?))
    }

    async fn send(&self, mut pieces: Vec<Bytes>) -> Result<()> {
        pieces.insert(0, self.mapping.header.clone());
        Ok(self.sink.client.insert(&self.mapping.names.quoted, pieces).await?)
    }

    /// An insert cannot lower a version, so the versions that the `records` replace are first deleted by a mutation.
    async fn remove_replaced(&self, batch: &Batch, records: impl Iterator<Item = &Record>) -> Result<()> {
        let seen: HashMap<_, _> = batch.replaces.iter().map(|(key, seen)| (key, *seen)).collect();
        if seen.is_empty() {
            return Ok(());
        }
        let spans: HashMap<_, _> =
            records.filter_map(|record| Some((&record.key, (record.version, *seen.get(&record.key)?)))).collect();
        let (mapping, version) = (&self.mapping, format!("toInt64({VERSION_COLUMN})"));
        let table = &mapping.names.quoted;
        let stored = self.select(&version, &[], &format!("WHERE {}", mapping.among(spans.keys().copied()))).await?;
        // Once the version that was seen is gone, as when this is a second attempt, those below it are later writes.
        let stored_keys: HashSet<_> = stored.iter().map(|row| mapping.numbered_key_in(row)).collect();
        let is_replaced = |row: &&Row| {
            let (key, version) = mapping.numbered_key_in(row);
            let span = spans.get(&key).filter(|(own, seen)| *own < version && version <= *seen);
            span.is_some_and(|(_, seen)| stored_keys.contains(&(key, *seen)))
        };
        let replaced: Vec<_> =
            stored.iter().filter(is_replaced).flat_map(Row::cells).flatten().flatten().copied().collect();
        if replaced.is_empty() {
            return Ok(());
        }
        let key = mapping.key_fields().map(|field| (column_of(field), field.of.to_string()));
        let condition = mapping.is_in(key.chain([(version, "Int64".into())]), &replaced);
        Ok(self.sink.client.run(&format!("ALTER TABLE {table} DELETE WHERE {condition}")).await?)
    }
}

fn rejection(record: &Record, column: Option<&String>, reason: String) -> Rejection {
    let (key, version) = (record.key.detached(), record.version);
    Rejection { key, version, column: column.cloned(), reason, waits: false, payload: None }
}

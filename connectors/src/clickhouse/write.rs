//! Applying a batch. Rows and tombstones are both inserted, and the table's engine keeps the highest version of each key.

use std::collections::HashMap;

use bytes::Bytes;
use rowtide_pipeline::{Batch, Class, Outcome, Rejection, Result, VERSION_COLUMN};
use rowtide_schemas::{Record, Row};

use super::mapping::column_of;
use super::table::ClickHouseTable;

impl ClickHouseTable {
    pub async fn apply(&self, batch: &Batch) -> Result<Outcome> {
        let size: usize = batch.records.iter().filter_map(|record| Some(record.row.as_ref()?.packed().len())).sum();
        let (mut rows, mut outcome) = (Vec::with_capacity(size), Outcome::default());
        // Each with the offset at which it ends.
        let mut fitting = Vec::with_capacity(batch.records.len());
        for record in &batch.records {
            let start = rows.len();
            match self.mapping.push_record(&mut rows, record) {
                Ok(()) => fitting.push((record, rows.len())),
                Err((position, why)) => {
                    rows.truncate(start);
                    // No row can have a key that does not fit, so there is none to delete.
                    let column = &self.spec.columns[position].source.name;
                    outcome.rejected.extend(record.row.as_ref().map(|_| rejection(record, Some(column), why)));
                }
            }
        }
        if fitting.is_empty() {
            return Ok(outcome);
        }
        self.remove_replaced(batch, fitting.iter().map(|(record, _)| *record)).await?;

        let rows = Bytes::from(rows);
        let is_refused = |result: &Result<()>| result.as_ref().is_err_and(|error| error.class == Class::Row);
        let mut count = |records: &[(&Record, usize)]| {
            let deleted = records.iter().filter(|(record, _)| record.row.is_none()).count();
            outcome.deleted += deleted as u64;
            outcome.written += (records.len() - deleted) as u64;
        };
        let together = self.inserter.insert(rows.clone(), |pieces| self.send(pieces)).await;
        if !is_refused(&together) {
            count(&fitting);
            return together.map(|()| outcome);
        }
        // A constraint refuses a whole insert, so the rows that break it are found by halving.
        let (mut todo, mut refused) = (vec![(0, &fitting[..])], Vec::new());
        while let Some((start, records)) = todo.pop() {
            let end = records.last().map_or(start, |(_, end)| *end);
            let _turn = self.inserter.turn.lock().await;
            match (self.send(vec![rows.slice(start..end)]).await, records) {
                (Ok(()), _) => count(records),
                (Err(error), _) if error.class != Class::Row => return Err(error),
                (Err(error), [(record, _)]) => refused.push(rejection(record, None, error.cause)),
                (Err(_), _) => {
                    let (first, second) = records.split_at(records.len() / 2);
                    todo.extend([(first[first.len() - 1].1, second), (start, first)]);
                }
            }
        }
        outcome.rejected.append(&mut refused);
        Ok(outcome)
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
        let is_replaced = |row: &&Row| {
            let (key, version) = mapping.numbered_key_in(row);
            spans.get(&key).is_some_and(|(own, seen)| *own < version && version <= *seen)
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

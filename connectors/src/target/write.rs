//! A batch as one transaction.

use std::collections::HashSet;

use rowtide_pipeline::{Batch, Outcome, Purpose, Result};
use rowtide_schemas::{Key, Record};

use super::bulk::LEAST_BULK_ROWS;
use super::encode::{EncodedRow, Form, Misfits};
use super::gate::{Gate, Passage};
use super::read::Look;
use super::table::SqlTable;
use crate::sql::Session;

/// One attempt at a batch.
pub(super) struct Transaction<'a> {
    pub table: &'a SqlTable,
    pub session: Session,
    pub outcome: Outcome,
    passage: Passage,
}

pub(super) async fn write(table: &SqlTable, batch: &Batch) -> Result<Outcome> {
    let mut records: Vec<_> = batch.records.iter().collect();
    if batch.purpose != Purpose::Backfill {
        // One order for all writers avoids deadlocks. This one is also the index's, for the usual keys.
        records.sort_unstable_by(|left, right| left.key.packed().cmp(right.key.packed()));
    }
    let (upserts, deletes): (Vec<_>, Vec<_>) = records.into_iter().partition(|record| record.row.is_some());
    let mut bulk = batch.purpose == Purpose::Backfill && upserts.len() >= LEAST_BULK_ROWS && deletes.is_empty();
    let mut misfits = Misfits::new();
    loop {
        let mut transaction = Transaction::begin(table, !deletes.is_empty() || batch.purpose == Purpose::Retry).await?;
        transaction.lower_replaced(batch).await?;
        transaction.delete(&deletes).await?;
        let admitted = transaction.admitted(&upserts).await?;
        bulk = bulk && table.bulk_luck.is_worth_trying();
        let loader = if bulk && transaction.can_load(&admitted) { table.bulk_statement() } else { None };
        let form = if loader.is_some() { Form::Lines } else { Form::Tuples };
        let mut encoded = table.encode(&admitted, form, &misfits, &mut transaction.outcome.rejected);
        let mut found = Misfits::new();
        let guarded = loader.is_none() && !(bulk && transaction.can_insert(&encoded));
        if guarded {
            transaction.upsert(&encoded, batch.purpose, &mut found).await?;
        } else {
            bulk = match loader {
                Some(statement) => transaction.load(&statement, &mut encoded).await?,
                None => transaction.insert(&encoded).await?,
            };
            table.bulk_luck.record(bulk);
            if !bulk {
                continue;
            }
        }
        transaction.read_back(&encoded.rows, &mut found).await?;
        if found.is_empty() {
            let outcome = transaction.commit(&admitted).await?;
            let (rows, bulk) = (outcome.written, form == Form::Lines);
            tracing::debug!(table = %table.spec.name(), rows, bulk, guarded, "wrote a batch");
            return Ok(outcome);
        }
        transaction.session.rollback().await?;
        found.into_iter().for_each(|(key, columns)| misfits.entry(key).or_default().extend(columns));
    }
}

impl<'a> Transaction<'a> {
    async fn begin(table: &'a SqlTable, exclusive: bool) -> Result<Self> {
        let mut session = table.session().await?;
        // A deferred constraint would fail the commit, where no row can be blamed.
        let at_once = if session.dialect().is_mysql() { "" } else { "SET CONSTRAINTS ALL IMMEDIATE; " };
        let locked = session
            .begin(&format!("{at_once}{}; SAVEPOINT rowtide", table.gate.lock(session.dialect(), exclusive)))
            .await?;
        Ok(Self { table, passage: Gate::pass(&locked, &table.identity.id)?, session, outcome: Outcome::default() })
    }

    /// Brings versions from a clock that has since gone back down to the record's, so that it applies.
    async fn lower_replaced(&mut self, batch: &Batch) -> Result<()> {
        let (mapping, gate) = (&self.table.mapping, &self.table.gate);
        let Some(version) = &mapping.version else { return Ok(()) };
        let lowest = batch.records.iter().map(|record| record.version.0).min().unwrap_or_default();
        for (key, seen) in &batch.replaces {
            let row = format!("{} AND {version} = {}", mapping.among(&mapping.table, [key]), seen.0);
            self.session
                .run(format!(
                    "UPDATE {} SET {version} = {lowest} WHERE {row}; {}",
                    mapping.table,
                    gate.unbury(key, *seen)
                ))
                .await?;
        }
        Ok(())
    }

    /// The records that no delete outranks, remembered or forgotten.
    async fn admitted<'r>(&mut self, records: &[&'r Record]) -> Result<Vec<&'r Record>> {
        let (table, Passage { newest_tombstone, purged_below }) = (self.table, self.passage);
        let older_than = |version| {
            records.iter().filter(|record| record.version < version).map(|record| &record.key).collect::<Vec<_>>()
        };
        if !table.has_tombstones() || records.iter().all(|record| record.version >= newest_tombstone) {
            return Ok(records.to_vec());
        }
        let buried = table.gate.tombstones(&mut self.session, &older_than(newest_tombstone)).await?;
        let held = table.held(&mut self.session, &older_than(purged_below), Look::Versions).await?;
        let mut admitted = Vec::new();
        for record in records {
            if buried.get(&record.key).is_some_and(|buried| *buried > record.version) {
                self.outcome.stale += 1;
            } else if record.version < purged_below && !held.contains_key(&record.key) {
                let reason = "it was read before the oldest delete that is still remembered, and must be read again";
                self.outcome.rejected.push(table.rejection(record, None, reason.into(), true));
            } else {
                admitted.push(*record);
            }
        }
        Ok(admitted)
    }

    /// Adds to `found` the doubtful values that the server did not keep as they were.
    async fn read_back(&mut self, rows: &[EncodedRow<'_>], found: &mut Misfits) -> Result<()> {
        let (table, mapping) = (self.table, &self.table.mapping);
        let left_out: HashSet<&Key> = self.outcome.rejected.iter().map(|rejection| &rejection.key).collect();
        let doubtful = rows.iter().filter(|row| {
            !row.doubtful.is_empty() && !left_out.contains(&row.record.key) && !found.contains_key(&row.record.key)
        });
        let doubtful: Vec<_> = doubtful.collect();
        let held = table
            .held(&mut self.session, &doubtful.iter().map(|row| &row.record.key).collect::<Vec<_>>(), Look::Values)
            .await?;
        for EncodedRow { record, doubtful, .. } in doubtful {
            let unequal = match held.get(&record.key).zip(record.row.as_ref()) {
                Some((held, _)) if mapping.version.is_some() && held.version != record.version => continue,
                Some((held, row)) => table.unequal_columns(row, held),
                // The key itself was altered.
                None => doubtful.iter().copied().filter(|position| mapping.key.contains(position)).collect(),
            };
            if mapping.own_version.is_some_and(|version| unequal.contains(&version)) {
                continue;
            }
            for position in unequal.into_iter().filter(|position| doubtful.contains(position)) {
                let why = mapping.columns[position].slot.refusal("the server would alter the value");
                found.entry(record.key.clone()).or_default().push((position, why));
            }
        }
        Ok(())
    }

    async fn commit(mut self, records: &[&Record]) -> Result<Outcome> {
        for (position, column) in self.table.mapping.written().filter(|_| self.outcome.written > 0) {
            let Some(sequence) = column.sequence.as_ref().filter(|sequence| sequence.may_set) else { continue };
            let value = |record: &&Record| {
                std::str::from_utf8(record.row.as_ref()?.cells().nth(position)??).ok()?.parse::<i64>().ok()
            };
            let Some(highest) =
                records.iter().filter_map(value).filter(|value| (1..=sequence.greatest).contains(value)).max()
            else {
                continue;
            };
            // The lock keeps two writers from moving it back.
            let id = sequence.id;
            let forward =
                format!("SELECT setval({id}, {highest}) WHERE {highest} > COALESCE(pg_sequence_last_value({id}), 0)");
            self.session.run(format!("SELECT pg_advisory_xact_lock({id}); {forward}")).await?;
        }
        self.session.commit().await?;
        Ok(self.outcome)
    }
}

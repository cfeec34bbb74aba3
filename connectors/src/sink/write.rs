//! A batch as one transaction: lock the table, apply the deletes, drop the records that a tombstone outranks, send the
//! rest, confirm them, and commit. An attempt that goes wrong is rolled back, and made again more carefully.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use rowtide_pipeline::{Batch, Error, Outcome, Purpose, Result};
use rowtide_schemas::{Key, Record};
use tokio::sync::{RwLockReadGuard, RwLockWriteGuard};

use super::bulk::LEAST_BULK_ROWS;
use super::confirm::{RowsNotKept, Unconfirmed};
use super::encode::{Form, Remedy};
use super::read::{Projection, StoredRow};
use super::table::{ReadBack, SqlTable};
use super::table_lock::{LockMode, TableLock, TombstoneBounds};
use crate::sql::{Fault, Session};

/// One attempt at a batch. Its counts end with it.
pub(super) struct Transaction<'a> {
    pub table: &'a SqlTable,
    pub session: Session,
    pub outcome: Outcome,
    /// A trigger or a rule may skip or rewrite a row, so the server's counts prove nothing.
    pub is_intercepted: bool,
    /// Nothing has been changed or locked since the savepoint was set.
    pub is_at_savepoint: bool,
    pub unconfirmed: HashMap<Key, Unconfirmed>,
    tombstone_bounds: TombstoneBounds,
    _local_lock: (Option<RwLockReadGuard<'a, ()>>, Option<RwLockWriteGuard<'a, ()>>),
}

pub(super) async fn write(table: &SqlTable, batch: &Batch) -> Result<Outcome> {
    let mut records: Vec<_> = batch.records.iter().collect();
    if batch.purpose != Purpose::Backfill {
        // Writers that lock rows in one order cannot deadlock. For the usual keys, this is also the order of the index.
        records.sort_unstable_by(|left, right| left.key.packed().cmp(right.key.packed()));
    }
    let (mut upserts, deletes): (Vec<_>, Vec<_>) = records.into_iter().partition(|record| record.row.is_some());
    let must_be_alone = !deletes.is_empty() || table.upsert.update.is_some();
    let may_need_swap = batch.purpose == Purpose::Retry && table.has_collided.load(Ordering::Relaxed);
    let mut mode = if must_be_alone || may_need_swap { LockMode::Exclusive } else { LockMode::Shared };
    let mut bulk = batch.purpose == Purpose::Backfill && upserts.len() >= LEAST_BULK_ROWS && !must_be_alone;
    let mut known = RowsNotKept::default();
    loop {
        let mut transaction = Transaction::begin(table, batch.purpose, mode).await?;
        transaction.lower_replaced(batch).await?;
        transaction.delete(&deletes).await?;
        let admitted = transaction.admitted(&upserts).await?;
        bulk = bulk && table.bulk_backoff.is_worth_trying();
        let loader = if bulk && transaction.can_load(&admitted) {
            table.mapping.flavor.bulk_statement(&table.mapping)
        } else {
            None
        };
        let form = match loader {
            Some(_) => Form::Lines,
            None if admitted.len() == 1 && !bulk && table.mapping.flavor.behaviour().has_variables => Form::Pieces,
            None => Form::Tuples,
        };
        let mut encoded = table.encode(&admitted, form, &known.misfits, &mut transaction.outcome.rejected);
        let mut found = RowsNotKept::default();
        let mut colliding = Vec::new();
        let guarded = loader.is_none() && !(bulk && transaction.can_insert(&encoded));
        if guarded {
            let mut refused = transaction.upsert(&encoded).await?;
            if transaction.may_swap(&refused, batch.purpose) {
                if mode == LockMode::Shared {
                    mode = LockMode::Exclusive;
                    transaction.session.rollback().await?;
                    continue;
                }
                transaction.swap(&encoded, &mut refused).await?;
            }
            let duplicates = refused.iter().filter(|(_, fault, _)| *fault == Fault::Duplicate);
            colliding.extend(duplicates.map(|(row, ..)| row.record.key.detached()));
            transaction.reject(refused, &mut found).await?;
            transaction.forget_pieces(&encoded.pieces).await?;
        } else {
            bulk = match loader {
                Some(statement) => transaction.load(&statement, &mut encoded).await?,
                None => transaction.insert(&encoded).await?,
            };
            table.bulk_backoff.record(bulk);
            if !bulk {
                continue;
            }
        }
        // Frees the statement's text before large values are read back.
        encoded.text = Vec::new();
        transaction.confirm(&encoded.rows, &mut found).await?;
        if found.is_empty() {
            transaction.outcome.rejected.extend(known.left_out.into_values());
            require_balance(&transaction.outcome, batch)?;
            let outcome = transaction.commit(&admitted).await?;
            table.note_collisions(colliding, batch.purpose);
            let (rows, bulk) = (outcome.written, form == Form::Lines);
            tracing::debug!(table = %table.spec.name(), rows, bulk, guarded, "wrote a batch");
            return Ok(outcome);
        }
        transaction.session.rollback().await?;
        upserts.retain(|record| !found.left_out.contains_key(&record.key));
        known.add(found);
    }
}

/// Each record must have ended in exactly one way.
fn require_balance(outcome: &Outcome, batch: &Batch) -> Result<()> {
    let ended = outcome.written + outcome.stale + outcome.deleted + outcome.rejected.len() as u64;
    let records = batch.records.len() as u64;
    if ended == records { Ok(()) } else { Err(Error::bug(format!("{ended} of {records} records are accounted for"))) }
}

impl<'a> Transaction<'a> {
    async fn begin(table: &'a SqlTable, purpose: Purpose, mode: LockMode) -> Result<Self> {
        let local_lock = match mode {
            LockMode::Shared => (Some(table.local_lock.read().await), None),
            LockMode::Exclusive => (None, Some(table.local_lock.write().await)),
        };
        let mut session = table.session().await?;
        // A deferred constraint would fail the commit, where no row can be blamed.
        let at_once = table.mapping.flavor.behaviour().immediate_constraints;
        let locked = session
            .begin(&format!("{at_once}{}; SAVEPOINT rowtide", table.lock.statement(&table.mapping, mode)))
            .await?;
        Ok(Self {
            table,
            tombstone_bounds: TableLock::check(locked.rows.first(), &table.identity.id, session.is_nested())?,
            session,
            outcome: Outcome::default(),
            is_intercepted: match table.read_back {
                ReadBack::Never => false,
                ReadBack::AfterBackfill => purpose != Purpose::Backfill,
                ReadBack::Always => true,
            },
            is_at_savepoint: true,
            unconfirmed: HashMap::new(),
            _local_lock: local_lock,
        })
    }

    pub async fn stored_rows(&mut self, keys: &[&Key], projection: Projection) -> Result<HashMap<Key, StoredRow>> {
        self.table.stored_rows_in_transaction(&mut self.session, keys, projection).await
    }

    /// Lowers the versions in `batch.replaces`, which came from a clock that had jumped ahead, so that the records apply.
    async fn lower_replaced(&mut self, batch: &Batch) -> Result<()> {
        let (mapping, lock) = (&self.table.mapping, &self.table.lock);
        let Some(version) = &mapping.version else { return Ok(()) };
        let lowest = batch.records.iter().map(|record| record.version.0).min().unwrap_or_default();
        for (key, seen) in &batch.replaces {
            let row = format!("{} AND {version} = {}", mapping.among(&mapping.table, [key]), seen.0);
            // If the row refuses this, it goes on outranking the record.
            self.try_change(format!("UPDATE {} SET {version} = {lowest} WHERE {row}", mapping.table)).await?.ok();
            self.session.run(lock.remove_tombstone(key, *seen)).await?;
            self.is_at_savepoint = false;
        }
        Ok(())
    }

    /// The records that no tombstone outranks. One that a purged tombstone may have outranked is rejected.
    async fn admitted<'r>(&mut self, records: &[&'r Record]) -> Result<Vec<&'r Record>> {
        let (table, TombstoneBounds { newest_tombstone, purged_below }) = (self.table, self.tombstone_bounds);
        let older_than = |version| {
            records.iter().filter(|record| record.version < version).map(|record| &record.key).collect::<Vec<_>>()
        };
        if !table.has_tombstones() || records.iter().all(|record| record.version >= newest_tombstone) {
            return Ok(records.to_vec());
        }
        let tombstones = table.lock.tombstones(&mut self.session, &older_than(newest_tombstone)).await?;
        let stored = self.stored_rows(&older_than(purged_below), Projection::Versions).await?;
        let mut admitted = Vec::new();
        for record in records {
            if tombstones.get(&record.key).is_some_and(|tombstones| *tombstones > record.version) {
                self.outcome.stale += 1;
            } else if record.version < purged_below && !stored.contains_key(&record.key) {
                let reason = "it was read before the oldest delete that is still remembered, and must be read again";
                self.outcome.rejected.push(table.rejection(record, None, reason.into(), Remedy::Waiting));
            } else {
                admitted.push(*record);
            }
        }
        Ok(admitted)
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
            self.session.run((sequence.advance)(sequence.id, highest)).await?;
        }
        self.session.commit().await?;
        Ok(self.outcome)
    }
}

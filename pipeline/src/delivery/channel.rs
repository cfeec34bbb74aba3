//! The way from readers to writers. It is bounded in bytes: a batch carries its page's share of
//! the lane's memory until the sink has committed it.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use rowtide_schemas::{Key, Record, Row, RowBuilder, SourceTime, Version};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::unconstrained;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::lanes::Lane;
use super::parking::record_rejections;
use super::table::Table;
use crate::error::{Error, Result};
use crate::ports::{Batch, Outcome, Packed, Payload, Purpose, Rejection};
use crate::state::{Tally, Urgency};
use crate::stopwatch::Activity;

/// Resolves once every record is durable in the target or in the error table. Dropping it abandons the batch.
pub(crate) type Ack = BoxFuture<'static, Result<()>>;

pub(super) struct PendingBatch {
    pub batch: Batch,
    /// Rows that could not even be read.
    pub refused: Vec<Rejection>,
    /// The messages that brought the records, if a log did.
    pub payloads: Vec<(Key, Payload)>,
    pub memory: Option<OwnedSemaphorePermit>,
}

/// Starts writing the batch, in a task of its own.
pub(super) fn send(table: &Arc<Table>, lane: Lane, pending: PendingBatch) -> Ack {
    let writer = AbortOnDropHandle::new(tokio::spawn(deliver(table.clone(), lane, pending).in_current_span()));
    let vanished = |error| Err(Error::bug(format!("a writer failed: {error}")));
    writer.map(move |joined| joined.unwrap_or_else(vanished)).boxed()
}

async fn deliver(table: Arc<Table>, lane: Lane, pending: PendingBatch) -> Result<()> {
    let PendingBatch { mut batch, refused, payloads, mut memory } = pending;
    until_writable(&table, &mut memory).await?;
    if !refused.is_empty() || batch.records.iter().any(|record| record.row.is_some()) {
        table.require_same_names().await?;
    }
    // With deletes off they are not applied, but still clear their keys from the error table.
    let ignored_deletes: Vec<_> =
        batch.records.extract_if(.., |record| record.row.is_none() && !table.spec.rules.deletes).collect();
    let packed = pack(&table, &mut batch, &mut memory)?;
    let mut attempts = 0;
    let write = || {
        attempts += 1;
        if let Some(memory) = memory.as_mut().filter(|_| attempts > 1) {
            table.load.lanes.set_aside(memory);
        }
        write(&table, lane, &batch, packed.as_deref(), attempts > 1)
    };
    let mut outcome = table.retry.drain(write).await?;
    table.written_keys.note(&batch.records);
    if !outcome.rejected.is_empty() {
        let mut payloads: HashMap<_, _> = payloads.into_iter().collect();
        // A message also has the columns that this target must not get, so it is then read from the log again.
        if table.spec.columns.len() < table.spec.source.columns.len() {
            payloads.values_mut().for_each(|payload| payload.bytes = None);
        }
        outcome.rejected.iter_mut().for_each(|rejection| rejection.payload = payloads.remove(&rejection.key));
    }
    outcome.rejected.extend(refused);

    let rows = batch.records.len() as u64;
    table.count(Tally {
        written: outcome.written,
        stale: outcome.stale,
        deleted: outcome.deleted,
        rejected: outcome.rejected.len() as u64,
        retried: rows * (attempts - 1 + u64::from(batch.purpose == Purpose::Retry)),
        ..Tally::default()
    });
    let newest = batch.records.iter().map(|record| record.version).max();
    table.note(Urgency::Soon, |state| {
        state.note_commit(newest.map(|Version(micros)| SourceTime(micros)));
        // Without tombstones, nothing would tell these deletes from somebody emptying the table.
        if outcome.deleted > 0 && table.spec.version_column.is_some() {
            state.forget_sentinel_keys();
        }
    });
    batch.records.extend(ignored_deletes);
    record_rejections(&table, &batch.records, &outcome.rejected).await
}

/// If the target has a smaller form of the batch, keeps only the records' keys and versions, and gives the rest of
/// their `memory` back.
fn pack(
    table: &Table,
    batch: &mut Batch,
    memory: &mut Option<OwnedSemaphorePermit>,
) -> Result<Option<Box<dyn Packed>>> {
    if batch.purpose != Purpose::Backfill || !table.load.gathers {
        return Ok(None);
    }
    let Some(packed) = table.target.clone().pack(batch)? else { return Ok(None) };
    // A key shares its buffer with the rows around it.
    let (mut keys, mut bytes) = (RowBuilder::default(), packed.bytes());
    for Record { key, row, .. } in &mut batch.records {
        key.parts().for_each(|part| keys.push(Some(part)));
        *key = Key::built(&mut keys);
        *row = row.as_ref().map(|_| Row::unpack(Vec::new()));
        bytes += size_of::<Record>() + key.packed().len();
    }
    drop(memory.as_mut().and_then(|memory| memory.split(memory.num_permits().saturating_sub(bytes))));
    Ok(Some(packed))
}

/// Waits while the target table is busy with rowtide's own DDL. The page gives its `memory` back meanwhile, so that
/// other tables can go on. The limit on this table's batches in flight still bounds what it holds.
pub(super) async fn until_writable(table: &Table, memory: &mut Option<OwnedSemaphorePermit>) -> Result<()> {
    if is_writable(table) {
        return Ok(());
    }
    *memory = None;
    table.retry.unless_stopped(table.target.until_writable()).await
}

fn is_writable(table: &Table) -> bool {
    // Unconstrained, as tokio's cooperative yield would otherwise look like a table that is not writable.
    unconstrained(table.target.until_writable()).now_or_never().is_some()
}

async fn write(
    table: &Table,
    lane: Lane,
    batch: &Batch,
    packed: Option<&dyn Packed>,
    has_failed: bool,
) -> Result<Outcome> {
    if batch.records.is_empty() {
        return Ok(Outcome::default());
    }
    let turns = has_failed.then(|| table.load.lanes.turns(table.name()));
    let _turn = OptionFuture::from(turns.as_ref().map(|turns| turns.rewriting.lock())).await;
    // Held for one attempt only, so that a table that keeps failing does not keep a writer.
    let _writer = loop {
        let writer = table.load.lanes.get(lane).writer().await?;
        if is_writable(table) {
            break writer;
        }
        drop(writer);
        until_writable(table, &mut None).await?;
    };
    let began = Instant::now();
    let outcome = packed.map_or_else(|| table.target.write(batch), Packed::write).await;
    table.load.stopwatch.add(Activity::Writing, began.elapsed());
    if lane != Lane::Large && outcome.is_ok() {
        table.sizing.learn_time(&table.load, Activity::Writing, batch.records.len(), began.elapsed());
    }
    outcome
}

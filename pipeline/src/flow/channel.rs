//! The way from readers to writers. It is bounded in bytes: a batch carries its page's share of
//! the lane's memory until the sink has committed it.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use rowtide_schemas::{Key, Version};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::unconstrained;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Lane, parking};
use crate::state::Urgency;
use crate::table::Table;
use crate::{Activity, Batch, Error, Outcome, Payload, Purpose, Rejection, Result, Tally};

/// Resolves once every record is durable in the target or in the error table. Dropping it abandons the batch.
pub(crate) type Receipt = BoxFuture<'static, Result<()>>;

pub(crate) struct Parcel {
    pub batch: Batch,
    /// Rows that could not even be read.
    pub refused: Vec<Rejection>,
    /// The messages that brought the records, if a log did.
    pub payloads: Vec<(Key, Payload)>,
    pub memory: Option<OwnedSemaphorePermit>,
}

pub(crate) fn send(table: &Arc<Table>, lane: Lane, parcel: Parcel) -> Receipt {
    let writer = AbortOnDropHandle::new(tokio::spawn(deliver(table.clone(), lane, parcel)));
    let vanished = |error| Err(Error::bug(format!("a writer failed: {error}")));
    writer.map(move |joined| joined.unwrap_or_else(vanished)).boxed()
}

async fn deliver(table: Arc<Table>, lane: Lane, parcel: Parcel) -> Result<()> {
    let Parcel { mut batch, refused, payloads, mut memory } = parcel;
    until_writable(&table, &mut memory).await?;
    let kept_deletes: Vec<_> =
        batch.records.extract_if(.., |record| record.row.is_none() && !table.spec.rules.deletes).collect();
    let mut attempts = 0;
    let write = || {
        attempts += 1;
        if let Some(memory) = memory.as_mut().filter(|_| attempts > 1) {
            table.engine.lanes.set_aside(memory);
        }
        write(&table, lane, &batch, attempts > 1)
    };
    let mut outcome = table.retry.drain(write).await?;
    if !outcome.rejected.is_empty() {
        let mut payloads: HashMap<_, _> = payloads.into_iter().collect();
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
        state.last_commit = state.last_commit.max(newest.map(|Version(micros)| rowtide_schemas::SourceTime(micros)));
        // Without tombstones, nothing would tell these deletes from somebody emptying the table.
        if outcome.deleted > 0 && table.spec.version_column.is_some() {
            state.witnesses.clear();
        }
    });
    batch.records.extend(kept_deletes);
    parking::record(&table, &batch.records, &outcome.rejected).await
}

/// A page that has to wait for its table gives its share of the lane's memory back, for the other tables to go on.
/// The table still has only so many batches in flight.
pub(super) async fn until_writable(table: &Table, memory: &mut Option<OwnedSemaphorePermit>) -> Result<()> {
    if is_writable(table) {
        return Ok(());
    }
    *memory = None;
    table.retry.unless_stopped(table.target.until_writable()).await
}

fn is_writable(table: &Table) -> bool {
    // The runtime's budget for a task must not pass for a wait.
    unconstrained(table.target.until_writable()).now_or_never().is_some()
}

async fn write(table: &Table, lane: Lane, batch: &Batch, has_failed: bool) -> Result<Outcome> {
    if batch.records.is_empty() {
        return Ok(Outcome::default());
    }
    let turns = has_failed.then(|| table.engine.lanes.turns(table.name()));
    let _turn = OptionFuture::from(turns.as_ref().map(|turns| turns.rewriting.lock())).await;
    // Held for one attempt only, so that a table that keeps failing does not keep a writer.
    let _writer = loop {
        let writer = table.engine.lanes.get(lane).writer().await?;
        if is_writable(table) {
            break writer;
        }
        drop(writer);
        until_writable(table, &mut None).await?;
    };
    let began = Instant::now();
    let outcome = table.target.write(batch).await;
    table.engine.stopwatch.add(Activity::Writing, began.elapsed());
    if lane != Lane::Large && outcome.is_ok() {
        table.sizing.learn_time(&table.engine, Activity::Writing, batch.records.len(), began.elapsed());
    }
    outcome
}

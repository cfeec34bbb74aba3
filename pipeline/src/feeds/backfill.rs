//! The first copy of a table, by key ranges of about equal row count.
//!
//! The offset is stored before the highest key is read, so every row is either in a range or
//! committed later and so captured. Ranges are read beside capture; the version guard settles each race.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rowtide_schemas::{Key, KeyRange, SourceTime};

use super::compare::{excluded_keys, remove_excluded};
use super::cursor::cursor_value;
use crate::delivery::{Flow, Lane, Route, Table, faulty_key};
use crate::error::{Result, first_cause};
use crate::ports::Purpose;
use crate::state::{Backfill, HeldLease, LeaseKeeper, RangeLease, TableState, Urgency, lease_lost};

const FIRST_STEP_ROWS: u64 = 10_000;
const MOST_MARKS: usize = 128;
/// Ranges for each worker. More than one, so that another process finds some to take.
const RANGES_PER_WORKER: usize = 4;

/// Takes the table through what is left of its backfill. Rows that are stamped after `until` are left out.
pub(super) async fn complete_backfill(table: &Arc<Table>, lease: &HeldLease, until: Option<SourceTime>) -> Result<()> {
    let Table { store, retry, .. } = &**table;
    loop {
        let phase = lease.read(|state| state.backfill.clone());
        let next = match phase {
            Backfill::Due => {
                let (ranges, rows) = divide(table).await?;
                let id = table.clock().await?.0;
                if !retry.run(|| store.set_ranges(&lease.lease, id, &ranges)).await? {
                    return Err(lease_lost());
                }
                tracing::info!(table = %table.name(), rows, ranges = ranges.len(), "backfill started");
                Backfill::Copying { id, rows }
            }
            Backfill::Copying { id, rows } => {
                // Other processes may hold ranges. If one dies, its ranges come free.
                while !copy_free_ranges(table, &lease.keeper, id, rows, until).await? {
                    retry.sleep(Duration::from_millis(200)).await?;
                    retry.run(|| lease.keeper.live_workers()).await?;
                }
                // With no ranges under this id, a later backfill replaced them and died before storing its own id.
                let ranges = retry.run(|| store.range_progress(table.name(), id)).await?.ranges;
                // Check for a restore now, as after the build `accept_target` records the table's identity unchecked.
                table.require_same_target(|now| lease.read(|state| state.target_was_replaced(now))).await?;
                if ranges == 0 && rows > 0 { Backfill::Due } else { Backfill::Finishing }
            }
            Backfill::Finishing => {
                let finish = || async {
                    let _writer = table.load.lanes.get(Lane::Bulk).writer().await?;
                    table.target.finish_backfill().await
                };
                retry.run(finish).await?;
                let incarnation = retry.run(|| table.target.incarnation()).await?;
                lease.update(Urgency::Soon, |state| state.accept_target(&incarnation));
                tracing::info!(table = %table.name(), "backfill finished");
                Backfill::Done
            }
            Backfill::Done => return Ok(()),
        };
        lease.update(Urgency::Soon, |state| state.advance_backfill(&phase, next));
        retry.drain(|| lease.commit()).await?;
    }
}

/// Walks the key's index in short statements, which also counts the rows.
async fn divide(table: &Table) -> Result<(Vec<KeyRange>, u64)> {
    let source = table.rows()?;
    let spec = &*table.spec;
    if !spec.key_is_enforced()
        && let Some(key) = table.ask(|| source.faulty_key(spec)).await?
    {
        return Err(faulty_key(&key));
    }
    let mut rest = KeyRange::default();
    let (mut marks, mut step) = (Vec::<Key>::new(), FIRST_STEP_ROWS);
    while let Some(mark) = table.ask(|| source.nth_key(spec, &rest, step)).await? {
        rest = rest.past(&mark);
        marks.push(mark);
        if marks.len() == MOST_MARKS {
            marks = marks.into_iter().skip(1).step_by(2).collect();
            step *= 2;
        }
    }
    let tail = table.ask(|| source.last_key(spec, &rest)).await?;
    let rows = marks.len() as u64 * step + tail.as_ref().map_or(0, |(_, rows)| *rows);
    marks.extend(tail.map(|(key, _)| key));

    let count = marks.len().min(table.load.workers * RANGES_PER_WORKER);
    let mut after = None;
    let ranges = (1..=count).map(|number| {
        let through = Some(marks[number * marks.len() / count - 1].clone());
        KeyRange { after: std::mem::replace(&mut after, through.clone()), through }
    });
    Ok((ranges.collect(), rows))
}

/// Copies ranges until none is free. True if all are then finished.
pub(super) async fn copy_free_ranges(
    table: &Arc<Table>,
    keeper: &LeaseKeeper,
    id: i64,
    rows: u64,
    until: Option<SourceTime>,
) -> Result<bool> {
    let Table { store, retry, .. } = &**table;
    let name = table.name();
    let release = || async { store.release_ranges(name, &keeper.id()).await };
    let claim = || async { store.claim_range(name, id, &keeper.trusted_id().await).await };
    // Ranges that an earlier attempt of this process left behind.
    retry.run(release).await?;
    let progress = retry.run(|| store.range_progress(name, id)).await?;
    table.progress.update(name, |shown| shown.backfill = Some((progress.copied, rows)));
    let copier = || async {
        while let Some(range) = retry.run(claim).await? {
            if !copy_range(table, range, until).await.inspect_err(|_| retry.stop.cancel())? {
                // A restore may have taken this worker's registration. Until its next renewal finds that out, its
                // ranges count as free, and its copiers would take them from each other as fast as they can.
                retry.sleep(Duration::from_millis(200)).await?;
            }
        }
        Ok(())
    };
    // While one copier waits for a target that gathers to acknowledge its range, another can read.
    let copiers = (table.load.workers * if table.load.gathers { 2 } else { 1 }).min(progress.unfinished as usize);
    let copied = first_cause(join_all((0..copiers).map(|_| copier())).await);
    table.progress.update(name, |shown| shown.backfill = None);
    if copied.is_err() {
        release().await.ok();
    }
    copied?;
    Ok(retry.run(|| store.range_progress(name, id)).await?.unfinished == 0)
}

/// False if the range has passed to another worker.
async fn copy_range(table: &Arc<Table>, lease: RangeLease, until: Option<SourceTime>) -> Result<bool> {
    let Some(range) = lease.remaining.clone() else { return Ok(true) };
    let mut flow = Flow::new(table, Lane::Bulk, Purpose::Backfill);
    let until = table.spec.stamp().zip(until);
    let mut pager = flow.pager(Route::Range(range)).until(until.and_then(|(cursor, time)| cursor_value(cursor, time)));
    // A comparison is owed if the target had rows. Under `until`, a row is also excluded for being too new.
    let may_have_rows = table.lease.as_ref().is_none_or(|held| held.read(TableState::owes_comparison));
    let removes_excluded = may_have_rows && until.is_none() && table.spec.removes_extra_rows();
    let mut copied = lease.copied;
    let read: Result<bool> = async {
        while let Some(page) = pager.next().await? {
            let rows = page.rows.len() as u64;
            copied += rows;
            let progress = |route: &Route| {
                let remaining = if let Route::Range(range) = route { Some(range.clone()) } else { None };
                RangeLease { remaining, copied, ..lease.clone() }
            };
            let excluded = if removes_excluded { excluded_keys(&page) } else { Vec::new() };
            flow.forward(page, pager.rest(), progress).await?;
            remove_excluded(table, &excluded).await?;
            table.progress.update(table.name(), |shown| shown.backfill.iter_mut().for_each(|(done, _)| *done += rows));
            if !checkpoint(table, flow.take_released()).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
    .await;
    // Also after a failure or a signal, wait for the batches already sent, and record how far they got.
    let settled = flow.settle().await;
    let stored = checkpoint(table, flow.take_released()).await;
    Ok(settled.and(read)? & stored?)
}

/// False if the range has passed to another worker.
async fn checkpoint(table: &Table, progress: Option<RangeLease>) -> Result<bool> {
    let Some(progress) = progress else { return Ok(true) };
    table.retry.drain(|| table.store.save_range(table.name(), &progress)).await
}

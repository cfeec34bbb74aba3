//! Mending what a comparison finds.
//!
//! A difference is only a suspicion, as the two sides were read at different moments. So nothing is
//! written from it: the key is read afresh, and what is there goes through the ordinary guarded sink.

use std::sync::Arc;

use rowtide_schemas::{Key, KeyRange, Version};

use super::rows::{differences_in, extras_among};
use super::{Comparison, Position};
use crate::capture::future_window;
use crate::flow::{KEYS_AT_ONCE, Lane, Pace, Pager, Route, refresh};
use crate::state::Urgency;
use crate::table::Table;
use crate::{Difference, Error, Mismatch, Paging, Purpose, Result, Scope};

/// Tables with fewer rows may be emptied without asking.
const LARGE_TABLE_ROWS: u64 = 1_000;
/// More extra rows than this are counted, and then found again to be removed.
const MOST_EXTRAS_HELD: usize = 20_000;

/// What becomes of target rows that rowtide did not write and the source does not have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Foreign {
    Keep,
    Remove,
}

/// Runs `comparison` to its end and mends what differs. Returns how many rows seemed to, and the final counts.
/// Extra rows are all counted before the first is removed.
pub(crate) async fn reconcile(
    table: &Arc<Table>,
    mut comparison: Comparison<'_>,
    foreign: Foreign,
    pace: &mut Pace<'_>,
    on_step: impl Fn(&Position),
) -> Result<(u64, Position)> {
    let removable = |extra: &Difference| {
        extra.mismatch == Mismatch::Extra
            && table.spec.removes_extra_rows()
            && (foreign == Foreign::Remove || extra.seen != Version::FOREIGN)
    };
    let (mut extras, mut mended) = (Vec::new(), 0);
    while let Some((differences, busy)) = comparison.next().await? {
        let (only_in_target, unequal): (Vec<_>, Vec<_>) =
            differences.into_iter().partition(|found| found.mismatch == Mismatch::Extra);
        mend(table, &unequal).await?;
        mended += unequal.len() as u64;
        for extra in only_in_target {
            if removable(&extra) {
                comparison.position.extra_rows += 1;
                extras.extend((extras.len() < MOST_EXTRAS_HELD).then_some(extra));
            } else if extra.seen == Version::FOREIGN {
                comparison.position.foreign_rows += 1;
            }
        }
        on_step(&comparison.position);
        table.retry.unless_stopped(pace.rest(busy)).await?;
    }
    let counts = comparison.position;
    refuse_mass_delete(table, &counts)?;
    mend(table, &extras).await?;
    if (extras.len() as u64) < counts.extra_rows {
        // Digests of keys leave foreign rows out.
        let mut again =
            Comparison::new(table, if foreign == Foreign::Remove { Scope::Rows } else { Scope::Keys }, None);
        while let Some((mut differences, busy)) = again.next().await? {
            differences.retain(removable);
            mend(table, &differences).await?;
            table.retry.unless_stopped(pace.rest(busy)).await?;
        }
    }
    Ok((mended + counts.extra_rows, counts))
}

fn refuse_mass_delete(table: &Table, counts: &Position) -> Result<()> {
    let Position { extra_rows, target_rows, .. } = *counts;
    if target_rows < LARGE_TABLE_ROWS || extra_rows * 2 <= target_rows || table.spec.rules.allow_mass_delete {
        return Ok(());
    }
    // Stored counts would outlive a source that has been put right.
    table.note(Urgency::Soon, |state| state.comparison = None);
    Err(Error::needs_person(
        format!("{extra_rows} of the target's {target_rows} rows are not in the source, and none was removed"),
        "Was the source truncated, or is it the wrong one? If the rows should go, run again with --allow-mass-delete",
    ))
}

async fn mend(table: &Arc<Table>, differences: &[Difference]) -> Result<()> {
    for differences in differences.chunks(KEYS_AT_ONCE) {
        let keys = differences.iter().map(|difference| (difference.key.clone(), Some(difference.seen)));
        refresh(table, Lane::Bulk, Purpose::Change, keys).await?;
    }
    Ok(())
}

/// Removes the rows that the source no longer has, from the target and from the error table.
pub(crate) async fn sweep(table: &Arc<Table>, pace: &mut Pace<'_>) -> Result<()> {
    let began = table.clock().await?;
    reconcile(table, Comparison::new(table, Scope::Keys, None), Foreign::Keep, pace, |_| ()).await?;
    clear_vanished_parked_rows(table, pace).await?;
    table.note(Urgency::Idle, |state| state.swept_at = Some(began));
    Ok(())
}

/// Compares every value. With `resumable`, it starts from the stored position and stores its own.
pub(crate) async fn compare_in_full(table: &Arc<Table>, pace: &mut Pace<'_>, resumable: bool) -> Result<()> {
    let began = table.clock().await?;
    let resume = table.ledger.as_ref().filter(|_| resumable).and_then(|ledger| {
        ledger.update(Urgency::Idle, |state| {
            // One that was asked for after the stored one began must cover the whole table.
            let asked_for = std::mem::take(&mut state.comparison_due);
            let position = state.comparison.take().filter(|_| !asked_for);
            state.comparison = Some(position.unwrap_or_else(|| Comparison::new(table, Scope::Rows, None).position));
            state.comparison.clone()
        })
    });
    let store = |position: &Position| {
        if resumable {
            table.note(Urgency::Idle, |state| state.comparison = Some(position.clone()));
        }
    };
    let compared = reconcile(table, Comparison::new(table, Scope::Rows, resume), Foreign::Keep, pace, store).await;
    let (mended, counts) = compared.inspect_err(|_| {
        table.note(Urgency::Soon, |state| state.comparison_due |= resumable && state.comparison.is_none())
    })?;
    clear_vanished_parked_rows(table, pace).await?;
    tracing::debug!(table = %table.name(), mended, "compared in full");
    table.note(Urgency::Idle, |state| {
        if counts.foreign_rows > 0 && counts.foreign_rows != state.foreign_rows {
            tracing::warn!(table = %table.name(), rows = counts.foreign_rows, "the target has rows that the source lacks and rowtide did not write; they are kept, and `rowtide verify` lists them");
        }
        (state.compared_at, state.swept_at, state.foreign_rows) = (Some(began), Some(began), counts.foreign_rows);
        state.comparison.take_if(|_| resumable);
    });
    Ok(())
}

async fn clear_vanished_parked_rows(table: &Arc<Table>, pace: &mut Pace<'_>) -> Result<()> {
    let mut after = None::<Key>;
    loop {
        let page =
            table.retry.run(|| table.engine.store.parked(table.name(), false, after.as_ref(), KEYS_AT_ONCE)).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = Some(last.rejection.key.clone());
        let keys = page.into_iter().map(|parked| (parked.rejection.key, Version::FOREIGN)).collect();
        let (vanished, busy) = extras_among(table, keys).await?;
        mend(table, &vanished).await?;
        table.retry.unless_stopped(pace.rest(busy)).await?;
    }
}

/// Compares the rows that no pass reaches: those whose stamp is NULL or in the future.
pub(crate) async fn mend_strays(table: &Arc<Table>, pace: &mut Pace<'_>) -> Result<()> {
    let Some(cursor) = &table.spec.cursor else { return Ok(()) };
    let future = future_window(cursor, table.spec.rules.lag, table.clock().await?);
    let unstamped = cursor.column.nullable.then(|| Route::Unstamped(KeyRange::default()));
    for route in unstamped.into_iter().chain([Route::Windows(future.into_iter().collect(), Paging::Keyset)]) {
        let mut pager = Pager::new(table, Lane::Bulk, route);
        while let Some(page) = pager.next().await? {
            let excluded = page.rows.iter().filter(|found| matches!(found.content, crate::Content::Excluded));
            let excluded: Vec<_> = excluded.map(|found| found.key.detached()).collect();
            let mut differences = differences_in(table, page).await?;
            let lingering = table.retry.run(|| table.target.live_among(&excluded)).await?;
            differences.extend(lingering.into_iter().map(|(key, seen)| Difference {
                key,
                mismatch: Mismatch::Extra,
                seen,
            }));
            mend(table, &differences).await?;
            table.retry.unless_stopped(pace.rest(pager.take_busy())).await?;
        }
    }
    Ok(())
}

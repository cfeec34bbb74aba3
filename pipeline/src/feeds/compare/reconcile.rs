//! Repairing what a comparison finds.
//!
//! A difference is only a suspicion, as the two sides were read at different moments. So nothing is
//! written from it: the key is read afresh, and what is there goes through the ordinary guarded sink.

use std::sync::Arc;

use rowtide_schemas::{Key, KeyRange, Version};

use super::extras::{Extras, Foreign};
use super::narrow::Comparison;
use super::rows::{differences_in, extras_among};
use crate::config::Paging;
use crate::delivery::{KEYS_AT_ONCE, Lane, Pace, Page, Pager, Route, Table, refresh};
use crate::error::Result;
use crate::feeds::cursor::future_window;
use crate::ports::{Content, Difference, Mismatch, Purpose, Scope};
use crate::state::{Parked, Position, TableState, Urgency};

/// Runs `comparison` to its end and repairs what differs. Returns its final counts.
/// Extra rows are all counted before the first is removed.
pub(crate) async fn reconcile(
    table: &Arc<Table>,
    mut comparison: Comparison<'_>,
    foreign: Foreign,
    pace: &mut Pace<'_>,
    on_step: impl Fn(&Position),
) -> Result<Position> {
    table.require_distinct_keys(pace).await?;
    table.read_afresh();
    let mut extras = Extras::new(table, foreign);
    while let Some((differences, busy)) = comparison.next().await? {
        let (only_in_target, unequal): (Vec<_>, Vec<_>) =
            differences.into_iter().partition(|found| found.mismatch == Mismatch::Extra);
        extras.note_missing(unequal.iter().filter(|found| found.mismatch == Mismatch::Missing).count());
        repair(table, &unequal).await?;
        for extra in only_in_target {
            if extras.may_remove(&extra) {
                comparison.position.extra_rows += 1;
                extras.hold(extra);
            } else if extra.seen == Version::FOREIGN {
                comparison.position.foreign_rows += 1;
            }
        }
        on_step(&comparison.position);
        table.retry.unless_stopped(pace.rest(busy)).await?;
    }
    let counts = comparison.position;
    extras.remove(&counts, pace).await?;
    Ok(counts)
}

pub(crate) async fn repair(table: &Arc<Table>, differences: &[Difference]) -> Result<()> {
    for differences in differences.chunks(KEYS_AT_ONCE) {
        let keys = differences.iter().map(|difference| (difference.key.clone(), Some(difference.seen)));
        let _repairing = table.repairing.read().await;
        refresh(table, Lane::Bulk, Purpose::Change, keys).await?;
    }
    Ok(())
}

/// Makes the target's keys the source's. A change of key that skips the stamp takes one away and brings another.
/// Gives the target's rows.
pub(crate) async fn sweep(table: &Arc<Table>, pace: &mut Pace<'_>) -> Result<u64> {
    sweep_by(table, Comparison::new(table, Scope::Keys).finding_missing_keys(), pace).await
}

/// A sweep that brings no row, for a copy that leaves some out on purpose.
pub(crate) async fn remove_extras(table: &Arc<Table>, pace: &mut Pace<'_>) -> Result<()> {
    sweep_by(table, Comparison::new(table, Scope::Keys), pace).await.map(drop)
}

/// Rows that the source no longer has also leave the error table.
async fn sweep_by(table: &Arc<Table>, comparison: Comparison<'_>, pace: &mut Pace<'_>) -> Result<u64> {
    let began = table.clock().await?;
    let counts = reconcile(table, comparison, Foreign::Keep, pace, |_| ()).await?;
    clear_vanished_parked_rows(table, pace).await?;
    table.note(Urgency::Idle, |state| state.note_sweep(began));
    Ok(counts.target_rows)
}

/// Whether a comparison outlasts its process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resume {
    /// It starts from the stored position, and stores its own.
    FromStored,
    Never,
}

/// Compares every value, and repairs what differs. Gives the target's rows.
pub(crate) async fn compare_in_full(table: &Arc<Table>, pace: &mut Pace<'_>, resume: Resume) -> Result<u64> {
    let mut began = table.clock().await?;
    let mut comparison = Comparison::new(table, Scope::Rows);
    let lease = table.lease.as_ref().filter(|_| resume == Resume::FromStored);
    if let Some(lease) = lease {
        // Its stored counts do not tell updated rows from deleted ones.
        if table.spec.is_keyless() {
            lease.update(Urgency::Idle, TableState::restart_comparison);
        }
        (comparison.position, began) =
            lease.update(Urgency::Idle, |state| state.begin_comparison(comparison.position.clone(), began));
    }
    let store = |position: &Position| {
        lease.inspect(|lease| lease.update(Urgency::Idle, |state| state.advance_comparison(position)));
    };
    let counts = reconcile(table, comparison, Foreign::in_table(table), pace, store).await?;
    clear_vanished_parked_rows(table, pace).await?;
    tracing::debug!(table = %table.name(), rows = counts.target_rows, "compared in full");
    table.note(Urgency::Idle, |state| {
        if counts.foreign_rows > 0 && counts.foreign_rows != state.foreign_rows {
            tracing::warn!(
                table = %table.name(), rows = counts.foreign_rows,
                "the target has rows that the source lacks and rowtide did not write; \
                 they are kept, and `rowtide verify` lists them"
            );
        }
        state.note_comparison(began, counts.foreign_rows);
        if resume == Resume::FromStored {
            state.end_comparison();
        }
    });
    Ok(counts.target_rows)
}

async fn clear_vanished_parked_rows(table: &Arc<Table>, pace: &mut Pace<'_>) -> Result<()> {
    let mut after = None::<Key>;
    loop {
        let page =
            table.retry.run(|| table.store.parked(table.name(), Parked::All, after.as_ref(), KEYS_AT_ONCE)).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = Some(last.rejection.key.clone());
        let keys = page.into_iter().map(|parked| (parked.rejection.key, Version::FOREIGN)).collect();
        let (vanished, busy) = extras_among(table, keys).await?;
        repair(table, &vanished).await?;
        table.retry.unless_stopped(pace.rest(busy)).await?;
    }
}

/// Compares the rows that no pass reaches: those whose stamp is NULL or in the future. xmin finds them by itself.
pub(crate) async fn repair_rows_beyond_cursor(table: &Arc<Table>, pace: &mut Pace<'_>) -> Result<()> {
    let Some(cursor) = table.spec.stamp().filter(|_| !table.tracking.by_xmin) else { return Ok(()) };
    let future = future_window(cursor, table.spec.rules.lag, table.clock().await?);
    let unstamped = cursor.column.nullable.then(|| Route::Unstamped(KeyRange::default()));
    for route in unstamped.into_iter().chain([Route::Windows(future.into_iter().collect(), Paging::Keyset)]) {
        let mut pager = Pager::new(table, Lane::Bulk, route);
        while let Some(page) = pager.next().await? {
            let excluded = excluded_keys(&page);
            let mut differences = differences_in(table, page).await?;
            differences.extend(lingering(table, &excluded).await?);
            repair(table, &differences).await?;
            table.retry.unless_stopped(pace.rest(pager.take_busy())).await?;
        }
    }
    Ok(())
}

pub(crate) fn excluded_keys(page: &Page) -> Vec<Key> {
    let excluded = page.rows.iter().filter(|found| matches!(found.content, Content::Excluded));
    excluded.map(|found| found.key.detached()).collect()
}

/// Those of the `excluded` rows that the target has.
async fn lingering(table: &Table, excluded: &[Key]) -> Result<Vec<Difference>> {
    let live = table.retry.run(|| table.target.live_among(excluded)).await?;
    Ok(live.into_iter().map(|(key, seen)| Difference { key, mismatch: Mismatch::Extra, seen }).collect())
}

/// Removes those of the `excluded` rows that rowtide has written, as it has under an earlier filter.
pub(crate) async fn remove_excluded(table: &Arc<Table>, excluded: &[Key]) -> Result<()> {
    if excluded.is_empty() {
        return Ok(());
    }
    let mut lingering = lingering(table, excluded).await?;
    lingering.retain(|found| found.seen != Version::FOREIGN);
    repair(table, &lingering).await
}

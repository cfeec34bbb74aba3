//! Keeps the error table true: a row is in it exactly while the target lacks its latest value.
//!
//! A writer that lands a row then clears it; one that parks a row then looks whether the target
//! holds something newer. Whichever way the two race, one of them sees the other's work.

use std::collections::HashSet;
use std::sync::Arc;

use rowtide_schemas::{Key, Record};

use super::KEYS_AT_ONCE;
use super::forward::refresh;
use super::gather::retry_together;
use super::lanes::Lane;
use super::messages::retry_payloads;
use super::table::Table;
use crate::config::OnError;
use crate::error::{Error, Result};
use crate::ports::{Purpose, Rejection};
use crate::state::Parked;

/// Runs before a batch is acknowledged, so the offset never passes a row that is in neither table.
pub(super) async fn record_rejections(table: &Table, records: &[Record], rejected: &[Rejection]) -> Result<()> {
    let Table { store, retry, .. } = table;
    let name = table.name();
    if retry.drain(|| store.count_parked(name, 1)).await? > 0 {
        let failed: HashSet<_> = rejected.iter().map(|rejection| &rejection.key).collect();
        let landed = records.iter().filter(|record| !failed.contains(&record.key));
        let landed: Vec<_> = landed.map(|record| (record.key.clone(), record.version)).collect();
        retry.drain(|| table.unless_restored(store.unpark(name, &landed))).await?;
    }
    let Some(first) = rejected.first() else { return Ok(()) };
    let rules = &table.spec.rules;
    if rules.on_error == OnError::Stop
        && let Some(lasting) = rejected.iter().find(|rejection| !rejection.waits)
    {
        return Err(Error::needs_person(
            describe(lasting),
            "The offset has not moved. Mend the row or the target column, or set `on_error = \"park\"`",
        ));
    }
    retry.drain(|| store.park(name, rejected)).await?;

    let keys: Vec<_> = rejected.iter().map(|rejection| rejection.key.clone()).collect();
    let held = retry.drain(|| table.target.versions(&keys)).await?;
    let outdated =
        rejected.iter().filter(|rejection| held.get(&rejection.key).is_some_and(|held| *held > rejection.version));
    let outdated: Vec<_> = outdated.map(|rejection| (rejection.key.clone(), rejection.version)).collect();
    retry.drain(|| table.unless_restored(store.unpark(name, &outdated))).await?;

    if table.parking_warnings.is_due() {
        tracing::warn!(
            table = %name,
            rows = rejected.len(),
            first = describe(first),
            "parked rows; see `rowtide errors list`"
        );
    }
    require_few_parked(table, first).await
}

/// Stops a table that is past its `max_parked`. `first` is one of the rows that were parked last.
pub(crate) async fn require_few_parked(table: &Table, first: &Rejection) -> Result<()> {
    let (Table { store, retry, .. }, name) = (table, table.name());
    match table.spec.rules.max_parked {
        Some(most) if retry.drain(|| store.count_parked(name, most.saturating_add(1))).await? > most => {
            Err(Error::needs_person(
                format!("more than {most} rows are parked, such as {}", describe(first)),
                "See `rowtide errors list`, then retry or drop them, or raise `max_parked`",
            ))
        }
        _ => Ok(()),
    }
}

pub(crate) fn describe(rejection: &Rejection) -> String {
    let column = rejection.column.as_ref().map(|column| format!(", column {column:?}")).unwrap_or_default();
    format!("row {}{column}: {}", rejection.key, rejection.reason)
}

/// Reads parked rows afresh and sends them again. Returns how many fewer are parked afterwards.
pub(crate) async fn retry_parked(table: &Arc<Table>, which: Parked) -> Result<u64> {
    let Table { store, retry, .. } = &**table;
    let name = table.name();
    let turns = table.load.lanes.turns(name);
    let _turn = retry.unless_stopped(turns.retrying_parked.lock()).await?;
    let log = table.source.log();
    // Smaller pages for a log, as each parked row includes its message.
    let page_rows = if log.is_some() { KEYS_AT_ONCE / 4 } else { 10 * KEYS_AT_ONCE };
    let (mut after, mut cleared) = (None::<Key>, 0);
    loop {
        let page = retry.run(|| store.parked(name, which, after.as_ref(), page_rows)).await?;
        let page: Vec<_> = page.into_iter().map(|parked| parked.rejection).collect();
        let keys: Vec<_> = page.iter().map(|rejection| rejection.key.clone()).collect();
        let Some(last) = keys.last() else { break };
        if after.replace(last.clone()).is_none() {
            table.read_afresh();
        }
        match log {
            Some(log) => retry_payloads(table, log, &page).await?,
            None => refresh(table, Lane::Bulk, Purpose::Retry, keys.iter().map(|key| (key.clone(), None))).await?,
        }
        let left = retry.run(|| store.parked_among(name, &keys)).await?;
        cleared += keys.len().saturating_sub(left.len()) as u64;
    }
    // Rows that have swapped a unique value may have been sent apart.
    let collisions = table.target.take_collisions();
    if collisions.len() > 1 {
        cleared += retry_together(table, &collisions.concat()).await?;
    }
    Ok(cleared)
}

//! The two verifications of a cut-over: a whole one under live writes, and a short one in the outage.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use rowtide_schemas::TableName;
use tokio::time::Instant;

use super::engine::Engine;
use super::verify::read_each;
use crate::delivery::Table;
use crate::error::Result;
use crate::feeds::{Verdict, await_catch_up, parked_rows_pass, take_notes, verify_changes, verify_table};
use crate::state::{CatchUp, TableState};

type Verdicts = Vec<(TableName, Result<Verdict>)>;

/// Compares every table, and keeps checksums of those that are equal. Also gives how long the last verification will take.
pub async fn rehearse_verification(engine: &Arc<Engine>, list: usize) -> Result<(Verdicts, Duration)> {
    let planned = engine.plan().await?;
    let began = Instant::now();
    let take = |table: Arc<Table>, _| async move {
        let logged = state_if_logged(engine, &table).await?;
        take_notes(&table, trusts_log(engine, &table, logged.as_ref())).await
    };
    let taken = read_each(engine, &planned, take).await?;
    let checksums: HashMap<_, _> = taken.into_iter().filter_map(|(name, taken)| Some((name, taken.ok()??))).collect();
    let listing = began.elapsed();

    let compare = |table: Arc<Table>, history| async move {
        let verdict = verify_table(&table, history, list).await?;
        let is_only_parked = verdict.parked > 0 && Verdict { parked: 0, ..verdict.clone() }.is_equal();
        if is_only_parked && parked_rows_pass(&table).await? {
            return Ok(Verdict { parked: 0, listed: Vec::new(), ..verdict });
        }
        Ok(verdict)
    };
    let verdicts = read_each(engine, &planned, compare).await?;
    let comparing = began.elapsed() - listing;

    let (mut rows, mut unlisted_rows) = (1, 0);
    for (name, verdict) in &verdicts {
        let Some(verdict) = verdict.as_ref().ok().filter(|verdict| verdict.is_equal()) else { continue };
        let is_kept = match engine.servers.sink.migration().zip(checksums.get(name)) {
            Some((migration, checksums)) => engine.retry.run(|| migration.keep_checksums(name, checksums)).await?,
            None => false,
        };
        rows += verdict.target_rows;
        unlisted_rows += if is_kept { 0 } else { verdict.target_rows };
    }
    Ok((verdicts, listing + comparing.mul_f64(unlisted_rows as f64 / rows as f64)))
}

/// Has a running `sync` deliver what its cursors, looks and log show, without a sweep or a comparison. The last
/// verification stands in for those. False unless every table was rehearsed, and has caught up with no row parked.
pub async fn catch_up_since_rehearsal(engine: &Engine) -> Result<bool> {
    let (store, retry) = (&*engine.servers.store, &engine.retry);
    let Some(migration) = engine.servers.sink.migration() else { return Ok(false) };
    let catch_up = |name| async move {
        Ok(!retry.run(|| migration.kept_checksums(name)).await?.is_empty()
            && await_catch_up(store, retry, name, CatchUp::Changes).await?
            && retry.run(|| store.count_parked(name, 1)).await? == 0)
    };
    let planned = engine.plan().await?;
    Ok(try_join_all(planned.iter().map(|table| catch_up(&table.name))).await?.into_iter().all(|is_done| is_done))
}

/// As [`verify`](super::verify()), but of a table that was rehearsed it compares only the rows that may have changed.
pub async fn verify_since_rehearsal(engine: &Arc<Engine>, list: usize) -> Result<Verdicts> {
    let planned = engine.plan().await?;
    let grouped: &HashSet<_> =
        &planned.iter().filter(|table| table.group().is_some()).map(|table| &table.name).collect();
    let compare = |table: Arc<Table>, history| async move {
        let kept = match engine.servers.sink.migration() {
            Some(migration) => engine.retry.run(|| migration.kept_checksums(table.name())).await?,
            None => Vec::new(),
        };
        let before = state_if_logged(engine, &table).await?;
        let is_trusted = trusts_log(engine, &table, before.as_ref());
        let short = verify_changes(&table, &kept, is_trusted).await?;
        let mut verdict = match short {
            Some(target_rows) => Verdict { target_rows, ..Verdict::default() },
            None => verify_table(&table, history, list).await?,
        };
        // The log delivers so quickly that a table can be found equal between two writes. A round can write a row twice.
        let Some(before) = before.filter(|_| verdict.is_equal() && !grouped.contains(table.name())) else {
            return Ok(verdict);
        };
        let is_followed = await_catch_up(&*table.store, &engine.retry, table.name(), CatchUp::Changes).await?;
        let after = state_if_logged(engine, &table).await?;
        if short.is_some() && is_trusted && !(is_followed && trusts_log(engine, &table, after.as_ref())) {
            verdict = verify_table(&table, history, list).await?;
        }
        let delivered = |state: &TableState| state.tally.written + state.tally.deleted;
        verdict.changing += after.map_or(0, |after| delivered(&after).saturating_sub(delivered(&before)));
        Ok(verdict)
    };
    read_each(engine, &planned, compare).await
}

async fn state_if_logged(engine: &Engine, table: &Table) -> Result<Option<TableState>> {
    let retry = &engine.retry;
    let state = retry.run(|| table.store.table(table.name())).await?.map(|stored| stored.state);
    let Some(state) = state.filter(|state| state.log_offset().is_some()) else { return Ok(None) };
    Ok(retry.run(|| engine.tracking(&table.spec)).await?.by_log.then_some(state))
}

/// Whether the user trusts the log, and the target has all that it showed. A source with xids has a proof that is as quick.
fn trusts_log(engine: &Engine, table: &Table, logged: Option<&TableState>) -> bool {
    let is_whole =
        |state: &TableState| !state.has_gap() && state.binding.as_ref().is_some_and(|own| own.dropped.is_empty());
    engine.settings.trust_log && table.source.heap().is_none() && logged.is_some_and(is_whole)
}

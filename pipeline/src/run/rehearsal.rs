//! The two verifications of a cut-over: a whole one under live writes, and a short one in the outage.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use rowtide_schemas::TableName;
use tokio::time::Instant;

use super::engine::Engine;
use super::verify::read_each;
use crate::delivery::Table;
use crate::error::Result;
use crate::feeds::{Verdict, await_catch_up, parked_rows_pass, take_checksums, verify_changes, verify_table};
use crate::state::CatchUp;

type Verdicts = Vec<(TableName, Result<Verdict>)>;

/// Compares every table, and keeps checksums of those that are equal. Also gives how long the last verification will take.
pub async fn rehearse_verification(engine: &Arc<Engine>, list: usize) -> Result<(Verdicts, Duration)> {
    let planned = engine.plan().await?;
    let began = Instant::now();
    let take = |table: Arc<Table>, _| async move { take_checksums(&table, trusts_log(engine, &table).await?).await };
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
    let compare = |table: Arc<Table>, history| async move {
        let kept = match engine.servers.sink.migration() {
            Some(migration) => engine.retry.run(|| migration.kept_checksums(table.name())).await?,
            None => Vec::new(),
        };
        match verify_changes(&table, &kept, trusts_log(engine, &table).await?).await? {
            Some(target_rows) => Ok(Verdict { target_rows, ..Verdict::default() }),
            None => verify_table(&table, history, list).await,
        }
    };
    read_each(engine, &engine.plan().await?, compare).await
}

/// Whether the user takes the log's word for what has changed, and it shows every update of this table.
async fn trusts_log(engine: &Engine, table: &Table) -> Result<bool> {
    if !engine.settings.trust_log {
        return Ok(false);
    }
    let retry = &engine.retry;
    let stored = retry.run(|| table.store.table(table.name())).await?;
    Ok(stored.is_some_and(|stored| stored.state.log_offset().is_some() && !stored.state.comparison_due)
        && retry.run(|| engine.tracking(&table.spec)).await?.by_log
        && !retry.run(|| engine.untracked_changes(&table.spec)).await?.iter().any(|change| change.updates))
}

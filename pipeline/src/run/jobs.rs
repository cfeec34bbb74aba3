//! Work that runs once over the selected tables and takes no lease. It reads the clock before its rows, so
//! it is safe beside a running `sync`.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::engine::Engine;
use super::groups::through_rounds;
use super::report::{TableErrors, TableReport, reports};
use crate::delivery::{Table, retry_parked};
use crate::error::{Result, never_run};
use crate::feeds::visit_planned;
use crate::planning::Planned;
use crate::state::{Parked, edit_pipeline};

/// Reads every parked row afresh and sends it again.
pub async fn retry_parked_rows(engine: &Arc<Engine>) -> Result<Vec<TableReport>> {
    engine.require_writable().await?;
    let mut with_parked = Vec::new();
    for table in engine.plan().await? {
        if engine.retry.run(|| engine.servers.store.count_parked(&table.name, 1)).await? > 0 {
            with_parked.push(table);
        }
    }
    // Any edit has a table opened again, and its first round then reads every parked row.
    let mut errors = through_rounds(engine, &mut with_parked, |_, _| ()).await?;
    let retry = |table: Arc<Table>| async move { retry_parked(&table, Parked::All).await.map(drop) };
    errors.extend(visit_each(engine, &with_parked, retry).await?);
    reports(&engine.opener, &engine.retry, errors).await
}

/// Seals the pipeline, in the state and in the target, or opens it again.
pub async fn seal(engine: &Engine, sealed: bool) -> Result<()> {
    let (store, retry) = (&engine.servers.store, &engine.retry);
    let id = retry.run(|| store.pipeline()).await?.ok_or_else(never_run)?.id;
    let sealed_at = if sealed { Some(retry.run(|| store.now()).await?) } else { None };
    retry.run(|| engine.servers.sink.seal(sealed)).await?;
    retry.run(|| edit_pipeline(&**store, |pipeline| pipeline.sealed_at = sealed_at)).await?;
    // Nothing will read it any more.
    if let Some(log) = engine.servers.source.change_log().filter(|_| sealed)
        && log.slot(&id).await.is_ok_and(|slot| slot.is_some())
    {
        retry.run(|| log.drop_slot(&id)).await?;
    }
    Ok(())
}

/// Runs `job` on each table, a few at a time, and then settles the rows that were waiting for each other.
pub(super) async fn visit_each<F: Future<Output = Result<()>>>(
    engine: &Arc<Engine>,
    planned: &[Planned],
    job: impl Fn(Arc<Table>) -> F,
) -> Result<TableErrors> {
    let job = &job;
    let visit = |planned| async move {
        let table = visit_planned(&engine.opener, planned).await?;
        job(table.clone()).await.map(|()| table)
    };
    let outcomes: Vec<Result<_>> = stream::iter(planned).map(visit).buffered(engine.settings.workers).collect().await;
    let (mut errors, mut finished) = (TableErrors::new(), Vec::new());
    for (table, outcome) in planned.iter().zip(outcomes) {
        match outcome {
            Err(error) if !error.is_about_one_table() => return Err(error),
            outcome => errors.insert(table.name.clone(), outcome.map(|table| finished.push(table)).err()),
        };
    }
    retry_waiting_rows(&finished, &mut errors).await?;
    Ok(errors)
}

/// A row may be waiting for one of another table. Goes round until a round lands nothing.
pub(super) async fn retry_waiting_rows(tables: &[Arc<Table>], errors: &mut TableErrors) -> Result<()> {
    let mut landed = 1;
    while std::mem::take(&mut landed) > 0 {
        for table in tables {
            if errors.get(table.name()).is_some_and(Option::is_some) {
                continue;
            }
            match retry_parked(table, Parked::Waiting).await {
                Ok(rows) => landed += rows,
                Err(error) if error.is_about_one_table() => drop(errors.insert(table.name().clone(), Some(error))),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

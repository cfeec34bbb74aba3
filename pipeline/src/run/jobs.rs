//! Work that runs once over the selected tables and takes no lease. It stamps before it reads, so it is safe
//! beside a running `sync`.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use rowtide_schemas::{Key, Offset, TableName, Version};

use super::TableReport;
use crate::engine::never_run;
use crate::flow::retry_parked;
use crate::retry::Retry;
use crate::state::edit;
use crate::table::Table;
use crate::{Engine, Error, Planned, Result, StateStore, TableState, edit_pipeline};

pub(super) type Errors = BTreeMap<TableName, Option<Error>>;

/// Reads every parked row afresh and sends it again.
pub async fn retry_parked_rows(engine: &Arc<Engine>) -> Result<Vec<TableReport>> {
    engine.require_running_order().await?;
    let mut with_parked = Vec::new();
    for table in engine.plan().await? {
        if engine.retry.run(|| engine.store.count_parked(&table.name, 1)).await? > 0 {
            with_parked.push(table);
        }
    }
    let errors =
        visit_each(engine, &with_parked, |table| async move { retry_parked(&table, false).await.map(drop) }).await?;
    reports(&engine.retry, engine, errors).await
}

/// Takes rows out of the error table, until the next comparison finds them.
pub async fn drop_parked_rows(store: &dyn StateStore, table: &TableName, rows: &[(Key, Version)]) -> Result<()> {
    /// The state is stored often, so it must stay small. A sweep parks any others again.
    const MOST_REMEMBERED: usize = 1_000;
    let remember = |state: &mut TableState| {
        // A consumer has no sweep.
        if let Some(binding) = &mut state.binding
            && !matches!(state.offset, Some(Offset::Logged { .. }))
        {
            binding.dropped.extend(rows.iter().map(|(key, _)| key.id()));
            binding.dropped.truncate(MOST_REMEMBERED);
        }
    };
    if !rows.is_empty() {
        edit(store, table, remember).await?;
    }
    store.unpark(table, rows).await
}

/// Seals the pipeline, in the state and in the target, or opens it again.
pub async fn seal(engine: &Engine, sealed: bool) -> Result<()> {
    let (store, retry) = (&engine.store, &engine.retry);
    retry.run(|| store.pipeline()).await?.ok_or_else(never_run)?;
    let sealed_at = if sealed { Some(retry.run(|| store.now()).await?) } else { None };
    retry.run(|| engine.sink.seal(sealed)).await?;
    retry.run(|| edit_pipeline(&**store, |pipeline| pipeline.sealed_at = sealed_at)).await.map(drop)
}

/// Runs `job` on each table, a few at a time, and then settles the rows that were waiting for each other.
pub(super) async fn visit_each<F: Future<Output = Result<()>>>(
    engine: &Arc<Engine>,
    planned: &[Planned],
    job: impl Fn(Arc<Table>) -> F,
) -> Result<Errors> {
    let job = &job;
    let visit = |planned| async move {
        let table = Table::visit_planned(engine, planned).await?;
        job(table.clone()).await.map(|()| table)
    };
    let outcomes: Vec<Result<_>> = stream::iter(planned).map(visit).buffered(engine.settings.workers).collect().await;
    let (mut errors, mut finished) = (Errors::new(), Vec::new());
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
pub(crate) async fn retry_waiting_rows(tables: &[Arc<Table>], errors: &mut Errors) -> Result<()> {
    let mut landed = 1;
    while std::mem::take(&mut landed) > 0 {
        for table in tables {
            if errors.get(table.name()).is_some_and(Option::is_some) {
                continue;
            }
            match retry_parked(table, true).await {
                Ok(rows) => landed += rows,
                Err(error) if error.is_about_one_table() => drop(errors.insert(table.name().clone(), Some(error))),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

pub(crate) async fn reports(retry: &Retry, engine: &Engine, errors: Errors) -> Result<Vec<TableReport>> {
    let mut reports = Vec::new();
    for (name, error) in errors {
        let parked = retry.run(|| engine.store.count_parked(&name, u64::MAX)).await?;
        reports.push(TableReport { tally: engine.board.update(&name, |progress| progress.tally), name, parked, error });
    }
    Ok(reports)
}

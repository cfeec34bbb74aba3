//! `verify`, with or without a repair, over all selected tables.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use rowtide_schemas::TableName;

use super::engine::Engine;
use super::groups::through_rounds;
use super::jobs::visit_each;
use super::report::TableErrors;
use crate::delivery::{Pace, Table, retry_parked};
use crate::error::{Error, Result};
use crate::feeds::{Comparison, Foreign, History, Verdict, reconcile, verify_table};
use crate::planning::Planned;
use crate::ports::{Access, Scope};
use crate::state::{Parked, TableState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    No,
    /// In a table that was adopted, rows that rowtide did not write are kept.
    Yes,
    AlsoForeignRows,
}

/// Compares every selected table, and lists up to `list` rows of each.
pub async fn verify(engine: &Arc<Engine>, repair: Repair, list: usize) -> Result<Vec<(TableName, Result<Verdict>)>> {
    let mut planned = engine.plan().await?;
    let mut failed = TableErrors::new();
    if repair != Repair::No {
        engine.require_writable().await?;
        let repair_table = |table: Arc<Table>| async move {
            let keeps = repair == Repair::Yes && table.target.identity().adopted;
            let foreign = if keeps { Foreign::Keep } else { Foreign::Remove };
            reconcile(&table, Comparison::new(&table, Scope::Rows), foreign, &mut Pace::flat_out(), |_| ()).await?;
            retry_parked(&table, Parked::All).await.map(drop)
        };
        let mut apart = engine.plan().await?;
        let mut adopted = Vec::new();
        for table in apart.iter().filter(|table| table.group().is_some()) {
            // A table that cannot be opened is reported by its round.
            let open = async { engine.opener.open(table.spec.clone()?, Access::Read, None).await };
            if open.await.map_or(true, |open| open.target.identity().adopted) {
                adopted.push(table.name.clone());
            }
        }
        let ask = |name: &TableName, state: &mut TableState| {
            state.request_repair(repair == Repair::AlsoForeignRows || !adopted.contains(name));
        };
        failed = through_rounds(engine, &mut apart, ask).await?;
        failed.extend(visit_each(engine, &apart, repair_table).await?);
    }
    for table in &mut planned {
        if let Some(error) = failed.remove(&table.name).flatten() {
            table.spec = Err(error);
        }
    }
    let compare = |table: Arc<Table>, history| async move {
        let repaired = engine.board.update(table.name(), |progress| progress.tally.written + progress.tally.deleted);
        Ok(Verdict { repaired, ..verify_table(&table, history, list).await? })
    };
    read_each(engine, &planned, compare).await
}

/// Opens each table for reading, and runs `job` on a few at a time.
pub(super) async fn read_each<T, F: Future<Output = Result<T>>>(
    engine: &Engine,
    planned: &[Planned],
    job: impl Fn(Arc<Table>, History) -> F,
) -> Result<Vec<(TableName, Result<T>)>> {
    let job = &job;
    let read = |position: usize| async move {
        let table = &planned[position];
        let is_bound = table.stored.as_ref().is_some_and(|stored| stored.state.binding.is_some());
        let history = if is_bound { History::Synced } else { History::NeverSynced };
        let outcome = async { job(engine.opener.open(table.spec.clone()?, Access::Read, None).await?, history).await };
        match outcome.await {
            Err::<_, Error>(error) if !error.is_about_one_table() => Err(error),
            outcome => Ok((table.name.clone(), outcome)),
        }
    };
    let outcomes = stream::iter(0..planned.len()).map(read).buffered(4 * engine.settings.workers);
    outcomes.collect::<Vec<_>>().await.into_iter().collect()
}

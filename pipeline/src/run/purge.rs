//! Finding and erasing the clear values that a target keeps of masked and excluded columns.

use std::sync::Arc;

use rowtide_schemas::TableName;

use super::engine::Engine;
use super::jobs::retry_parked_rows;
use crate::config::TableSpec;
use crate::error::{Error, Result};
use crate::planning::{Planned, newly_withheld};
use crate::state::{TableState, edit, edit_notes};

/// Target columns that hold clear values of a table's withheld ones.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exposure {
    pub table: TableName,
    pub columns: Vec<String>,
    spec: Arc<TableSpec>,
}

impl Exposure {
    pub fn error(&self) -> Error {
        let columns: Vec<_> = self.columns.iter().map(|column| format!("{column:?}")).collect();
        Error::needs_person(
            format!("the target keeps clear values in {}, which the settings mask or exclude", columns.join(", ")),
            "`rowtide purge` erases them",
        )
    }
}

/// It may read all of a target's column.
pub async fn exposures(engine: &Engine, planned: &[Planned]) -> Result<Vec<Exposure>> {
    if !engine.settings.withholds_columns() {
        return Ok(Vec::new());
    }
    let notes = engine.retry.run(|| engine.servers.store.notes()).await?;
    let (mut found, unsynced) = (Vec::new(), TableState::default());
    for table in planned {
        let Ok(spec) = &table.spec else { continue };
        let state = table.stored.as_ref().map_or(&unsynced, |stored| &stored.state);
        let columns = engine.retry.run(|| engine.opener.planner.exposed_columns(spec, state, &notes)).await;
        match columns.map_err(|error| error.about(&table.name))? {
            columns if columns.is_empty() => {}
            columns => found.push(Exposure { table: table.name.clone(), columns, spec: spec.clone() }),
        }
    }
    Ok(found)
}

/// Gives the statements that erase the values, after running them if `really`.
pub async fn purge(engine: &Engine, Exposure { table, columns, spec }: &Exposure, really: bool) -> Result<Vec<String>> {
    let (store, retry) = (&*engine.servers.store, &engine.retry);
    if really {
        engine.require_writable().await?;
        let (stored, workers) = (retry.run(|| store.table(table)).await?, retry.run(|| store.workers()).await?);
        let is_held = |owner: &String| workers.iter().any(|worker| worker.id == *owner && worker.is_running());
        if stored.is_some_and(|own| own.owner.iter().any(is_held) && !newly_withheld(spec, &own.state).is_empty()) {
            return Err(Error::needs_person(
                "a running sync still copies those columns",
                "Send it SIGHUP, so that it reads these settings, and purge again",
            ));
        }
    }
    let statements = retry.run(|| engine.servers.sink.purge(spec, columns, really)).await?;
    if really {
        retry.run(|| edit_notes(store, |notes| notes.once_clear.retain(|noted| noted.table != *table))).await?;
        // A masked column's erased values are NULL until they are masked anew.
        if spec.columns.iter().any(|column| column.mask().is_some()) {
            retry.run(|| edit(store, table, TableState::request_comparison)).await?;
        }
    }
    Ok(statements)
}

/// The reason for which a row is parked, or a table was stopped, may quote a clear value. So parked rows get new reasons,
/// and errors that are over are forgotten. Gives the tables for which that has failed.
pub async fn purge_reasons(engine: &Arc<Engine>) -> Result<Vec<(TableName, Error)>> {
    let store = &*engine.servers.store;
    let reports = retry_parked_rows(engine).await?;
    for table in engine.retry.run(|| store.tables()).await? {
        if table.state.last_error.is_some() && engine.selector().admits(&table.lease.table) {
            let forget = |state: &mut TableState| drop(state.last_error.take_if(|_| !state.stopped));
            engine.retry.run(|| edit(store, &table.lease.table, forget)).await?;
        }
    }
    Ok(reports.into_iter().filter_map(|report| Some((report.name, report.error?))).collect())
}

//! Setting up the pipeline that syncs back after a cut-over.
//!
//! It stores no offset, as the application may be writing already and the cut-over's SQL may be yet to run. Each table's
//! first run takes an offset and then compares the table. So it misses nothing, and writes only what has changed.

use std::collections::HashMap;

use rowtide_schemas::TableName;

use super::engine::Engine;
use crate::config::Cast;
use crate::error::{Error, Result};
use crate::state::{Role, TableState, edit};

/// By the names that tables and columns have in the new database.
pub type InverseCasts = HashMap<TableName, HashMap<String, Cast>>;

/// `engine` leads from the new database to the old one. This may be run again.
pub async fn open_way_back(engine: &Engine, casts: &InverseCasts) -> Result<()> {
    let (store, retry) = (&*engine.servers.store, &engine.retry);
    let migration = engine.servers.sink.migration().ok_or_else(|| Error::bug("this target cannot be taken back"))?;
    let planned = engine.plan().await?;
    engine.admit(Role::Once).await?;
    for table in planned {
        if table.stored.is_some_and(|stored| stored.state.binding.is_some()) {
            continue;
        }
        let spec = table.spec.map_err(|error| error.about(&table.name))?;
        let mut columns = spec.columns.clone();
        for column in &mut columns {
            let cast = casts.get(&table.name).and_then(|casts| casts.get(&column.source.name));
            column.set_cast(&Cast { is_inverse: true, ..cast.cloned().unwrap_or_default() });
        }
        retry.run(|| migration.take_back(&spec)).await.map_err(|error| error.about(&table.name))?;
        // This makes the table's entry. No worker has that name, so the lease is free for the first that runs.
        retry.run(|| store.claim(&table.name, "finish")).await?;
        let state = TableState::of_way_back(columns);
        retry.run(|| edit(store, &table.name, |stored| stored.clone_from(&state))).await?;
    }
    Ok(())
}

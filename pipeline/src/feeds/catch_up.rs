//! Having the `sync` that holds a table catch up, from another process.

use std::time::Duration;

use rowtide_schemas::TableName;
use tokio::time::Instant;

use crate::error::Result;
use crate::retry::Retry;
use crate::state::{CatchUp, Role, Store, StoredTable};

/// Asks the `sync` that follows `table` to catch up, and waits until it has. False if none can.
pub(crate) async fn await_catch_up(
    store: &dyn Store,
    retry: &Retry,
    table: &TableName,
    depth: CatchUp,
) -> Result<bool> {
    const MENTION_AFTER: Duration = Duration::from_secs(10);
    let began = Instant::now();
    let (mut request, mut quiet_since) = (None, Some(began));
    while let Some(stored) = retry.run(|| followed(store, table)).await? {
        match request {
            None => request = Some(retry.run(|| store.request(table, depth)).await?),
            Some(request) if stored.state.served >= request => return Ok(true),
            Some(_) => {}
        }
        if quiet_since.take_if(|since| since.elapsed() >= MENTION_AFTER).is_some() {
            tracing::info!(%table, "waiting for the running sync to catch up; if this lasts, see its log");
        }
        // Often at first, as an application may be waiting too.
        retry.sleep((began.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_millis(100))).await?;
    }
    Ok(false)
}

/// The table's state, if a running `sync` is following it.
async fn followed(store: &dyn Store, table: &TableName) -> Result<Option<StoredTable>> {
    let Some(stored) = store.table(table).await? else { return Ok(None) };
    let workers = store.workers().await?;
    let holder = workers.iter().find(|worker| Some(&worker.id) == stored.owner.as_ref());
    let running = holder.is_some_and(|holder| holder.role == Role::Follow && holder.is_running());
    let paused = store.pipeline().await?.is_some_and(|pipeline| pipeline.paused);
    Ok((running && !paused && !stored.state.stopped && stored.state.is_backfilled()).then_some(stored))
}

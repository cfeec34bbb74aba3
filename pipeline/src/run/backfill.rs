//! `backfill`: copying the tables without following them.

use std::sync::Arc;

use super::engine::Engine;
use super::offsets::restart_backfill;
use super::report::TableReport;
use super::sync::sync_within;
use crate::error::{Class, Error, Result};
use crate::feeds::BackfillBound;
use crate::state::{Role, WorkerInfo};

/// Copies the selected tables and returns. An engine serves one such call.
pub async fn backfill(engine: &Arc<Engine>, restart: bool, bound: BackfillBound) -> Result<Vec<TableReport>> {
    if bound != BackfillBound::default() && engine.servers.source.log().is_some() {
        return Err(Error::usage(
            "--consistent and --until need a database as the source",
            "Give them to the producer",
        ));
    }
    if bound.consistent {
        require_solitude(engine).await?;
        let tables: Vec<_> = engine.plan().await?.into_iter().filter_map(|table| table.spec.ok()).collect();
        // The sample first: it becomes every table's offset, and what the snapshot misses must come after it.
        engine.retry.run(|| engine.sampler.pin()).await?;
        engine.retry.run(|| engine.servers.source.hold_snapshot(&tables)).await?;
    }
    if restart || bound.consistent {
        restart_backfill(engine).await?;
    }
    sync_within(engine, Role::Backfill, bound).await
}

/// Another process would write newer rows among the snapshot's.
async fn require_solitude(engine: &Engine) -> Result<()> {
    let (store, retry) = (&engine.servers.store, &engine.retry);
    if retry.run(|| store.pipeline()).await?.is_some()
        && retry.run(|| store.workers()).await?.iter().any(WorkerInfo::is_running)
    {
        return Err(Error::new(Class::Refused, "another process of this pipeline is running")
            .next("Stop it for the time of a --consistent backfill"));
    }
    Ok(())
}

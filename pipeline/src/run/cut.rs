//! A backfill that stops short of the present: at one snapshot, or at a time.
//!
//! Either way the stored offset lies before all that is left out, so a later `sync` loses nothing.

use std::sync::Arc;

use rowtide_schemas::{Offset, Sample, SourceTime};

use super::offsets::restart_backfill;
use super::{TableReport, sync};
use crate::{Backfill, Class, Engine, Error, Result, Role, TableState, WorkerInfo};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    /// Copy all tables, from their start, as one snapshot shows them.
    pub consistent: bool,
    /// Leave out the rows that are stamped later.
    pub until: Option<SourceTime>,
}

impl Cut {
    /// Moves the offset of a table that is about to be copied back to where the copy stops.
    pub(super) fn hold_back(self, state: &mut TableState) {
        let (Some(until), Some(offset), Backfill::Due | Backfill::Copying { .. }) =
            (self.until, &state.offset, &state.backfill)
        else {
            return;
        };
        let sample = offset.sample();
        state.offset = Some(Offset::at(Sample { time: sample.time.min(until), ..sample.clone() }));
        // A row that is stamped in the future is left out too, and no pass would reach it.
        state.comparison_due = true;
    }
}

/// Copies the selected tables and returns. An engine serves one such call.
pub async fn backfill(engine: &Arc<Engine>, restart: bool, cut: Cut) -> Result<Vec<TableReport>> {
    if cut != Cut::default() && engine.source.log().is_some() {
        return Err(Error::usage(
            "--consistent and --until need a database as the source",
            "Give them to the producer",
        ));
    }
    engine.cut.get_or_init(|| cut);
    if cut.consistent {
        require_solitude(engine).await?;
        let tables: Vec<_> = engine.plan().await?.into_iter().filter_map(|table| table.spec.ok()).collect();
        // The sample first: it becomes every table's offset, and what the snapshot misses must come after it.
        engine.retry.run(|| engine.sampler.pin()).await?;
        engine.retry.run(|| engine.source.hold_snapshot(&tables)).await?;
    }
    if restart || cut.consistent {
        restart_backfill(engine).await?;
    }
    sync(engine, Role::Backfill).await
}

/// Another process would write newer rows among the snapshot's.
async fn require_solitude(engine: &Engine) -> Result<()> {
    let (store, retry) = (&engine.store, &engine.retry);
    if retry.run(|| store.pipeline()).await?.is_some()
        && retry.run(|| store.workers()).await?.iter().any(WorkerInfo::is_running)
    {
        return Err(Error::new(Class::Refused, "another process of this pipeline is running")
            .next("Stop it for the time of a --consistent backfill"));
    }
    Ok(())
}

//! Refusing a target table that another source feeds. The two would delete each other's rows, so no flag lifts this.

use super::planner::Planner;
use crate::config::TableSpec;
use crate::error::{Error, Result, argument};
use crate::ports::Owner;

impl Planner {
    /// It can only know of a pipeline whose state is in the same place as this one's.
    pub(super) async fn refuse_rival(&self, spec: &TableSpec) -> Result<()> {
        let Some(Owner { pipeline, source_table }) = self.servers.sink.owner(spec).await? else { return Ok(()) };
        let Some(store) = self.servers.store.of_pipeline(&pipeline) else { return Ok(()) };
        if store.pipeline().await?.is_none_or(|theirs| theirs.sealed_at.is_some()) {
            return Ok(());
        }
        let Some(stored) = store.table(&source_table).await? else { return Ok(()) };
        let workers = store.workers().await?;
        let is_held = workers.iter().any(|worker| Some(&worker.id) == stored.owner.as_ref() && worker.is_running());
        // Between its runs, a pipeline from the same source may simply have been given another name.
        let has_other_source = stored.state.binding.is_some_and(|own| own.fingerprint.source != self.info.identity);
        if !has_other_source && (!is_held || stored.state.stopped) {
            return Ok(());
        }
        Err(Error::needs_person(
            format!(
                "the pipeline {pipeline:?} writes the target table {:?}, from {source_table}",
                spec.dotted_target()
            ),
            format!(
                "To share the table, give each source a `constant` column with a value of its own, as [shards] does for \
                 all tables, and make the table anew. If that pipeline is done with it, run `rowtide remove --name \
                 {} --table {} --yes`",
                argument(&pipeline),
                argument(&source_table)
            ),
        ))
    }
}

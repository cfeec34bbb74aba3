//! Changing a table's state from outside. A running holder notices, and opens the table again.

use rowtide_schemas::{Sample, SourceTime, TableName};

use super::engine::Engine;
use crate::error::{Error, Result};
use crate::state::{SourceMatch, TableState, edit};

/// Refuses a time to start from that the source's clock, which shows `now`, has not reached.
pub fn require_past(time: SourceTime, now: SourceTime) -> Result<()> {
    if time <= now {
        return Ok(());
    }
    Err(Error::usage(
        format!("{time} is in the future; the source's clock shows {now}"),
        "A time without a zone is read as UTC; add one, as in +02:00",
    ))
}

/// Forgets the offset and its fingerprint, so that the table is copied again.
pub(super) async fn restart_backfill(engine: &Engine) -> Result<()> {
    for table in engine.plan().await?.iter().filter(|table| table.stored.is_some()) {
        engine.require_writable().await?;
        engine.retry.run(|| edit(&*engine.servers.store, &table.name, TableState::forget_binding)).await?;
    }
    Ok(())
}

/// Accepts the source as it is now, and returns the tables whose offsets were another's.
/// What the new source lacks or has besides shows in no stamp, so a full comparison becomes due.
pub async fn rebind(engine: &Engine) -> Result<Vec<TableName>> {
    engine.require_writable().await?;
    let mut rebound = Vec::new();
    let planned = engine.plan().await?;
    let lineage = engine.retry.run(|| engine.opener.planner.catalog.recent_lineage()).await?;
    for table in planned {
        let binding = table.stored.as_ref().and_then(|stored| stored.state.binding.as_ref());
        let (Some(binding), Ok(spec)) = (binding, &table.spec) else { continue };
        if binding.fingerprint.source == engine.info.identity
            && binding.source_match(&table.name, &lineage.value) == SourceMatch::Same
        {
            // A promoted standby or a physical restore has the old identity, but may lack its last commits.
            engine.retry.run(|| edit(&*engine.servers.store, &table.name, TableState::request_comparison)).await?;
            continue;
        }
        let accept = |state: &mut TableState| {
            if let Some(binding) = &mut state.binding {
                binding.fingerprint.source.clone_from(&engine.info.identity);
                binding.source_table.clone_from(&spec.source.id);
                binding.provenance = None;
            }
            // Transaction and column ids mean nothing in another database.
            state.offset = state.offset.as_ref().map(|offset| offset.moved_to(Sample::at(offset.sample().floor())));
            for old in &mut state.columns {
                let same_name = spec.columns.iter().find(|column| column.source.name == old.source.name);
                old.source.id = same_name.and_then(|column| column.source.id);
            }
            state.request_comparison();
            state.mark_running();
        };
        engine.retry.run(|| edit(&*engine.servers.store, &table.name, accept)).await?;
        rebound.push(table.name);
    }
    Ok(rebound)
}

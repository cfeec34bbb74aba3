//! Opening a table for writing without its lease. That is safe for a reader that reads the clock before its rows.

use std::sync::Arc;

use rowtide_schemas::Offset;

use super::compare::require_most_rows;
use crate::config::TableSpec;
use crate::delivery::{Table, TableOpener};
use crate::error::{Error, Result};
use crate::planning::Planned;
use crate::ports::Access;
use crate::state::{Fingerprint, TableState};

/// Opens a table that this pipeline has synced, and whose stored state is `state`.
pub(crate) async fn visit(opener: &TableOpener, spec: Arc<TableSpec>, state: &TableState) -> Result<Arc<Table>> {
    let binding = state.binding.as_ref().ok_or_else(not_synced)?;
    binding.fingerprint.admit(&Fingerprint::of(&spec, &opener.planner.info.identity))?;
    if spec.has_other_mask_key(&state.columns) {
        return Err(Error::needs_person(
            "it was synced with another mask key",
            "Give this command that key; a new one is brought in by `rowtide sync`",
        ));
    }
    let lineage = opener.retry.run(|| opener.planner.catalog.recent_lineage()).await?;
    let source_match = binding.admit_lineage(spec.name(), &lineage.value)?;
    let table = opener.open(spec, Access::Write, None).await?;
    require_most_rows(&table, source_match).await?;
    if table.target.identity().id != binding.target_table {
        return Err(Error::needs_person(
            "its state belongs to another target table",
            "Run `rowtide sync`, which backfills it",
        ));
    }
    Ok(table)
}

pub(crate) async fn visit_planned(opener: &TableOpener, planned: &Planned) -> Result<Arc<Table>> {
    match &planned.stored {
        Some(stored) => visit(opener, planned.spec.clone()?, &stored.state).await,
        None => visit_consumed(opener, planned.spec.clone()?).await,
    }
}

/// Opens a target table that this pipeline fills from a log, whose messages also have this source's versions.
async fn visit_consumed(opener: &TableOpener, spec: Arc<TableSpec>) -> Result<Arc<Table>> {
    let is_consumed = |state: &TableState| {
        matches!(state.offset, Some(Offset::Logged { .. }))
            && state.binding.as_ref().is_some_and(|binding| binding.fingerprint.target == spec.target)
    };
    if !opener.retry.run(|| opener.servers.store.tables()).await?.iter().any(|stored| is_consumed(&stored.state)) {
        return Err(not_synced());
    }
    opener.open(spec, Access::Write, None).await
}

fn not_synced() -> Error {
    Error::needs_person(
        "this pipeline has not synced it yet",
        "Run `rowtide sync` first, with --adopt if the target table has rows",
    )
}

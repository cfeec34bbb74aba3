//! Going on under new settings. They are tried beside the running engine, so that a mistake in them changes nothing.

use std::sync::Arc;

use rowtide_schemas::TableName;

use super::engine::Engine;
use crate::error::{Class, Error, Result};
use crate::finding::Severity;
use crate::planning::Planned;
use crate::state::{Fingerprint, StoredTable, TableState, edit};

/// New settings that have passed their trial.
pub struct Reload {
    /// Those whose offsets were made for other settings.
    starting_over: Vec<TableName>,
}

impl Reload {
    /// Fails where a `sync` of `new` would. `old` is the engine that runs, if one does. It changes nothing.
    pub async fn try_out(old: Option<&Engine>, new: &Engine) -> Result<Self> {
        let planned = new.plan().await?;
        new.require_usable_log(&planned).await?;
        new.require_groups(&planned).await?;
        let mut starting_over = Vec::new();
        for table in &planned {
            if let Some(old) = old
                && starts_over(old, new, table).await.map_err(|error| error.about(&table.name))?
            {
                starting_over.push(table.name.clone());
            }
        }
        Ok(Self { starting_over })
    }

    /// Comes once the old engine has stopped, and before `new` runs.
    pub async fn apply(&self, new: &Arc<Engine>) -> Result<()> {
        for table in &self.starting_over {
            tracing::info!(%table, "its settings have changed, so it starts over");
            new.retry.run(|| edit(&*new.servers.store, table, TableState::forget_binding)).await?;
        }
        Ok(())
    }
}

/// Fails if the new settings would stop a table that works under the old ones.
async fn starts_over(old: &Engine, new: &Engine, table: &Planned) -> Result<bool> {
    let Some(StoredTable { state, .. }) = &table.stored else { return Ok(false) };
    let obstacle = match table.spec.clone().and_then(|_| table.admit_offset(&new.info)) {
        Ok(()) => return Ok(false),
        Err(obstacle) => obstacle,
    };
    let old_spec = old.opener.planner.plan_one(&old.opener.planner.catalog.recent().await?, &table.name, state).await;
    let was = old_spec.map(|spec| Fingerprint::of(&spec, &old.info.identity)).ok();
    let bound = state.binding.as_ref().map(|binding| &binding.fingerprint);
    let refuse = |error| if !state.stopped && was.is_some() { Err(error) } else { Ok(false) };
    let (Ok(spec), Some(bound)) = (&table.spec, bound) else { return refuse(obstacle) };
    let now = Fingerprint::of(spec, &new.info.identity);
    // It is the source's own change that has outdated the offset.
    if was.as_ref() == Some(&now) {
        return Ok(false);
    }
    // Under other constants, every row would be in the target twice.
    if bound.source != now.source || bound.constants != now.constants {
        return refuse(obstacle);
    }
    let findings = new.servers.sink.plan(spec, &state.former_columns(&spec.source)).await.map(|plan| plan.findings);
    let mut errors = findings.iter().flatten().filter(|finding| finding.severity == Severity::Error);
    let in_target = errors.next().map(|found| Error {
        class: Class::NeedsPerson,
        cause: found.message.clone(),
        next_step: found.fix.clone(),
    });
    match in_target.or(findings.err()).or(new.admit_lineage(table).await.err()) {
        Some(error) => refuse(error),
        None => Ok(true),
    }
}

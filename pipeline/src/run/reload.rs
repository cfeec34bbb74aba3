//! Going on under new settings. They are tried beside the running engine, so that a mistake in them changes nothing.

use std::sync::Arc;

use rowtide_schemas::TableName;

use super::engine::Engine;
use crate::error::Result;
use crate::state::{Fingerprint, TableState, edit};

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
            let (Some(old), Some(stored)) = (old, &table.stored) else { continue };
            let old_plan = || async {
                let planner = &old.opener.planner;
                planner.plan_one(&new.opener.planner.catalog.any().await?, &table.name, &stored.state).await
            };
            match &table.spec {
                // The source has not changed, or the old settings would fail too.
                Err(error) if !stored.state.stopped && old_plan().await.is_ok() => {
                    return Err(error.clone().about(&table.name));
                }
                Ok(spec) if table.admit_offset(&new.info).is_err() => {
                    // An offset of another source, or one that the source's own change has outdated, needs a person.
                    let now = Fingerprint::of(spec, &new.info.identity);
                    let is_same_source =
                        stored.state.binding.as_ref().is_some_and(|own| own.fingerprint.source == now.source);
                    let is_changed = old_plan().await.map_or(true, |was| Fingerprint::of(&was, &now.source) != now);
                    if is_same_source && is_changed && new.admit_lineage(table).await.is_ok() {
                        starting_over.push(table.name.clone());
                    }
                }
                _ => {}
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

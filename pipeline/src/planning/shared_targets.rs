//! Refusing two source tables that would be written into one target table.

use std::collections::HashMap;

use rowtide_schemas::TableName;

use super::planner::{Planned, Planner};
use crate::config::TableSpec;
use crate::error::{Error, Result};

/// A target table's name, and the constants that mark one source's share of it.
pub(super) type Target = (String, Vec<(String, String)>);

impl Planner {
    /// Refuses tables that would share a target table, but for one that is already synced into it.
    pub async fn refuse_shared_targets(&self, planned: &mut [Planned]) -> Result<()> {
        let mut by_target: HashMap<_, Vec<usize>> = HashMap::new();
        for (position, table) in planned.iter().enumerate() {
            if let Ok(spec) = &table.spec {
                by_target.entry(self.target_of(spec).await?).or_default().push(position);
            }
        }
        for ((target, _), group) in by_target.into_iter().filter(|(_, group)| group.len() > 1) {
            let names: Vec<_> = group.iter().map(|&position| planned[position].name.to_string()).collect();
            for position in group {
                let table = &mut planned[position];
                if table.stored.as_ref().is_none_or(|stored| stored.state.binding.is_none()) {
                    table.spec = Err(shared_target(&table.name, &names, &target));
                }
            }
        }
        for table in
            planned.iter_mut().filter(|table| table.stored.as_ref().is_none_or(|stored| stored.state.binding.is_none()))
        {
            let Ok(spec) = &table.spec else { continue };
            match self.retry.run(|| self.refuse_rival(spec)).await {
                Err(error) if error.is_about_one_table() => table.spec = Err(error),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// The same refusal for a table that appears, or becomes usable, while the others are running.
    pub async fn reserve_target(&self, spec: &TableSpec) -> Result<()> {
        let (target, name) = (self.target_of(spec).await?, spec.name());
        let first = self.targets.lock().entry(target.clone()).or_insert_with(|| name.clone()).clone();
        if first == *name {
            self.retry.run(|| self.refuse_rival(spec)).await
        } else {
            Err(shared_target(name, &[first.to_string(), name.to_string()], &target.0))
        }
    }

    async fn target_of(&self, spec: &TableSpec) -> Result<Target> {
        Ok((self.retry.run(|| self.servers.sink.name_for(spec)).await?, spec.constants.clone()))
    }
}

fn shared_target(table: &TableName, sharers: &[String], target: &str) -> Error {
    Error::needs_person(
        format!("{} would share the target table {target:?}", sharers.join(" and ")),
        format!(
            "Keep schemas apart with --schemas keep or --schemas prefix, or give it another with `target = \"...\"` under [tables.{:?}]",
            table.to_string()
        ),
    )
}

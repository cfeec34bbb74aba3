//! Filling a schema that an application made: its seed rows go first, and each parent is copied before its children.
//! No order helps tables that refer to each other in a circle, so those become a consistent group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_schemas::TableName;

use super::engine::Engine;
use crate::config::{OnError, Settings, TableSpec};
use crate::delivery::TableOpener;
use crate::error::Result;
use crate::planning::Planned;
use crate::state::{Backfill, StoredTable};

const ASK_EVERY: Duration = Duration::from_millis(100);

/// The foreign keys among the overwritten tables.
#[derive(Default)]
pub(super) struct CopyOrder {
    parents: BTreeMap<TableName, BTreeSet<TableName>>,
    /// The tables whose tasks have ended, for whatever reason.
    ended: Mutex<BTreeSet<TableName>>,
}

impl CopyOrder {
    pub async fn of(engine: &Engine, planned: &[Planned]) -> Result<Self> {
        let mut order = Self::default();
        let Some(migration) = engine.servers.sink.migration() else { return Ok(order) };
        let specs: Vec<_> = planned.iter().filter_map(|table| table.spec.clone().ok()).collect();
        for (child, parent) in engine.retry.run(|| migration.links(&specs)).await? {
            order.parents.entry(child).or_default().insert(parent);
        }
        Ok(order)
    }

    fn ancestors<'a>(&'a self, table: &'a TableName) -> BTreeSet<&'a TableName> {
        let (mut found, mut todo) = (BTreeSet::new(), vec![table]);
        while let Some(child) = todo.pop() {
            todo.extend(self.parents.get(child).into_iter().flatten().filter(|parent| found.insert(*parent)));
        }
        found
    }

    /// Each set of two or more tables that all lead to each other.
    fn circles(&self) -> BTreeSet<Vec<&TableName>> {
        let ancestors: BTreeMap<_, _> = self.parents.keys().map(|table| (table, self.ancestors(table))).collect();
        let leads_to = |from: &TableName, to: &TableName| ancestors.get(from).is_some_and(|found| found.contains(to));
        let circles = ancestors.iter().map(|(table, own)| own.iter().copied().filter(|other| leads_to(other, table)));
        circles.map(Vec::from_iter).filter(|circle| circle.len() > 1).collect()
    }

    /// The engine's settings with a group for each circle, if there is any and its tables can be in one.
    pub async fn with_circles_grouped(&self, engine: &Engine, planned: &[Planned]) -> Option<Settings> {
        if engine.settings.has_groups() {
            return None;
        }
        let mut settings = engine.settings.clone();
        for circle in self.circles() {
            let names: Vec<_> = circle.iter().map(ToString::to_string).collect();
            let mut obstacle = engine.opener.planner.require_rounds().err();
            for spec in planned.iter().filter(|table| circle.contains(&&table.name)).flat_map(|table| &table.spec) {
                obstacle = obstacle.or(engine.round_method(spec).await.err());
            }
            match obstacle {
                Some(error) => tracing::warn!(
                    tables = names.join(", "),
                    reason = error.cause,
                    "these tables cannot be written together, so rows that refer to each other in a circle stay parked"
                ),
                None => drop(settings.groups.insert(format!("circle_{:.40}", circle[0].name), names)),
            }
        }
        // By default a row that does not fit stops its group. The user did not ask for a group, so such rows are parked.
        settings.defaults.on_error.get_or_insert(OnError::Park);
        settings.has_groups().then_some(settings)
    }

    /// Returns once the parents of `tables` have their rows, or will not get them.
    pub async fn await_parents(&self, opener: &TableOpener, tables: &[TableName]) -> Result<()> {
        let (store, retry) = (&opener.servers.store, &opener.retry);
        let is_filled = |stored: StoredTable| matches!(stored.state.backfill, Backfill::Finishing | Backfill::Done);
        // A group of the user's could be waiting for a table that waits for it.
        if tables.len() > 1 && !self.circles().iter().any(|circle| circle.iter().copied().eq(tables)) {
            return Ok(());
        }
        for table in tables {
            for parent in self.parents.get(table).into_iter().flatten() {
                // An earlier run's stop lasts until the table is opened. A second claim shows that it has failed again.
                let mut first_fence = None;
                let mut is_stopped = |stored: &StoredTable| {
                    stored.lease.fence > *first_fence.get_or_insert(stored.lease.fence) + 1 && stored.state.stopped
                };
                while !self.ancestors(parent).contains(table) && !self.ended.lock().contains(parent) {
                    let of_parent = retry.run(|| store.table(parent)).await?;
                    if of_parent.is_some_and(|stored| is_stopped(&stored) || is_filled(stored))
                        || retry.run(|| store.table(table)).await?.is_some_and(is_filled)
                    {
                        break;
                    }
                    retry.sleep(ASK_EVERY).await?;
                }
            }
        }
        Ok(())
    }

    pub fn note_end(&self, tables: &[TableName]) {
        self.ended.lock().extend(tables.iter().cloned());
    }
}

/// Seed rows often have the source's unique values under other ids, and are referred to. No order of writes mends that.
pub(super) async fn remove_seed_rows(engine: &Engine, planned: &[Planned]) -> Result<()> {
    let Some(migration) = engine.servers.sink.migration() else { return Ok(()) };
    let is_new = |table: &&Planned| table.stored.as_ref().is_none_or(|stored| stored.state.binding.is_none());
    let mut tables: Vec<Arc<TableSpec>> = Vec::new();
    for spec in planned.iter().filter(is_new).flat_map(|table| &table.spec) {
        // One with no key may be on its way back, which only the target knows. One that cannot be read keeps what it has.
        let is_candidate = spec.rules.adopt || spec.is_keyless();
        if is_candidate && engine.retry.run(|| engine.servers.source.type_of(spec.name(), "1")).await.is_ok() {
            tables.push(spec.clone());
        }
    }
    if tables.is_empty() {
        return Ok(());
    }
    engine.retry.run(|| migration.remove_seed_rows(&tables)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tables_that_lead_to_each_other_are_a_circle() {
        let table = |name: &str| TableName { schema: "s".into(), name: name.into() };
        let mut order = CopyOrder::default();
        for (child, parent) in [("a", "b"), ("b", "c"), ("c", "a"), ("c", "d"), ("d", "d"), ("e", "a")] {
            order.parents.entry(table(child)).or_default().insert(table(parent));
        }
        assert_eq!(Vec::from_iter(order.circles()), [vec![&table("a"), &table("b"), &table("c")]]);
    }
}

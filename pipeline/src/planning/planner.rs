//! Making each selected table's `TableSpec`, from the settings, the catalog and the stored state.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rowtide_schemas::TableName;
use tokio::time::Instant;

use super::catalog_cache::{CatalogCache, CatalogReading};
use super::shared_targets::Target;
use crate::catalog::{SourceInfo, TableInfo};
use crate::config::{ROW_KEY_COLUMN, Settings, SpecColumn, TableSpec, leave_out_unreadable, plan_table};
use crate::error::{Class, Error, Result};
use crate::retry::Retry;
use crate::servers::Servers;
use crate::state::{Fingerprint, StoredTable};

pub(crate) struct Planner {
    pub(super) servers: Servers,
    pub(super) retry: Retry,
    settings: Arc<Settings>,
    pub info: SourceInfo,
    pub catalog: Arc<CatalogCache>,
    /// The source table for which this process opened each target table.
    pub(super) targets: Mutex<HashMap<Target, TableName>>,
}

/// A selected table, with its plan or the reason why it has none.
pub struct Planned {
    pub name: TableName,
    pub spec: Result<Arc<TableSpec>>,
    pub stored: Option<StoredTable>,
}

impl Planned {
    /// The group in whose rounds alone it changes, by its stored state.
    pub(crate) fn group(&self) -> Option<&str> {
        self.stored.as_ref()?.state.group()
    }

    /// Fails if the stored offset was made for another source, or under other settings.
    pub fn admit_offset(&self, source: &SourceInfo) -> Result<()> {
        let binding = self.stored.as_ref().and_then(|stored| stored.state.binding.as_ref());
        let (Some(binding), Ok(spec)) = (binding, &self.spec) else { return Ok(()) };
        binding.fingerprint.admit(&Fingerprint::of(spec, &source.identity))
    }
}

impl Planner {
    pub fn new(servers: Servers, settings: Settings, info: SourceInfo, retry: Retry) -> Self {
        let settings = Arc::new(settings);
        let catalog = Arc::new(CatalogCache::new(servers.clone(), settings.clone(), info.default_schema.clone()));
        Self { servers, retry, settings, info, catalog, targets: Mutex::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Plans every selected table, changing nothing. A mistake in the settings fails the whole.
    pub async fn plan(&self) -> Result<Vec<Planned>> {
        let stored = self.retry.run(|| self.servers.stored_tables()).await?;
        self.plan_over(stored).await
    }

    /// As [`plan`](Self::plan), given what is stored.
    pub async fn plan_over(&self, stored: Vec<StoredTable>) -> Result<Vec<Planned>> {
        let asked = Instant::now();
        let catalog = self.retry.run(|| self.catalog.since(asked)).await?;
        self.catalog.selector().validate(&catalog.value)?;
        let mut stored: HashMap<_, _> = stored.into_iter().map(|table| (table.lease.table.clone(), table)).collect();
        let mut planned = Vec::new();
        for table in self.catalog.selector().select(&catalog.value)? {
            let stored = stored.remove(&table.name);
            let before = stored.as_ref().map_or(&[][..], |stored| &stored.state.columns);
            let spec = self.retry.run(|| self.plan_one(&catalog, &table.name, before)).await;
            // Settings that a dropped column has outdated stop that table alone.
            let spec = match spec {
                Err(error) if error.class == Class::Usage && has_lost_column(table, before) => {
                    Err(error.classed(Class::NeedsPerson))
                }
                Err(error) if !error.is_about_one_table() => return Err(error.about(&table.name)),
                spec => spec,
            };
            planned.push(Planned { name: table.name.clone(), spec, stored });
        }
        self.require_flagged_cursor(&planned)?;
        Ok(planned)
    }

    /// A shared `cursor` applies to the tables that have that column. If none has, it is misspelt.
    fn require_flagged_cursor(&self, planned: &[Planned]) -> Result<()> {
        let shared = self.settings.flags.or(&self.settings.defaults).cursor;
        let Some(name) = shared.filter(|name| !name.is_empty()) else { return Ok(()) };
        let specs: Vec<_> = planned.iter().filter_map(|table| table.spec.as_ref().ok()).collect();
        let mut columns = specs.iter().flat_map(|spec| &spec.source.columns);
        if specs.is_empty() || columns.any(|column| column.name.to_lowercase() == name.to_lowercase()) {
            return Ok(());
        }
        Err(Error::usage(
            format!("no selected table has the cursor column {name:?}"),
            "Check its spelling; `rowtide check` shows the cursors that are found without it",
        ))
    }

    pub async fn plan_one(
        &self,
        catalog: &CatalogReading,
        name: &TableName,
        before: &[SpecColumn],
    ) -> Result<Arc<TableSpec>> {
        let table = catalog.value.iter().find(|table| table.name == *name).ok_or_else(|| {
            Error::needs_person(
                "it is no longer in the source; the target keeps its rows",
                "Restore it, or restart rowtide without it",
            )
        })?;
        let selector = self.catalog.selector();
        let mut computed = HashMap::new();
        for sql in
            selector.section(&catalog.value, name)?.column.into_iter().flatten().filter_map(|(_, column)| column.sql)
        {
            let column = self.servers.source.type_of(name, &sql).await?;
            computed.insert(sql, column);
        }
        let mut spec = plan_table(&selector, &self.info, &catalog.value, table, &computed, before)?;
        if let Some(source) = self.servers.source.introspection() {
            leave_out_unreadable(&mut spec, &source.unreadable_columns(name), before);
        }
        // A log is read by its offsets, which no cursor has a part in.
        spec.cursor.take_if(|_| self.servers.source.log().is_some());
        for condition in spec.conditions() {
            // The line break ends any comment in it.
            self.servers.source.type_of(name, &format!("({condition}\n) IS TRUE")).await?;
        }
        self.require_trackable(&catalog.value, &spec).await?;
        self.settle_intent(&catalog.value, &mut spec, before).await?;
        Ok(Arc::new(spec))
    }

    /// Fails if the table's stored offset was made for another server that has this source's identity.
    pub async fn admit_lineage(&self, table: &Planned) -> Result<()> {
        let Some(binding) = table.stored.as_ref().and_then(|stored| stored.state.binding.as_ref()) else {
            return Ok(());
        };
        binding.admit_lineage(&table.name, &self.retry.run(|| self.catalog.recent_lineage()).await?.value).map(drop)
    }
}

fn has_lost_column(table: &TableInfo, before: &[SpecColumn]) -> bool {
    let mut copied = before.iter().filter(|old| old.sql.is_none() && old.source.name != ROW_KEY_COLUMN);
    copied.any(|old| table.columns.iter().all(|column| column.name != old.source.name))
}

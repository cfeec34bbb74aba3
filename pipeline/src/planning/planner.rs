//! Making each selected table's `TableSpec`, from the settings, the catalog and the stored state.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rowtide_schemas::TableName;
use tokio::time::Instant;

use super::catalog_cache::{CatalogCache, CatalogReading};
use super::shared_targets::Target;
use crate::catalog::{SourceInfo, TableInfo};
use crate::config::{
    ROW_KEY_COLUMN, Settings, TableSpec, guard_columns, leave_out_unreadable, plan_table, table_options,
};
use crate::error::{Class, Error, Result, argument};
use crate::latest::Latest;
use crate::retry::Retry;
use crate::servers::Servers;
use crate::state::{Fingerprint, GuardedTable, Notes, StoredTable, TableState};

pub(crate) struct Planner {
    pub(super) servers: Servers,
    pub(super) retry: Retry,
    settings: Arc<Settings>,
    pub info: SourceInfo,
    pub catalog: Arc<CatalogCache>,
    /// The source table for which this process opened each target table.
    pub(super) targets: Mutex<HashMap<Target, TableName>>,
    pub(super) notes: Latest<Notes>,
    /// The guarded tables, and how many withheld columns were seen, when this process last took notes.
    pub(super) noted: Mutex<(Vec<GuardedTable>, usize)>,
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
    /// See [`Servers::scan_share`].
    pub fn scan_share(&self, tables: usize) -> f64 {
        self.servers.scan_share(self.settings.source_budget, tables)
    }

    pub fn new(servers: Servers, settings: Settings, info: SourceInfo, retry: Retry) -> Self {
        if let Some((masking, key)) = servers.source.masking().zip(settings.mask_key.as_ref()) {
            masking.use_key(key);
        }
        let settings = Arc::new(settings);
        let catalog = Arc::new(CatalogCache::new(servers.clone(), settings.clone(), info.default_schema.clone()));
        Self {
            servers,
            retry,
            settings,
            info,
            catalog,
            targets: Mutex::default(),
            notes: Latest::default(),
            noted: Mutex::default(),
        }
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
        let selector = self.catalog.selector();
        let mut stored: BTreeMap<_, _> = stored.into_iter().map(|table| (table.lease.table.clone(), table)).collect();
        let present: HashSet<_> = catalog.value.iter().map(|table| &table.name).collect();
        let gone: Vec<_> = stored.keys().filter(|name| !present.contains(name)).cloned().collect();
        if selector.validate_without(&catalog.value, &Vec::from_iter(&gone)).is_err() {
            let forgotten = self.retry.run(|| self.servers.store.notes()).await?.forgotten;
            selector.validate_without(&catalog.value, &Vec::from_iter(gone.iter().chain(&forgotten)))?;
        }
        self.retry.run(|| self.require_masked_columns(&catalog.value)).await?;
        let mut planned = Vec::new();
        let unsynced = TableState::default();
        for table in selector.select(&catalog.value)? {
            let stored = stored.remove(&table.name);
            let state = stored.as_ref().map_or(&unsynced, |stored| &stored.state);
            let spec = self.retry.run(|| self.plan_one(&catalog, &table.name, state)).await;
            // Settings that a dropped or renamed column has outdated stop that table alone.
            let spec = match spec {
                Err(error) if error.class == Class::Usage && has_lost_column(table, state) => {
                    Err(error.classed(Class::NeedsPerson))
                }
                Err(error) if !error.is_about_one_table() => return Err(error.about(&table.name)),
                spec => spec,
            };
            planned.push(Planned { name: table.name.clone(), spec, stored });
        }
        for name in gone.into_iter().filter(|name| selector.asks_for(name)) {
            planned.push(Planned { spec: Err(no_longer_in_source(&name)), stored: stored.remove(&name), name });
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

    /// `state` is the table's stored one, or the default.
    pub async fn plan_one(
        &self,
        catalog: &CatalogReading,
        name: &TableName,
        state: &TableState,
    ) -> Result<Arc<TableSpec>> {
        let (catalog, before) = (&catalog.value, &state.columns);
        let table = catalog.iter().find(|table| table.name == *name).ok_or_else(|| no_longer_in_source(name))?;
        let selector = self.catalog.selector();
        let options = table_options(&selector, catalog, table)?;
        if options.masked_names().next().is_some() && self.servers.source.masking().is_none() {
            return Err(Error::usage(
                "this source cannot mask values, and its messages have them already",
                "Move the masks to the producer's configuration",
            ));
        }
        // SQL that has worked before fails for a change in the source, which is this table's trouble alone.
        let has_worked = |sql: &String| {
            let fingerprint = state.binding.as_ref().map(|binding| &binding.fingerprint);
            let conditions = fingerprint.into_iter().flat_map(|stored| [&stored.filter, &stored.soft_delete]);
            conditions.chain(before.iter().map(|old| &old.sql)).flatten().any(|old| old == sql)
        };
        let classed = |sql: &String, error: Error| if has_worked(sql) { error.for_one_table() } else { error };
        let mut computed = HashMap::new();
        for sql in options.column.iter().flatten().filter_map(|(_, column)| column.sql.as_ref()) {
            let column = self.servers.source.type_of(name, sql).await.map_err(|error| classed(sql, error))?;
            computed.insert(sql.clone(), column);
        }
        let mut spec = plan_table(&selector, &self.info, catalog, table, &computed, before)?;
        if let Some(source) = self.servers.source.introspection() {
            leave_out_unreadable(&mut spec, &source.unreadable_columns(name), before);
        }
        guard_columns(&mut spec, &self.settings, &options, (before, &state.source_columns))?;
        self.require_file(&spec, state).await?;
        self.refuse_misspelt_column(catalog, &spec).await?;
        self.refuse_usurper(table).await?;
        if before.is_empty() {
            self.refuse_namesake(catalog, table).await?;
        }
        self.place(&mut spec, &options).await?;
        // A log is read by its offsets, which no cursor has a part in.
        spec.cursor.take_if(|_| self.servers.source.log().is_some());
        for condition in spec.conditions() {
            // The line break ends any comment in it.
            let test = format!("({condition}\n) IS TRUE");
            self.servers.source.type_of(name, &test).await.map_err(|error| classed(condition, error))?;
        }
        self.require_trackable(catalog, &spec).await?;
        self.settle_intent(catalog, &mut spec, before).await?;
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

fn has_lost_column(table: &TableInfo, state: &TableState) -> bool {
    let copied = state.columns.iter().filter(|old| !old.is_computed()).map(|old| &old.source.name);
    let mut known = copied.chain(&state.source_columns).filter(|name| *name != ROW_KEY_COLUMN);
    known.any(|old| table.columns.iter().all(|column| column.name != *old))
}

fn no_longer_in_source(table: &TableName) -> Error {
    Error::needs_person(
        "it is no longer in the source; the target keeps its rows",
        format!("Restore it, or forget it with `rowtide remove --table {} --yes`", argument(table)),
    )
}

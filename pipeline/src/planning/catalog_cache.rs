//! The source's catalog and lineage, read once for all tables of a process.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_schemas::TableName;
use tokio::time::Instant;

use super::change_mark::{ChangeMark, MovedBy};
use crate::catalog::{TableInfo, locked_table};
use crate::config::{Selector, Settings, gather_children};
use crate::error::Result;
use crate::latest::{Latest, Reading};
use crate::lineage::Lineage;
use crate::ports::Listing;
use crate::servers::Servers;

/// How long the list of the tables that the pipeline has synced is trusted.
const SYNCED_TABLES_AGE: Duration = Duration::from_secs(30);

pub(crate) type CatalogReading = Arc<Reading<Vec<TableInfo>>>;

pub(crate) struct CatalogCache {
    servers: Servers,
    settings: Arc<Settings>,
    default_schema: String,
    pub commit_mark: ChangeMark,
    ddl_mark: ChangeMark,
    /// When the source's log last moved, while it is being read.
    log_moved: Mutex<Option<Instant>>,
    catalog: Latest<Vec<TableInfo>>,
    /// The ids of each parent and its child, as last read.
    inheritance: Mutex<Vec<(String, String)>>,
    synced_tables: Latest<Vec<TableName>>,
    lineage: Latest<Lineage>,
}

impl CatalogCache {
    pub fn new(servers: Servers, settings: Arc<Settings>, default_schema: String) -> Self {
        Self {
            commit_mark: ChangeMark::new(servers.source.clone(), MovedBy::AnyCommit),
            ddl_mark: ChangeMark::new(servers.source.clone(), MovedBy::Ddl),
            servers,
            settings,
            default_schema,
            log_moved: Mutex::default(),
            catalog: Latest::default(),
            inheritance: Mutex::default(),
            synced_tables: Latest::default(),
            lineage: Latest::default(),
        }
    }

    pub fn selector(&self) -> Selector<'_> {
        Selector { settings: &self.settings, default_schema: &self.default_schema }
    }

    pub async fn since(&self, not_before: Instant) -> Result<CatalogReading> {
        self.catalog.since(not_before, |previous| self.read(previous)).await
    }

    /// The last reading, however old.
    pub async fn any(&self) -> Result<CatalogReading> {
        self.catalog.unless(|_| true, |previous| self.read(previous)).await
    }

    /// Whether `table` inherits from `ancestor`, at any remove.
    pub fn inherits(&self, table: &TableInfo, ancestor: &TableInfo) -> bool {
        let inheritance = self.inheritance.lock();
        let mut above = vec![table.own_id()];
        while let Some(id) = above.pop() {
            above.extend(inheritance.iter().filter(|(_, child)| child == id).map(|(parent, _)| parent.as_str()));
            if above.contains(&ancestor.own_id()) {
                return true;
            }
        }
        false
    }

    pub fn note_log_moved(&self, at: Option<Instant>) {
        *self.log_moved.lock() = at;
    }

    pub async fn recent(&self) -> Result<CatalogReading> {
        const AGE: Duration = Duration::from_secs(1);
        const AGE_PER_TABLE: Duration = Duration::from_millis(20);
        const LONGEST_AGE: Duration = Duration::from_secs(10);
        let now = Instant::now();
        // DDL is a commit too, so without one the catalog is still right.
        let unchanged_since = self.commit_mark.unchanged_since(now.checked_sub(AGE).unwrap_or(now)).await;
        // DDL is logged too, a moment before it shows, unless its session has the log switched off.
        let settled_at = self.log_moved.lock().map(|at| at + AGE);
        let will_do = |catalog: &Reading<Vec<_>>| {
            let is_after_log = settled_at.is_some_and(|at| at <= catalog.begun);
            let by_size = (AGE_PER_TABLE * catalog.value.len() as u32).clamp(AGE, LONGEST_AGE);
            catalog.is_recent(if is_after_log { 30 * AGE } else { by_size })
                || unchanged_since.is_some_and(|since| since <= catalog.begun)
        };
        let last = self.any().await?;
        // The mark misses a few changes, such as one of a role, so it only puts the next reading off.
        if will_do(&last)
            || last.is_recent(LONGEST_AGE)
                && self.ddl_mark.unchanged_of_late(AGE).await.is_some_and(|since| since <= last.begun)
        {
            return Ok(last);
        }
        self.catalog.unless(will_do, |previous| self.read(previous)).await
    }

    pub async fn lineage_since(&self, not_before: Instant) -> Result<Arc<Reading<Lineage>>> {
        let catalog = self.since(not_before).await?;
        self.lineage.since(not_before, |_| self.servers.source.lineage(&catalog.value)).await
    }

    /// Both as they are now. Neither is read again while the source has committed nothing.
    pub async fn current(&self) -> Result<(CatalogReading, Arc<Reading<Lineage>>)> {
        let now = Instant::now();
        let not_before = self.commit_mark.unchanged_since(now).await.unwrap_or(now);
        Ok((self.since(not_before).await?, self.lineage_since(not_before).await?))
    }

    /// Read again along with the catalog, unless that would be costly.
    pub async fn recent_lineage(&self) -> Result<Arc<Reading<Lineage>>> {
        let catalog = self.recent().await?;
        let will_do = |lineage: &Reading<_>| lineage.begun >= catalog.begun || lineage.is_recent(Duration::ZERO);
        self.lineage.unless(will_do, |_| self.servers.source.lineage(&catalog.value)).await
    }

    async fn read(&self, previous: Option<CatalogReading>) -> Result<Vec<TableInfo>> {
        let Some(source) = self.servers.source.introspection() else { return self.servers.source.catalog().await };
        let Listing { mut tables, locked, inheritance } = source.list_tables().await?;
        tracing::debug!(tables = tables.len(), "read the source's catalog");
        for name in locked {
            // A lock does not change a table. Whoever reads its rows meanwhile waits for them.
            match previous.iter().flat_map(|previous| &previous.value).find(|known| known.name == name) {
                Some(known) => tables.push(known.clone()),
                // After the first look it can only be a new table, which is picked up once it is free.
                None if previous.is_none() && self.selector().may_need(&name) => return Err(locked_table(&name)),
                None => {}
            }
        }
        self.inheritance.lock().clone_from(&inheritance);
        if inheritance.is_empty() {
            return Ok(tables);
        }
        let selector = self.selector();
        let selected = selector.select(&tables).unwrap_or_default();
        let mut apart: Vec<_> = selected.iter().map(|table| table.id.clone()).collect();
        // A command that names only the parent, such as `verify --table`, must still leave a synced child's rows alone.
        let mut children: HashSet<_> = inheritance.iter().map(|(_, child)| child).collect();
        for id in &apart {
            children.remove(id);
        }
        let unselected: Vec<_> =
            tables.iter().filter(|table| children.contains(&table.id) && !selector.excludes(&table.name)).collect();
        if !unselected.is_empty() {
            let synced = self.synced_tables.recent(SYNCED_TABLES_AGE, |_| self.synced_tables()).await?;
            apart.extend(
                unselected.iter().filter(|table| synced.value.contains(&table.name)).map(|table| table.id.clone()),
            );
        }
        gather_children(&mut tables, &inheritance, &apart);
        Ok(tables)
    }

    async fn synced_tables(&self) -> Result<Vec<TableName>> {
        let stored = self.servers.stored_tables().await?;
        Ok(stored.into_iter().filter(|table| table.state.binding.is_some()).map(|table| table.lease.table).collect())
    }
}

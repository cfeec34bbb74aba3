//! What a database can tell about its tables beyond [`TableInfo`].

use async_trait::async_trait;
use rowtide_schemas::{KeyRange, TableName};

use crate::{Engine, Finding, Result, TableInfo, TableSpec};

/// A capability of a [`Source`](crate::Source). Every method only reads.
#[async_trait]
pub trait Introspection: Send + Sync {
    /// As [`Source::catalog`](crate::Source::catalog), but a locked table does not fail the whole.
    async fn list_tables(&self) -> Result<Listing>;

    /// The columns that the last listing showed, and that the source's user may not read.
    fn unreadable_columns(&self, table: &TableName) -> Vec<String>;

    /// The ways in which the source itself changes the table's rows, unseen by its cursor, soft delete or delete log.
    async fn untracked_changes(&self, table: &TableSpec) -> Result<Vec<UntrackedChange>>;

    /// What a person may take for part of the table, but is not copied.
    async fn omissions(&self, table: &TableSpec) -> Result<Vec<Finding>>;

    /// As [`Source::faulty_key`](crate::Source::faulty_key), within one range.
    async fn faulty_key_in(&self, table: &TableSpec, range: &KeyRange) -> Result<Option<String>>;
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    pub tables: Vec<TableInfo>,
    /// Tables that exist, but whose definitions could not be read for a lock.
    pub locked: Vec<TableName>,
    /// The ids of each parent and a table that inherits from it. Partitions are not listed.
    pub inheritance: Vec<(String, String)>,
}

/// Something, such as a foreign key's action, that changes rows behind capture's back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UntrackedChange {
    /// A noun phrase that names it.
    pub cause: String,
    pub deletes: bool,
    pub updates: bool,
}

impl Engine {
    /// Those of the table's untracked changes that its settings alone would miss.
    pub async fn untracked_changes(&self, table: &TableSpec) -> Result<Vec<UntrackedChange>> {
        let can_miss = !table.source.is_view && (table.cursor.is_some() || table.rules.deletes && !table.rules.sweep);
        let Some(source) = self.source.introspection().filter(|_| can_miss) else { return Ok(Vec::new()) };
        let mut changes = source.untracked_changes(table).await?;
        for change in &mut changes {
            change.deletes &= table.rules.deletes && !table.rules.sweep;
            change.updates &= table.cursor.is_some();
        }
        changes.retain(|change| change.deletes || change.updates);
        Ok(changes)
    }

    /// What a person may take for part of the table, but is not copied.
    pub async fn omissions(&self, table: &TableSpec) -> Result<Vec<Finding>> {
        let Some(source) = self.source.introspection() else { return Ok(Vec::new()) };
        self.retry.run(|| source.omissions(table)).await
    }
}

impl TableSpec {
    /// This table, swept and compared often enough to follow `changes`.
    pub fn following(&self, changes: &[UntrackedChange]) -> Self {
        let mut rules = self.rules.clone();
        // Without rowtide's version column a sweep cannot tell its rows from others', so it must be asked for.
        rules.sweep |= self.version_column.is_none() && changes.iter().any(|change| change.deletes);
        if changes.iter().any(|change| change.updates) {
            rules.compare_every = Some(rules.sweep_every.min(rules.compare_every.unwrap_or(rules.sweep_every)));
        }
        Self { rules, ..self.clone() }
    }
}

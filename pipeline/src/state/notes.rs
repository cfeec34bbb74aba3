//! What a pipeline remembers of tables and columns that it does not copy.

use std::collections::BTreeSet;

use rowtide_schemas::TableName;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Taken out by `rowtide remove --table`. The settings may still name them.
    pub(crate) forgotten: BTreeSet<TableName>,
    pub(crate) guarded: Vec<GuardedTable>,
    /// The columns that `[defaults]` withholds, and that some table has had. So they are not misspelt.
    pub(crate) seen_columns: BTreeSet<String>,
    pub(crate) once_clear: BTreeSet<ClearColumn>,
}

/// A table that is excluded by its name, or that has withheld columns, as it was last seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GuardedTable {
    pub name: TableName,
    pub id: String,
    /// A hash of its columns' names, for servers whose tables have no id.
    pub columns: u64,
}

/// A target column that got clear values before its source was masked or excluded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ClearColumn {
    pub table: TableName,
    /// The target table's id. One that is made anew has none of those values.
    pub target_table: String,
    pub column: String,
}

impl Notes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether settings have withheld that column of every table, or any column of this one.
    pub(crate) fn has_withheld(&self, table: &TableName, column: &str) -> bool {
        self.seen_columns.contains(&column.to_lowercase()) || self.guarded.iter().any(|guarded| guarded.name == *table)
    }

    pub fn has_forgotten(&self, table: &TableName) -> bool {
        self.forgotten.contains(table)
    }
}

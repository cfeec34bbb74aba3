//! What the engine asks of a target that an application will move to.

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_schemas::TableName;

use crate::config::{CastRule, CastSet, Framework, TableSpec};
use crate::error::Result;

/// The capability that casts, `overwrite`, a short last verification and the way back need.
#[async_trait]
pub trait Migration: Send + Sync {
    /// Gives the table's columns their casts. The rest of `intent` holds whenever the table is next planned or opened.
    async fn settle(&self, table: &mut TableSpec, intent: &Intent<'_>) -> Result<()>;

    /// The foreign keys among those of `tables` that are overwritten, each as its child and its parent.
    async fn links(&self, tables: &[Arc<TableSpec>]) -> Result<Vec<(TableName, TableName)>>;

    /// Empties those of `tables` that are about to be overwritten, where that loses nothing which their source lacks
    /// a column or a table for.
    async fn remove_seed_rows(&self, tables: &[Arc<TableSpec>]) -> Result<()>;

    /// Claims a table that another pipeline has read until now. Its rows count as rowtide's, and as older than any change.
    async fn take_back(&self, table: &TableSpec) -> Result<()>;

    /// Keeps what a rehearsal has found of a table. False if there is no place for it.
    async fn keep_checksums(&self, table: &TableName, checksums: &[u64]) -> Result<bool>;

    /// Empty if none were kept.
    async fn kept_checksums(&self, table: &TableName) -> Result<Vec<u64>>;
}

/// What the settings and the source say about a table's future in the target.
#[derive(Debug)]
#[non_exhaustive]
pub struct Intent<'a> {
    pub casts: Option<CastSet>,
    /// Whether there is a set or any rule, be that for this table or not.
    pub has_casts: bool,
    /// By position in the table's spec.
    pub columns: Vec<ColumnIntent<'a>>,
    pub overwrite: bool,
    /// The one whose tables are among those selected.
    pub framework: Option<Framework>,
    /// The source numbers the first column of the key.
    pub is_numbered: bool,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct ColumnIntent<'a> {
    /// The rules that may apply, if they name the column's type.
    pub rules: Vec<&'a CastRule>,
    /// The table and column that it refers to in the end, through foreign keys; or its own.
    pub root: (TableName, String),
}

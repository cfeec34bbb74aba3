//! Everything that is settled about one table before a row moves.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use rowtide_schemas::{Column, Kind, TableName};
use serde::{Deserialize, Serialize};

use super::{CursorUnit, Misfit, OnError, Paging};
use crate::catalog::{Index, TableInfo};

/// Holds each target row's version.
pub const VERSION_COLUMN: &str = "_rowtide_version";
/// Is the key of a table that has none: a hash of the row's values, plus the row's number among its equals.
pub const ROW_KEY_COLUMN: &str = "_rowtide_key";

#[derive(Clone, Debug, PartialEq)]
pub struct TableSpec {
    pub source: TableInfo,
    /// The target table's name, before the sink has fitted it to its server. For a sink that has schemas it may hold one
    /// too, so such a sink reads it by [`target_schema`](Self::target_schema) and [`target_name`](Self::target_name).
    pub target: String,
    /// A row's cells, in order.
    pub columns: Vec<SpecColumn>,
    /// Positions in `columns`.
    pub key: Vec<usize>,
    /// Target columns with one value, which lead the target's key. Other values are another source's rows.
    pub constants: Vec<(String, String)>,
    pub cursor: Option<Cursor>,
    /// In the source's SQL. A row belongs in the target if `filter` is true and `soft_delete` is not.
    pub filter: Option<String>,
    pub soft_delete: Option<Value>,
    pub delete_log: Option<DeleteLog>,
    /// The position in `columns` of a source column that guards writes.
    pub version_column: Option<usize>,
    pub rules: TableRules,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpecColumn {
    #[serde(flatten)]
    pub source: Column,
    /// In the source's SQL, for a computed column. For a masked one, see [`mask`](Self::mask).
    pub sql: Option<String>,
    pub target: String,
    pub target_type: Option<String>,
    pub misfit: Misfit,
}

/// Something that the source evaluates for each row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Column(Column),
    Sql(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub column: Column,
    /// Set for an integer that counts time.
    pub unit: Option<CursorUnit>,
    /// The zones that its values may be written in. Each gets a window of its own.
    pub zones: Vec<TimeZone>,
    /// The zone that the user named.
    pub stated_zone: Option<String>,
    pub paging: Paging,
    /// Whether an index starts with it.
    pub indexed: bool,
}

impl Cursor {
    /// Whether it numbers new rows, and so says nothing of time.
    pub fn is_serial(&self) -> bool {
        self.unit.is_none() && matches!(self.column.kind, Kind::Int { .. })
    }

    /// The least time between two of its values. Zero for a serial id.
    pub fn tick(&self) -> Duration {
        match (self.unit, &self.column.kind) {
            (Some(CursorUnit::Seconds), _) => Duration::from_secs(1),
            (Some(CursorUnit::Milliseconds), _) => Duration::from_millis(1),
            (Some(CursorUnit::Microseconds), _) => Duration::from_micros(1),
            (None, Kind::Timestamp { precision, .. }) => {
                Duration::from_micros(10u64.pow(6 - u32::from(*precision.min(&6))))
            }
            (None, Kind::Int { .. }) => Duration::ZERO,
            (None, _) => Duration::from_secs(24 * 60 * 60),
        }
    }

    /// Whether a pass costs more than the changes that it finds, and so counts against the source's budget.
    pub fn is_costly(&self) -> bool {
        !self.indexed || self.column.kind == Kind::Date
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeleteLog {
    pub name: TableName,
    /// The log read as a table whose key is the deleted row's. `None` until a person creates it.
    pub spec: Option<Arc<TableSpec>>,
}

impl DeleteLog {
    pub const CURSOR: &str = "rowtide_deleted_at";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRules {
    pub lag: Duration,
    pub carry_indexes: bool,
    pub adopt: bool,
    /// Whether a row that leaves the source leaves the target.
    pub deletes: bool,
    /// Whether deletes are looked for by comparing keys.
    pub sweep: bool,
    pub allow_mass_delete: bool,
    pub mark_deleted: bool,
    pub tombstone_retention: Duration,
    pub sweep_every: Duration,
    pub compare_every: Option<Duration>,
    pub on_error: OnError,
    pub max_parked: Option<u64>,
}

impl TableSpec {
    pub fn name(&self) -> &TableName {
        &self.source.name
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &SpecColumn> {
        self.key.iter().map(|&position| &self.columns[position])
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key_columns().map(|column| column.source.name.clone()).collect()
    }

    /// The cursor, unless it is a serial id.
    pub fn stamp(&self) -> Option<&Cursor> {
        self.cursor.as_ref().filter(|cursor| !cursor.is_serial())
    }

    /// Whether its key is [`ROW_KEY_COLUMN`], be that made here or by the producer of its messages.
    pub fn has_row_key(&self) -> bool {
        matches!(self.key[..], [only] if self.columns[only].source.name == ROW_KEY_COLUMN)
    }

    /// Whether the source table has no key, so that rowtide makes one.
    pub fn is_keyless(&self) -> bool {
        self.has_row_key() && self.source.columns.iter().all(|column| column.name != ROW_KEY_COLUMN)
    }

    /// Whether the user's SQL has a say in its rows. That can read other tables, or the clock.
    pub fn has_expressions(&self) -> bool {
        self.has_conditions() || self.columns.iter().any(SpecColumn::is_computed)
    }

    /// Whether the user's SQL decides which rows belong in the target.
    pub(crate) fn has_conditions(&self) -> bool {
        self.conditions().next().is_some()
    }

    /// The copied column that is the source's column `name`, unchanged.
    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.sql.is_none() && column.source.name == name)
    }

    /// The conditions that the user wrote in the source's SQL.
    pub fn conditions(&self) -> impl Iterator<Item = &String> {
        let soft_delete =
            self.soft_delete.iter().filter_map(|value| if let Value::Sql(sql) = value { Some(sql) } else { None });
        self.filter.iter().chain(soft_delete)
    }

    /// Whether a comparison may remove the rows that only the target has.
    pub fn removes_extra_rows(&self) -> bool {
        self.rules.sweep || self.rules.deletes && self.version_column.is_none()
    }

    /// Whether a scan can keep a manifest of its rows. Two rows under one key would hide each other there.
    pub(crate) fn can_have_manifest(&self) -> bool {
        self.key_is_enforced() && !self.is_read_whole()
    }

    /// Whether the key is sure to be unique and never NULL.
    pub fn key_is_enforced(&self) -> bool {
        if self.is_read_whole() {
            return true;
        }
        let names = self.key_names();
        let within_key = |index: &Index| index.unique && index.columns.iter().all(|name| names.contains(name));
        // A parent's index does not cover the tables that inherit from it.
        !self.source.gathers_children()
            && self.source.indexes.iter().any(within_key)
            && self.key_columns().all(|column| !column.source.nullable)
    }

    /// The least time between background comparisons, if nothing but its cursor follows the table.
    pub fn comparison_interval(&self) -> Option<Duration> {
        let TableRules { compare_every, sweep_every, .. } = self.rules;
        match self.cursor {
            Some(_) => compare_every,
            None => Some(sweep_every),
        }
    }
}

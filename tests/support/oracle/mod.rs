//! Decides whether a target table equals its source, value by value.
//!
//! It shares no code with rowtide, so a wrong conversion there cannot hide itself here. Each server prints
//! its own values, and both are reduced to a form in which equal meaning is equal text. Columns that only
//! the target has are ignored.

mod array;
mod kind;
mod meaning;
mod read;

use std::collections::BTreeMap;

use self::read::{Column, Row};
use super::{Session, World, wait::holds_in_time};

/// A `key` is the source's primary key, or the whole row where it has none, as in `7|NULL|abc`.
#[derive(Debug, PartialEq, Eq)]
pub enum Difference {
    NoTable,
    NoColumn(String),
    Missing { key: String },
    Extra { key: String },
    Value { key: String, column: String, source: Option<String>, target: Option<String> },
}

/// Tables are named bare and unquoted: `orders`, `Odd name`.
impl World {
    pub async fn differences(&self, table: &str) -> Vec<Difference> {
        self.differences_between(&read::quoted_name(&self.source, table).await, table).await
    }

    /// For a table in another schema, or under another name in the target. `source` is SQL: `sales."Orders"`.
    pub async fn differences_between(&self, source: &str, target: &str) -> Vec<Difference> {
        self.source.differences_from(source, &self.target, target).await
    }

    pub async fn assert_equal(&self, table: &str) {
        let differences = self.differences(table).await;
        let first = &differences[..differences.len().min(10)];
        assert!(differences.is_empty(), "{table} has {} differences, first: {first:#?}", differences.len());
    }

    pub async fn wait_equal(&self, table: &str) {
        self.source.wait_equal(&read::quoted_name(&self.source, table).await, &self.target, table).await;
    }
}

impl Session {
    /// As [`World::wait_equal`], for any two databases.
    pub async fn wait_equal(&self, source: &str, other: &Self, target: &str) {
        let mut differences = Vec::new();
        let is_equal = async || {
            differences = self.differences_from(source, other, target).await;
            differences.is_empty()
        };
        if !holds_in_time(is_equal).await {
            panic!(
                "{target} has {} differences, first: {:#?}",
                differences.len(),
                &differences[..differences.len().min(10)]
            );
        }
    }

    /// As `differences_between`, for any two databases.
    pub async fn differences_from(&self, source: &str, other: &Self, target: &str) -> Vec<Difference> {
        let mut columns = read::source_columns(self, source).await;
        if other.is_clickhouse().await {
            columns.iter_mut().for_each(|column| column.kind.type_elements());
        }
        let present = read::target_column_names(other, target).await;
        if present.is_empty() {
            return vec![Difference::NoTable];
        }
        if let Some(column) = columns.iter().find(|column| !present.contains(&column.name)) {
            return vec![Difference::NoColumn(column.name.clone())];
        }
        let source = read::rows(self, source, &columns).await;
        let target = read::rows(other, &read::quoted_name(other, target).await, &columns).await;
        compare(&columns, source, target)
    }
}

fn compare(columns: &[Column], source: Vec<Row>, target: Vec<Row>) -> Vec<Difference> {
    let keyless = !columns.iter().any(|column| column.in_key);
    // Lists, so that a duplicated row counts.
    let mut by_key = BTreeMap::<Row, [Vec<Row>; 2]>::new();
    for (side, rows) in [source, target].into_iter().enumerate() {
        for row in rows {
            let key = row.iter().zip(columns).filter(|(_, column)| keyless || column.in_key);
            by_key.entry(key.map(|(value, _)| value.clone()).collect()).or_default()[side].push(row);
        }
    }

    let mut differences = Vec::new();
    for (key, [source, target]) in by_key {
        let key = key.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|");
        differences.extend((target.len()..source.len()).map(|_| Difference::Missing { key: key.clone() }));
        differences.extend((source.len()..target.len()).map(|_| Difference::Extra { key: key.clone() }));
        for (source, target) in source.into_iter().zip(target) {
            for ((source, target), column) in source.into_iter().zip(target).zip(columns) {
                if source != target {
                    let (key, column) = (key.clone(), column.name.clone());
                    differences.push(Difference::Value { key, column, source, target });
                }
            }
        }
    }
    differences
}

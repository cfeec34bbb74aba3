//! What a source says of itself and of its tables.

use rowtide_schemas::{Column, TableName};
use serde::{Deserialize, Serialize};

use crate::error::{Class, Error};
use crate::finding::Finding;

#[derive(Clone, Debug)]
pub struct SourceInfo {
    /// Product and version.
    pub product: String,
    /// What the database reports of itself. A copy made by dump and restore reports another.
    pub identity: String,
    pub default_schema: String,
    /// Time zones, besides UTC, that sessions get by default.
    pub zones: Vec<String>,
    /// Set when open transactions cannot be seen: why, and how to change that.
    pub blind: Option<Finding>,
    /// The same, when open transactions are seen but prepared ones are not.
    pub blind_to_prepared: Option<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableInfo {
    pub name: TableName,
    /// Changes when another table takes this name.
    pub id: String,
    /// The kind of server, such as `postgres`. A target of the same kind keeps the declared types.
    pub engine: String,
    pub is_view: bool,
    pub is_partitioned: bool,
    pub columns: Vec<Column>,
    /// Ordered indexes over plain columns and all rows, the primary key first.
    pub indexes: Vec<Index>,
    /// Types that the source's users defined, each after those that it is built from.
    pub types: Vec<UserType>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserType {
    /// As columns declare it.
    pub name: String,
    /// Statements in the source's SQL that make it in a database that lacks it.
    pub create: Vec<String>,
    /// An enum's.
    pub labels: Vec<String>,
}

/// What an application relies on besides a table's rows.
#[derive(Clone, Debug, Default)]
pub struct ConstraintsAndDefaults {
    pub foreign_keys: Vec<ForeignKey>,
    pub defaults: Vec<(String, ColumnDefault)>,
    /// Checks, triggers and special indexes, in the source's SQL.
    pub others: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    pub unique: bool,
    pub primary: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    /// In standard SQL, such as `ON DELETE CASCADE`.
    pub actions: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnDefault {
    Serial,
    Now,
    /// A value in the form of the column's cells.
    Constant(String),
    /// In the source's SQL.
    Expression(String),
}

/// The failure to read a catalog in which `table` is locked.
pub fn locked_table(table: &TableName) -> Error {
    Error::new(Class::Transient, format!("the source's table {table} is locked, so its definition cannot be read"))
        .next("Run it again when the statement that holds the lock has ended")
}

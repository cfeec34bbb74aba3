//! The parts of the statements that read a table, where servers differ.

use std::time::Duration;

use rowtide_pipeline::TableInfo;
use rowtide_schemas::{Column, Kind};

use super::{HeapReading, LogReading, Queries, TableDetails};
use crate::sql::{Dialect, Ident, KeyColumn};

pub(crate) trait Reading {
    /// The table as something to lock, with the tables whose rows it gathers.
    fn relation(&self, dialect: Dialect, table: &TableInfo) -> String;
    /// What follows `FROM` for the table's own rows.
    fn rows(&self, dialect: Dialect, table: &TableInfo) -> String;
    /// What to select for `value`. One without an exact text must come as an [`Inexact`](crate::sql::Inexact) cell.
    fn selected(&self, dialect: Dialect, details: &TableDetails, column: &Column, value: &str, part: Part) -> String;
    /// The bytes in a JSON value, an array or a value of an unknown type. `None` if it has a small bound.
    fn size_of_document(&self, dialect: Dialect, kind: &Kind, value: &str) -> Option<String>;
    /// A size, as a number that a sum cannot overflow.
    fn widened(&self, size: &str) -> String;
    /// The type to cast an integer or a bit to, to compare it with zero.
    fn integer_for(&self, kind: &Kind) -> &'static str;

    /// `query`, made to follow the index that gives its order.
    fn in_index_order(&self, query: String) -> String;
    /// Whether, with an index on the cursor alone, the server would sort the rest of a window for each page.
    fn sorts_whole_window(&self) -> bool;
    /// What follows `FROM` for a sorted page, if the plain form might fail. `limit` is the whole clause.
    fn sorted_page(
        &self,
        queries: &Queries<'_>,
        condition: &str,
        order: &[KeyColumn<'_>],
        limit: &str,
    ) -> Option<String>;
    /// `SELECT`, for a statement that gives up on a locked table at once.
    fn impatient_select(&self, dialect: Dialect) -> &'static str;
    /// The statement that makes an index over the list `columns`, without blocking writers if that can be.
    fn cursor_index(&self, dialect: Dialect, table: &TableInfo, columns: &str) -> String;

    /// The hidden column that names the transaction which wrote a row.
    fn writer_column(&self) -> Option<&'static str>;
    /// A clock reading from before the statement's snapshot, in microseconds. Needed with a writer's column.
    fn clock_before_snapshot(&self) -> Option<&'static str>;
    /// The same, from after the snapshot.
    fn clock_after_snapshot(&self) -> String;
    /// A query whose answer changes with every commit.
    fn commit_mark(&self) -> Option<&'static str>;
    /// A query whose answer changes with DDL on tables and types, and with a restart.
    fn catalog_mark(&self) -> Option<String>;

    /// Selects each table in the list `schemas` that has a counter: its schema, its name, the counter, and whether that
    /// is settled.
    fn counters(&self, dialect: Dialect, schemas: &str) -> String;
    fn counts_at_commit(&self) -> bool;
    fn polling_share(&self, tables: usize) -> f64;
    /// Whether an index on `column` gives the order in which it is paged.
    fn index_orders(&self, dialect: Dialect, column: &Column) -> bool;
    /// The cheapest aggregate that changes with the set of keys in `columns`.
    fn key_digest(&self, columns: &[Ident]) -> String;
    /// Selects the table's rows and bytes, by the server's statistics.
    fn statistics(&self, dialect: Dialect, table: &TableInfo) -> String;
    /// Roughly how long a look at so many keys takes, when they are cached.
    fn scan_time(&self, rows: u64, bytes: u64, has_integer_key: bool) -> Duration;
    /// `None` if a table's blocks cannot be read.
    fn heap(&self) -> Option<&'static dyn HeapReading>;
    fn log(&self) -> &'static dyn LogReading;

    /// Makes the transaction that has just begun keep one snapshot.
    fn begin_snapshot(&self) -> &'static str;
    /// Locks `relation` against DDL without taking the snapshot.
    fn lock_before_snapshot(&self, relation: &str) -> Option<String>;
}

/// The part of a row that a column belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Key,
    Value,
}

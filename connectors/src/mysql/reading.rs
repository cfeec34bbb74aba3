//! MySQL's and MariaDB's parts of the statements that read a table.

use std::time::Duration;

use rowtide_pipeline::{TableInfo, TableSpec};
use rowtide_schemas::{Column, Kind};

use super::{MARIADB, MYSQL, MySql};
use crate::source::{HeapReading, LogReading, Part, Queries, Reading, TableDetails};
use crate::sql::{Dialect, Ident, KeyColumn, WrittenBy, all_of, list};

impl Reading for MySql {
    fn relation(&self, dialect: Dialect, table: &TableInfo) -> String {
        dialect.table(&table.name).to_string()
    }

    fn rows(&self, dialect: Dialect, table: &TableInfo) -> String {
        self.relation(dialect, table)
    }

    fn selected(&self, dialect: Dialect, _: &TableDetails, column: &Column, value: &str, _: Part) -> String {
        dialect.printed(column, value, WrittenBy::Anyone)
    }

    fn size_of_document(&self, dialect: Dialect, kind: &Kind, value: &str) -> Option<String> {
        match kind {
            Kind::Json { .. } if dialect == MARIADB => Some(format!("octet_length({value})")),
            // Its text is at most a few times as long as what is stored.
            Kind::Json { .. } => Some(format!(
                "IF(JSON_STORAGE_SIZE({value}) < 16384, JSON_STORAGE_SIZE({value}), octet_length({value}))"
            )),
            _ => None,
        }
    }

    fn widened(&self, size: &str) -> String {
        size.to_owned()
    }

    fn integer_for(&self, _: &Kind) -> &'static str {
        "UNSIGNED"
    }

    fn in_index_order(&self, query: String) -> String {
        query
    }

    fn sorts_whole_window(&self) -> bool {
        true
    }

    /// Sorts the keys alone, and then joins their rows to them.
    fn sorted_page(
        &self,
        queries: &Queries<'_>,
        condition: &str,
        order: &[KeyColumn<'_>],
        limit: &str,
    ) -> Option<String> {
        if queries.dialect != MYSQL || !sorts_documents(queries.table) {
            return None;
        }
        let key: Vec<_> = queries.table.key_columns().map(|column| queries.matched(&column.source)).collect();
        let items = key.iter().chain(order).enumerate().map(|(n, item)| format!("{item} AS rowtide_{n}"));
        let joined = all_of(key.iter().enumerate().map(|(n, column)| format!("{column} = rowtide_{n}")));
        let sorted = list((key.len()..key.len() + order.len()).map(|n| format!("rowtide_{n}")));
        Some(format!(
            "(SELECT {} FROM {from} WHERE {condition} ORDER BY {sorted}{limit}) rowtide_page \
             STRAIGHT_JOIN {from} ON {joined} ORDER BY {sorted}",
            list(items),
            from = queries.from()
        ))
    }

    fn impatient_select(&self, dialect: Dialect) -> &'static str {
        if dialect == MARIADB {
            "SET STATEMENT lock_wait_timeout = 0 FOR SELECT"
        } else {
            "SELECT /*+ SET_VAR(lock_wait_timeout = 1) */"
        }
    }

    fn cursor_index(&self, dialect: Dialect, table: &TableInfo, columns: &str) -> String {
        format!("CREATE INDEX rowtide_cursor ON {} ({columns});", dialect.table(&table.name))
    }

    fn writer_column(&self) -> Option<&'static str> {
        None
    }

    fn clock_before_snapshot(&self) -> Option<&'static str> {
        None
    }

    /// Unlike NOW(), it is read for each row.
    fn clock_after_snapshot(&self) -> String {
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', SYSDATE(6))".into()
    }

    fn catalog_mark(&self) -> Option<String> {
        None
    }

    fn commit_mark(&self) -> Option<&'static str> {
        None
    }

    /// InnoDB's `update_time` counts whole seconds, and is NULL until the first write after a restart.
    fn counters(&self, dialect: Dialect, schemas: &str) -> String {
        let uncached = uncached(dialect);
        format!(
            "{uncached}SELECT table_schema, table_name, update_time, \
             update_time IS NULL OR update_time < NOW(6) - INTERVAL 1020000 MICROSECOND \
             FROM information_schema.tables WHERE table_schema IN ({schemas}) AND engine = 'InnoDB'"
        )
    }

    fn counts_at_commit(&self) -> bool {
        true
    }

    /// As measured with 500 tables. With one, polls cost less than the part of a look's time that goes to sending its keys.
    fn polling_share(&self, tables: usize) -> f64 {
        4e-5 * tables as f64
    }

    fn index_orders(&self, _: Dialect, column: &Column) -> bool {
        !is_sorted_without_index(column)
    }

    /// A sum, as the XOR of such checksums is the same for many sets of like keys.
    fn key_digest(&self, columns: &[Ident]) -> String {
        let sums = columns.iter().enumerate().map(|(part, column)| format!("CRC32({column}) * {}", 2 * part + 1));
        match columns {
            [column] => format!("SUM(CRC32({column}))"),
            _ => format!("SUM(CRC32({}))", sums.collect::<Vec<_>>().join(" + ")),
        }
    }

    fn statistics(&self, dialect: Dialect, table: &TableInfo) -> String {
        let uncached = uncached(dialect);
        format!(
            "{uncached}SELECT table_rows, data_length FROM information_schema.tables \
             WHERE table_schema = {} AND table_name = {}",
            dialect.text(&table.name.schema),
            dialect.text(&table.name.name)
        )
    }

    fn scan_time(&self, rows: u64, _: u64, has_integer_key: bool) -> Duration {
        Duration::from_nanos(rows.saturating_mul(if has_integer_key { 700 } else { 1_000 }))
    }

    fn heap(&self) -> Option<&'static dyn HeapReading> {
        None
    }

    fn log(&self) -> &'static dyn LogReading {
        &MySql
    }

    fn begin_snapshot(&self) -> &'static str {
        "COMMIT; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT"
    }

    fn lock_before_snapshot(&self, _: &str) -> Option<String> {
        None
    }
}

/// What must precede a query for a table's statistics, which MySQL would answer from a cache that is up to a day old.
fn uncached(dialect: Dialect) -> &'static str {
    if dialect == MYSQL { "SET SESSION information_schema_stats_expiry = 0; " } else { "" }
}

/// No index gives the order of an ENUM as text, or of a TEXT or BLOB, which is indexed by a prefix.
fn is_sorted_without_index(column: &Column) -> bool {
    matches!(column.kind, Kind::Text { length: None, .. }) || column.declared.ends_with("blob")
}

/// Whether MySQL would sort a page with its JSON and spatial values in the sort buffer, which one can outgrow.
fn sorts_documents(table: &TableSpec) -> bool {
    table.key_columns().any(|column| is_sorted_without_index(&column.source))
        && table.source.columns.iter().any(|column| matches!(column.kind, Kind::Json { .. } | Kind::Bytes))
        && table.key_is_enforced()
}

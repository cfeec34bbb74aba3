//! PostgreSQL's parts of the statements that read a table.

use std::time::Duration;

use rowtide_pipeline::TableInfo;
use rowtide_schemas::{Column, Kind};

use super::{Postgres, catalog, encoding};
use crate::source::{Encoding, HeapReading, LogReading, Part, Queries, Reading, TableDetails};
use crate::sql::{Dialect, Ident, KeyColumn, Syntax, list};

impl Reading for Postgres {
    fn relation(&self, dialect: Dialect, table: &TableInfo) -> String {
        let only = if table.is_partitioned || table.is_view { "" } else { "ONLY " };
        format!("{only}{}", dialect.table(&table.name))
    }

    /// Without the rows of the children that are synced as tables of their own.
    fn rows(&self, dialect: Dialect, table: &TableInfo) -> String {
        let apart: Vec<_> = table.children_apart().collect();
        if apart.is_empty() {
            return self.relation(dialect, table);
        }
        format!(
            "(SELECT * FROM {} WHERE tableoid <> ALL (ARRAY(WITH RECURSIVE apart(member) AS (SELECT unnest({}::oid[]) \
             UNION SELECT inhrelid FROM pg_inherits, apart WHERE inhparent = member) SELECT member FROM apart))) {}",
            self.relation(dialect, table),
            dialect.text(&format!("{{{}}}", apart.join(","))),
            dialect.name(&table.name.name)
        )
    }

    fn selected(&self, dialect: Dialect, details: &TableDetails, column: &Column, value: &str, part: Part) -> String {
        match details.encoding.as_ref().filter(|_| Encoding::applies_to(&column.kind)) {
            Some(own) => encoding::printed(own, value, part),
            None => dialect.read_expression(&column.kind, value),
        }
    }

    /// What is stored may be compressed, so a large value has to be printed to be measured.
    fn size_of_document(&self, _: Dialect, _: &Kind, value: &str) -> Option<String> {
        Some(format!(
            "CASE WHEN pg_column_size({value}) < 16384 THEN pg_column_size({value}) \
             ELSE octet_length({value}::text) END"
        ))
    }

    fn widened(&self, size: &str) -> String {
        format!("{size}::bigint")
    }

    fn integer_for(&self, kind: &Kind) -> &'static str {
        if matches!(kind, Kind::Bits { .. }) { "INTEGER" } else { "BIGINT" }
    }

    /// The planner would sort when its statistics are stale, as they are after a bulk load.
    fn in_index_order(&self, query: String) -> String {
        format!("SET LOCAL enable_sort = off; {query}")
    }

    fn sorts_whole_window(&self) -> bool {
        false
    }

    fn sorted_page(&self, _: &Queries<'_>, _: &str, _: &[KeyColumn<'_>], _: &str) -> Option<String> {
        None
    }

    fn impatient_select(&self, _: Dialect) -> &'static str {
        "SET LOCAL enable_sort = off; SET LOCAL lock_timeout = '50ms'; SELECT"
    }

    fn cursor_index(&self, dialect: Dialect, table: &TableInfo, columns: &str) -> String {
        let concurrently = if table.is_partitioned { "" } else { " CONCURRENTLY" };
        format!("CREATE INDEX{concurrently} ON {} ({columns});", dialect.table(&table.name))
    }

    fn writer_column(&self) -> Option<&'static str> {
        Some("xmin")
    }

    fn clock_before_snapshot(&self) -> Option<&'static str> {
        Some("(SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint)")
    }

    fn clock_after_snapshot(&self) -> String {
        format!("(SELECT {})", self.now())
    }

    fn catalog_mark(&self) -> Option<String> {
        Some(super::lineage::catalog_mark())
    }

    fn commit_mark(&self) -> Option<&'static str> {
        Some("SELECT pg_current_snapshot()")
    }

    /// A table's counter includes those of its partitions and children. A standby counts nothing, so there any commit
    /// moves them all.
    fn counters(&self, _: Dialect, schemas: &str) -> String {
        format!(
            "WITH RECURSIVE parts(nspname, relname, part, kind) AS (
                 SELECT nspname, relname, c.oid, relkind FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                 WHERE nspname IN ({schemas}) AND relkind IN ('r', 'p') AND NOT relispartition
                 UNION ALL SELECT nspname, relname, inhrelid, (SELECT relkind FROM pg_class WHERE oid = inhrelid)
                 FROM parts JOIN pg_inherits ON inhparent = part)
             SELECT nspname, relname, CASE WHEN pg_is_in_recovery() THEN pg_last_xact_replay_timestamp()::text
                 WHEN NOT current_setting('track_counts')::bool THEN pg_current_snapshot()::text
                 ELSE sum(pg_stat_get_tuples_inserted(part) + pg_stat_get_tuples_updated(part)
                     + pg_stat_get_tuples_deleted(part))::text END, true
             FROM parts GROUP BY 1, 2 HAVING NOT bool_or(kind = 'f')"
        )
    }

    /// A session can hold its counts back for 10 s.
    fn counts_at_commit(&self) -> bool {
        false
    }

    /// As measured with one table, where half of it goes to listing the open transactions, and with 500.
    fn polling_share(&self, tables: usize) -> f64 {
        2.5e-5 * tables.max(500) as f64
    }

    fn index_orders(&self, _: Dialect, _: &Column) -> bool {
        true
    }

    fn key_digest(&self, columns: &[Ident]) -> String {
        format!("bit_xor(hashtextextended(concat_ws(',', {}) COLLATE \"C\", 0))", list(columns))
    }

    /// Before its first `ANALYZE`, a table has only a size.
    fn statistics(&self, _: Dialect, table: &TableInfo) -> String {
        format!(
            "SELECT sum(CASE WHEN reltuples > 0 AND relpages > 0 THEN reltuples / relpages * bytes / 8192 \
             ELSE bytes / 100 END)::bigint, sum(bytes) FROM pg_class, pg_relation_size(oid) bytes \
             WHERE oid IN ({}) AND relkind IN ('r', 'm')",
            catalog::family(table)
        )
    }

    fn scan_time(&self, rows: u64, bytes: u64, _: bool) -> Duration {
        Duration::from_nanos(rows.saturating_mul(70) + bytes / 3)
    }

    fn heap(&self) -> Option<&'static dyn HeapReading> {
        Some(&Postgres)
    }

    fn log(&self) -> &'static dyn LogReading {
        &Postgres
    }

    fn begin_snapshot(&self) -> &'static str {
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
    }

    fn lock_before_snapshot(&self, relation: &str) -> Option<String> {
        Some(format!("LOCK TABLE {relation} IN ACCESS SHARE MODE"))
    }
}

//! Answers to what the engine asks in order to look for changes cheaply.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use rowtide_pipeline::{Counter, Digest, DigestOf, Estimate, Heap, Result, RowHashes, Scans, Scope, TableSpec};
use rowtide_schemas::{Key, KeyRange, Kind, TableName};

use super::SqlSource;
use super::masks::without_hashes;
use super::rows::key_in;
use crate::sql::{TextRow, all_of, list, read_digest};

#[async_trait]
impl Scans for SqlSource {
    async fn counters(&self, schemas: &[String]) -> Result<HashMap<TableName, Counter>> {
        let session = &mut self.rows.session().await?;
        let schemas = list(schemas.iter().map(|schema| session.dialect().text(schema)));
        let reply = session.run(self.flavor.counters(session.dialect(), &schemas)).await?;
        let counter = |row: &TextRow| {
            (
                TableName { schema: row.text(0), name: row.text(1) },
                Counter { value: row.text(2), is_settled: row.flag(3) },
            )
        };
        Ok(reply.rows.iter().map(counter).collect())
    }

    fn counts_at_commit(&self) -> bool {
        self.flavor.counts_at_commit()
    }

    fn polling_share(&self, tables: usize) -> f64 {
        self.flavor.polling_share(tables)
    }

    async fn can_digest_ranges(&self, table: &TableSpec, of: DigestOf) -> Result<bool> {
        let queries = self.queries(table).await?;
        let is_ordered_by_index =
            table.source.indexes.iter().any(|index| index.columns.starts_with(&table.key_names()))
                && table.key_columns().all(|column| self.flavor.index_orders(queries.dialect, &column.source));
        let can_hash = of.scope == Scope::Keys || self.described().await?.can_digest && queries.row_hash(of).is_some();
        Ok(is_ordered_by_index && can_hash)
    }

    async fn digest_ranges(&self, table: &TableSpec, ranges: &[KeyRange], of: DigestOf) -> Result<Vec<(u64, u64)>> {
        let queries = self.queries(table).await?;
        let hash = match of.scope {
            Scope::Keys => self
                .flavor
                .key_digest(&table.key_columns().map(|column| queries.column(&column.source.name)).collect::<Vec<_>>()),
            Scope::Rows => format!("BIT_XOR({})", queries.row_hash(of).unwrap_or_else(|| "0".into())),
        };
        let part = |(position, range)| {
            let condition = queries.belongs_in(range);
            format!("SELECT {position}, COUNT(*), COALESCE({hash}, 0) FROM {} WHERE {condition}", queries.from())
        };
        let reply = self.ask(ranges.iter().enumerate().map(part).collect::<Vec<_>>().join(" UNION ALL ")).await?;
        let mut digests = vec![(0, 0); ranges.len()];
        for row in &reply.rows {
            // A server may only warn when it leaves a row out, as in `read_digest`.
            let hash = if reply.warnings == 0 { row.number::<i128>(2)? as u64 } else { fastrand::u64(..) };
            digests[row.number::<usize>(0)?] = (row.number(1)?, hash);
        }
        Ok(digests)
    }

    async fn row_hashes(
        &self,
        table: &TableSpec,
        range: &KeyRange,
        limit: usize,
        salt: u32,
    ) -> Result<Option<RowHashes>> {
        let queries = self.queries(table).await?;
        let can_digest = self.described().await?.can_digest && !table.is_keyless();
        let Some(hash) = queries.row_hash(DigestOf { scope: Scope::Rows, salt }).filter(|_| can_digest) else {
            return Ok(None);
        };
        let items = format!("{}, {hash}, {}", queries.printed_key(), all_of(queries.belongs()));
        let reply = self.ask(queries.first_of(range, &items, limit)).await?;
        let parts = table.key.len();
        // A row that the server could not hash equals no other.
        let hash_in =
            |row: &TextRow| row.flag(parts + 1).then(|| row.number(parts).unwrap_or_else(|_| fastrand::u64(..)));
        Ok(Some(reply.rows.iter().map(|row| (key_in(&queries, row), hash_in(row))).collect()))
    }

    async fn checksums(&self, table: &TableSpec, range: &KeyRange, limit: usize) -> Result<Option<Vec<(Key, u64)>>> {
        let clear = without_hashes(table)?;
        let queries = self.queries(&clear).await?;
        let is_readable = self.flavor.heap().is_none() || self.has_xmin(table);
        let Some(checksum) = queries.checksum().filter(|_| is_readable) else { return Ok(None) };
        let reply = self.ask(queries.first_of(range, &format!("{}, {checksum}", queries.printed_key()), limit)).await?;
        let checksum_in = |row: &TextRow| row.number(table.key.len()).unwrap_or_else(|_| fastrand::u64(..));
        Ok(Some(reply.rows.iter().map(|row| (key_in(&queries, row), checksum_in(row))).collect()))
    }

    async fn digest_all_keys(&self, table: &TableSpec, salt: u32) -> Result<Option<Digest>> {
        let can_digest = self.described().await?.can_digest;
        let query = self.queries(table).await?.digest_of_all_keys(salt);
        let Some(query) = query.filter(|_| can_digest) else { return Ok(None) };
        read_digest(&self.rows.session().await?.run_long(query).await?).map(Some)
    }

    async fn highest_cursor(&self, table: &TableSpec) -> Result<Option<i128>> {
        let (queries, Some(cursor)) = (self.queries(table).await?, &table.cursor) else { return Ok(None) };
        let reply =
            self.ask(format!("SELECT MAX({}) FROM {}", queries.column(&cursor.column.name), queries.from())).await?;
        Ok(reply.only_row()?.number(0).ok())
    }

    async fn estimate(&self, table: &TableSpec) -> Result<Option<Estimate>> {
        let session = &mut self.rows.session().await?;
        let reply = session.run(self.flavor.statistics(session.dialect(), &table.source)).await?;
        let Some((Ok(rows), Ok(bytes))) = reply.rows.first().map(|row| (row.number::<u64>(0), row.number::<u64>(1)))
        else {
            return Ok(None);
        };
        let has_integer_key = table.key_columns().all(|column| matches!(column.source.kind, Kind::Int { .. }));
        let scan_keys = self.flavor.scan_time(rows, bytes, has_integer_key);
        // As measured for the benchmark's table, where both servers hash about 50 MB in a second.
        Ok(Some(Estimate { rows, scan_keys, hash_rows: scan_keys + Duration::from_nanos(bytes.saturating_mul(20)) }))
    }

    fn forget_copy(&self, table: &TableName) {
        self.copies.forget(table);
    }
}

//! The error table's statements, for one table.

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rowtide_pipeline::{Class, Error, ErrorTable, Parked, ParkedRow, Payload, PipelineStore, Rejection, Result};
use rowtide_schemas::{Key, SourceTime, TableName, Version};

use super::{PipelineScope, SqlStore, damaged, from_json, table_name};
use crate::sql::{Pool, TextRow, list};

const KEYS_AT_ONCE: usize = 800;
const STATEMENT_BYTES: usize = 512 << 10;
const PARKED_ROW: &str = "SELECT row_key, version, column_name, reason, waits, first_seen, last_seen, attempts, \
    message_partition, message_offset, message FROM _rowtide_errors";

pub(super) struct Errors<'a> {
    pool: &'a Pool,
    scope: PipelineScope,
    table: &'a TableName,
    /// True of the table's rows.
    this: String,
}

impl SqlStore {
    pub(super) async fn errors<'a>(&'a self, table: &'a TableName) -> Result<Errors<'a>> {
        let scope = self.scope().await?;
        Ok(Errors { pool: &self.pool, this: scope.table(table), scope, table })
    }
}

impl Errors<'_> {
    pub async fn park(&self, rows: &[Rejection]) -> Result<()> {
        let (dialect, now) = (self.scope.dialect, self.scope.dialect.now());
        let is_newer = format!("{} >= _rowtide_errors.version", dialect.incoming("version"));
        let if_newer = |column: &str| {
            format!(
                "{column} = CASE WHEN {is_newer} THEN {} ELSE _rowtide_errors.{column} END",
                dialect.incoming(column)
            )
        };
        // The version last, because MySQL assigns from left to right.
        let renewed = ["column_name", "reason", "waits", "message_partition", "message_offset", "message", "version"];
        let update = format!(
            "{} attempts = _rowtide_errors.attempts + 1, last_seen = {now}, {}",
            dialect.on_conflict("pipeline, table_name, key_id"),
            list(renewed.map(if_newer))
        );
        let mut by_id: Vec<_> = rows.iter().map(|row| (row.key.id(), row)).collect();
        by_id.sort_by(|left, right| left.0.cmp(&right.0));
        let mut bytes = 0;
        let has_room = |(_, row): &(_, &Rejection), _: &_| {
            let message =
                row.payload.as_ref().and_then(|payload| payload.bytes.as_ref()).map_or(0, |bytes| bytes.len());
            bytes += 200 + row.key.packed().len() + row.reason.len() + message * 4 / 3;
            let has_room = bytes < STATEMENT_BYTES;
            bytes *= usize::from(has_room);
            has_room
        };
        for rows in by_id.chunk_by(has_room).collect::<Vec<_>>() {
            let insert = |spell: fn(&str) -> String| {
                let values = rows.iter().map(|(id, row)| self.values(id, row, spell)).collect::<Result<Vec<_>>>()?;
                Ok::<_, Error>(format!("INSERT INTO _rowtide_errors VALUES {} {update}", values.join(",")))
            };
            match self.pool.run(insert(|text| text.replace('\0', "\\0"))?).await {
                // A reason may quote a character that the database's encoding lacks.
                Err(error) if error.class == Class::Row => self.pool.run(insert(in_ascii)?).await?,
                outcome => outcome?,
            };
        }
        Ok(())
    }

    fn values(&self, id: &str, row: &Rejection, spell: fn(&str) -> String) -> Result<String> {
        let PipelineScope { dialect, pipeline } = &self.scope;
        let column = dialect.optional_text(row.column.as_deref().map(spell).as_deref());
        let reason = dialect.text(&spell(&row.reason));
        let message = row.payload.as_ref().map_or("NULL, NULL, NULL".into(), |Payload { partition, offset, bytes }| {
            format!(
                "{partition}, {offset}, {}",
                dialect.optional_text(bytes.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)).as_deref())
            )
        });
        let (table, key, now) = (self.scope.name(self.table), self.scope.json(&row.key)?, dialect.now());
        Ok(format!(
            "({pipeline}, {table}, '{id}', {key}, {}, {column}, {reason}, {}, {now}, {now}, 1, {message})",
            row.version.0,
            u8::from(row.waits)
        ))
    }

    pub async fn unpark(&self, keys: &[(Key, Version)]) -> Result<()> {
        for keys in keys.chunks(KEYS_AT_ONCE) {
            // Most have nothing parked, and a log's records each have a version of their own.
            let query = format!(
                "SELECT key_id FROM _rowtide_errors WHERE {} AND key_id IN ({})",
                self.this,
                key_ids(keys.iter().map(|(key, _)| key))
            );
            let parked: Vec<_> = self.pool.run(query).await?.rows.iter().map(|row| row.text(0)).collect();
            let mut keys: Vec<_> =
                keys.iter().filter(|(key, _)| !parked.is_empty() && parked.contains(&key.id())).collect();
            keys.sort_by_key(|(_, version)| *version);
            for keys in keys.chunk_by(|left, right| left.1 == right.1) {
                let (ids, Version(version)) = (key_ids(keys.iter().map(|(key, _)| key)), keys[0].1);
                self.pool
                    .run(format!(
                        "DELETE FROM _rowtide_errors WHERE {} AND key_id IN ({ids}) AND version <= {version}",
                        self.this
                    ))
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn count(&self, limit: u64) -> Result<u64> {
        let rows = format!(
            "SELECT 1 AS one FROM _rowtide_errors WHERE {} LIMIT {}",
            self.this,
            limit.min(i64::MAX.unsigned_abs())
        );
        self.pool.run(format!("SELECT COUNT(*) FROM ({rows}) parked")).await?.only_row()?.number(0)
    }

    pub async fn page(&self, which: Parked, after: Option<&Key>, limit: usize) -> Result<Vec<ParkedRow>> {
        let (after, waits) = (after.map(Key::id).unwrap_or_default(), u8::from(which == Parked::Waiting));
        let query = format!(
            "{PARKED_ROW} WHERE {} AND key_id > '{after}' AND waits >= {waits} ORDER BY key_id LIMIT {limit}",
            self.this
        );
        self.pool.run(query).await?.rows.iter().map(parked_row).collect()
    }

    pub async fn among(&self, keys: &[Key]) -> Result<Vec<ParkedRow>> {
        let mut rows = Vec::new();
        for keys in keys.chunks(KEYS_AT_ONCE) {
            rows.extend(
                self.pool
                    .run(format!("{PARKED_ROW} WHERE {} AND key_id IN ({})", self.this, key_ids(keys.iter())))
                    .await?
                    .rows,
            );
        }
        rows.iter().map(parked_row).collect()
    }
}

fn in_ascii(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_ascii() && c != '\0' { c.to_string() } else { c.escape_unicode().to_string() })
        .collect()
}

fn key_ids<'a>(keys: impl Iterator<Item = &'a Key>) -> String {
    list(keys.map(|key| format!("'{}'", key.id())))
}

fn parked_row(row: &TextRow) -> Result<ParkedRow> {
    let bytes = row.cell(10).map(|text| BASE64_STANDARD.decode(text).map(Into::into).map_err(damaged)).transpose()?;
    let payload =
        row.number(8).ok().zip(row.number(9).ok()).map(|(partition, offset)| Payload { partition, offset, bytes });
    let rejection = Rejection {
        key: from_json(&row.text(0))?,
        version: Version(row.number(1)?),
        column: row.optional(2),
        reason: row.text(3),
        waits: row.flag(4),
        payload,
    };
    Ok(ParkedRow {
        rejection,
        first_seen: SourceTime(row.number(5)?),
        last_seen: SourceTime(row.number(6)?),
        attempts: row.number(7)?,
    })
}

#[async_trait]
impl ErrorTable for SqlStore {
    async fn park(&self, table: &TableName, rows: &[Rejection]) -> Result<()> {
        self.errors(table).await?.park(rows).await
    }

    async fn unpark(&self, table: &TableName, keys: &[(Key, Version)]) -> Result<()> {
        // The write that landed these rows may have been taken back since.
        if !self.restore_guard.is_of_run(&(table.clone(), None), &self.incarnation().await?) {
            return Ok(());
        }
        self.errors(table).await?.unpark(keys).await
    }

    async fn count_parked(&self, table: &TableName, limit: u64) -> Result<u64> {
        self.errors(table).await?.count(limit).await
    }

    async fn waiting_tables(&self) -> Result<Vec<TableName>> {
        let pipeline = self.scope().await?.pipeline;
        let query =
            format!("SELECT DISTINCT table_name FROM _rowtide_errors WHERE pipeline = {pipeline} AND waits = 1");
        self.pool.run(query).await?.rows.iter().map(|row| table_name(&row.text(0))).collect()
    }

    async fn parked(
        &self,
        table: &TableName,
        which: Parked,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<ParkedRow>> {
        self.errors(table).await?.page(which, after, limit).await
    }

    async fn parked_among(&self, table: &TableName, keys: &[Key]) -> Result<Vec<ParkedRow>> {
        self.errors(table).await?.among(keys).await
    }
}

//! Packs a statement's rows into chunks.

use std::sync::Arc;

use rowtide_pipeline::{Chunk, Content, Error, Fetch, Found, Read, Result, TableSpec};
use rowtide_schemas::{Cell, Key, Kind, RowBuilder, SourceTime};

use super::query::{Layout, decode_selected};
use crate::sql::Dialect;

const LONG_PAGE_ROWS: usize = 256;
const MOST_RESERVED_ROWS: usize = 16_384;

pub(crate) struct ChunkBuilder {
    dialect: Dialect,
    table: Arc<TableSpec>,
    read: Read,
    layout: Layout,
    /// Where each part of the key stands in the result.
    key: Vec<usize>,
    buffer: RowBuilder,
    chunk: Chunk,
    clock: Option<SourceTime>,
    last_cursor: Vec<u8>,
}

impl ChunkBuilder {
    pub(super) fn new(dialect: Dialect, table: Arc<TableSpec>, read: Read, layout: Layout) -> Self {
        let key = table.key.iter().filter_map(|part| layout.columns.iter().position(|column| column == part)).collect();
        Self {
            dialect,
            table,
            read,
            layout,
            key,
            buffer: RowBuilder::default(),
            chunk: Chunk::default(),
            clock: None,
            last_cursor: Vec::new(),
        }
    }

    /// Adds the row whose printed values `cell` gives. Returns the chunk before it, if that was full.
    pub fn push<'a>(&mut self, cell: impl Fn(usize) -> Cell<'a>) -> Result<Option<Chunk>> {
        let full = self.chunk.is_full(&self.read).then(|| self.take());
        let number = |position: Option<usize>| std::str::from_utf8(cell(position?)?).ok()?.parse::<u64>().ok();
        if self.clock.is_none() {
            self.clock = number(self.layout.clock).map(|micros| SourceTime(micros.cast_signed()));
        }
        if let Some(cursor) = self.layout.cursor.and_then(&cell) {
            self.last_cursor.clear();
            self.last_cursor.extend_from_slice(cursor);
        }
        let decoded = |kind, printed| decode_selected(self.dialect, self.layout.is_tagged, kind, printed);
        for (column, position) in self.table.key_columns().zip(&self.key) {
            let Some(printed) = cell(*position) else {
                return Err(Error::needs_person(
                    format!("the key column {:?} holds a NULL", column.source.name),
                    "Set `key` to columns that are never NULL",
                ));
            };
            let kind = &column.source.kind;
            self.buffer.push(Some(&kind.key_form(&decoded(kind, printed))));
        }
        let key = Key::built(&mut self.buffer);
        let content = match (self.read.fetch, number(self.layout.size)) {
            _ if self.layout.belongs.is_some_and(|belongs| !matches!(cell(belongs), Some(b"t" | b"1"))) => {
                Content::Excluded
            }
            (Fetch::UpTo(limit), Some(bytes)) if bytes > limit => Content::Large(bytes),
            (Fetch::KeyOnly, _) => Content::Row(self.buffer.finish()),
            (Fetch::UpTo(_), bytes) => {
                self.buffer.reserve(bytes.unwrap_or_default() as usize);
                for (position, column) in self.table.columns.iter().enumerate() {
                    let (kind, printed) = (&column.source.kind, cell(position));
                    match printed.filter(|_| matches!(kind, Kind::Bytes)).and_then(|all| self.dialect.hex_digits(all)) {
                        // Decoded straight into the row, which saves a copy of a large value.
                        Some(digits) => hex::decode_to_slice(digits, self.buffer.push_zeros(digits.len() / 2))
                            .map_err(|why| Error::bug(format!("the server printed a binary value wrongly: {why}")))?,
                        None => self.buffer.push(printed.map(|printed| decoded(kind, printed)).as_deref()),
                    }
                }
                Content::Row(self.buffer.finish())
            }
        };
        // A long page reserves its capacity once, as growing by doubling would waste up to half of it.
        if self.chunk.rows.len() == LONG_PAGE_ROWS {
            self.chunk.rows.reserve_exact(
                self.read
                    .limit
                    .unwrap_or(0)
                    .min(self.read.chunk_rows)
                    .min(MOST_RESERVED_ROWS)
                    .saturating_sub(LONG_PAGE_ROWS),
            );
        }
        self.chunk.push(Found { key, content, writer: number(self.layout.writer) });
        Ok(full)
    }

    pub(super) fn finish(mut self) -> Chunk {
        Chunk { last: true, ..self.take() }
    }

    fn take(&mut self) -> Chunk {
        let cursor = self.table.cursor.as_ref().filter(|_| !self.last_cursor.is_empty());
        let last_cursor = cursor.map(|cursor| {
            String::from_utf8_lossy(&self.dialect.decode(&cursor.column.kind, &self.last_cursor)).into_owned()
        });
        Chunk { clock: self.clock, last_cursor, ..std::mem::take(&mut self.chunk) }
    }
}

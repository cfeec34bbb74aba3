//! Hashing a row's masked values as it arrives. The other masks are in the SELECT, so their values never leave the server.

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_pipeline::{
    Chunk, Content, Error, Found, Mask, MaskKey, Masking, Result, SpecColumn, TableInfo, TableSpec,
};
use rowtide_schemas::RowBuilder;

use super::SqlSource;

pub(super) struct Hasher {
    key: MaskKey,
    /// The table with each hashed column as the source has it.
    pub clear: Arc<TableSpec>,
    /// By position in the table's spec.
    is_hashed: Vec<bool>,
}

#[async_trait]
impl Masking for SqlSource {
    fn use_key(&self, key: &MaskKey) {
        *self.mask_key.write() = Some(key.clone());
    }

    /// A rename keeps a column's place, so a swap of names shows in their order.
    async fn has_same_names(&self, table: &TableInfo) -> Result<bool> {
        let session = &mut self.control.session().await?;
        let rows = session.run(self.flavor.column_names(session, &table.name)).await?.rows;
        let then = || table.columns.iter().map(|column| column.name.clone());
        let now = rows.iter().map(|row| row.text(0)).filter(|name| then().any(|own| own == *name));
        let id = rows.first().and_then(|row| row.optional(1));
        Ok(now.eq(then()) && id.is_none_or(|id| id == table.own_id()))
    }
}

/// The table with each hashed column as the source has it.
pub(super) fn without_hashes(table: &TableSpec) -> Result<TableSpec> {
    let mut clear = table.clone();
    for column in clear.columns.iter_mut().filter(|column| column.mask() == Some(Mask::Hash)) {
        let source = table.source.columns.iter().find(|own| own.name == column.source.name);
        let source = source.ok_or_else(|| Error::bug("a hashed column is not in its table"))?.clone();
        *column = SpecColumn { source, sql: None, ..column.clone() };
    }
    Ok(clear)
}

impl SqlSource {
    pub(super) fn hasher(&self, table: &TableSpec) -> Result<Hasher> {
        let key = self.mask_key.read().clone().filter(|_| !table.has_hashed_key());
        Ok(Hasher {
            key: key.ok_or_else(|| Error::bug("a hashed column was read without a mask key, or by its hash"))?,
            clear: Arc::new(without_hashes(table)?),
            is_hashed: table.columns.iter().map(|column| column.mask() == Some(Mask::Hash)).collect(),
        })
    }
}

impl Hasher {
    pub fn apply(&self, mut chunk: Chunk) -> Chunk {
        let (rows, mut buffer) = (std::mem::take(&mut chunk.rows), RowBuilder::default());
        chunk.bytes = 0;
        for Found { key, mut content, writer } in rows {
            if let Content::Row(row) = &mut content {
                for ((cell, column), is_hashed) in row.cells().zip(&self.clear.columns).zip(&self.is_hashed) {
                    match cell.filter(|_| *is_hashed) {
                        Some(clear) => buffer.push(Some(self.key.hash(&column.source.kind, clear).as_bytes())),
                        None => buffer.push(cell),
                    }
                }
                *row = buffer.finish();
            }
            // Its key would keep the buffer with the clear values alive.
            chunk.push(Found { key: key.detached(), content, writer });
        }
        chunk
    }
}

//! Answers to what the engine asks about a table's blocks, on a server that lets them be read.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_pipeline::{
    Chunk, Error, Heap, Layout, Read, Result, Selection, Surveyed, TableInfo, TableSpec, Wanted, XidSnapshot,
};
use rowtide_schemas::Key;

use super::rows::key_in;
use super::{Queries, SqlSource, query};
use crate::sql::Session;

/// The statements that read a table by its blocks.
#[async_trait]
pub(crate) trait HeapReading: Send + Sync {
    async fn xid_snapshot(&self, session: &mut Session) -> Result<XidSnapshot>;
    async fn layout(&self, session: &mut Session, table: &TableInfo) -> Result<(XidSnapshot, Layout)>;
    /// Selects, for each segment: its position, its rows, whether any is written, and the addresses.
    fn survey(&self, queries: &Queries<'_>, segments: &[Range<u32>], wanted: &Wanted) -> String;
    /// Selects each row's key, and then its segment's position.
    fn keys_in(&self, queries: &Queries<'_>, segments: &[Range<u32>]) -> String;
    /// True of the rows at these addresses.
    fn at_addresses(&self, queries: &Queries<'_>, addresses: &[Key]) -> String;
    /// What must stand before a statement that reads by blocks or addresses.
    fn by_blocks(&self) -> &'static str;
}

impl SqlSource {
    fn heap_reading(&self) -> Result<&'static dyn HeapReading> {
        self.flavor.heap().ok_or_else(|| Error::bug("this server's blocks cannot be read"))
    }
}

#[async_trait]
impl Heap for SqlSource {
    fn has_xmin(&self, table: &TableSpec) -> bool {
        query::writer_column(self.flavor, &table.source).is_some() && !self.details_of(table.name()).hides_writers
    }

    async fn xid_snapshot(&self) -> Result<XidSnapshot> {
        match self.snapshot.get() {
            Some(snapshot) => self.heap_reading()?.xid_snapshot(&mut *snapshot.session().await?).await,
            None => self.heap_reading()?.xid_snapshot(&mut self.control.session().await?).await,
        }
    }

    async fn layout(&self, table: &TableSpec) -> Result<(XidSnapshot, Layout)> {
        match self.snapshot.get() {
            Some(snapshot) => self.heap_reading()?.layout(&mut *snapshot.session().await?, &table.source).await,
            // Not the control connection, as this waits for a table that is locked.
            None => self.heap_reading()?.layout(&mut self.rows.session().await?, &table.source).await,
        }
    }

    async fn survey(&self, table: &TableSpec, segments: &[Range<u32>], wanted: &Wanted) -> Result<Vec<Surveyed>> {
        let reply = self.ask(self.heap_reading()?.survey(&self.queries(table).await?, segments, wanted)).await?;
        let mut surveyed = vec![Surveyed::default(); segments.len()];
        for row in &reply.rows {
            surveyed[row.number::<usize>(0)?] =
                Surveyed { rows: row.number(1)?, is_written: row.flag(2), addresses: row.text(3) };
        }
        Ok(surveyed)
    }

    async fn keys_in(&self, table: &TableSpec, segments: &[Range<u32>]) -> Result<Vec<Vec<Key>>> {
        let queries = self.queries(table).await?;
        let reply = self.ask(self.heap_reading()?.keys_in(&queries, segments)).await?;
        let mut keys = vec![Vec::new(); segments.len()];
        for row in &reply.rows {
            keys[row.number::<usize>(table.key.len())?].push(key_in(&queries, row));
        }
        Ok(keys)
    }

    async fn keys_written(&self, table: &TableSpec, lowest_xid: u64, limit: usize) -> Result<Option<Vec<Key>>> {
        let queries = self.queries(table).await?;
        let name = queries.dialect.name(&table.name().name);
        let Some(written) = queries.dialect.written_since(&name, lowest_xid) else { return Ok(None) };
        let query = format!("SELECT {} FROM {} WHERE {written} LIMIT {limit}", queries.printed_key(), queries.from());
        let reply = self.rows.session().await?.run_long(query).await?;
        Ok(Some(reply.rows.iter().map(|row| key_in(&queries, row)).collect()))
    }

    fn read_at(&self, table: Arc<TableSpec>, read: Read) -> BoxStream<'static, Result<Chunk>> {
        let heap = self.heap_reading();
        self.stream(table, read, move |queries, read| {
            let (heap, Selection::Keys(addresses)) = (heap?, &read.selection) else {
                return Err(Error::bug("rows were asked for without their addresses"));
            };
            let (items, layout) = queries.items(read);
            let condition = heap.at_addresses(queries, addresses);
            Ok((format!("{}SELECT {items} FROM {} WHERE {condition}", heap.by_blocks(), queries.from()), layout))
        })
    }
}

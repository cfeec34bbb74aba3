//! Answers to what the engine asks about a source's rows.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_stream::try_stream;
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use rowtide_pipeline::{
    Chunk, ConstraintsAndDefaults, Digest, DigestOf, Introspection, Observation, Read, Result, RowSource, Selection,
    TableInfo, TableSpec,
};
use rowtide_schemas::{Key, KeyRange, SourceTime, Window};

use super::query::Layout;
use super::{ChunkBuilder, Queries, SqlSource, TransactionVisibility, keyless, query};
use crate::sql::{TextRow, read_digest};

#[async_trait]
impl RowSource for SqlSource {
    async fn observe(&self) -> Result<Observation> {
        let described = self.described().await?;
        let session = &mut self.control.session().await?;
        let mut observed = self.flavor.observe(session, &described).await?;
        self.pin.check_thoroughly(session).await?;
        // Commits are not replayed in the exact order of their times, and what was replayed stays so.
        if described.visibility == TransactionVisibility::Replica {
            observed.time = observed.time.max(SourceTime(self.replayed.fetch_max(observed.time.0, Ordering::Relaxed)));
        }
        Ok(observed)
    }

    fn read(&self, table: Arc<TableSpec>, read: Read) -> BoxStream<'static, Result<Chunk>> {
        if table.is_read_whole() {
            return keyless::read(self.copy_of(&table), read);
        }
        self.stream(table, read, |queries, read| Ok(queries.read(read)))
    }

    async fn nth_key(&self, table: &TableSpec, range: &KeyRange, n: u64) -> Result<Option<Key>> {
        if table.is_read_whole() {
            return self.copy_of(table).await?.nth_key(range, n).await;
        }
        let queries = self.queries(table).await?;
        Ok(self.ask(queries.nth_key(range, n)).await?.rows.first().map(|row| key_in(&queries, row)))
    }

    async fn last_key(&self, table: &TableSpec, range: &KeyRange) -> Result<Option<(Key, u64)>> {
        if table.is_read_whole() {
            return self.copy_of(table).await?.last_key(range).await;
        }
        let queries = self.queries(table).await?;
        let reply = self.ask(queries.last_key(range)).await?;
        reply.rows.first().map(|row| Ok((key_in(&queries, row), row.number(table.key.len())?))).transpose()
    }

    async fn nth_cursor(&self, table: &TableSpec, window: &Window, n: u64) -> Result<Option<String>> {
        let queries = self.queries(table).await?;
        let Some(cursor) = &table.cursor else { return Ok(None) };
        let reply = self.ask(queries.nth_cursor(&cursor.column, window, n)).await?;
        let printed = reply.rows.first().and_then(|row| row.cell(0));
        Ok(printed
            .map(|printed| String::from_utf8_lossy(&queries.dialect.decode(&cursor.column.kind, printed)).into_owned()))
    }

    async fn faulty_key(&self, table: &TableSpec) -> Result<Option<String>> {
        self.faulty_key_in(table, &KeyRange::default()).await
    }

    async fn digest(&self, table: &TableSpec, range: &KeyRange, of: DigestOf) -> Result<Option<Digest>> {
        let can_digest = self.described().await?.can_digest && !table.is_keyless();
        let Some(query) = self.queries(table).await?.digest(range, of).filter(|_| can_digest) else { return Ok(None) };
        read_digest(&self.ask(query).await?).map(Some)
    }

    async fn count(&self, table: &TableSpec) -> Result<Option<u64>> {
        let queries = self.queries(table).await?;
        match self.snapshot.get() {
            Some(snapshot) => {
                snapshot.run(queries.dialect.plain_count(&queries.counted())).await?.only_row()?.number(0)
            }
            None => self.rows.session().await?.plain_count(&queries.counted()).await,
        }
        .map(Some)
    }

    fn names_writers(&self, table: &TableInfo) -> bool {
        query::writer_column(self.flavor, table).is_some()
    }

    async fn constraints_and_defaults(&self, table: &TableSpec) -> Result<ConstraintsAndDefaults> {
        self.flavor.constraints_and_defaults(&mut self.rows.session().await?, table).await
    }
}

impl SqlSource {
    /// Runs the SELECT that `statement` writes for `read`.
    pub(super) fn stream(
        &self,
        table: Arc<TableSpec>,
        read: Read,
        statement: impl FnOnce(&Queries<'_>, &Read) -> Result<(String, Layout)> + Send + 'static,
    ) -> BoxStream<'static, Result<Chunk>> {
        if !table.has_hashes() {
            return self.stream_as_is(table, read, statement);
        }
        match self.hasher(&table) {
            Ok(hasher) => self
                .stream_as_is(hasher.clear.clone(), read, statement)
                .map_ok(move |chunk| hasher.apply(chunk))
                .boxed(),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    fn stream_as_is(
        &self,
        table: Arc<TableSpec>,
        read: Read,
        statement: impl FnOnce(&Queries<'_>, &Read) -> Result<(String, Layout)> + Send + 'static,
    ) -> BoxStream<'static, Result<Chunk>> {
        let (pool, flavor, details) = (self.rows.clone(), self.flavor, self.details_of(table.name()));
        if let Some(snapshot) = self.snapshot.get() {
            return snapshot.read(table, details, read, statement);
        }
        Box::pin(try_stream! {
            let mut session = pool.session().await?;
            let (sql, layout) = statement(&Queries::new(flavor, session.dialect(), &table, details), &read)?;
            if read.limit.is_none() && matches!(read.selection, Selection::Range(_)) {
                session.allow_longest_time();
            }
            let mut builder = ChunkBuilder::new(session.dialect(), table, read, layout);
            let mut full_chunks = session.scan(sql, &mut builder);
            while let Some(chunk) = full_chunks.next().await {
                yield chunk?;
            }
            drop(full_chunks);
            drop(session);
            yield builder.finish();
        })
    }
}

pub(super) fn key_in(queries: &Queries<'_>, row: &TextRow) -> Key {
    let parts = queries.table.key_columns().zip(row.0.cells()).map(|(column, cell)| {
        let kind = &column.source.kind;
        match queries.decode(kind, cell.unwrap_or_default()) {
            Cow::Borrowed(cell) => kind.key_form(cell),
            Cow::Owned(cell) => kind.key_form(&cell).into_owned().into(),
        }
    });
    Key::new(&parts.collect::<Vec<_>>())
}

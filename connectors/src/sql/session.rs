//! A connection that is borrowed from a pool. If it is dropped in a transaction or in mid-statement it is closed, which rolls that back.
//!
//! The sessions of a *nested* pool are all within another session's transaction. Their own transactions are savepoints.

use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rowtide_pipeline::{Activity, Chunk, Class, Error, Result};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use super::time_limit::GRACE;
use super::{Condition, Connection, Context, Dialect, Facts, Failure, Insert, Pool, Reply, TextRow};
use crate::source::ChunkBuilder;

pub(crate) struct Session {
    pub facts: Arc<Facts>,
    pool: Pool,
    /// Taken out while a statement runs, and put back unless the connection has failed.
    connection: Option<Box<dyn Connection>>,
    context: Context,
    /// Zero is no limit.
    limit: Duration,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(|_| self.context == Context::Standalone) {
            self.pool.give_back(connection);
        }
    }
}

impl Session {
    pub(super) fn new(pool: Pool, connection: Box<dyn Connection>, permit: OwnedSemaphorePermit) -> Self {
        Self {
            facts: connection.facts().clone(),
            limit: pool.time_limit().limit(),
            pool,
            connection: Some(connection),
            context: Context::Standalone,
            _permit: permit,
        }
    }

    pub fn dialect(&self) -> Dialect {
        self.facts.dialect
    }

    pub fn address(&self) -> &crate::Address {
        self.pool.address()
    }

    /// Lifts the limit on a statement's time, for DDL.
    pub fn lift_time_limit(&mut self) {
        self.limit = Duration::ZERO;
    }

    /// For a statement that cannot be resumed. A transaction keeps the limit that it began with.
    pub fn allow_longest_time(&mut self) {
        if !self.is_nested() {
            self.limit = self.pool.time_limit().longest();
        }
    }

    pub fn is_nested(&self) -> bool {
        self.pool.is_nested()
    }

    /// Hands its connection, with the open transaction, to the sessions of `nested`.
    pub fn lend(&mut self, nested: &Pool) {
        nested.close_idle();
        self.connection.take().into_iter().for_each(|connection| nested.give_back(connection));
    }

    /// Takes the connection back once `nested` is done with it.
    pub async fn take_back(&mut self, nested: &Pool) -> Result<()> {
        self.connection = nested.session().await?.connection.take();
        Ok(())
    }

    /// Where its next statement runs.
    fn context(&self) -> Context {
        if self.is_nested() { Context::InTransaction } else { self.context }
    }

    /// Counts the rows of `from` in one statement, as any bound would rely on the keys.
    pub async fn plain_count(self, from: &str) -> Result<u64> {
        let query = self.dialect().plain_count(from);
        self.run_long(query).await?.only_row()?.number(0)
    }

    /// For a statement that reads a whole table.
    pub async fn run_long(mut self, query: String) -> Result<Reply> {
        self.allow_longest_time();
        Ok(self.run(query).await?)
    }

    async fn take(&mut self) -> Result<Box<dyn Connection>> {
        let lost = || Error::new(Class::Transient, format!("the connection to {} was lost", self.pool.address()));
        let mut connection = self.connection.take().ok_or_else(lost)?;
        self.within_deadline(connection.limit(self.limit)).await??;
        Ok(connection)
    }

    fn within_deadline<T, F: Future<Output = T>>(&self, answer: F) -> impl Future<Output = Result<T>> + use<T, F> {
        let (pool, longest) =
            (self.pool.clone(), if self.limit.is_zero() { Duration::MAX } else { self.limit + GRACE });
        async move { timeout(longest, answer).await.map_err(|_| pool.timed_out(longest)) }
    }

    /// Keeps the connection unless `failure` may have broken it.
    fn ended(&mut self, connection: Box<dyn Connection>, began: Instant, failure: Option<&Failure>) {
        let is_transient = failure.is_some_and(|failure| failure.error.class == Class::Transient);
        if began.elapsed() >= self.limit
            && failure.is_some_and(|failure| failure.is(self.dialect(), Condition::TimeLimit))
        {
            self.pool.time_limit().was_too_short(self.limit);
        }
        self.connection = (!is_transient).then_some(connection);
    }

    async fn execute(&mut self, sql: &[&[u8]], context: Context) -> Result<Reply, Failure> {
        let (mut connection, began) = (self.take().await?, Instant::now());
        let outcome = self.within_deadline(connection.run_joined(sql, context)).await?;
        self.ended(connection, began, outcome.as_ref().err());
        outcome
    }

    pub async fn run(&mut self, sql: impl AsRef<[u8]> + Send) -> Result<Reply, Failure> {
        self.run_joined(&[sql.as_ref()]).await
    }

    /// Runs the text that `parts` make together.
    pub async fn run_joined(&mut self, parts: &[&[u8]]) -> Result<Reply, Failure> {
        self.execute(parts, self.context()).await
    }

    /// `None` if the server refuses the statement.
    pub async fn run_if_allowed(&mut self, sql: &str) -> Result<Option<Vec<TextRow>>> {
        match self.run(sql).await {
            Ok(reply) => Ok(Some(reply.rows)),
            Err(failure) if failure.error.is_about_one_table() => Ok(None),
            Err(failure) => Err(failure.error),
        }
    }

    /// Zero if the server refuses the statement or gives no number.
    pub async fn number_if_allowed(&mut self, sql: &str) -> Result<u64> {
        let rows = self.run_if_allowed(sql).await?.unwrap_or_default();
        Ok(rows.first().and_then(|row| row.number(0).ok()).unwrap_or_default())
    }

    /// Only within a transaction.
    pub async fn insert(&mut self, insert: Insert) -> Result<(), Failure> {
        if self.connection.as_mut().is_some_and(|connection| connection.binder().is_none()) {
            for sql in insert.with_literals(self.dialect()) {
                self.run(sql).await?;
            }
            return Ok(());
        }
        let (mut connection, began) = (self.take().await?, Instant::now());
        let binder = connection.binder().ok_or_else(|| Error::bug("this connection binds no values"))?;
        let outcome = self.within_deadline(binder.insert(insert)).await?;
        self.ended(connection, began, outcome.as_ref().err());
        outcome
    }

    pub async fn load(&mut self, sql: &str, data: bytes::Bytes) -> Result<Reply, Failure> {
        let (mut connection, began) = (self.take().await?, Instant::now());
        let loader = connection.loader().ok_or_else(|| Error::bug("this server has no bulk loader"))?;
        let outcome = self.within_deadline(loader.load(sql, data)).await?;
        self.ended(connection, began, outcome.as_ref().err());
        outcome
    }

    pub fn scan<'a>(&'a mut self, sql: String, builder: &'a mut ChunkBuilder) -> BoxStream<'a, Result<Chunk>> {
        Box::pin(try_stream! {
            let (mut connection, began) = (self.take().await?, Instant::now());
            let scanner = connection.scanner().ok_or_else(|| Error::bug("this server is no source"))?;
            let mut chunks = scanner.scan(sql, self.context, builder);
            let failure = loop {
                match self.within_deadline(chunks.next()).await? {
                    Some(Ok(chunk)) => yield chunk,
                    ended => break ended.and_then(Result::err),
                }
            };
            drop(chunks);
            self.ended(connection, began, failure.as_ref());
            failure.map_or(Ok(()), Err)?;
        })
    }

    /// Begins a transaction and runs `first` in it, in one round trip.
    pub async fn begin(&mut self, first: &str) -> Result<Reply> {
        let (begin, context) = match self.is_nested() {
            true => ("SAVEPOINT rowtide_nested", Context::InTransaction),
            false => (self.dialect().begin(), Context::Standalone),
        };
        self.context = Context::InTransaction;
        Ok(self.execute(&[format!("{begin}; {first}").as_bytes()], context).await?)
    }

    pub async fn rollback(&mut self) -> Result<()> {
        let nested = "ROLLBACK TO SAVEPOINT rowtide_nested; RELEASE SAVEPOINT rowtide_nested";
        self.run(if self.is_nested() { nested } else { "ROLLBACK" }).await?;
        self.context = Context::Standalone;
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<(), Failure> {
        let stopwatch = self.pool.stopwatch().clone();
        let _committing = stopwatch.time(Activity::Committing);
        self.run(if self.is_nested() { "RELEASE SAVEPOINT rowtide_nested" } else { "COMMIT" }).await?;
        self.context = Context::Standalone;
        Ok(())
    }
}

//! A fixed number of connections, opened when first needed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use rowtide_pipeline::{Chunk, Class, Error, Result};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{Dialect, Failure, Reply};
use crate::Address;
use crate::source::ChunkBuilder;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    /// Sessions are read-only.
    Source,
    Target,
    State,
}

#[async_trait]
pub(crate) trait Driver: Send + Sync {
    fn address(&self) -> &Address;
    async fn connect(&self) -> Result<Box<dyn Connection>>;
}

#[async_trait]
pub(crate) trait Connection: Send {
    fn facts(&self) -> &Arc<Facts>;

    /// Runs one or more statements. `in_transaction` tells whether one was begun by an earlier call.
    async fn run(&mut self, sql: &[u8], in_transaction: bool) -> Result<Reply, Failure>;

    /// Feeds a query's rows to `builder`, and yields each chunk that fills.
    fn scan<'a>(
        &'a mut self,
        sql: String,
        in_transaction: bool,
        builder: &'a mut ChunkBuilder,
    ) -> BoxStream<'a, Result<Chunk>>;

    /// Runs the server's bulk statement over `data`, within a transaction.
    async fn load(&mut self, sql: &str, data: bytes::Bytes) -> Result<Reply, Failure>;
}

/// What a connection learns of its server.
#[derive(Debug)]
pub(crate) struct Facts {
    pub dialect: Dialect,
    pub product: String,
    pub version: (u16, u16, u16),
    /// Where tables without a schema are: MySQL's database, PostgreSQL's current schema.
    pub schema: String,
    /// The user as `GRANT` spells it.
    pub grantee: String,
    pub statement_bytes: usize,
    pub can_load: bool,
    /// Whether table names that differ in letter case alone are one name.
    pub folds_table_names: bool,
}

#[derive(Clone)]
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    driver: Arc<dyn Driver>,
    turns: Arc<Semaphore>,
    idle: Mutex<Vec<Box<dyn Connection>>>,
    facts: OnceCell<Arc<Facts>>,
}

impl Pool {
    pub fn new(driver: Arc<dyn Driver>, size: usize) -> Self {
        Self(Arc::new(Shared {
            driver,
            turns: Arc::new(Semaphore::new(size)),
            idle: Mutex::default(),
            facts: OnceCell::new(),
        }))
    }

    pub fn address(&self) -> &Address {
        self.0.driver.address()
    }

    /// As of the first connection.
    pub async fn facts(&self) -> Result<&Arc<Facts>> {
        self.0.facts.get_or_try_init(|| async { Ok(self.session().await?.facts) }).await
    }

    pub async fn dialect(&self) -> Result<Dialect> {
        Ok(self.facts().await?.dialect)
    }

    pub async fn session(&self) -> Result<Session> {
        let turn = self.0.turns.clone().acquire_owned().await.map_err(|_| Error::interrupted())?;
        let idle = self.0.idle.lock().pop();
        let connection = match idle {
            Some(connection) => connection,
            None => timeout(CONNECT_WITHIN, self.0.driver.connect()).await.map_err(|_| {
                Error::new(Class::Transient, format!("{} did not answer within {CONNECT_WITHIN:?}", self.address()))
                    .next("Check its host and port")
            })??,
        };
        let facts = connection.facts().clone();
        let lent = Lent { connection, reusable: true, in_transaction: false };
        let pool = self.clone();
        let give_back: Box<dyn FnOnce(Lent) + Send> = Box::new(move |lent: Lent| {
            if lent.reusable && !lent.in_transaction {
                pool.0.idle.lock().push(lent.connection);
            }
        });
        Ok(Session { facts, lent: scopeguard::guard(lent, give_back), _turn: turn })
    }

    /// Runs `sql` by itself.
    pub async fn run(&self, sql: impl AsRef<[u8]> + Send) -> Result<Reply> {
        Ok(self.session().await?.run(sql).await?)
    }
}

struct Lent {
    connection: Box<dyn Connection>,
    /// False while a statement runs, so that an abandoned one closes its connection.
    reusable: bool,
    in_transaction: bool,
}

/// A connection on loan. If it is dropped in a transaction it is closed, which rolls that back.
pub(crate) struct Session {
    pub facts: Arc<Facts>,
    lent: scopeguard::ScopeGuard<Lent, Box<dyn FnOnce(Lent) + Send>>,
    _turn: OwnedSemaphorePermit,
}

impl Session {
    pub fn dialect(&self) -> Dialect {
        self.facts.dialect
    }

    pub async fn run(&mut self, sql: impl AsRef<[u8]> + Send) -> Result<Reply, Failure> {
        let lent = &mut *self.lent;
        lent.reusable = false;
        let outcome = lent.connection.run(sql.as_ref(), lent.in_transaction).await;
        self.ended(outcome)
    }

    pub async fn load(&mut self, sql: &str, data: bytes::Bytes) -> Result<Reply, Failure> {
        self.lent.reusable = false;
        let outcome = self.lent.connection.load(sql, data).await;
        self.ended(outcome)
    }

    fn ended(&mut self, outcome: Result<Reply, Failure>) -> Result<Reply, Failure> {
        self.lent.reusable = outcome.as_ref().err().is_none_or(|failure| failure.error.class != Class::Transient);
        outcome
    }

    /// Call [`scanned`](Self::scanned) once the stream has ended.
    pub fn scan<'a>(&'a mut self, sql: String, builder: &'a mut ChunkBuilder) -> BoxStream<'a, Result<Chunk>> {
        let lent = &mut *self.lent;
        lent.reusable = false;
        lent.connection.scan(sql, lent.in_transaction, builder)
    }

    pub fn scanned(&mut self) {
        self.lent.reusable = true;
    }

    /// Begins a transaction and runs `first` in it, in one round trip.
    pub async fn begin(&mut self, first: &str) -> Result<Reply> {
        let begin = if self.dialect() == Dialect::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" };
        let lent = &mut *self.lent;
        lent.in_transaction = true;
        Ok(lent.connection.run(format!("{begin}; {first}").as_bytes(), false).await?)
    }

    pub async fn rollback(&mut self) -> Result<()> {
        self.run("ROLLBACK").await?;
        self.lent.in_transaction = false;
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<(), Failure> {
        self.run("COMMIT").await?;
        self.lent.in_transaction = false;
        Ok(())
    }
}

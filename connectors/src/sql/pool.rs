//! A fixed number of connections, opened when first needed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use rowtide_pipeline::{Activity, Chunk, Class, Error, Result, Stopwatch};
use rowtide_schemas::SourceTime;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, timeout};

use super::time_limit::TimeLimit;
use super::{Dialect, Failure, IDLE_SECONDS, Insert, Reply, Session};
use crate::source::ChunkBuilder;
use crate::{Address, Options};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    /// Sessions are read-only.
    Source,
    Target,
    State,
}

impl Usage {
    /// A wait keeps a connection from the other tables. Writers wait longer, as they also wait for each other.
    pub fn lock_wait_seconds(self) -> u8 {
        if self == Self::Source { 1 } else { 5 }
    }
}

/// Whether a pool's address has worked before. If so, some refusals mean an outage and not a mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum History {
    Untried,
    HasConnected,
}

/// Whether an earlier call on a connection has begun a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Context {
    Standalone,
    InTransaction,
}

#[async_trait]
pub(crate) trait Driver: Send + Sync {
    fn address(&self) -> &Address;
    async fn connect(&self, history: History) -> Result<Box<dyn Connection>>;
}

#[async_trait]
pub(crate) trait Connection: Send {
    fn facts(&self) -> &Arc<Facts>;

    /// Has the server end statements that take longer, from the next transaction on. Zero is no limit.
    async fn limit(&mut self, limit: Duration) -> Result<(), Failure>;

    /// Runs one or more statements.
    async fn run(&mut self, sql: &[u8], context: Context) -> Result<Reply, Failure>;

    /// Runs the text that `parts` make together. A connection that can send them as they lie saves a copy.
    async fn run_joined(&mut self, parts: &[&[u8]], context: Context) -> Result<Reply, Failure> {
        match parts {
            [whole] => self.run(whole, context).await,
            _ => self.run(&parts.concat(), context).await,
        }
    }

    /// Set for a connection that binds values, which saves the parsing of each row.
    fn binder(&mut self) -> Option<&mut dyn Bind> {
        None
    }

    /// Set for a server that can be a source.
    fn scanner(&mut self) -> Option<&mut dyn Scan>;

    /// Set for a server that has a bulk loader.
    fn loader(&mut self) -> Option<&mut dyn BulkLoad>;
}

pub(crate) trait Scan: Send {
    /// Feeds a query's rows to `builder`, and yields each chunk that fills.
    fn scan<'a>(
        &'a mut self,
        sql: String,
        context: Context,
        builder: &'a mut ChunkBuilder,
    ) -> BoxStream<'a, Result<Chunk, Failure>>;
}

#[async_trait]
pub(crate) trait Bind: Send {
    /// Runs `insert` within a transaction.
    async fn insert(&mut self, insert: Insert) -> Result<(), Failure>;
}

#[async_trait]
pub(crate) trait BulkLoad: Send {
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
    /// An SQL expression whose value changes when the server restarts, or another takes its place.
    pub run: String,
}

#[derive(Clone)]
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    driver: Arc<dyn Driver>,
    permits: Arc<Semaphore>,
    /// Each with the time of its return.
    idle: Mutex<Vec<(Box<dyn Connection>, Instant)>>,
    facts: OnceCell<Arc<Facts>>,
    history: Arc<Mutex<History>>,
    time_limit: TimeLimit,
    stopwatch: Stopwatch,
    /// Set if its one connection is lent to it, in the middle of a transaction, by a session of that pool.
    lender: Option<Pool>,
}

impl Pool {
    pub fn new(driver: Arc<dyn Driver>, size: usize, options: &Options) -> Self {
        Self::with_history(driver, Arc::new(Mutex::new(History::Untried)), size, options)
    }

    /// A second pool for the same server. The two share their [`History`].
    pub fn sibling(&self, size: usize, options: &Options) -> Self {
        Self::with_history(self.0.driver.clone(), self.0.history.clone(), size, options)
    }

    fn with_history(driver: Arc<dyn Driver>, history: Arc<Mutex<History>>, size: usize, options: &Options) -> Self {
        Self(Arc::new(Shared {
            driver,
            permits: Arc::new(Semaphore::new(size)),
            idle: Mutex::default(),
            facts: OnceCell::new(),
            history,
            time_limit: TimeLimit::new(options.statement_timeout),
            stopwatch: options.stopwatch.clone(),
            lender: None,
        }))
    }

    /// A pool whose sessions take turns within the transaction of one of this pool's. See [`Session::lend`].
    pub fn nested(&self) -> Self {
        Self(Arc::new(Shared {
            driver: self.0.driver.clone(),
            permits: Arc::new(Semaphore::new(1)),
            idle: Mutex::default(),
            facts: OnceCell::new(),
            history: self.0.history.clone(),
            time_limit: TimeLimit::new(Duration::ZERO),
            stopwatch: self.0.stopwatch.clone(),
            lender: Some(self.clone()),
        }))
    }

    pub(super) fn is_nested(&self) -> bool {
        self.0.lender.is_some()
    }

    pub fn address(&self) -> &Address {
        self.0.driver.address()
    }

    /// As of the first connection.
    pub async fn facts(&self) -> Result<&Arc<Facts>> {
        self.0.facts.get_or_try_init(|| async { Ok(self.session().await?.facts.clone()) }).await
    }

    pub async fn dialect(&self) -> Result<Dialect> {
        Ok(self.facts().await?.dialect)
    }

    pub async fn session(&self) -> Result<Session> {
        let _waiting = self.0.stopwatch.time(Activity::WaitingForConnection);
        let permit = self.0.permits.clone().acquire_owned().await.map_err(|_| Error::interrupted())?;
        let connection = match self.take_idle() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        Ok(Session::new(self.clone(), connection, permit))
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        if self.is_nested() {
            return Err(Error::new(Class::Transient, format!("the transaction in {} was lost", self.address())));
        }
        let history = *self.0.history.lock();
        let connecting = timeout(CONNECT_WITHIN, self.0.driver.connect(history));
        let connection = connecting.await.map_err(|_| self.timed_out(CONNECT_WITHIN))??;
        *self.0.history.lock() = History::HasConnected;
        Ok(connection)
    }

    /// Runs `sql` by itself.
    pub async fn run(&self, sql: impl AsRef<[u8]> + Send) -> Result<Reply> {
        Ok(self.session().await?.run(sql).await?)
    }

    /// The server's clock.
    pub async fn now(&self) -> Result<SourceTime> {
        let now = self.dialect().await?.now();
        Ok(SourceTime(self.run(format!("SELECT {now}")).await?.only_row()?.number(0)?))
    }

    /// Drops the connections that are near the server's idle timeout.
    fn take_idle(&self) -> Option<Box<dyn Connection>> {
        let mut idle = self.0.idle.lock();
        idle.retain(|(_, since)| since.elapsed() < Duration::from_secs(IDLE_SECONDS - 3));
        idle.pop().map(|(connection, _)| connection)
    }

    pub fn close_idle(&self) {
        self.0.idle.lock().clear();
    }

    pub(super) fn give_back(&self, connection: Box<dyn Connection>) {
        self.0.idle.lock().push((connection, Instant::now()));
    }

    pub(super) fn time_limit(&self) -> &TimeLimit {
        &self.0.lender.as_ref().unwrap_or(self).0.time_limit
    }

    pub(super) fn stopwatch(&self) -> &Stopwatch {
        &self.0.stopwatch
    }

    /// Also closes the idle connections, as whatever broke this one has probably broken them too.
    pub(super) fn timed_out(&self, waited: Duration) -> Error {
        self.close_idle();
        Error::new(Class::Transient, format!("{} did not answer within {waited:?}", self.address()))
            .next("Check its host and port, and the network")
    }
}

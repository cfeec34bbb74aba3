//! Connections. Whatever is not a query runs in a transaction, which has the whole file to itself.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rowtide_pipeline::{Class, Error, Result};
use rowtide_schemas::RowBuilder;
use rusqlite::Batch;
use rusqlite::config::DbConfig;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::{ToSqlOutput, ValueRef};
use tokio::sync::OwnedMutexGuard;

use super::errors::classify;
use super::file::{DatabaseFile, LogWriter, Schema};
use super::{SQLITE, functions, log};
use crate::sql::{
    Bind, BulkLoad, Connection, Context, Driver, Facts, Failure, History, Insert, Parameter, Reply, Scan, TextRow,
    Usage,
};
use crate::{Address, blocking};

/// Foreign keys are off, as they are for any connection that does not ask for them. So rows can arrive in any order,
/// and no delete cascades.
const SETTINGS: &str = "PRAGMA synchronous = FULL; PRAGMA foreign_keys = OFF; PRAGMA journal_size_limit = 67108864";
/// How many of SQLite's instructions run between two looks at the time limit.
const STEPS_PER_LOOK: i32 = 100_000;

pub(crate) struct SqliteDriver {
    address: Address,
    file: Arc<DatabaseFile>,
}

impl SqliteDriver {
    pub fn new(address: &Address, usage: Usage) -> Result<Self> {
        address.refuse_parameters_other_than(&[])?;
        let no_file =
            || Error::usage(format!("the {} URL names no file", address.role), "Write it as sqlite:shop.sqlite");
        let name = address.file();
        if name.starts_with(':') || address.url.fragment().is_some() {
            return Err(no_file());
        }
        let file = DatabaseFile::at(Path::new(&name)).map_err(|_| no_file())?;
        if usage == Usage::State {
            file.note_state();
        }
        Ok(Self { address: address.clone(), file })
    }
}

#[async_trait]
impl Driver for SqliteDriver {
    fn address(&self) -> &Address {
        &self.address
    }

    async fn connect(&self, _: History) -> Result<Box<dyn Connection>> {
        let facts = Facts {
            dialect: SQLITE,
            product: format!("SQLite {}", rusqlite::version()),
            version: (3, 0, 0),
            schema: "main".into(),
            grantee: String::new(),
            statement_bytes: 1 << 29,
            can_load: false,
            folds_table_names: false,
            run: functions::RUN.into(),
        };
        let handle =
            Handle { address: self.address.clone(), file: self.file.clone(), open: None, disturbances: 0, turn: None };
        Ok(Box::new(FileConnection {
            handle: Arc::new(Mutex::new(handle)),
            file: self.file.clone(),
            facts: Arc::new(facts),
            limit: Duration::ZERO,
        }))
    }
}

struct FileConnection {
    /// Shared with the blocking call, which runs to its end even if its caller is dropped.
    handle: Arc<Mutex<Handle>>,
    file: Arc<DatabaseFile>,
    facts: Arc<Facts>,
    limit: Duration,
}

type Turn = OwnedMutexGuard<()>;

enum Call {
    /// With the turn to write, a query first checks that the file is undisturbed. Without it, the writer does that.
    Query(Option<Turn>),
    Write(Turn),
    InTransaction,
    /// Within a transaction, and in place of the call's SQL.
    Insert(Insert),
}

#[async_trait]
impl Connection for FileConnection {
    fn facts(&self) -> &Arc<Facts> {
        &self.facts
    }

    async fn limit(&mut self, limit: Duration) -> Result<(), Failure> {
        self.limit = limit;
        Ok(())
    }

    async fn run(&mut self, sql: &[u8], context: Context) -> Result<Reply, Failure> {
        let sql =
            String::from_utf8(sql.to_vec()).map_err(|why| Error::bug(format!("a statement is not UTF-8: {why}")))?;
        let writer = self.file.writer.clone();
        let call = match context {
            Context::InTransaction => Call::InTransaction,
            _ if sql.starts_with("SELECT") || sql.starts_with("EXPLAIN") => Call::Query(writer.try_lock_owned().ok()),
            _ => Call::Write(writer.lock_owned().await),
        };
        let deadline = Instant::now().checked_add(self.limit).filter(|_| !self.limit.is_zero());
        let handle = self.handle.clone();
        blocking(move || handle.lock().call(call, &sql, deadline)).await?
    }

    fn binder(&mut self) -> Option<&mut dyn Bind> {
        Some(self)
    }

    fn scanner(&mut self) -> Option<&mut dyn Scan> {
        None
    }

    fn loader(&mut self) -> Option<&mut dyn BulkLoad> {
        None
    }
}

#[async_trait]
impl Bind for FileConnection {
    async fn insert(&mut self, insert: Insert) -> Result<(), Failure> {
        let handle = self.handle.clone();
        blocking(move || handle.lock().call(Call::Insert(insert), "", None).map(drop)).await?
    }
}

struct Handle {
    address: Address,
    file: Arc<DatabaseFile>,
    open: Option<rusqlite::Connection>,
    /// How many disturbances the file had when `open` was opened. After one more, its cached pages cannot be trusted.
    disturbances: u64,
    /// Held during a transaction. It comes after `open`, so that a dropped transaction is rolled back first.
    turn: Option<Turn>,
}

/// Why a call failed.
enum Stop {
    Sqlite(rusqlite::Error),
    Other(Error),
}

impl From<rusqlite::Error> for Stop {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Handle {
    fn call(&mut self, call: Call, sql: &str, deadline: Option<Instant>) -> Result<Reply, Failure> {
        let was_in_transaction = matches!(call, Call::InTransaction | Call::Insert(_));
        self.require_same_file()?;
        let outcome = match call {
            Call::Query(turn) => self.query(turn, sql, deadline),
            Call::Write(turn) => self.write(turn, sql, deadline),
            Call::InTransaction => self.continue_transaction(sql, deadline),
            Call::Insert(insert) => self.transaction().and_then(|connection| Ok(run_bound(connection, &insert)?)),
        };
        // A commit to a file that has just left its path must not count.
        self.require_same_file()?;
        let is_in_transaction = self.open.as_ref().is_some_and(|connection| !connection.is_autocommit());
        if !is_in_transaction {
            self.turn = None;
        }
        let failure = match outcome {
            Ok(reply) => return Ok(reply),
            Err(Stop::Sqlite(error)) => classify(&self.address, &error),
            Err(Stop::Other(error)) => error.into(),
        };
        if was_in_transaction && !is_in_transaction && failure.error.class == Class::Row {
            let cause = format!("a trigger rolled the whole transaction back: {}", failure.error.cause);
            return Err(Error::needs_person(cause, "Have it use RAISE(ABORT), which parks the one row").into());
        }
        Err(failure)
    }

    fn require_same_file(&mut self) -> Result<()> {
        self.file.require_same_file().inspect_err(|_| {
            self.open = None;
            self.turn = None;
            self.file.log.empty();
        })
    }

    fn connection(&mut self) -> rusqlite::Result<&rusqlite::Connection> {
        let disturbances = self.file.disturbances();
        let connection = match self.open.take().filter(|_| self.disturbances == disturbances) {
            Some(connection) => connection,
            None => functions::add_to(open(&self.file.path)?, &self.file)?,
        };
        self.disturbances = disturbances;
        Ok(self.open.insert(connection))
    }

    fn query(&mut self, turn: Option<Turn>, sql: &str, deadline: Option<Instant>) -> Result<Reply, Stop> {
        let file = self.file.clone();
        // A command that only looks must not leave a file behind.
        if !file.path.exists() {
            return Ok(run(&functions::add_to(rusqlite::Connection::open_in_memory()?, &file)?, sql, deadline)?);
        }
        if let Some(_turn) = turn {
            file.check_contents(LogWriter::Others);
            file.check_schema(Schema::of(self.connection()?)?);
        }
        Ok(run(self.connection()?, sql, deadline)?)
    }

    /// Begins a transaction, and commits it unless `sql` asks for one that stays open.
    fn write(&mut self, turn: Turn, sql: &str, deadline: Option<Instant>) -> Result<Reply, Stop> {
        self.turn = Some(turn);
        let file = self.file.clone();
        file.check_contents(LogWriter::Others);
        file.start_log(|| open(&file.path))?;
        let connection = self.connection()?;
        connection.execute_batch(SQLITE.begin())?;
        let outcome = (|| {
            // Again, as another process may have written while this one waited for the lock.
            file.check_contents(LogWriter::Others);
            file.check_schema(Schema::of(connection)?);
            match sql.strip_prefix(SQLITE.begin()) {
                Some(first) => Ok(run(connection, first, deadline)?),
                None => {
                    let reply = run(connection, sql, deadline)?;
                    commit(connection, &file).map(|()| reply)
                }
            }
        })();
        if outcome.is_err() {
            // Closing it rolls back, and forgets any PRAGMA that a failed script has set.
            self.open = None;
        }
        outcome
    }

    fn transaction(&self) -> Result<&rusqlite::Connection, Stop> {
        let rolled_back = || Stop::Other(Error::new(Class::Transient, "SQLite has rolled the transaction back"));
        self.open.as_ref().filter(|connection| !connection.is_autocommit()).ok_or_else(rolled_back)
    }

    fn continue_transaction(&mut self, sql: &str, deadline: Option<Instant>) -> Result<Reply, Stop> {
        match (self.transaction(), sql) {
            (Err(_), "ROLLBACK") => Ok(Reply::default()),
            (connection, "COMMIT") => commit(connection?, &self.file).map(|()| Reply::default()),
            (connection, _) => Ok(run(connection?, sql, deadline)?),
        }
    }
}

fn commit(connection: &rusqlite::Connection, file: &DatabaseFile) -> Result<(), Stop> {
    let disturbances = file.disturbances();
    file.check_contents(LogWriter::ThisProcess);
    if file.disturbances() != disturbances {
        return Err(Stop::Other(Error::new(Class::Transient, "the SQLite file was overwritten during a transaction")));
    }
    let schema = Schema::of(connection)?;
    connection.execute_batch("COMMIT")?;
    file.accept_schema(schema);
    // A commit writes only to the log, so a file that has changed meanwhile was copied over.
    file.check_contents(LogWriter::ThisProcess);
    if log::checkpoint_if_long(connection) {
        file.accept_contents();
    }
    Ok(())
}

fn open(path: &Path) -> rusqlite::Result<rusqlite::Connection> {
    let connection = rusqlite::Connection::open(path)?;
    connection.busy_handler(Some(wait_for_other_process))?;
    // Otherwise the quoted name of a column that was dropped would be read as a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.execute_batch(SETTINGS)?;
    log::take_over_checkpoints(&connection);
    Ok(connection)
}

/// SQLite's own handler sleeps for up to 100 ms at a time, and would miss the gaps between another rowtide's batches.
fn wait_for_other_process(attempts: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    attempts < i32::from(Usage::Target.lock_wait_seconds()) * 1_000
}

fn run(connection: &rusqlite::Connection, sql: &str, deadline: Option<Instant>) -> rusqlite::Result<Reply> {
    connection.progress_handler(STEPS_PER_LOOK, deadline.map(|deadline| move || Instant::now() >= deadline));
    let reply = run_each(connection, sql);
    connection.progress_handler(0, None::<fn() -> bool>);
    reply
}

fn run_each(connection: &rusqlite::Connection, sql: &str) -> rusqlite::Result<Reply> {
    let mut reply = Reply::default();
    let mut buffer = RowBuilder::default();
    let mut statements = Batch::new(connection, sql);
    while let Some(mut statement) = statements.next()? {
        let columns = statement.column_count();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            for position in 0..columns {
                push_value(&mut buffer, row.get_ref(position)?);
            }
            reply.rows.push(TextRow(buffer.finish()));
        }
        if columns == 0 {
            reply.earlier.push(Reply { affected: connection.changes(), ..Reply::default() });
        }
    }
    reply.affected = reply.earlier.pop().map_or(0, |last| last.affected);
    Ok(reply)
}

fn run_bound(connection: &rusqlite::Connection, insert: &Insert) -> rusqlite::Result<Reply> {
    for (sql, sets) in insert.with_placeholders() {
        let mut statement = connection.prepare(&sql)?;
        for values in sets {
            statement.execute(rusqlite::params_from_iter(values))?;
        }
    }
    Ok(Reply::default())
}

impl rusqlite::ToSql for Parameter {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
        }))
    }
}

fn push_value(buffer: &mut RowBuilder, value: ValueRef<'_>) {
    match value {
        ValueRef::Null => buffer.push(None),
        ValueRef::Integer(number) => buffer.push(Some(itoa::Buffer::new().format(number).as_bytes())),
        // With a point, so that the text `1` does not pass for the float that a REAL column makes of it.
        ValueRef::Real(number) if number.fract() == 0.0 => buffer.push(Some(format!("{number}.0").as_bytes())),
        ValueRef::Real(number) => buffer.push(Some(functions::float_text(number).as_bytes())),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => buffer.push(Some(bytes)),
    }
}

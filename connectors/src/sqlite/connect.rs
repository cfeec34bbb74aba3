//! A local file for the state, for pipelines whose target cannot hold it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use rowtide_pipeline::{Chunk, Class, Error, Result};
use rowtide_schemas::RowBuilder;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;
use rusqlite::{Batch, ErrorCode};

use super::SQLITE;
use crate::source::ChunkBuilder;
use crate::sql::{Connection, Context, Driver, Facts, Failure, History, Reply, TextRow};
use crate::{Address, blocking};

pub(crate) struct SqliteDriver(Address);

impl SqliteDriver {
    pub fn new(address: &Address) -> Result<Self> {
        address.refuse_parameters_other_than(&[])?;
        if address.file().is_empty() || address.file().starts_with(':') {
            return Err(Error::usage("the state URL names no file", "Write it as sqlite:rowtide.sqlite"));
        }
        Ok(Self(address.clone()))
    }
}

#[async_trait]
impl Driver for SqliteDriver {
    fn address(&self) -> &Address {
        &self.0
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
            folds_table_names: true,
            run: "''".into(),
        };
        Ok(Box::new(FileConnection { file: self.0.file(), inner: Arc::default(), facts: Arc::new(facts) }))
    }
}

struct FileConnection {
    file: String,
    inner: Arc<Mutex<Option<rusqlite::Connection>>>,
    facts: Arc<Facts>,
}

#[async_trait]
impl Connection for FileConnection {
    fn facts(&self) -> &Arc<Facts> {
        &self.facts
    }

    async fn limit(&mut self, _: Duration) -> Result<(), Failure> {
        Ok(())
    }

    async fn run(&mut self, sql: &[u8], _context: Context) -> Result<Reply, Failure> {
        let (inner, file, sql) = (self.inner.clone(), self.file.clone(), String::from_utf8_lossy(sql).into_owned());
        let reply = blocking(move || match &mut *inner.lock() {
            Some(connection) => run(connection, &sql),
            // A command that only looks must not leave a file behind.
            None if sql.starts_with("SELECT") && !Path::new(&file).exists() => {
                run(&rusqlite::Connection::open_in_memory()?, &sql)
            }
            closed => run(closed.insert(open(&file)?), &sql),
        });
        Ok(reply.await?.map_err(|error| classify(&self.file, &error))?)
    }

    fn scan<'a>(&'a mut self, _: String, _: Context, _: &'a mut ChunkBuilder) -> BoxStream<'a, Result<Chunk, Failure>> {
        stream::iter([Err(only_state().into())]).boxed()
    }

    async fn load(&mut self, _: &str, _: bytes::Bytes) -> Result<Reply, Failure> {
        Err(only_state().into())
    }
}

fn only_state() -> Error {
    Error::usage("SQLite holds only the state", "Give the source and the target another URL")
}

fn open(file: &str) -> rusqlite::Result<rusqlite::Connection> {
    let connection = rusqlite::Connection::open(file)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    run(&connection, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    Ok(connection)
}

fn run(connection: &rusqlite::Connection, sql: &str) -> rusqlite::Result<Reply> {
    let (mut reply, mut buffer) = (Reply::default(), RowBuilder::default());
    let mut statements = Batch::new(connection, sql);
    while let Some(mut statement) = statements.next()? {
        let columns = statement.column_count();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            for position in 0..columns {
                match row.get_ref(position)? {
                    ValueRef::Null => buffer.push(None),
                    ValueRef::Integer(number) => buffer.push(Some(number.to_string().as_bytes())),
                    ValueRef::Real(number) => buffer.push(Some(number.to_string().as_bytes())),
                    ValueRef::Text(bytes) | ValueRef::Blob(bytes) => buffer.push(Some(bytes)),
                }
            }
            reply.rows.push(TextRow(buffer.finish()));
        }
    }
    Ok(Reply { affected: connection.changes(), ..reply })
}

fn classify(file: &str, error: &rusqlite::Error) -> Error {
    // The error's own text may repeat the whole statement.
    let why = error.sqlite_error().map_or_else(|| error.to_string().chars().take(200).collect(), ToString::to_string);
    let about = |class, next_step| Error::new(class, format!("the state file {file:?}: {why}")).next(next_step);
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => about(Class::Transient, "Run it again"),
        Some(ErrorCode::CannotOpen | ErrorCode::NotADatabase | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            about(Class::Usage, "Check --state, and that its folder exists and is writable")
        }
        _ => about(Class::Refused, "Check the disk; if the file is damaged, remove it and run again with --adopt"),
    }
}

//! Running statements on ClickHouse.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use parking_lot::Mutex;
use reqwest::StatusCode;
use rowtide_pipeline::{Error, Pressure, Result};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::errors::{ACCESS_DENIED, TIMEOUT_EXCEEDED, TOO_MANY_PARTS};
use super::http::{Http, Request};
use super::reply::{FORMAT, ROW_MARK, Reply};
use super::server::Server;
use crate::sql::{Failure, GRACE, TextRow, TimeLimit};
use crate::{Address, Options};

/// How long after "too many parts" the server counts as strained.
const STRAIN_LASTS: Duration = Duration::from_secs(10);

pub(super) struct Client {
    pub http: Http,
    /// The one that the URL names.
    pub database: String,
    server: OnceCell<Server>,
    time_limit: TimeLimit,
    had_too_many_parts: Mutex<Option<Instant>>,
}

impl Client {
    pub fn new(address: &Address, options: &Options) -> Result<Self> {
        Ok(Self {
            http: Http::new(address, options)?,
            database: address.database().unwrap_or_else(|| "default".into()),
            server: OnceCell::new(),
            time_limit: TimeLimit::new(options.statement_timeout),
            had_too_many_parts: Mutex::default(),
        })
    }

    pub async fn server(&self) -> Result<&Server> {
        self.server.get_or_try_init(|| Server::greet(&self.http, &self.database)).await
    }

    /// `query` is what follows `SELECT`.
    pub async fn select(&self, query: &str) -> Result<Reply, Failure> {
        let statement = format!("SELECT {ROW_MARK} AS _rowtide_mark, {query} FORMAT {FORMAT}");
        let body = self.send(Request::Statement(&statement), self.time_limit.limit()).await?;
        Reply::parse(&body).map_err(|start| self.http.failure(StatusCode::OK, &body[start..]))
    }

    /// As [`select`](Self::select), with each value as text.
    pub async fn texts(&self, query: &str) -> Result<Vec<TextRow>, Failure> {
        Ok(self.select(query).await?.texts())
    }

    pub async fn only_row(&self, query: &str) -> Result<TextRow, Failure> {
        Ok(self
            .texts(query)
            .await?
            .pop()
            .ok_or_else(|| Error::bug("the server answered with no row where one was due"))?)
    }

    /// Runs a statement that gives no rows. It may rewrite a table, and so gets the longest time.
    pub async fn run(&self, statement: &str) -> Result<(), Failure> {
        let statement = Request::Statement(statement.trim_end_matches(';'));
        self.require_silence(&self.send(statement, self.time_limit.longest()).await?)
    }

    /// `rows` is a header and rows in RowBinary, as [`compressed`] pieces. `table` is quoted.
    pub async fn insert(&self, table: &str, rows: Vec<Bytes>) -> Result<(), Failure> {
        let statement = &format!("INSERT INTO {table} FORMAT {FORMAT}");
        self.require_silence(&self.send(Request::Insert { statement, rows }, self.time_limit.limit()).await?)
    }

    /// Inserts that the server delays or refuses for its many parts count as waits for a lock.
    pub async fn pressure(&self) -> Result<Pressure> {
        let refused = u64::from(self.had_too_many_parts.lock().is_some_and(|when| when.elapsed() < STRAIN_LASTS));
        let metrics = "sumIf(value, metric = 'DelayedInserts'), sumIf(value, metric = 'Query') FROM system.metrics";
        let (delayed, active_sessions) = match self.only_row(metrics).await {
            Err(failure) if failure.has_number(&[ACCESS_DENIED]) => (0, 0),
            row => row.map(|row| (row.number(0).unwrap_or(0), row.number(1).unwrap_or(0)))?,
        };
        Ok(Pressure { lock_waits: refused.max(delayed), active_sessions, ..Pressure::default() })
    }

    fn require_silence(&self, body: &[u8]) -> Result<(), Failure> {
        if body.is_empty() { Ok(()) } else { Err(self.http.failure(StatusCode::OK, body)) }
    }

    async fn send(&self, request: Request<'_>, limit: Duration) -> Result<Bytes, Failure> {
        let seconds = limit.as_secs().max(1).to_string();
        let own = [("database", &*self.database), ("wait_end_of_query", "1"), ("max_execution_time", &seconds)];
        let settings = [&self.server().await?.settings[..], &own].concat();
        self.http.post(request, &settings, limit + GRACE).await.inspect_err(|failure| {
            if failure.has_number(&[TIMEOUT_EXCEEDED]) {
                self.time_limit.was_too_short(limit);
            } else if failure.has_number(&[TOO_MANY_PARTS]) {
                *self.had_too_many_parts.lock() = Some(Instant::now());
            }
        })
    }
}

/// One LZ4 frame. Frames can be joined.
pub(super) fn compressed(bytes: &[u8]) -> Result<Bytes> {
    let room = Vec::with_capacity(bytes.len() / 2);
    let mut frame = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max256KB), room);
    let frame = frame.write_all(bytes).map_err(Into::into).and_then(|()| frame.finish());
    frame.map(|frame| frame.into_boxed_slice().into()).map_err(|why| Error::bug(format!("cannot compress rows: {why}")))
}

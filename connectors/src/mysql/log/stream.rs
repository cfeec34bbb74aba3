//! Streaming the binary log, as a replica would.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use mysql_async::{BinlogStream, BinlogStreamRequest};
use rowtide_pipeline::{Class, Error, LogEntry, LogPosition, LogRequest, LogStream, Result, Watched};
use tokio::time::{Instant, timeout, timeout_at};

use super::events::Decoder;
use super::position::{self, Place};
use super::review;
use crate::Address;
use crate::mysql::MYSQL;
use crate::mysql::connect::MyDriver;
use crate::mysql::errors::classify;
use crate::source::LogAccess;
use crate::sql::{Connection, Context, Failure, History, Usage, unreachable_server};

const LOG_IN_WITHIN: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// The server cannot send the log from this position: it is purged, or was never there.
const CANNOT_READ: u16 = 1236;

pub(super) async fn open(access: LogAccess<'_>, request: LogRequest<'_>) -> Result<(LogPosition, Box<dyn LogStream>)> {
    review::require_settings(&mut access.pool.session().await?).await?;
    let end = position::written(&mut access.pool.session().await?).await?;
    let start = match request.from {
        None => end,
        Some(from) => Place::to_resume(from)
            .filter(|place| place.byte <= u32::MAX.into() && from.offset <= end.offset())
            .ok_or_else(|| Error::new(Class::Changed, "the binary log does not reach the stored position"))?,
    };
    let known = request.from.map_or(start.offset(), |from| from.offset);
    let mut stream = Dump::open(access, start, known, request.tables).await.map_err(while_streaming)?;
    // The file's first event tells whether it is the right one.
    let start = loop {
        match stream.decoder.start() {
            Some(start) => break start,
            None => stream.read_event().await.map_err(while_streaming)?,
        }
    };
    Ok((request.from.cloned().unwrap_or(start), Box::new(stream)))
}

/// Fails as the server refuses to send its log.
pub(super) async fn try_login(access: LogAccess<'_>, end: Place) -> Result<(), Failure> {
    Dump::open(access, end, 0, Watched::default()).await?.read_event().await
}

fn while_streaming(failure: Failure) -> Error {
    if failure.has_number(&[CANNOT_READ]) { failure.error.classed(Class::Changed) } else { failure.error }
}

struct Dump {
    address: Address,
    events: BinlogStream,
    decoder: Decoder,
    entries: VecDeque<LogEntry>,
    heard_at: Instant,
}

impl Dump {
    /// Gives only what comes after the offset `known`.
    async fn open(access: LogAccess<'_>, start: Place, known: u64, tables: Watched) -> Result<Self, Failure> {
        let address = access.pool.address();
        let open = async {
            let mut connection = MyDriver::new(address, Usage::Source)?.open(History::HasConnected).await?;
            let facts = connection.facts().clone();
            let identity = connection.run(access.pin.question(&facts).as_bytes(), Context::Standalone).await?;
            access.pin.require(&identity.only_row()?.text(0))?;
            // Without the capability, MariaDB sends stand-ins for its own events.
            let settings = format!(
                "SET @master_heartbeat_period = {0}, @source_heartbeat_period = {0}, @mariadb_slave_capability = 4",
                HEARTBEAT.as_nanos()
            );
            connection.run(settings.as_bytes(), Context::Standalone).await?;
            // The server ends another reader that has the same id, and real replicas have low ones.
            let request = BinlogStreamRequest::new(fastrand::u32(1 << 31..))
                .with_filename(start.file.as_bytes())
                .with_pos(start.byte);
            let events = connection.into_inner().get_binlog_stream(request).await;
            Ok::<_, Failure>((events.map_err(|error| classify(address, error))?, facts))
        };
        let opened = timeout(LOG_IN_WITHIN, open).await.map_err(|silence| unreachable_server(address, &silence))?;
        let (events, facts) = opened?;
        Ok(Self {
            address: address.clone(),
            events,
            decoder: Decoder::new(start, known, tables, facts.dialect == MYSQL, facts.folds_table_names),
            entries: VecDeque::new(),
            heard_at: Instant::now(),
        })
    }

    async fn read_event(&mut self) -> Result<(), Failure> {
        let broken = |why: &dyn std::fmt::Display| unreachable_server(&self.address, why);
        let event = timeout_at(self.heard_at + LONGEST_SILENCE, self.events.next()).await;
        let event = event.map_err(|silence| broken(&silence))?.ok_or_else(|| broken(&"it has ended the stream"))?;
        self.heard_at = Instant::now();
        let event = event.map_err(|error| match classify(&self.address, error) {
            // An event that the driver cannot take apart would come again.
            failure if failure.code.is_none() && failure.error.class != Class::Transient => {
                failure.error.classed(Class::Changed).into()
            }
            failure => failure,
        })?;
        Ok(self.decoder.decode(&event, &mut self.entries)?)
    }
}

#[async_trait]
impl LogStream for Dump {
    async fn next(&mut self) -> Result<LogEntry> {
        loop {
            if let Some(entry) = self.entries.pop_front() {
                return Ok(entry);
            }
            self.read_event().await.map_err(while_streaming)?;
        }
    }

    async fn confirm(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.events.close().await.map_err(|error| classify(&self.address, error).into())
    }
}

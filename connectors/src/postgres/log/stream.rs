//! Streaming from a slot, and telling the server how far rowtide has come.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, BufMut};
use postgres_protocol::message::frontend::CopyData;
use rowtide_pipeline::{Class, Error, LogEntry, LogPosition, LogRequest, LogStream, Result};
use tokio::time::{Instant, timeout_at};

use super::connection;
use super::pgoutput::{Decoded, Decoder};
use super::{offset_of, review, slot, stem};
use crate::postgres::POSTGRES;
use crate::postgres::wire::Wire;
use crate::source::LogAccess;
use crate::sql::{Failure, Pool};

/// A silent server is asked for a sign of life after this long, and given up after `LONGEST_SILENCE`.
const PING_AFTER: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

pub(super) async fn open(access: LogAccess<'_>, request: LogRequest<'_>) -> Result<(LogPosition, Box<dyn LogStream>)> {
    let LogRequest { pipeline, worker, from, tables } = request;
    review::require_harmless(access.pool).await?;
    let name = slot::name(access, pipeline);
    let mut connection = connection::open(access.pool.address(), &format!("{}{worker}", slot::READER)).await?;
    let question = access.pin.question(access.pool.facts().await?);
    let server = format!(
        "{question}, substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8), extract(epoch FROM pg_postmaster_start_time()), {}",
        offset_of("pg_current_wal_lsn()")
    );
    let server =
        connection.run(&server).await?.pop().ok_or_else(|| Error::bug("the server did not describe itself"))?;
    access.pin.require(&server.text(0))?;
    let (timeline, end) = (format!("{}/{} ", server.text(0), server.text(1)), server.number::<u64>(3)?);
    let resume = format!("{timeline}{}", server.text(2));

    let find = format!(
        "SELECT active, {}, wal_status = 'lost' OR restart_lsn IS NULL FROM pg_replication_slots WHERE slot_name = {}",
        offset_of("confirmed_flush_lsn"),
        POSTGRES.text(&name)
    );
    let found = connection.run(&find).await?.pop();
    let lost = |why: &str| Err(Error::new(Class::Changed, format!("the replication slot {name} {why}")));
    match (&found, from) {
        (Some(slot), _) if slot.flag(0) => {
            return Err(Error::new(Class::Transient, format!("the replication slot {name} is in use")));
        }
        (None, Some(_)) => return lost("is gone"),
        (Some(slot), Some(_)) if slot.flag(2) => return lost("has lost WAL that it needed"),
        (_, Some(from)) if !from.resume.starts_with(&timeline) || from.offset > end => {
            return lost("is from before a failover or a restore");
        }
        (Some(slot), None) if slot.flag(2) => drop(connection.run(&format!("DROP_REPLICATION_SLOT {name}")).await?),
        _ => {}
    }
    if found.is_none_or(|slot| slot.flag(2)) {
        // This waits for every transaction that has written and is still open.
        let create = format!("CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput NOEXPORT_SNAPSHOT");
        connection.run(&create).await.map_err(while_streaming)?;
    }
    let confirmed: u64 = match connection.run(&find).await?.first() {
        Some(slot) => slot.number(1)?,
        None => return lost("is gone"),
    };
    // A server that has restarted may be an older copy, whose new commits have offsets that were used before.
    let skips_to = from.filter(|from| from.resume == resume).map_or(0, |from| from.offset);
    let start = format!(
        "START_REPLICATION SLOT {name} LOGICAL {} (proto_version '1', publication_names '{}')",
        spelt(skips_to),
        stem(access.pipeline_name)
    );
    connection.run(&start).await.map_err(while_streaming)?;
    let stream = SlotStream {
        connection,
        pool: access.pool.clone(),
        decoder: Decoder::new(tables),
        entries: VecDeque::new(),
        resume,
        received: 0,
        confirmed,
        heard_at: Instant::now(),
        pinged_at: Instant::now(),
    };
    Ok((stream.position(confirmed.max(from.map_or(0, |from| from.offset))), Box::new(stream)))
}

fn spelt(offset: u64) -> String {
    format!("{:X}/{:X}", offset >> 32, offset as u32)
}

/// Any lasting failure to decode would come again at the same place, so the slot is of no more use.
fn while_streaming(failure: Failure) -> Error {
    let class = match failure.error.class {
        _ if failure.has_state(&[slot::IN_USE]) => Class::Transient,
        // No slot is free, or no permission.
        _ if failure.has_state(&["53400", "42501"]) => Class::NeedsPerson,
        Class::Transient => Class::Transient,
        _ => Class::Changed,
    };
    failure.error.classed(class)
}

struct SlotStream {
    connection: Wire,
    pool: Pool,
    decoder: Decoder,
    entries: VecDeque<LogEntry>,
    resume: String,
    received: u64,
    confirmed: u64,
    heard_at: Instant,
    pinged_at: Instant,
}

impl SlotStream {
    fn position(&self, offset: u64) -> LogPosition {
        LogPosition { offset, name: spelt(offset), resume: self.resume.clone() }
    }

    fn pass(&mut self, offset: u64) {
        if offset > self.received {
            self.received = offset;
            self.entries.push_back(LogEntry::Position(self.position(offset)));
        }
    }

    /// The last message always says that nothing is flushed. Then no commit ever waits for rowtide as for a synchronous
    /// standby, and a server that shuts down waits only until all is received.
    async fn report(&mut self, flushed: Option<u64>, wants_reply: bool) -> Result<()> {
        let received = self.received;
        let write = |output: &mut _| {
            for flushed in flushed.into_iter().chain([0]) {
                let mut status = vec![b'r'];
                // The other two are what is applied, and the client's clock.
                [received, flushed, 0, 0].into_iter().for_each(|number| status.put_u64(number));
                status.put_u8(wants_reply.into());
                CopyData::new(&status[..])?.write(output);
            }
            Ok(())
        };
        Ok(self.connection.send(write).await?)
    }

    async fn read_message(&mut self) -> Result<()> {
        const DATA_HEADER: usize = 25;
        let ping_at = self.heard_at.max(self.pinged_at) + PING_AFTER;
        let Ok(received) = timeout_at(ping_at, self.connection.receive()).await else {
            if self.heard_at.elapsed() > LONGEST_SILENCE {
                return Err(self.connection.broken(&"it has long been silent").into());
            }
            self.pinged_at = Instant::now();
            return self.report(None, true).await;
        };
        let (kind, body) = received.map_err(while_streaming)?;
        self.heard_at = Instant::now();
        match (kind, body) {
            (b'd', data @ [b'w', ..]) if data.len() > DATA_HEADER => {
                if let Decoded::Committed(end) = self.decoder.decode(&data[DATA_HEADER..], &mut self.entries) {
                    self.pass(end);
                }
            }
            (b'd', [b'k', keepalive @ .., wants_reply]) if keepalive.len() == 16 => {
                let (end, wants_reply) = ((&keepalive[..]).get_u64(), *wants_reply != 0);
                // It is how the position moves while the published tables are idle.
                if !self.decoder.is_in_transaction() {
                    self.pass(end);
                }
                if wants_reply {
                    self.report(None, false).await?;
                }
            }
            (b'N' | b'S', _) => {}
            _ => return Err(self.connection.broken(&"it has ended the stream").into()),
        }
        Ok(())
    }
}

#[async_trait]
impl LogStream for SlotStream {
    async fn next(&mut self) -> Result<LogEntry> {
        loop {
            if let Some(entry) = self.entries.pop_front() {
                return Ok(entry);
            }
            self.read_message().await?;
        }
    }

    /// Also when nothing is new, as the server gives up on a silent reader.
    async fn confirm(&mut self, offset: u64) -> Result<()> {
        if offset <= self.confirmed {
            return self.report(None, false).await;
        }
        review::require_harmless(&self.pool).await?;
        self.confirmed = offset;
        self.report(Some(offset), false).await
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.connection.close().await?;
        while self.connection.receive().await.is_ok() {}
        Ok(())
    }
}

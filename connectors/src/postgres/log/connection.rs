//! A replication connection. sqlx and tokio-postgres cannot open one, so this has the few messages that it needs.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use rowtide_pipeline::Error;
use rowtide_schemas::Row;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::Address;
use crate::postgres::connect::PgDriver;
use crate::postgres::errors::{classify, classify_state};
use crate::postgres::socket::{self, Stream};
use crate::sql::{Failure, TextRow, Usage, unreachable_server};

const LOG_IN_WITHIN: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 64 << 10;

/// Keys must be printed as the other connections print them. Text is not converted, as that can fail for any value.
const SETTINGS: [(&str, &str); 8] = [
    ("replication", "database"),
    ("client_encoding", "SQL_ASCII"),
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO, MDY"),
    ("bytea_output", "hex"),
    ("standard_conforming_strings", "on"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
];

pub(super) struct Connection {
    pub address: Address,
    socket: Stream,
    input: BytesMut,
    output: BytesMut,
}

impl Connection {
    pub async fn open(address: &Address, application: &str) -> Result<Self, Failure> {
        let options = PgDriver::new(address, Usage::Source)?.options()?;
        let log_in = async {
            let socket = socket::connect(address, &options).await.map_err(|error| classify(address, error))?;
            let mut connection =
                Self { address: address.clone(), socket, input: BytesMut::new(), output: BytesMut::new() };
            let user = options.get_username();
            let own = [
                ("user", user),
                ("database", options.get_database().unwrap_or(user)),
                ("application_name", application),
            ];
            let parameters = own.into_iter().chain(options.get_options().map(|text| ("options", text))).chain(SETTINGS);
            connection.send(|output| frontend::startup_message(parameters, output)).await?;
            connection.authenticate(user, &socket::password(&options).unwrap_or_default()).await?;
            connection.rows().await.map(|_| connection)
        };
        timeout(LOG_IN_WITHIN, log_in).await.map_err(|silence| unreachable_server(address, &silence))?
    }

    async fn authenticate(&mut self, user: &str, password: &[u8]) -> Result<(), Failure> {
        let mut scram = None::<ScramSha256>;
        loop {
            let (kind, mut body) = self.receive().await?;
            let request = body.try_get_u32().ok().filter(|_| kind == b'R');
            match (request, &mut scram) {
                (Some(0), None) => return Ok(()),
                (Some(3), None) => self.send(|output| frontend::password_message(password, output)).await?,
                (Some(5), None) if body.len() == 4 => {
                    let hash = md5_hash(user.as_bytes(), password, body.get_u32().to_be_bytes());
                    self.send(|output| frontend::password_message(hash.as_bytes(), output)).await?;
                }
                (Some(10), None) => {
                    let exchange = scram.insert(ScramSha256::new(password, ChannelBinding::unsupported()));
                    self.send(|output| frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), output))
                        .await?;
                }
                (Some(11), Some(exchange)) => {
                    exchange.update(&body).map_err(|why| self.refusal(&why))?;
                    self.send(|output| frontend::sasl_response(exchange.message(), output)).await?;
                }
                (Some(12), Some(exchange)) => {
                    exchange.finish(&body).map_err(|why| self.refusal(&why))?;
                    scram = None;
                }
                _ => return Err(self.refusal(&"it asks for a way of logging in that rowtide lacks")),
            }
        }
    }

    fn refusal(&self, why: &dyn std::fmt::Display) -> Failure {
        Error::usage(format!("{}: {why}", self.address), "Use a password or a certificate; see pg_hba.conf").into()
    }

    /// Runs a statement or a replication command, and gives its rows. One that starts a stream has none.
    pub async fn run(&mut self, command: &str) -> Result<Vec<TextRow>, Failure> {
        self.send(|output| frontend::query(command, output)).await?;
        self.rows().await
    }

    async fn rows(&mut self) -> Result<Vec<TextRow>, Failure> {
        let mut rows = Vec::new();
        loop {
            match self.receive().await? {
                (b'Z' | b'W', _) => return Ok(rows),
                (b'D', body) => rows.push(data_row(&body).ok_or_else(|| self.broken(&"a row was cut short"))?),
                _ => {}
            }
        }
    }

    /// What a dropped call has left unsent goes out with the next.
    pub async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<(), Failure> {
        let sent = async {
            write(&mut self.output)?;
            self.socket.write_all_buf(&mut self.output).await?;
            self.socket.flush().await
        };
        sent.await.map_err(|error| self.broken(&error))
    }

    /// The next message's type and body. Dropping the call loses nothing.
    pub async fn receive(&mut self) -> Result<(u8, Bytes), Failure> {
        loop {
            let length = self.input.get(1..5).map(|mut length| (length.get_u32() as usize).max(4) + 1);
            if let Some(length) = length.filter(|length| self.input.len() >= *length) {
                let mut message = self.input.split_to(length).freeze();
                let (kind, _) = (message.get_u8(), message.get_u32());
                return if kind == b'E' { Err(self.server_error(&message)) } else { Ok((kind, message)) };
            }
            // The room that one large row took is given back.
            if self.input.is_empty() && self.input.capacity() > 16 * READ_BYTES {
                self.input = BytesMut::new();
            }
            self.input.reserve(READ_BYTES);
            match (&mut self.socket).take(READ_BYTES as u64).read_buf(&mut self.input).await {
                Ok(0) => return Err(self.broken(&"the connection was closed")),
                Ok(_) => {}
                Err(error) => return Err(self.broken(&error)),
            }
        }
    }

    pub fn broken(&self, why: &dyn std::fmt::Display) -> Failure {
        unreachable_server(&self.address, why).into()
    }

    fn server_error(&self, fields: &[u8]) -> Failure {
        let field = |code: u8| {
            let found = fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[code]));
            String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
        };
        classify_state(&self.address, &field(b'C'), field(b'M'), Some(&field(b'R')))
    }
}

fn data_row(mut body: &[u8]) -> Option<TextRow> {
    let mut cells = Vec::new();
    for _ in 0..body.try_get_u16().ok()? {
        let length = usize::try_from(body.try_get_i32().ok()?).ok();
        cells.push(match length {
            Some(length) => Some(body.split_off(..length)?),
            None => None,
        });
    }
    Some(TextRow(Row::from_cells(cells)))
}

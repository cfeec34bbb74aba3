//! Connections. They use the simple protocol and keep no session state, so a pooler in transaction mode is no obstacle.

use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_pipeline::{Chunk, Error, Result};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::POSTGRES;
use super::errors::while_connecting;
use super::login::log_in;
use super::wire::{DataRow, Wire};
use crate::Address;
use crate::source::ChunkBuilder;
use crate::sql::{
    BulkLoad, Connection, Context, Driver, Facts, Failure, Fault, History, IDLE_SECONDS, Reply, Scan, Usage,
};

const PARAMETERS: &[&str] = &[
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "application_name",
    "options",
];

const LOGIN_SETTINGS: [(&str, &str); 3] = [("client_encoding", "UTF8"), ("DateStyle", "ISO, MDY"), ("TimeZone", "UTC")];

/// Fixes how values are printed and read. A row-level policy must fail a read, not thin it out.
const SETTINGS: &str = "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, MDY'; \
    SET LOCAL IntervalStyle = postgres; \
    SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 3; SET LOCAL row_security = off; SET LOCAL jit = off; \
    SET LOCAL array_nulls = on; SET LOCAL xmloption = content; ";

pub(crate) struct PgDriver {
    address: Address,
    settings: Arc<str>,
}

impl PgDriver {
    pub fn new(address: &Address, usage: Usage) -> Result<Self> {
        address.refuse_parameters_other_than(PARAMETERS)?;
        let access = if usage == Usage::Source { "READ ONLY" } else { "READ WRITE" };
        // A source's one long transaction, for a consistent backfill, is meant to wait.
        let idle = if usage == Usage::Source { 0 } else { IDLE_SECONDS };
        let lock_wait = usage.lock_wait_seconds();
        let driver = Self {
            address: address.clone(),
            settings: format!(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, {access}; {SETTINGS}\
                 SET LOCAL lock_timeout = '{lock_wait}s'; \
                 SET LOCAL idle_in_transaction_session_timeout = '{idle}s'; "
            )
            .into(),
        };
        driver.options().map(|_| driver)
    }

    /// Made anew for each connection, which reads the password files again.
    pub(super) fn options(&self) -> Result<PgConnectOptions> {
        let mut url = self.address.url.clone();
        url.set_query(None);
        url.query_pairs_mut()
            .extend_pairs(PARAMETERS.iter().filter_map(|name| Some((name, self.address.parameter(&[name])?))));
        let invalid =
            |why| Error::usage(format!("the {} URL is not valid: {why}", self.address.role), "Check its parameters");
        let mut options = PgConnectOptions::from_url(&url).map_err(invalid)?;
        if options.get_application_name().is_none() {
            options = options.application_name("rowtide");
        }
        // Naming a certificate authority asks for it to be used.
        if self.address.parameter(&["sslrootcert"]).is_some()
            && matches!(options.get_ssl_mode(), PgSslMode::Prefer | PgSslMode::Require)
        {
            options = options.ssl_mode(PgSslMode::VerifyCa);
        }
        Ok(self.address.password()?.iter().fold(options, |options, password| options.password(password)))
    }
}

#[async_trait]
impl Driver for PgDriver {
    fn address(&self) -> &Address {
        &self.address
    }

    async fn connect(&self, history: History) -> Result<Box<dyn Connection>> {
        let logged_in = log_in(&self.address, &self.options()?, &LOGIN_SETTINGS).await;
        let (mut wire, _) = logged_in.map_err(|failure| while_connecting(failure, history))?;
        let about = "SELECT current_setting('server_version_num'), current_schema(), quote_ident(current_user), \
            current_setting('synchronous_commit') = 'off'";
        let about = wire.run(about).await?.pop().ok_or_else(|| Error::bug("the server did not describe itself"))?;
        let number: u32 = about.number(0)?;
        let version = ((number / 10_000) as u16, (number % 10_000) as u16, 0);
        let product = format!("PostgreSQL {}.{}", version.0, version.1);
        if version.0 < 14 {
            return Err(Error::usage(format!("{} is {product}", self.address), "rowtide needs version 14 or later"));
        }
        let facts = Facts {
            dialect: POSTGRES,
            product,
            version,
            schema: about.optional(1).unwrap_or_else(|| "public".into()),
            grantee: about.text(2),
            statement_bytes: (1 << 30) - (1 << 20),
            can_load: true,
            folds_table_names: false,
            run: super::lineage::run(),
        };
        // An offset must not outlive, in another server, the rows that a crash takes back from this one.
        let durable = if about.flag(3) { "SET LOCAL synchronous_commit = local; " } else { "" };
        Ok(Box::new(Pg {
            wire,
            facts: Arc::new(facts),
            settings: [&*self.settings, durable].concat().into(),
            limit: Duration::ZERO,
        }))
    }
}

struct Pg {
    wire: Wire,
    facts: Arc<Facts>,
    settings: Arc<str>,
    limit: Duration,
}

impl Pg {
    /// Statements sent together are one transaction, so the settings last exactly as long as they do.
    async fn query(&mut self, sql: &[&[u8]], context: Context) -> Result<(), Failure> {
        let mut settings = String::new();
        if context == Context::Standalone {
            // A statement that is stuck sending to a frozen client cannot be cancelled, but its socket can time out.
            let (fixed, limit) = (&self.settings, self.limit.as_millis().min(i32::MAX as u128));
            settings = format!("{fixed}SET LOCAL statement_timeout = {limit}; SET LOCAL tcp_user_timeout = {limit}; ");
        }
        self.wire.query(&[&[settings.as_bytes()], sql].concat()).await
    }
}

#[async_trait]
impl Connection for Pg {
    fn facts(&self) -> &Arc<Facts> {
        &self.facts
    }

    async fn limit(&mut self, limit: Duration) -> Result<(), Failure> {
        self.limit = limit;
        Ok(())
    }

    async fn run(&mut self, sql: &[u8], context: Context) -> Result<Reply, Failure> {
        self.run_joined(&[sql], context).await
    }

    async fn run_joined(&mut self, parts: &[&[u8]], context: Context) -> Result<Reply, Failure> {
        if let Some(why) = parts.iter().find_map(|part| str::from_utf8(part).err()) {
            return Err(Failure::of_row(Fault::Value, format!("the text is not UTF-8: {why}")));
        }
        self.query(parts, context).await?;
        self.wire.reply().await
    }

    fn scanner(&mut self) -> Option<&mut dyn Scan> {
        Some(self)
    }

    fn loader(&mut self) -> Option<&mut dyn BulkLoad> {
        Some(self)
    }
}

impl Scan for Pg {
    fn scan<'a>(
        &'a mut self,
        sql: String,
        context: Context,
        builder: &'a mut ChunkBuilder,
    ) -> BoxStream<'a, Result<Chunk, Failure>> {
        Box::pin(try_stream! {
            self.query(&[sql.as_bytes()], context).await?;
            let mut row = DataRow::default();
            loop {
                let full = match self.wire.receive().await? {
                    (b'Z', _) => break,
                    (b'D', body) if row.split(body) => builder.push(|position| row.cell(body, position))?,
                    (b'D', _) => Err(self.wire.broken(&DataRow::CUT_SHORT))?,
                    _ => None,
                };
                if let Some(chunk) = full {
                    yield chunk;
                }
            }
        })
    }
}

#[async_trait]
impl BulkLoad for Pg {
    async fn load(&mut self, sql: &str, data: bytes::Bytes) -> Result<Reply, Failure> {
        self.wire.copy_in(sql, &data).await
    }
}

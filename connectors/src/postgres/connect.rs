//! Connections. They use the simple protocol and keep no session state, so a pooler in transaction mode is no obstacle.

use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use rowtide_pipeline::{Chunk, Error, Result};
use rowtide_schemas::{Cell, Row};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgRow, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Either, Row as _};

use super::POSTGRES;
use super::errors::classify;
use crate::Address;
use crate::source::ChunkBuilder;
use crate::sql::{
    BulkLoad, Connection, Context, Driver, Facts, Failure, History, IDLE_SECONDS, Reply, Scan, TextRow, Usage,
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
        let mut options =
            PgConnectOptions::from_url(&url).map_err(invalid)?.extra_float_digits(None).disable_statement_logging();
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
        let failed = |error| Error::from(classify(&self.address, error));
        let mut inner = self
            .options()?
            .connect()
            .await
            .map_err(|error| super::errors::while_connecting(classify(&self.address, error), history))?;
        let about = "SELECT current_setting('server_version_num'), current_schema(), quote_ident(current_user), \
            current_setting('synchronous_commit') = 'off'";
        let about = text_row(&sqlx::raw_sql(about).fetch_one(&mut inner).await.map_err(failed)?);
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
            inner,
            facts: Arc::new(facts),
            address: self.address.clone(),
            settings: [&*self.settings, durable].concat().into(),
            limit: Duration::ZERO,
        }))
    }
}

struct Pg {
    inner: PgConnection,
    facts: Arc<Facts>,
    address: Address,
    settings: Arc<str>,
    limit: Duration,
}

impl Pg {
    /// Statements sent together are one transaction, so the settings last exactly as long as they do.
    fn with_settings(&self, sql: &str, context: Context) -> AssertSqlSafe<String> {
        if context == Context::InTransaction {
            return AssertSqlSafe(sql.to_owned());
        }
        // A statement that is stuck sending to a frozen client cannot be cancelled, but its socket can time out.
        let (settings, limit) = (&self.settings, self.limit.as_millis().min(i32::MAX as u128));
        AssertSqlSafe(format!(
            "{settings}SET LOCAL statement_timeout = {limit}; SET LOCAL tcp_user_timeout = {limit}; {sql}"
        ))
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
        let sql = std::str::from_utf8(sql)
            .map_err(|why| Failure::of_row(crate::sql::Fault::Value, format!("the text is not UTF-8: {why}")))?;
        let mut results = sqlx::raw_sql(self.with_settings(sql, context)).fetch_many(&mut self.inner);
        let mut reply = Reply::default();
        while let Some(result) = results.try_next().await.map_err(|error| classify(&self.address, error))? {
            match result {
                Either::Left(done) => reply.affected = done.rows_affected(),
                Either::Right(row) => reply.rows.push(text_row(&row)),
            }
        }
        Ok(reply)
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
        let sql = self.with_settings(&sql, context);
        Box::pin(try_stream! {
            let mut rows = sqlx::raw_sql(sql).fetch(&mut self.inner);
            while let Some(row) = rows.try_next().await.map_err(|error| classify(&self.address, error))? {
                if let Some(chunk) = builder.push(|position| cell(&row, position))? {
                    yield chunk;
                }
            }
            drop(rows);
            sqlx::Connection::shrink_buffers(&mut self.inner);
        })
    }
}

#[async_trait]
impl BulkLoad for Pg {
    async fn load(&mut self, sql: &str, data: bytes::Bytes) -> Result<Reply, Failure> {
        let copied = async {
            let mut copy = self.inner.copy_in_raw(sql).await?;
            copy.send(data).await?;
            copy.finish().await
        };
        Ok(Reply { affected: copied.await.map_err(|error| classify(&self.address, error))?, ..Reply::default() })
    }
}

#[inline]
fn cell(row: &PgRow, position: usize) -> Cell<'_> {
    // The only error of `as_bytes` is a NULL.
    row.try_get_raw(position).as_ref().ok()?.as_bytes().ok()
}

fn text_row(row: &PgRow) -> TextRow {
    TextRow(Row::from_cells((0..row.len()).map(|position| cell(row, position))))
}

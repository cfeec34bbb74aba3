//! Connections, each with settings that make the server's defaults irrelevant.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts, Value};
use rowtide_pipeline::{Chunk, Error, Result};
use rowtide_schemas::{Cell, RowBuilder};

use super::errors::classify;
use super::login::log_in;
use super::{MARIADB, MYSQL};
use crate::Address;
use crate::source::ChunkBuilder;
use crate::sql::{BulkLoad, Connection, Context, Driver, Facts, Failure, History, IDLE_SECONDS, Reply, Scan, Usage};

const PARAMETERS: &[&str] = &["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket"];
const LARGEST_PACKET: usize = 1 << 30;
const LOAD_PACKET: usize = 64 << 10;

/// Zero and invalid dates are allowed, as only a MySQL source can bring them.
/// A sort looks at the first `max_sort_length` bytes only, and pages in a wrong order would skip rows.
const SETTINGS: &str = "SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00', \
    sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', \
    sql_notes = 1, sql_safe_updates = 0, sql_auto_is_null = 0, sql_quote_show_create = 1, sql_big_selects = 1, \
    sql_select_limit = 18446744073709551615, completion_type = 0, foreign_key_checks = 1, unique_checks = 1, \
    max_sort_length = 32768, sort_buffer_size = 4194304";

pub(crate) struct MyDriver {
    address: Address,
    usage: Usage,
    tls: Option<SslOpts>,
    /// Whether a server without TLS will do.
    tls_is_optional: bool,
}

impl MyDriver {
    pub fn new(address: &Address, usage: Usage) -> Result<Self> {
        address.refuse_parameters_other_than(PARAMETERS)?;
        let invalid = |why: String, next_step| Error::usage(format!("the {} URL {why}", address.role), next_step);
        if address.database().is_none() {
            return Err(invalid("names no database".into(), "Add it at the end, as in mysql://user@host/shop"));
        }
        let file = |name| address.parameter(&[name]).map(|path| PathBuf::from(path).into());
        let identity = match (file("ssl-cert"), file("ssl-key")) {
            (Some(certificate), Some(key)) => Some(ClientIdentity::new(certificate, key)),
            (None, None) => None,
            _ => return Err(invalid("has only one of ssl-cert and ssl-key".into(), "Give both")),
        };
        let authority = file("ssl-ca");
        // As in the mysql client, naming a certificate authority asks for it to be used.
        let implied = if authority.is_some() { "verify_ca" } else { "preferred" };
        let mode =
            address.parameter(&["ssl-mode"]).map_or(implied.into(), |mode| mode.to_lowercase().replace('-', "_"));
        let verifying = SslOpts::default()
            .with_client_identity(identity)
            .with_disable_built_in_roots(authority.is_some())
            .with_root_certs(authority.clone().into_iter().collect());
        let tls = match mode.as_str() {
            "disabled" => None,
            "preferred" | "required" if authority.is_none() => {
                Some(verifying.with_danger_skip_domain_validation(true).with_danger_accept_invalid_certs(true))
            }
            "preferred" | "required" | "verify_ca" => Some(verifying.with_danger_skip_domain_validation(true)),
            "verify_identity" => Some(verifying),
            _ => {
                return Err(invalid(
                    format!("has the unknown ssl-mode {mode:?}"),
                    "Use disabled, preferred, required, verify_ca or verify_identity",
                ));
            }
        };
        Ok(Self { address: address.clone(), usage, tls, tls_is_optional: mode == "preferred" && authority.is_none() })
    }

    /// Made anew for each connection, which reads the password file again.
    fn options(&self) -> Result<OptsBuilder> {
        let url = &self.address.url;
        let socket = self.address.parameter(&["socket"]);
        Ok(OptsBuilder::default()
            .ip_or_hostname(url.host_str().unwrap_or("localhost").trim_matches(['[', ']']))
            .tcp_port(url.port().unwrap_or(3306))
            .user(self.address.user())
            .pass(self.address.password()?)
            .db_name(self.address.database())
            .prefer_socket(false)
            .ssl_opts(self.tls.clone().filter(|_| socket.is_none()))
            .socket(socket)
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .max_allowed_packet(Some(LARGEST_PACKET))
            .stmt_cache_size(0)
            .connect_attribute("program_name", "rowtide"))
    }
}

#[async_trait]
impl Driver for MyDriver {
    fn address(&self) -> &Address {
        &self.address
    }

    async fn connect(&self, history: History) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.open(history).await?))
    }
}

impl MyDriver {
    pub(super) async fn open(&self, history: History) -> Result<My> {
        let failed = |error| super::errors::while_connecting(classify(&self.address, error), history);
        let mut inner = match log_in(&self.address, self.options()?, history).await? {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if self.tls_is_optional => {
                log_in(&self.address, self.options()?.ssl_opts(None), history).await?
            }
            connected => connected,
        }
        .map_err(failed)?;
        let about = "SELECT VERSION(), DATABASE(), CURRENT_USER(), @@max_allowed_packet, @@local_infile, \
            @@lower_case_table_names > 0, @@log_bin AND @@binlog_format = 'STATEMENT'";
        let lock_wait = self.usage.lock_wait_seconds();
        let settings = format!("{SETTINGS}, lock_wait_timeout = {lock_wait}, innodb_lock_wait_timeout = {lock_wait}");
        let about = query(&mut inner, format!("{settings}; {about}").as_bytes()).await.map_err(failed)?;
        let (about, version) = (about.only_row()?, inner.server_version());
        let (dialect, name, oldest) = if about.text(0).contains("MariaDB") {
            (MARIADB, "MariaDB", (10, 6, 0))
        } else {
            (MYSQL, "MySQL", (8, 0, 17))
        };
        let product = format!("{name} {}.{}.{}", version.0, version.1, version.2);
        if version < oldest {
            let needed = format!("rowtide needs version {}.{}.{} or later", oldest.0, oldest.1, oldest.2);
            return Err(Error::usage(format!("{} is {product}", self.address), needed));
        }
        // READ COMMITTED takes no gap locks, but cannot write to a binary log of statements.
        let mode = match self.usage {
            Usage::Source => "READ COMMITTED, READ ONLY",
            _ if about.flag(6) => "REPEATABLE READ",
            _ => "READ COMMITTED",
        };
        // MariaDB turns a long list of keys into a join, and will not seek by a subquery that it thinks costly.
        // Either may scan the table.
        let keep_lists = if dialect == MARIADB {
            "; SET in_predicate_conversion_threshold = 0, expensive_subquery_limit = ~0"
        } else {
            ""
        };
        query(&mut inner, format!("SET SESSION TRANSACTION ISOLATION LEVEL {mode}{keep_lists}").as_bytes())
            .await
            .map_err(failed)?;
        // A source's one long transaction, for a consistent backfill, is meant to wait.
        if self.usage != Usage::Source {
            let idle = format!("SET wait_timeout = {IDLE_SECONDS}, net_read_timeout = {IDLE_SECONDS}");
            query(&mut inner, idle.as_bytes()).await.map_err(failed)?;
            // Before 10.10, MariaDB makes a table's first TIMESTAMP set itself. Before 10.6.9, a session has no say.
            query(&mut inner, b"SET explicit_defaults_for_timestamp = 1").await.ok();
        }
        // A connection never outlasts its server's run, so this costly question is asked once.
        let run = query(&mut inner, super::lineage::run_query(dialect).as_bytes()).await.map_err(failed)?;
        let account = about.text(2);
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let facts = Facts {
            dialect,
            product,
            version,
            schema: about.text(1),
            grantee: format!("{}@{}", dialect.name(user), dialect.name(host)),
            statement_bytes: about.number::<usize>(3)?.saturating_sub(64),
            can_load: about.flag(4),
            folds_table_names: about.flag(5),
            run: dialect.text(&run.rows.first().map(|row| row.text(0)).unwrap_or_default()),
        };
        Ok(My { inner, facts: Arc::new(facts), address: self.address.clone(), limit: None })
    }
}

pub(super) struct My {
    inner: Conn,
    facts: Arc<Facts>,
    address: Address,
    limit: Option<Duration>,
}

impl My {
    pub fn into_inner(self) -> Conn {
        self.inner
    }
}

#[async_trait]
impl Connection for My {
    fn facts(&self) -> &Arc<Facts> {
        &self.facts
    }

    /// MySQL limits only queries. Its other statements wait for nothing but locks, which have a limit of their own.
    async fn limit(&mut self, limit: Duration) -> Result<(), Failure> {
        if self.limit.replace(limit) == Some(limit) {
            return Ok(());
        }
        let statement = if self.facts.dialect == MARIADB {
            format!("max_statement_time = {}", limit.as_secs_f64().min(31_536_000.0))
        } else {
            format!("max_execution_time = {}", limit.as_millis().min(u32::MAX.into()))
        };
        self.run(
            format!("SET {statement}, net_write_timeout = {}", limit.as_secs().clamp(IDLE_SECONDS, 31_536_000))
                .as_bytes(),
            Context::Standalone,
        )
        .await
        .map(drop)
    }

    async fn run(&mut self, sql: &[u8], _context: Context) -> Result<Reply, Failure> {
        query(&mut self.inner, sql).await.map_err(|error| classify(&self.address, error))
    }

    fn scanner(&mut self) -> Option<&mut dyn Scan> {
        Some(self)
    }

    fn loader(&mut self) -> Option<&mut dyn BulkLoad> {
        Some(self)
    }
}

impl Scan for My {
    fn scan<'a>(
        &'a mut self,
        sql: String,
        _context: Context,
        builder: &'a mut ChunkBuilder,
    ) -> BoxStream<'a, Result<Chunk, Failure>> {
        Box::pin(try_stream! {
            let mut rows = self.inner.query_iter(sql).await.map_err(|error| classify(&self.address, error))?;
            while let Some(row) = rows.next().await.map_err(|error| classify(&self.address, error))? {
                if let Some(chunk) = builder.push(|position| cell(&row, position))? {
                    yield chunk;
                }
            }
        })
    }
}

#[async_trait]
impl BulkLoad for My {
    async fn load(&mut self, sql: &str, data: Bytes) -> Result<Reply, Failure> {
        let size = LOAD_PACKET.min(self.facts.statement_bytes);
        let packets: Vec<_> = data.chunks(size).map(|packet| Ok(data.slice_ref(packet))).collect();
        self.inner.set_infile_handler(async move { Ok(stream::iter(packets).boxed()) });
        self.run(sql.as_bytes(), Context::InTransaction).await
    }
}

async fn query(connection: &mut Conn, sql: &[u8]) -> mysql_async::Result<Reply> {
    let mut results = connection.query_iter(sql).await?;
    let mut reply =
        Reply { first_type: results.columns_ref().first().map(super::types::of_result), ..Reply::default() };
    let mut builder = RowBuilder::default();
    // A later statement's error shows only when its result is read.
    while !results.is_empty() {
        if results.columns_ref().is_empty() {
            let (affected, warnings, info) = (results.affected_rows(), results.warnings(), results.info().into_owned());
            reply.earlier.push(Reply { affected, warnings, info, ..Reply::default() });
        }
        while let Some(row) = results.next().await? {
            reply.push_row((0..row.len()).map(|position| cell(&row, position)), &mut builder);
        }
    }
    results.drop_result().await?;
    Ok(Reply {
        affected: connection.affected_rows(),
        warnings: connection.get_warnings(),
        info: connection.info().into_owned(),
        ..reply
    })
}

fn cell(row: &mysql_async::Row, position: usize) -> Cell<'_> {
    if let Some(Value::Bytes(bytes)) = row.as_ref(position) { Some(bytes) } else { None }
}

//! Requests to ClickHouse's HTTP interface.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use reqwest::{Body, Certificate, redirect};
use rowtide_pipeline::{Activity, Error, Result, Stopwatch};
use tokio::sync::Semaphore;
use url::Url;

use super::errors::{exception, on_the_way, strange_answer};
use crate::sql::Failure;
use crate::{Address, Options};

pub(super) const AUTHORITY_PARAMETERS: &[&str] = &["sslrootcert", "ssl-ca"];
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Servers close an idle connection after as little as three seconds, and a request must not race with that.
const IDLE_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Http {
    pub address: Address,
    client: reqwest::Client,
    url: Url,
    connections: Semaphore,
    stopwatch: Stopwatch,
}

pub(super) enum Request<'a> {
    Statement(&'a str),
    /// The rows are in LZ4 frames.
    Insert {
        statement: &'a str,
        rows: Vec<Bytes>,
    },
}

impl Http {
    pub fn new(address: &Address, options: &Options) -> Result<Self> {
        let has_tls = address.url.scheme() == "clickhouses";
        let (scheme, port) = if has_tls { ("https", 8443) } else { ("http", 8123) };
        let (host, port) = (address.url.host_str().unwrap_or_default(), address.url.port().unwrap_or(port));
        let url = Url::parse(&format!("{scheme}://{host}:{port}/")).map_err(|why| {
            Error::usage(
                format!("the target URL is not valid: {why}"),
                "Write it as clickhouse://user@host:8123/database",
            )
        })?;
        // reqwest needs a provider to be installed. This fails only if the program has done that already.
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but the SQL drivers are built on it")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .user_agent(concat!("rowtide/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_LIMIT)
            .pool_idle_timeout(IDLE_LIMIT);
        let builder = match address.parameter(AUTHORITY_PARAMETERS) {
            Some(_) if !has_tls => {
                return Err(Error::usage(
                    "the target URL names an authority, but has no TLS",
                    "Begin it with clickhouses://",
                ));
            }
            Some(path) => builder.tls_certs_only(authorities(&path)?),
            None if has_tls => builder,
            // A system need not have any authorities.
            None => builder.tls_certs_only([]),
        };
        let client = builder.build().map_err(|why| {
            Error::usage(format!("cannot set up TLS for {address}: {why}"), "Name an authority with ?sslrootcert=FILE")
        })?;
        Ok(Self {
            address: address.clone(),
            client,
            url,
            // Two are for the catalog and for comparisons, while every writer is busy.
            connections: Semaphore::new((options.connections + 2).min(options.max_connections)),
            stopwatch: options.stopwatch.clone(),
        })
    }

    pub fn user(&self) -> String {
        self.address.user().unwrap_or_else(|| "default".into())
    }

    /// The body of an answer whose head shows no failure. The body may still end in one.
    pub async fn post(
        &self,
        request: Request<'_>,
        settings: &[(&str, &str)],
        limit: Duration,
    ) -> Result<Bytes, Failure> {
        let mut url = self.url.clone();
        url.query_pairs_mut().extend_pairs(settings);
        let request = match request {
            Request::Statement(statement) => self.client.post(url).body(statement.to_owned()),
            Request::Insert { statement, rows } => {
                url.query_pairs_mut().append_pair("query", statement);
                let length: usize = rows.iter().map(Bytes::len).sum();
                let body = Body::wrap_stream(stream::iter(rows).map(Ok::<_, Infallible>));
                self.client.post(url).header(CONTENT_ENCODING, "lz4").header(CONTENT_LENGTH, length).body(body)
            }
        };
        let request = request.basic_auth(self.user(), self.address.password()?).timeout(limit);
        let waiting = self.stopwatch.time(Activity::WaitingForConnection);
        let _connection = self.connections.acquire().await;
        drop(waiting);

        let mut response = request.send().await.map_err(|why| on_the_way(&self.address, why))?;
        let status = response.status();
        let has_failed = status != 200 || response.headers().contains_key("X-ClickHouse-Exception-Code");
        let mut body = Vec::new();
        loop {
            match response.chunk().await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) if has_failed => return Err(self.failure(status, &body)),
                Ok(None) => return Ok(body.into()),
                // Newer servers break the connection after an exception that comes late.
                Err(why) => {
                    let end = &body[body.len().saturating_sub(16 << 10)..];
                    let cut_off = || on_the_way(&self.address, why).into();
                    return Err(exception(&self.address, end).unwrap_or_else(cut_off));
                }
            }
        }
    }

    /// For a `body`, or the end of one, that is not what was asked for.
    pub fn failure(&self, status: reqwest::StatusCode, body: &[u8]) -> Failure {
        exception(&self.address, body).unwrap_or_else(|| strange_answer(&self.address, status, body).into())
    }
}

fn authorities(path: &str) -> Result<Vec<Certificate>> {
    let unusable = |why: &dyn std::fmt::Display| {
        Error::usage(format!("cannot read the authority's certificate {path:?}: {why}"), "Name a PEM file")
    };
    let pem = std::fs::read(path).map_err(|why| unusable(&why))?;
    let certificates = Certificate::from_pem_bundle(&pem).map_err(|why| unusable(&why))?;
    Some(certificates).filter(|found| !found.is_empty()).ok_or_else(|| unusable(&"it holds none"))
}

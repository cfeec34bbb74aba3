//! rowtide's sources, sinks and state stores.
//!
//! What all SQL servers share is written once: `source` reads, `sink` writes, `state` remembers, `values` decides what
//! fits, and `cutover` carries a schema over. Each server's folder holds only what is its own, and `servers` lists them.
//! `clickhouse` and `kafka` have no transactions to share that code by, and implement the engine's traits themselves.

mod address;
mod append_only;
mod claim;
mod clickhouse;
mod compat;
mod cutover;
#[cfg(feature = "kafka")]
mod kafka;
mod mysql;
mod names;
mod postgres;
mod servers;
mod sink;
mod source;
mod sql;
mod sqlite;
mod state;
mod target_errors;
mod values;
#[cfg(any(test, not(feature = "kafka")))]
mod without_kafka;

use std::sync::Arc;
use std::time::Duration;

use rowtide_pipeline::{Error, Result, Sink, SourceConnector, Stopwatch, Store};

pub use address::Address;
use address::Scheme;
pub use compat::*;
pub use cutover::{Cutover, Occasion};
use sink::StatePlace;
pub use sink::cast_matches;
use sql::{Driver, Pool, Usage};
#[cfg(not(feature = "kafka"))]
use without_kafka as kafka;

/// What connectors need to know besides an address.
#[derive(Clone, Debug)]
pub struct Options {
    pub pipeline: String,
    /// The most connections for rows, to each server.
    pub connections: usize,
    /// The most of all, with those for the clock, the catalog and the state. At least [`LEAST_CONNECTIONS`].
    pub max_connections: usize,
    pub statement_timeout: Duration,
    pub stopwatch: Stopwatch,
    /// Whether tables may be created and altered.
    pub ddl: bool,
    /// Whether the target is Kafka, for which the state has more tables.
    pub into_kafka: bool,
}

const CONTROL_CONNECTIONS: usize = 2;
const STATE_CONNECTIONS: usize = 2;
/// For the state, its heartbeat, and rows.
pub const LEAST_CONNECTIONS: u32 = STATE_CONNECTIONS as u32 + 2;

impl Options {
    /// A pool for rows, on a server that gives `others` connections to other work.
    fn rows_pool(&self, driver: Arc<dyn Driver>, others: usize) -> Pool {
        Pool::new(driver, self.connections.min(self.max_connections.saturating_sub(others)).max(1), self)
    }
}

/// Nothing connects until it is first used.
pub fn open_source(address: &Address, options: &Options) -> Result<Arc<dyn SourceConnector>> {
    let refusal = |name: &str, why: &str| {
        Error::usage(
            format!("{name} cannot be the {}: {why}", address.role),
            "Give a postgres://, mysql:// or kafka:// URL",
        )
    };
    let flavor = match address.scheme {
        Scheme::Sql(server) => server.source.map_err(|why| refusal(server.name, why))?,
        Scheme::ClickHouse => return Err(refusal("ClickHouse", "it has no unique keys to find its rows by")),
        Scheme::Kafka => return kafka::source(address, options),
    };
    let pin = source::Pin::new(flavor);
    let driver = pin.guard(driver(address, Usage::Source)?);
    let rows = options.rows_pool(driver, CONTROL_CONNECTIONS);
    let control = rows.sibling(CONTROL_CONNECTIONS, options);
    Ok(Arc::new(source::SqlSource::new(flavor, pin, rows, control, options.pipeline.clone())))
}

/// A Kafka target keeps what it has sent in `state`.
pub fn sink(address: &Address, state: &Address, options: &Options) -> Result<Arc<dyn Sink>> {
    let server = match address.scheme {
        Scheme::Sql(server) => server,
        Scheme::ClickHouse => return clickhouse::sink(address, options),
        Scheme::Kafka => {
            let state = options.rows_pool(driver(state, Usage::State)?, STATE_CONNECTIONS + 1);
            return kafka::sink(address, state, options);
        }
    };
    let place = if state.url == address.url { StatePlace::InTarget } else { StatePlace::Elsewhere };
    Ok(Arc::new(sink::SqlSink::new(
        server.sink,
        options.rows_pool(driver(address, Usage::Target)?, STATE_CONNECTIONS + 1),
        place,
        options,
    )))
}

pub fn open_store(address: &Address, options: &Options) -> Result<Arc<dyn Store>> {
    let pool = Pool::new(driver(address, Usage::State)?, STATE_CONNECTIONS, options);
    let heartbeat = pool.sibling(1, options);
    Ok(Arc::new(state::SqlStore::new(pool, heartbeat, options)))
}

/// Whatever state a source's database holds. It can only be read.
pub fn open_store_in_source(source: &Address, options: &Options) -> Result<Arc<dyn Store>> {
    let pool = Pool::new(driver(source, Usage::Source)?, 1, options);
    Ok(Arc::new(state::SqlStore::new(pool.clone(), pool, options)))
}

fn driver(address: &Address, usage: Usage) -> Result<Arc<dyn Driver>> {
    let cause = match address.scheme {
        Scheme::Sql(server) => return (server.driver)(address, usage),
        Scheme::ClickHouse => "ClickHouse cannot hold the state, as it has no compare-and-set",
        Scheme::Kafka => "Kafka cannot hold the state",
    };
    Err(Error::usage(cause, "Give --state a postgres://, mysql:// or sqlite: URL"))
}

/// Leaves each local file whole by itself, so that it can be copied. Dropping every connector does that too.
pub fn before_exit() {
    servers::SERVERS.iter().filter_map(|server| server.before_exit).for_each(|tidy| tidy());
}

/// Runs a driver's blocking call off the runtime's threads.
async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let failed = |why| Error::bug(format!("a driver's call failed: {why}"));
    tokio::task::spawn_blocking(call).await.map_err(failed)
}

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

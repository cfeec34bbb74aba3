//! rowtide's sources, sinks and state stores.
//!
//! What all SQL servers share is written once: `source` reads, `target` writes, `state` remembers,
//! and `values` decides what fits. `postgres` and `mysql` hold only what is their own.

mod address;
mod kafka;
mod mysql;
mod postgres;
mod source;
mod sql;
mod sqlite;
mod state;
mod target;
mod values;

use std::sync::Arc;

use rowtide_pipeline::{Error, Result, Sink, Source, StateStore};

pub use address::Address;
use address::Scheme;
use sql::{Driver, Pool, Usage};

/// What connectors need to know besides an address.
#[derive(Clone, Debug)]
pub struct Options {
    pub pipeline: String,
    /// Connections for rows, to each server. A few more serve the clock, the catalog and the state.
    pub connections: usize,
    /// Whether tables may be created and altered.
    pub ddl: bool,
    /// Whether the target is Kafka, for which the state has more tables.
    pub into_kafka: bool,
}

const STATE_CONNECTIONS: usize = 2;

/// Nothing connects until it is first used.
pub fn source(address: &Address, options: &Options) -> Result<Arc<dyn Source>> {
    let flavor: &dyn source::Flavor = match address.scheme {
        Scheme::Postgres => &postgres::Postgres,
        Scheme::MySql => &mysql::MySql,
        Scheme::Kafka => return Ok(Arc::new(kafka::KafkaSource::new(address, options)?)),
        Scheme::Sqlite => return Err(only_for_state(address)),
    };
    let driver = driver(address, Usage::Source)?;
    Ok(Arc::new(source::SqlSource::new(flavor, Pool::new(driver.clone(), options.connections), Pool::new(driver, 2))))
}

/// A Kafka target keeps what it has sent in `state`.
pub fn sink(address: &Address, state: &Address, options: &Options) -> Result<Arc<dyn Sink>> {
    let flavor: &dyn target::Flavor = match address.scheme {
        Scheme::Postgres => &postgres::Postgres,
        Scheme::MySql => &mysql::MySql,
        Scheme::Kafka => {
            let sent = Pool::new(driver(state, Usage::State)?, STATE_CONNECTIONS);
            return Ok(Arc::new(kafka::KafkaSink::new(address, sent, options)?));
        }
        Scheme::Sqlite => return Err(only_for_state(address)),
    };
    Ok(Arc::new(target::SqlSink::new(flavor, Pool::new(driver(address, Usage::Target)?, options.connections), options)))
}

pub fn state_store(address: &Address, options: &Options) -> Result<Arc<dyn StateStore>> {
    let driver = driver(address, Usage::State)?;
    Ok(Arc::new(state::SqlStore::new(Pool::new(driver.clone(), STATE_CONNECTIONS), Pool::new(driver, 1), options)))
}

fn driver(address: &Address, usage: Usage) -> Result<Arc<dyn Driver>> {
    Ok(match address.scheme {
        Scheme::Postgres => Arc::new(postgres::PgDriver::new(address, usage)?),
        Scheme::MySql => Arc::new(mysql::MyDriver::new(address, usage)?),
        Scheme::Sqlite => Arc::new(sqlite::SqliteDriver::new(address)?),
        Scheme::Kafka => {
            return Err(Error::usage(
                "Kafka cannot hold the state",
                "Give --state a postgres://, mysql:// or sqlite: URL",
            ));
        }
    })
}

fn only_for_state(address: &Address) -> Error {
    Error::usage(
        format!("SQLite can hold the state, but cannot be the {}", address.role),
        "Give a postgres://, mysql:// or kafka:// URL",
    )
}

/// Runs a driver's blocking call off the runtime's threads.
async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let failed = |why| Error::needs_person(format!("a driver's call failed: {why}"), "Please report this as a bug");
    tokio::task::spawn_blocking(call).await.map_err(failed)
}

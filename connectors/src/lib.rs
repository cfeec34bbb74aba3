//! rowtide's sources, sinks and state stores.
//!
//! What all SQL servers share is written once: `source` reads, `target` writes, `state` remembers,
//! and `values` decides what fits. `postgres` and `mysql` hold only what is their own.

mod address;
mod mysql;
mod postgres;
mod source;
mod sql;
mod state;
mod target;
mod values;

use std::sync::Arc;

use rowtide_pipeline::{Result, Sink, Source, StateStore};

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
}

const STATE_CONNECTIONS: usize = 2;

/// Nothing connects until it is first used.
pub fn source(address: &Address, options: &Options) -> Result<Arc<dyn Source>> {
    let flavor: &dyn source::Flavor = match address.scheme {
        Scheme::Postgres => &postgres::Postgres,
        Scheme::MySql => &mysql::MySql,
    };
    let driver = driver(address, Usage::Source)?;
    Ok(Arc::new(source::SqlSource::new(flavor, Pool::new(driver.clone(), options.connections), Pool::new(driver, 2))))
}

pub fn sink(address: &Address, options: &Options) -> Result<Arc<dyn Sink>> {
    let flavor: &dyn target::Flavor = match address.scheme {
        Scheme::Postgres => &postgres::Postgres,
        Scheme::MySql => &mysql::MySql,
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
    })
}

//! PostgreSQL.

mod casts;
mod catalog;
mod cells;
mod connect;
mod cutover;
mod defaults;
mod encoding;
mod errors;
mod grammar;
mod heap;
mod lineage;
mod locks;
mod log;
mod login;
mod namesakes;
mod pressure;
mod reading;
mod sample;
mod scram;
mod server;
mod sink;
mod socket;
mod source;
mod syntax;
mod types;
mod wire;
mod writing;
mod zones;

use std::sync::Arc;

use self::connect::PgDriver;
use crate::servers::{Place, Server};
use crate::sql::Dialect;

pub(crate) struct Postgres;

pub(crate) const POSTGRES: Dialect = Dialect(&Postgres);

pub(crate) const SERVER: Server = Server {
    name: "PostgreSQL",
    schemes: &["postgres", "postgresql"],
    place: Place::Host,
    driver: |address, usage| Ok(Arc::new(PgDriver::new(address, usage)?)),
    source: Ok(&Postgres),
    sink: &Postgres,
    cutover: &Postgres,
    before_exit: None,
};

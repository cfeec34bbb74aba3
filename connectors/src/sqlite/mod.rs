//! SQLite, through rusqlite: a target in a local file, and a place for the state of pipelines whose target has none.

mod catalog;
mod cells;
mod connect;
mod cutover;
mod definition;
mod errors;
mod file;
mod functions;
mod log;
mod rebuild;
mod sink;
mod syntax;
mod types;
mod writing;

use std::sync::Arc;

use crate::servers::{Place, Server};
use crate::sql::Dialect;

pub(crate) struct Sqlite;

pub(crate) const SQLITE: Dialect = Dialect(&Sqlite);

pub(crate) const SERVER: Server = Server {
    name: "SQLite",
    schemes: &["sqlite"],
    place: Place::File,
    driver: |address, usage| Ok(Arc::new(connect::SqliteDriver::new(address, usage)?)),
    source: Err("it does not show other processes' open transactions, so their changes could be missed"),
    sink: &Sqlite,
    cutover: &Sqlite,
    before_exit: Some(log::empty_all),
};

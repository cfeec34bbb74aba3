//! SQLite, through rusqlite. It holds the state of pipelines whose target cannot.

mod cells;
mod connect;
mod syntax;

use std::sync::Arc;

use crate::servers::{Place, Server};
use crate::sql::Dialect;

pub(crate) struct Sqlite;

pub(crate) const SQLITE: Dialect = Dialect(&Sqlite);

pub(crate) const SERVER: Server = Server {
    name: "SQLite",
    schemes: &["sqlite"],
    place: Place::File,
    driver: |address, _| Ok(Arc::new(connect::SqliteDriver::new(address)?)),
    source: None,
    sink: None,
};

//! MySQL and MariaDB, through mysql_async.

mod casts;
mod catalog;
mod cells;
mod connect;
mod cutover;
mod defaults;
mod errors;
mod exactness;
mod grammar;
mod lineage;
mod locks;
mod log;
mod login;
mod names;
mod pressure;
mod reading;
mod replication;
mod sample;
mod server;
mod sink;
mod source;
mod syntax;
mod types;
mod writing;

use std::sync::Arc;

use self::connect::MyDriver;
use crate::servers::{Place, Server};
use crate::sql::Dialect;

/// Both products. Which one a URL leads to is known only once it has answered.
struct MySql;

enum Product {
    MySql,
    MariaDb,
}

pub(crate) const MYSQL: Dialect = Dialect(&Product::MySql);
pub(crate) const MARIADB: Dialect = Dialect(&Product::MariaDb);

pub(crate) const SERVER: Server = Server {
    name: "MySQL",
    schemes: &["mysql", "mariadb"],
    place: Place::Host,
    driver: |address, usage| Ok(Arc::new(MyDriver::new(address, usage)?)),
    source: Ok(&MySql),
    sink: &MySql,
    cutover: &MySql,
    before_exit: None,
};

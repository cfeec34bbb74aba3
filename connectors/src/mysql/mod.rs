//! MySQL and MariaDB, through mysql_async.

mod catalog;
mod connect;
mod defaults;
mod errors;
mod lineage;
mod login;
mod names;
mod replication;
mod sample;
mod server;
mod source;
mod target;
mod types;

pub(crate) use connect::MyDriver;

pub(crate) struct MySql;

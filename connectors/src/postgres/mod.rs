//! PostgreSQL, through sqlx.

mod catalog;
mod connect;
mod defaults;
mod encoding;
mod errors;
mod sample;
mod server;
mod source;
mod target;
mod types;

pub(crate) use connect::PgDriver;

pub(crate) struct Postgres;

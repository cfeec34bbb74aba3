//! PostgreSQL, through sqlx.

mod catalog;
mod connect;
mod default_zone;
mod defaults;
mod encoding;
mod errors;
mod lineage;
mod namesakes;
mod sample;
mod server;
mod source;
mod target;
mod types;
mod zones;

pub(crate) use connect::PgDriver;

pub(crate) struct Postgres;

//! The time zone that the server gives a session which asks for none.
//!
//! sqlx asks for UTC at login, and only a superuser can then read the server's own setting. So this logs in once
//! more with a driver that asks for nothing.

use std::io;

use sqlx::postgres::PgConnectOptions;
use tokio_postgres::{Config, NoTls};

use super::socket;
use crate::Address;

/// `None` if the server refuses this login.
pub(super) async fn read(address: &Address, options: &PgConnectOptions) -> sqlx::Result<Option<String>> {
    let mut login = Config::new();
    login.user(options.get_username()).dbname(options.get_database().unwrap_or(options.get_username()));
    login.application_name(options.get_application_name().unwrap_or_default());
    // Some poolers route by these.
    if let Some(parameters) = options.get_options() {
        login.options(parameters);
    }
    if let Some(password) = socket::password(options) {
        login.password(password);
    }
    let stream = socket::connect(address, options).await?;
    let (client, connection) = match login.connect_raw(stream, NoTls).await {
        Ok(session) => session,
        Err(error) if error.as_db_error().is_some() || !is_io(&error) => {
            tracing::debug!(%error, "the login for the default time zone was refused");
            return Ok(None);
        }
        Err(error) => return Err(io::Error::other(error).into()),
    };
    let zone = connection.parameter("TimeZone").map(str::to_owned);
    // With its client gone, the connection says goodbye.
    drop(client);
    connection.await.ok();
    Ok(zone)
}

fn is_io(error: &tokio_postgres::Error) -> bool {
    error.is_closed() || std::error::Error::source(error).is_some_and(|source| source.is::<io::Error>())
}

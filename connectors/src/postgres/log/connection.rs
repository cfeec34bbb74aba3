//! Opening a replication connection.

use std::time::Duration;

use tokio::time::timeout;

use crate::Address;
use crate::postgres::connect::PgDriver;
use crate::postgres::login::log_in;
use crate::postgres::wire::Wire;
use crate::sql::{Failure, Usage, unreachable_server};

const LOG_IN_WITHIN: Duration = Duration::from_secs(10);

/// Keys must be printed as the other connections print them. Text is not converted, as that can fail for any value.
const SETTINGS: [(&str, &str); 8] = [
    ("replication", "database"),
    ("client_encoding", "SQL_ASCII"),
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO, MDY"),
    ("bytea_output", "hex"),
    ("standard_conforming_strings", "on"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
];

pub(super) async fn open(address: &Address, application: &str) -> Result<Wire, Failure> {
    let options = PgDriver::new(address, Usage::Source)?.options()?.application_name(application);
    let logged_in = timeout(LOG_IN_WITHIN, log_in(address, &options, &SETTINGS)).await;
    Ok(logged_in.map_err(|silence| unreachable_server(address, &silence))??.0)
}

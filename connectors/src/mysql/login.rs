//! Logging in, and what to say of an account that the driver cannot log in to.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use mysql_async::{Conn, DriverError, OptsBuilder};
use rowtide_pipeline::{Error, Result};

use crate::Address;
use crate::sql::History;

/// Begins the packet by which a server asks for another authentication plugin.
const PLUGIN_SWITCH: u8 = 0xfe;
const ACCESS_DENIED: u16 = 1045;
const RETRIES: usize = 2;

/// Fails for a way of logging in that cannot work. Other failures are the driver's, for the caller to classify.
pub(super) async fn log_in(
    address: &Address,
    options: OptsBuilder,
    history: History,
) -> Result<mysql_async::Result<Conn>> {
    let unusable = |why: &str| {
        Error::usage(
            format!("{address}: the account {why}"),
            "Use an account with one of caching_sha2_password, mysql_native_password, ed25519 and parsec",
        )
    };
    let Some(outcome) = try_until_accepted(options, history).await else {
        let cause = format!("{address}: the driver could not answer the account's authentication plugin");
        return Err(Error::usage(cause, "Check that the URL has the account's password"));
    };
    let Err(mysql_async::Error::Driver(error)) = &outcome else { return Ok(outcome) };
    Err(match error {
        DriverError::UnknownAuthPlugin { name } => {
            unusable(&format!("needs the authentication plugin {name:?}, which rowtide lacks"))
        }
        DriverError::CleartextPluginDisabled => unusable("wants its password in clear text (mysql_clear_password)"),
        DriverError::MysqlOldPasswordDisabled => unusable("has a password in the broken mysql_old_password form"),
        DriverError::UnexpectedPacket { payload } if payload.first() == Some(&PLUGIN_SWITCH) => Error::usage(
            format!("{address}: the account's first authentication plugin refused the password"),
            "Check the user and password in the URL. rowtide does not try an account's further plugins",
        ),
        _ => return Ok(outcome),
    })
}

/// ed25519 and parsec send a random challenge, and the driver cuts off its last byte if that is zero. So one login in
/// 256 fails with the right password: ed25519 is refused, and for parsec the driver panics. A refused password is tried
/// again only if it has worked before, as each refusal may count towards locking the account.
///
/// `None` if the driver panicked every time, which it does for parsec with no password.
async fn try_until_accepted(options: OptsBuilder, history: History) -> Option<mysql_async::Result<Conn>> {
    let attempt = || AssertUnwindSafe(Conn::new(options.clone())).catch_unwind().map(Result::ok);
    for _ in 0..RETRIES {
        match attempt().await {
            None => {}
            Some(Err(mysql_async::Error::Server(error)))
                if error.code == ACCESS_DENIED && history == History::HasConnected => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

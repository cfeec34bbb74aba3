//! What each PostgreSQL error means for rowtide. Whatever is not listed needs a person.

use rowtide_pipeline::{Class, Error};

use crate::Address;
use crate::sql::{Code, Failure, Fault, History, RAISE_TIME_LIMIT, is_tls_refusal, unreachable_server};

/// For an error of the socket or of TLS.
pub(super) fn classify(address: &Address, error: sqlx::Error) -> Failure {
    match &error {
        sqlx::Error::Io(io) if !is_tls_refusal(io) => unreachable_server(address, io),
        sqlx::Error::Protocol(why) => unreachable_server(address, why),
        _ => Error::usage(format!("{address}: {error}"), "Check the URL and its TLS parameters"),
    }
    .into()
}

/// `routine` is the function of the server that has raised the error.
pub(super) fn classify_state(address: &Address, state: &str, words: String, routine: Option<&str>) -> Failure {
    let code = Code::SqlState(state.to_string());
    let about =
        |class, next_step: &str| Error::new(class, format!("{address}: {words} ({code})")).next(next_step).into();
    let failure = match state {
        "23505" | "23P01" => Failure::of_row(Fault::Duplicate, words),
        "23503" | "23001" => Failure::of_row(Fault::Reference, words),
        // Bad data, a broken constraint, a value past a limit of the server, JSON too deep for its stack, a
        // trigger's RAISE or ASSERT.
        code if code.starts_with("22") || code.starts_with("23") => Failure::of_row(Fault::Value, words),
        "54000" | "54001" | "P0001" | "P0004" => Failure::of_row(Fault::Value, words),
        "28P01" | "28000" => {
            about(Class::Usage, "Check the user and password in the URL, and the server's pg_hba.conf")
        }
        "3D000" => about(Class::Usage, "Check the database's name in the URL"),
        "42P01" | "42P07" | "42701" | "42710" | "42P10" | "42703" | "42883" | "42804" => {
            about(Class::Changed, "Check that the table and its columns still exist")
        }
        "42501" => about(
            Class::NeedsPerson,
            "Grant what `rowtide schema` prints; a table with row-level security needs a role with BYPASSRLS",
        ),
        "57014" => about(Class::Transient, RAISE_TIME_LIMIT),
        // A standby refuses the setting that begins each transaction. The routine's name is never translated.
        "0A000" if routine == Some("call_bool_check_hook") => {
            about(Class::Transient, "Wait for the failover to end, or give the primary's URL")
        }
        // Lost connections, conflicts and deadlocks, no memory, too many clients, lock timeouts, restarts.
        code if code.starts_with("08") || code.starts_with("40") => about(Class::Transient, "Run it again"),
        "53200" | "53300" | "55P03" | "57P01" | "57P02" | "57P03" | "57P05" | "25P03" | "25P04" => {
            about(Class::Transient, "Run it again once the server is ready")
        }
        // A full disk, which the server may also meet as a failed write.
        "53000" | "53100" | "58030" => about(Class::Transient, "Make room on the server's disk"),
        "25006" => about(Class::Transient, "Wait for the failover to end, or give the primary's URL"),
        _ => about(Class::NeedsPerson, "See the server's log"),
    };
    Failure { code: Some(code), ..failure }
}

/// What keeps a connection from opening concerns no one table.
pub(super) fn while_connecting(failure: Failure, history: History) -> Error {
    // A pooler reports a wrong password and a server that is away alike, as a protocol violation. A database
    // that was there before is probably being restored.
    let may_pass = history == History::HasConnected && failure.has_state(&["08P01", "3D000"]);
    if may_pass || failure.has_state(&["55000"]) {
        failure.error.classed(Class::Transient).next("Check that the database exists and allows connections")
    } else if failure.error.is_about_one_table() || failure.has_state(&["08P01"]) {
        failure.error.classed(Class::Usage).next("Check the URL's user, password and database")
    } else {
        failure.error
    }
}

//! What ClickHouse's errors, and those on the way to it, mean for a pipeline.

use std::error::Error as _;
use std::io;

use rowtide_pipeline::{Class, Error};

use crate::Address;
use crate::sql::{Code, Failure, RAISE_TIME_LIMIT, is_tls_refusal, unreachable_server};

pub(super) const UNKNOWN_IDENTIFIER: u16 = 47;
pub(super) const UNKNOWN_TABLE: u16 = 60;
pub(super) const TIMEOUT_EXCEEDED: u16 = 159;
pub(super) const TOO_MANY_PARTS: u16 = 252;
pub(super) const ACCESS_DENIED: u16 = 497;

/// A message can repeat its whole statement.
const LONGEST_MESSAGE: usize = 500;

/// The exception that `body` ends in, if there is one. It may follow rows that were already sent.
pub(super) fn exception(address: &Address, body: &[u8]) -> Option<Failure> {
    let (code, message) = memchr::memmem::find_iter(body, "Code: ").find_map(|start| {
        let text = String::from_utf8_lossy(&body[start..body.len().min(start + LONGEST_MESSAGE)]);
        let (code, rest) = text["Code: ".len()..].split_once(['.', ','])?;
        let (_, message) = rest.split_once("Exception: ")?;
        let ends = ["(version ", ", e.what()", "\r\n", "\n\n"];
        let message = ends.iter().fold(message, |message, end| message.split(end).next().unwrap_or_default());
        Some((code.parse().ok()?, message.trim().trim_end_matches('.').replace('\n', " ")))
    })?;
    let cause = format!("{address} answered: {message} (error {code})");
    let error = match code {
        // It has the code of too many parts, but waiting cannot help.
        TOO_MANY_PARTS if message.starts_with("Too many partitions") => {
            Error::needs_person(cause, "Choose a `partition_by` with fewer partitions, and drop the target table")
        }
        TOO_MANY_PARTS => Error::new(Class::Transient, cause)
            .next("If it keeps happening, raise `flush_interval`, or choose a `partition_by` with fewer partitions"),
        TIMEOUT_EXCEEDED => Error::new(Class::Transient, cause).next(RAISE_TIME_LIMIT),
        // It is short of memory, disk or threads, is stopping, or has lost its keeper or a replica.
        3
        | 32
        | 202
        | 203
        | 209
        | 210
        | 225
        | 236
        | 241..=244
        | 285
        | 286
        | 289
        | 319
        | 341
        | 394
        | 439
        | 473
        | 517
        | 692
        | 745
        | 999 => Error::new(Class::Transient, cause),
        // The table or a column is gone, or the rows' header no longer matches it.
        8 | 10 | 16 | UNKNOWN_IDENTIFIER | UNKNOWN_TABLE | 117 | 218 => Error::new(Class::Changed, cause),
        // A constraint, or the lengths of a nested column's arrays.
        190 | 469 => Error::new(Class::Row, message),
        192..=195 | 516 => Error::usage(cause, "Check the user and the password in the URL"),
        81 => Error::usage(cause, "Create the database, or correct its name in the URL"),
        ACCESS_DENIED => Error::needs_person(cause, "Have an administrator grant that"),
        164 | 452 => Error::usage(cause, "rowtide's user must be allowed to write, and to change its own settings"),
        _ => Error::new(Class::NeedsPerson, cause),
    };
    Some(Failure { error, fault: None, code: Some(Code::Number(code)) })
}

/// An answer that is neither what was asked for nor an exception.
pub(super) fn strange_answer(address: &Address, status: reqwest::StatusCode, body: &[u8]) -> Error {
    let start = String::from_utf8_lossy(&body[..body.len().min(200)]);
    let cause = format!("{address} answered {status}, and not as ClickHouse does: {:?}", start.trim());
    if status.is_server_error() || matches!(status.as_u16(), 408 | 429) {
        return Error::new(Class::Transient, cause);
    }
    Error::usage(cause, "Give the server's HTTP port, which is 8123, or 8443 with clickhouses://")
}

pub(super) fn on_the_way(address: &Address, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = || {
        // An I/O error's `source` skips the error that it wraps.
        std::iter::successors(error.source(), |cause| match cause.downcast_ref::<io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as _),
            None => (*cause).source(),
        })
    };
    let why = causes().last().map_or_else(|| error.to_string(), ToString::to_string);
    if error.is_connect() && causes().any(|cause| cause.downcast_ref().is_some_and(is_tls_refusal)) {
        return Error::usage(
            format!("TLS with {address} failed: {why}"),
            "Check that this is its HTTPS port, and name the certificate's authority with ?sslrootcert=FILE",
        );
    }
    unreachable_server(address, &why)
}

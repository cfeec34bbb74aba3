//! What each SQLite error means for rowtide. Whatever is not listed needs a person.

use rowtide_pipeline::{Class, Error};
use rusqlite::{ErrorCode, ffi};

use crate::Address;
use crate::sql::{Code, Failure, Fault, RAISE_TIME_LIMIT};

/// These all have the one code `SQLITE_ERROR`, so they are told apart by their messages, which are never translated.
const SCHEMA_HAS_CHANGED: [&str; 6] = [
    "no such table",
    "no such column",
    "has no column named",
    "already exists",
    "duplicate column name",
    "ON CONFLICT clause does not match",
];
/// The same for what a constraint or a generated column can raise about one row.
const BAD_VALUE: [&str; 2] = ["malformed JSON", "integer overflow"];

pub(super) fn classify(address: &Address, error: &rusqlite::Error) -> Failure {
    // The error's own text may repeat the whole statement.
    let (code, message) = match error {
        rusqlite::Error::SqliteFailure(code, message) => (*code, message.clone().unwrap_or_else(|| code.to_string())),
        rusqlite::Error::SqlInputError { error, msg, .. } => (*error, msg.clone()),
        other => return Error::bug(format!("{address}: {other}")).into(),
    };
    let cause = format!("the {} file {:?}: {message}", address.role, address.file());
    let about = |class, next_step: &str| Error::new(class, &cause).next(next_step).into();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let failure = match (code.code, code.extended_code) {
        (_, ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_ROWID) => {
            Failure::of_row(Fault::Duplicate, message)
        }
        (ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig, _) => {
            Failure::of_row(Fault::Value, message)
        }
        (_, ffi::SQLITE_ERROR) if says(&SCHEMA_HAS_CHANGED) => {
            about(Class::Changed, "Check that the table and its columns still exist")
        }
        (_, ffi::SQLITE_ERROR) if says(&BAD_VALUE) => Failure::of_row(Fault::Value, message),
        (ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed, _) => {
            about(Class::Transient, "End the other process's transaction on that file")
        }
        (ErrorCode::SchemaChanged, _) => about(Class::Transient, "Run it again"),
        (ErrorCode::OperationInterrupted, _) => about(Class::Transient, RAISE_TIME_LIMIT),
        (ErrorCode::DiskFull, _) => about(Class::Transient, "Make room on the disk"),
        (ErrorCode::CannotOpen | ErrorCode::NotADatabase | ErrorCode::ReadOnly | ErrorCode::PermissionDenied, _) => {
            about(Class::Usage, &format!("Check --{}, and that its folder exists and is writable", address.role))
        }
        (ErrorCode::DatabaseCorrupt | ErrorCode::SystemIoFailure, _) => {
            about(Class::Refused, "Check the disk; if the file is damaged, remove it and run again with --adopt")
        }
        _ => about(Class::NeedsPerson, "Check the table's definition and its triggers"),
    };
    Failure { code: u16::try_from(code.extended_code).ok().map(Code::Number), ..failure }
}

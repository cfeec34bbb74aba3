//! SQL functions that rowtide's own connections have. Nothing that is stored in the file refers to them.

use std::sync::Arc;

use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::ValueRef;
use sha2::{Digest, Sha256};

use super::SQLITE;
use super::file::DatabaseFile;

/// See [`DatabaseFile::run`].
pub(super) const RUN: &str = "rowtide_run()";
/// The same once the file has been disturbed, and empty until then.
pub(super) const DISTURBED_RUN: &str = "rowtide_disturbed_run()";
/// The most arguments that SQLite lets a function take.
pub(super) const MOST_ARGUMENTS: usize = 1_000;

pub(super) fn add_to(connection: Connection, file: &Arc<DatabaseFile>) -> rusqlite::Result<Connection> {
    let volatile = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
    let pure = volatile | FunctionFlags::SQLITE_DETERMINISTIC;
    let own = file.clone();
    connection.create_scalar_function("rowtide_run", 0, volatile, move |_| Ok(own.run()))?;
    let own = file.clone();
    connection.create_scalar_function("rowtide_disturbed_run", 0, volatile, move |_| {
        Ok(if own.disturbances() == 0 { String::new() } else { own.run() })
    })?;
    connection.create_scalar_function("rowtide_real", 1, pure, |call| {
        call.get::<String>(0)?.parse::<f64>().map_err(|why| rusqlite::Error::UserFunctionError(why.into()))
    })?;
    connection.create_scalar_function("rowtide_literal", 1, pure, |call| Ok(literal(call.get_raw(0))))?;
    connection.create_scalar_function("rowtide_sha256", 1, pure, |call| {
        Ok((call.get_raw(0) != ValueRef::Null).then(|| hex::encode(sha256(call))))
    })?;
    connection.create_scalar_function("rowtide_hash", -1, pure, |call| {
        Ok(sha256(call)[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte)) >> 4)
    })?;
    connection.create_aggregate_function("bit_xor", 1, pure, BitXor)?;
    Ok(connection)
}

/// SQL for exactly this double. SQLite's own way from digits to a double can end at a neighbour.
pub(super) fn float_literal(number: f64) -> String {
    format!("rowtide_real('{number:e}')")
}

pub(super) fn float_text(number: f64) -> String {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ => number.to_string(),
    }
}

/// Unlike `quote()`, it keeps what follows a NUL.
fn literal(value: ValueRef<'_>) -> String {
    match value {
        ValueRef::Null => "NULL".into(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => float_literal(number),
        ValueRef::Text(text) => super::syntax::text_literal(text),
        ValueRef::Blob(bytes) => SQLITE.bytes(bytes),
    }
}

/// Of all the arguments' texts, joined. NULL counts as empty.
fn sha256(call: &Context<'_>) -> [u8; 32] {
    let mut hash = Sha256::new();
    for position in 0..call.len() {
        match call.get_raw(position) {
            ValueRef::Null => {}
            ValueRef::Integer(number) => hash.update(itoa::Buffer::new().format(number)),
            ValueRef::Real(number) => hash.update(float_text(number)),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => hash.update(bytes),
        }
    }
    hash.finalize().into()
}

struct BitXor;

impl Aggregate<i64, Option<i64>> for BitXor {
    fn init(&self, _: &mut Context<'_>) -> rusqlite::Result<i64> {
        Ok(0)
    }

    fn step(&self, call: &mut Context<'_>, bits: &mut i64) -> rusqlite::Result<()> {
        *bits ^= call.get_raw(0).as_i64().unwrap_or_default();
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, bits: Option<i64>) -> rusqlite::Result<Option<i64>> {
        Ok(bits)
    }
}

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
/// As [`RUN`], but empty until the file is first disturbed. So it is equal in all processes that saw no disturbance.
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
    connection.create_scalar_function("rowtide_time_rank", 1, pure, |call| {
        Ok(call.get_raw(0).as_str().ok().and_then(time_rank))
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

/// A text that sorts as the date or timestamp does. `None` for any spelling but rowtide's: one with a `T` sorts too late,
/// and one with a zone means another time.
fn time_rank(text: &str) -> Option<String> {
    /// Makes every year positive, and all of one width.
    const YEAR_ZERO: i64 = 5_000_000_000;
    match text {
        "-infinity" => return Some("0".into()),
        "infinity" => return Some("9".into()),
        _ => {}
    }
    let (moment, sign) = text.strip_suffix(" BC").map_or((text, 1), |moment| (moment, -1));
    let (year, rest) = moment.split_once('-').filter(|(year, _)| year.len() >= 4)?;
    let year = i64::from(year.parse::<i32>().ok()?) * sign;
    let (whole, fraction) = rest.split_once('.').unwrap_or((rest, ""));
    let whole = if whole.contains(' ') { whole.to_owned() } else { format!("{whole} 00:00:00") };
    let is_in_form = whole.replace(|c: char| c.is_ascii_digit(), "0") == "00-00 00:00:00"
        && fraction.bytes().all(|byte| byte.is_ascii_digit());
    is_in_form.then(|| format!("{}{whole}{}", YEAR_ZERO + year, fraction.trim_end_matches('0')))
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

#[cfg(test)]
mod tests {
    use super::time_rank;

    #[test]
    fn times_rank_in_their_order_and_other_spellings_not_at_all() {
        let times = [
            "-infinity",
            "0044-03-15 BC",
            "0001-01-01 00:00:00 BC",
            "2024-01-01",
            "2024-01-01 00:00:00.09",
            "2024-01-01 00:00:00.1",
            "12000-01-01",
            "infinity",
        ];
        let ranks = times.map(|time| time_rank(time).unwrap());
        assert!(ranks.is_sorted_by(|earlier, later| earlier < later), "{ranks:?}");
        assert_eq!(time_rank("2024-01-01 00:00:00.000"), time_rank("2024-01-01"));
        for other in ["2024-01-01T10:00:00", "2024-01-01 10:00:00+02", "2024-01-01 10:00:00.5Z", "31-12-2024", ""] {
            assert_eq!(time_rank(other), None, "{other}");
        }
    }
}

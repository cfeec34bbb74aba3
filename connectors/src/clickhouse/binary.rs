//! RowBinary, the format in which rows go to ClickHouse and come back. The server stores these bytes as they are.

use ethnum::I256;
use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use rowtide_schemas::Digits;

use super::types::{Base, Type};
use crate::values::{uuid_bytes, uuid_text};

/// Each value of a `Nullable` type begins with one of these.
pub(super) const NULL: u8 = 1;
pub(super) const NOT_NULL: u8 = 0;

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
const SECOND: u32 = 1_000_000_000;
const DAY: i64 = 24 * 60 * 60;

pub(super) fn push_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

pub(super) fn push_string(out: &mut Vec<u8>, bytes: &[u8]) {
    push_length(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// Appends the value that `cell` spells. Appends nothing, and gives `None`, unless the type has exactly that value.
pub(super) fn push_value(out: &mut Vec<u8>, base: &Base, cell: &[u8]) -> Option<()> {
    let text = || str::from_utf8(cell).ok();
    let width = base.width().unwrap_or_default();
    match base {
        Base::String => push_string(out, cell),
        Base::FixedString(_) => out.extend(Some(cell).filter(|cell| cell.len() == width)?),
        Base::Bool => out.push([b"0", b"1"].iter().position(|word| *word == cell)? as u8),
        Base::Int { unsigned, .. } => push_integer(out, whole_number(cell)?, width, *unsigned)?,
        Base::Float32 => out.extend(text()?.parse::<f32>().ok()?.to_le_bytes()),
        Base::Float64 => out.extend(text()?.parse::<f64>().ok()?.to_le_bytes()),
        Base::Decimal(digits) => out.extend(&scaled(cell, *digits)?.to_le_bytes()[..width]),
        Base::Uuid => out.extend(uuid_bytes(text()?)?.chunks(8).flat_map(|half| half.iter().rev())),
        Base::Date | Base::Date32 => {
            let days = since_epoch(Some(cell).filter(|date| !date.contains(&b' '))?)?.0 / DAY;
            push_integer(out, days.into(), width, *base == Base::Date)?;
        }
        Base::DateTime | Base::DateTime64 { .. } => {
            let ((seconds, nanoseconds), tick) = (since_epoch(cell)?, nanoseconds_in_tick(base));
            let ticks = Some(nanoseconds / tick).filter(|ticks| ticks * tick == nanoseconds)?;
            let ticks = i128::from(seconds) * i128::from(SECOND / tick) + i128::from(ticks);
            push_integer(out, ticks, width, *base == Base::DateTime)?;
        }
        Base::Enum { labels, .. } => {
            let (_, number) = labels.iter().find(|(label, _)| label.as_bytes() == cell)?;
            push_integer(out, (*number).into(), width, false)?;
        }
        Base::Array(_) => return None,
    }
    Some(())
}

/// Appends what a tombstone holds outside its key.
pub(super) fn push_blank(out: &mut Vec<u8>, of: &Type) {
    match &of.base {
        _ if of.nullable => out.push(NULL),
        Base::Enum { bytes, labels } => {
            out.extend(labels.iter().flat_map(|(_, first)| first.to_le_bytes()).take(*bytes))
        }
        base => out.resize(out.len() + base.width().unwrap_or(1), 0),
    }
}

fn push_integer(out: &mut Vec<u8>, number: i128, width: usize, unsigned: bool) -> Option<()> {
    let above = number >> (8 * width - usize::from(!unsigned));
    (above == 0 || above == -1 && !unsigned).then(|| {
        // Writing all eight bytes is quicker than a copy whose length varies.
        out.extend_from_slice(&(number as u64).to_le_bytes());
        out.truncate(out.len() - 8 + width);
    })
}

/// The number that up to 19 digits spell.
fn natural(digits: &[u8]) -> Option<u64> {
    let push = |number: u64, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0'));
    digits.iter().try_fold(0, push)
}

fn whole_number(cell: &[u8]) -> Option<i128> {
    let short = Some(cell).filter(|cell| (1..=19).contains(&cell.len())).and_then(natural);
    short.map(i128::from).or_else(|| str::from_utf8(cell).ok()?.parse().ok())
}

/// A plain decimal, times ten to the power of the type's scale.
fn scaled(cell: &[u8], digits: Digits) -> Option<I256> {
    let mut parts = cell.strip_prefix(b"-").unwrap_or(cell).splitn(2, |byte| *byte == b'.');
    let (whole, fraction) = (parts.next().filter(|whole| !whole.is_empty())?, parts.next().unwrap_or_default());
    let (zeros, whole) = whole.split_at(whole.len().saturating_sub(digits.whole as usize));
    let (fraction, last_zeros) = fraction.split_at(fraction.len().min(digits.fraction as usize));
    if zeros.iter().chain(last_zeros).any(|digit| *digit != b'0') {
        return None;
    }
    let mut number = I256::ZERO;
    let padding = &[b'0'; 76][..digits.fraction as usize - fraction.len()];
    for piece in [whole, fraction, padding].into_iter().flat_map(|part| part.chunks(19)) {
        number = number * i128::from(10u64.pow(piece.len() as u32)) + i128::from(natural(piece)?);
    }
    Some(if cell.starts_with(b"-") { -number } else { number })
}

/// The seconds and nanoseconds of `2024-02-29`, or of that with a time of day. A general parser would also take leap
/// seconds and offsets.
fn since_epoch(cell: &[u8]) -> Option<(i64, u32)> {
    let mut full = *b"0000-00-00 00:00:00.000000000";
    full.get_mut(..cell.len())?.copy_from_slice(cell);
    if !matches!(cell.len(), 10 | 19 | 21..) || [4, 7, 10, 13, 16, 19].map(|at| full[at]) != *b"-- ::." {
        return None;
    }
    let pair = |start: usize| Some(natural(&full[start..start + 2])? as i8);
    let moment = DateTime::new(natural(&full[..4])? as i16, pair(5)?, pair(8)?, pair(11)?, pair(14)?, pair(17)?, 0);
    Some((moment.ok()?.duration_since(EPOCH).as_secs(), natural(&full[20..])? as u32))
}

fn nanoseconds_in_tick(base: &Base) -> u32 {
    match base {
        Base::DateTime64 { precision } => 10u32.pow(9 - u32::from(*precision)),
        _ => SECOND,
    }
}

pub(super) fn take_length(input: &mut &[u8]) -> Option<usize> {
    let mut length = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = *input.split_off_first()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(length);
        }
    }
    None
}

pub(super) fn take_string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_length(input)?;
    input.split_off(..length)
}

/// Takes the bytes of one value off `input`.
pub(super) fn take_value<'a>(input: &mut &'a [u8], of: &Type) -> Option<&'a [u8]> {
    let start = *input;
    if !of.nullable || *input.split_off_first()? == NOT_NULL {
        match (&of.base, of.base.width()) {
            (Base::Array(element), _) => {
                (0..take_length(input)?).try_for_each(|_| take_value(input, element).map(drop))?
            }
            (_, Some(width)) => drop(input.split_off(..width)?),
            (_, None) => drop(take_string(input)?),
        }
    }
    Some(&start[..start.len() - input.len()])
}

/// The cell for what [`take_value`] gave. `None` for NULL, for an array, and for a time that no calendar has.
pub(super) fn cell_of(of: &Type, mut value: &[u8]) -> Option<Vec<u8>> {
    if of.nullable && *value.split_off_first()? != NOT_NULL {
        return None;
    }
    let after = |seconds: i128, nanoseconds: i128| {
        EPOCH.checked_add(SignedDuration::new(seconds.try_into().ok()?, nanoseconds as i32)).ok()
    };
    let text = match &of.base {
        Base::String => return take_string(&mut value).map(<[u8]>::to_vec),
        Base::FixedString(_) => return Some(value.to_vec()),
        Base::Bool => integer(value, true).to_string(),
        Base::Int { unsigned, .. } => integer(value, *unsigned).to_string(),
        Base::Float32 => format!("{:e}", f32::from_le_bytes(value.try_into().ok()?)),
        Base::Float64 => format!("{:e}", f64::from_le_bytes(value.try_into().ok()?)),
        Base::Decimal(Digits { fraction, .. }) => {
            let (number, scale) = (I256::from_le_bytes(extended(value, false)), *fraction as usize);
            let digits = format!("{:0>width$}", number.unsigned_abs().to_string(), width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            [if number < 0 { "-" } else { "" }, whole, if scale > 0 { "." } else { "" }, fraction].concat()
        }
        Base::Uuid => uuid_text(&value.chunks(8).flat_map(|half| half.iter().rev()).copied().collect::<Vec<_>>())?,
        Base::Date | Base::Date32 => {
            after(integer(value, of.base == Base::Date) * i128::from(DAY), 0)?.date().to_string()
        }
        base @ (Base::DateTime | Base::DateTime64 { .. }) => {
            let nanoseconds = integer(value, *base == Base::DateTime) * i128::from(nanoseconds_in_tick(base));
            after(nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000)?.to_string().replace('T', " ")
        }
        Base::Enum { labels, .. } => {
            labels.iter().find(|(_, number)| i128::from(*number) == integer(value, false))?.0.clone()
        }
        Base::Array(_) => return None,
    };
    Some(text.into_bytes())
}

pub(super) fn integer(bytes: &[u8], unsigned: bool) -> i128 {
    i128::from_le_bytes(extended(bytes, unsigned))
}

/// A little-endian number in `N` bytes.
fn extended<const N: usize>(bytes: &[u8], unsigned: bool) -> [u8; N] {
    let is_negative = !unsigned && bytes.last().is_some_and(|last| *last >= 0x80);
    let mut wide = [if is_negative { 0xff } else { 0 }; N];
    wide[..bytes.len()].copy_from_slice(bytes);
    wide
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stored(name: &str, text: &str) -> Option<String> {
        let (of, mut bytes) = (Type::parse(name).unwrap(), Vec::new());
        push_value(&mut bytes, &of.base, text.as_bytes())?;
        assert_eq!(take_value(&mut &bytes[..], &of), Some(&bytes[..]));
        Some(String::from_utf8(cell_of(&of, &bytes).unwrap()).unwrap())
    }

    #[test]
    fn a_value_that_the_type_lacks_is_not_written() {
        for (name, text) in [
            ("UInt8", "300"),
            ("UInt64", "-1"),
            ("Int8", "128"),
            ("Decimal(10, 2)", "1.239"),
            ("Decimal(3, 2)", "10"),
            ("Decimal(10, 2)", "NaN"),
            ("Date", "2200-01-01"),
            ("Date32", "2023-02-29"),
            ("Date32", "2024-02-29 10:00:00"),
            ("DateTime", "1969-12-31 23:59:59"),
            ("DateTime64(3)", "2024-02-29 10:00:00.0001"),
            ("DateTime64(6)", "2016-12-31 23:59:60"),
            ("DateTime64(9)", "2263-01-01 00:00:00"),
            ("Enum8('a' = 1)", "b"),
            ("FixedString(2)", "a"),
        ] {
            assert_eq!(stored(name, text), None, "{text} in {name}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_written_is_read_back(
            decimal in r"-?[1-9][0-9]{0,45}\.[0-9]{30}",
            moment in r"[0-9]{3}[1-9]-0[1-9]-1[0-9] 1[0-9]:[0-5][0-9]:[0-5][0-9](\.[0-9]{0,5}[1-9])?",
            integer: i64,
        ) {
            let integer = integer.to_string();
            let date = &moment[..10];
            for (name, text) in [("Decimal(76, 30)", &*decimal), ("DateTime64(6)", &moment), ("Date32", date), ("Int64", &integer)] {
                prop_assert_eq!(stored(name, text), Some(text.to_owned()));
            }
        }
    }
}

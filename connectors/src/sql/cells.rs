//! From what a server prints to the form that each `Kind` prescribes.

use std::borrow::Cow;

use rowtide_schemas::Kind;

use super::Dialect;

/// What to select so that the server prints `value` without loss.
pub(crate) fn read_expression(dialect: Dialect, kind: &Kind, value: &str) -> String {
    match (kind, dialect.is_mysql()) {
        // Money prints with a currency sign.
        (Kind::Decimal(_), false) => format!("{value}::numeric"),
        // FLOAT prints six digits, and FLOAT(M,D) and ZEROFILL print as declared.
        (Kind::Float32 | Kind::Float64, true) => format!("CAST({value} AS DOUBLE)"),
        (Kind::Bits { length }, true) => format!("LPAD(BIN({value} + 0), {length}, '0')"),
        _ => value.to_owned(),
    }
}

pub(crate) fn decode<'a>(dialect: Dialect, kind: &Kind, printed: &'a [u8]) -> Cow<'a, [u8]> {
    if dialect.is_mysql() {
        return match kind {
            Kind::Time { .. } | Kind::Duration { .. } | Kind::Timestamp { .. } => kind.key_form(printed),
            Kind::Float32 => kind.key_form(printed),
            Kind::Int { .. } | Kind::Decimal(_) => Cow::Borrowed(without_zero_fill(printed)),
            _ => Cow::Borrowed(printed),
        };
    }
    match kind {
        Kind::Bool => Cow::Borrowed(if printed == b"t" { b"1" } else { b"0" }),
        Kind::Bytes => printed
            .strip_prefix(b"\\x")
            .and_then(|digits| hex::decode(digits).ok())
            .map_or(Cow::Borrowed(printed), Cow::Owned),
        Kind::Timestamp { zoned: true, .. } => match printed.strip_suffix(b"+00 BC") {
            Some(before) => Cow::Owned([before, b" BC"].concat()),
            None => Cow::Borrowed(printed.strip_suffix(b"+00").unwrap_or(printed)),
        },
        _ => Cow::Borrowed(printed),
    }
}

fn without_zero_fill(mut number: &[u8]) -> &[u8] {
    while let [b'0', b'0'..=b'9', ..] = number {
        number = &number[1..];
    }
    number
}

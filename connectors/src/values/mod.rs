//! Whether a target column can hold a value exactly, decided before the server can round it.
//!
//! Where that cannot be known here, the value is *doubtful*: it is written, read back in the same
//! transaction, and taken out again unless it is unchanged.

mod array;
mod capacity;
mod conversion;
mod converter;
mod intervals;
mod json;
mod json_numbers;
mod limits;
mod numbers;
mod plain;
mod text;
mod times;

use std::borrow::Cow;

use rowtide_schemas::{Kind, Number};

pub(crate) use array::{Token, tokens};
pub(crate) use capacity::{ColumnCapacity, Room, TextLimits};
pub(crate) use conversion::Conversion;
pub(crate) use converter::ColumnConverter;
pub(crate) use limits::{Calendar, Limits, ValueRules};
pub(crate) use text::{uuid_bytes, uuid_text};

/// A value in the form of the target column's cells.
#[derive(Debug, PartialEq)]
pub(crate) struct Fitted<'a> {
    pub value: Cow<'a, [u8]>,
    pub doubtful: bool,
}

/// Why a value does not fit, and the nearest one that does.
#[derive(Debug, PartialEq)]
pub(crate) struct Unfit {
    pub why: String,
    pub nearest: Option<Vec<u8>>,
}

type Fit<'a> = Result<Fitted<'a>, Unfit>;

fn exact(value: &(impl AsRef<[u8]> + ?Sized)) -> Fit<'_> {
    Ok(Fitted { value: Cow::Borrowed(value.as_ref()), doubtful: false })
}

fn respelt<'a>(value: impl Into<Vec<u8>>) -> Fit<'a> {
    Ok(Fitted { value: Cow::Owned(value.into()), doubtful: false })
}

impl Fitted<'_> {
    fn doubted(self, doubtful: bool) -> Self {
        Self { doubtful: self.doubtful || doubtful, ..self }
    }
}

impl Unfit {
    pub fn because(why: impl Into<String>) -> Self {
        Self { why: why.into(), nearest: None }
    }

    pub fn near(self, nearest: impl Into<Vec<u8>>) -> Self {
        Self { nearest: Some(nearest.into()), ..self }
    }
}

/// The start of a value, for a message.
pub(crate) fn shown(text: &str) -> String {
    match text.char_indices().nth(48) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Whether a column of `kind` can have `cell`, so that looking for it cannot fail the statement.
pub(crate) fn is_value_of(kind: &Kind, limits: &Limits, cell: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(cell) else {
        return *kind == Kind::Bytes || limits.surrogates_in_text && matches!(kind, Kind::Text { .. });
    };
    let special = limits.has_special_number(text);
    match kind {
        Kind::Bytes => true,
        Kind::Bool => matches!(text, "0" | "1"),
        Kind::Int { bits, unsigned } => {
            text.parse::<i128>().is_ok_and(|number| numbers::range_of(*bits, *unsigned).contains(&number))
        }
        Kind::Decimal(_) | Kind::Float32 | Kind::Float64 => special || Number::parse(text).is_some(),
        Kind::Uuid => text::uuid_bytes(text).is_some(),
        Kind::Date | Kind::Timestamp { .. } => times::is_date(limits, text),
        _ => limits.nul_in_text || !text.contains('\0'),
    }
}

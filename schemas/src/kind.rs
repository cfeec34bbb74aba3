//! What a column holds, in terms that no one server owns.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// A decimal's declared digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digits {
    pub whole: u32,
    pub fraction: u32,
}

/// A column's type, which fixes the form of its cells. Every form but `Bytes` is UTF-8 text
/// that loses nothing, so whether a value fits is decided once, by the sink.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// `1` or `0`.
    Bool,
    Int {
        bits: u8,
        unsigned: bool,
    },
    /// Plain notation, `NaN`, `Infinity` or `-Infinity`.
    Decimal(Option<Digits>),
    /// The shortest text that reads back as the same bits, or the words of `Decimal`.
    Float32,
    Float64,
    /// `padded` text is filled with spaces to `length` characters.
    Text {
        length: Option<u32>,
        padded: bool,
    },
    Bytes,
    /// Lower case, with hyphens.
    Uuid,
    /// `2024-02-29`; also with a longer year, with ` BC`, `infinity`, `-infinity`, or a zero month or day.
    Date,
    /// `23:59:59.25`, with no trailing zeros in the fraction.
    Time {
        precision: u8,
    },
    /// A time that may be negative or longer than a day: `-100:00:00.5`.
    Duration {
        precision: u8,
    },
    /// One `0` or `1` for each bit.
    Bits {
        length: u32,
    },
    /// A date, a space and a time. `zoned` ones are in UTC, which is not written.
    Timestamp {
        precision: u8,
        zoned: bool,
    },
    /// `verbatim` documents are kept as typed, so an object may repeat a name.
    Json {
        verbatim: bool,
    },
    /// PostgreSQL's array syntax, holding PostgreSQL's text for each element.
    Array {
        element: Box<Kind>,
        delimiter: char,
    },
    /// The source's own text form.
    Other,
}

impl Kind {
    /// The one spelling that a value has as part of a [`Key`](crate::Key).
    pub fn key_form<'a>(&self, cell: &'a [u8]) -> Cow<'a, [u8]> {
        let text = || std::str::from_utf8(cell).ok();
        let respelt = match self {
            Self::Decimal(_) | Self::Time { .. } | Self::Duration { .. } | Self::Timestamp { .. } => {
                return Cow::Borrowed(without_trailing_zeros(cell));
            }
            Self::Float32 => text().and_then(|text| text.parse::<f32>().ok()).map(|float| format!("{float:e}")),
            Self::Float64 => text().and_then(|text| text.parse::<f64>().ok()).map(|float| format!("{float:e}")),
            _ => None,
        };
        respelt.map_or(Cow::Borrowed(cell), |text| Cow::Owned(text.into_bytes()))
    }

    /// Whether every server puts values of this kind in one order. Text follows a collation.
    pub fn has_one_order(&self) -> bool {
        !matches!(self, Self::Text { .. } | Self::Json { .. } | Self::Array { .. } | Self::Other)
    }

    /// Whether this kind holds every value of `old`, with the same meaning.
    pub fn widens(&self, old: &Self) -> bool {
        match (self, old) {
            (Self::Int { bits, unsigned }, Self::Int { bits: old_bits, unsigned: was_unsigned }) => {
                if unsigned == was_unsigned { bits >= old_bits } else { *was_unsigned && bits > old_bits }
            }
            (Self::Decimal(None), Self::Decimal(_) | Self::Int { .. })
            | (Self::Float64, Self::Float32)
            | (Self::Text { length: None, .. }, Self::Text { .. } | Self::Other)
            | (Self::Json { .. }, Self::Json { .. }) => true,
            (Self::Decimal(Some(new)), Self::Decimal(Some(old))) => {
                new.whole >= old.whole && new.fraction >= old.fraction
            }
            (Self::Decimal(Some(new)), Self::Int { bits, unsigned }) => {
                new.whole > (1u128 << (bits - u8::from(!unsigned))).ilog10()
            }
            (Self::Text { length: Some(new), .. }, Self::Text { length: Some(old), .. }) => new >= old,
            (Self::Time { precision }, Self::Time { precision: old })
            | (Self::Duration { precision }, Self::Duration { precision: old })
            | (Self::Timestamp { precision, .. }, Self::Timestamp { precision: old, .. }) => precision >= old,
            (Self::Array { element, .. }, Self::Array { element: old, .. }) => element.widens(old),
            _ => self == old,
        }
    }
}

/// Drops the zeros that end a fraction, and then a bare point.
fn without_trailing_zeros(text: &[u8]) -> &[u8] {
    if !text.contains(&b'.') {
        return text;
    }
    let zeros = text.iter().rev().take_while(|byte| **byte == b'0').count();
    let text = &text[..text.len() - zeros];
    text.strip_suffix(b".").unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_servers_spell_a_key_alike() {
        let timestamp = Kind::Timestamp { precision: 6, zoned: false };
        for (kind, postgres, mysql) in [
            (Kind::Decimal(None), "100", "100.000"),
            (Kind::Float64, "1e-05", "0.00001"),
            (Kind::Float32, "0.1", "0.10000000149011612"),
            (timestamp, "2020-01-01 00:00:00", "2020-01-01 00:00:00.000000"),
        ] {
            assert_eq!(kind.key_form(postgres.as_bytes()), kind.key_form(mysql.as_bytes()));
        }
        assert_eq!(*Kind::Decimal(None).key_form(b"100"), *b"100");
    }

    /// The others are in the stored topics of `tests/formats`.
    #[test]
    fn the_kinds_that_only_some_sources_have_keep_their_stored_names() {
        let kinds = [Kind::Duration { precision: 3 }, Kind::Bits { length: 9 }, Kind::Decimal(None)];
        let stored = r#"[{"duration":{"precision":3}},{"bits":{"length":9}},{"decimal":null}]"#;
        assert_eq!(serde_json::from_str::<[Kind; 3]>(stored).unwrap(), kinds);
    }

    #[test]
    fn widening_loses_no_value() {
        let int = |bits| Kind::Int { bits, unsigned: false };
        let decimal = |whole, fraction| Kind::Decimal(Some(Digits { whole, fraction }));
        assert!(int(64).widens(&int(32)) && !int(32).widens(&int(64)));
        assert!(decimal(10, 0).widens(&int(32)) && !decimal(9, 0).widens(&int(32)));
        assert!(decimal(8, 3).widens(&decimal(8, 2)) && !decimal(7, 3).widens(&decimal(8, 2)));
        assert!(!Kind::Text { length: None, padded: false }.widens(&int(32)));
    }
}

//! The ClickHouse types that rowtide can fill exactly.

use std::fmt;

use rowtide_schemas::{Digits, Kind};

use super::syntax::{items, unquoted};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Type {
    /// As the catalog spells it.
    name: String,
    pub base: Base,
    pub nullable: bool,
}

/// What decides a value's bytes. `LowCardinality` and time zones do not.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Base {
    Bool,
    Int { bits: u8, unsigned: bool },
    Float32,
    Float64,
    Decimal(Digits),
    String,
    FixedString(usize),
    Uuid,
    Date,
    Date32,
    DateTime,
    DateTime64 { precision: u8 },
    Enum { bytes: usize, labels: Vec<(String, i16)> },
    Array(Box<Type>),
}

impl Type {
    /// Reads the server's own spelling. `None` for a type that rowtide cannot fill.
    pub fn parse(name: &str) -> Option<Self> {
        let (word, arguments) = match name.split_once('(') {
            Some((word, rest)) => (word, items(rest.strip_suffix(')')?)),
            None => (name, Vec::new()),
        };
        let number = |position: usize| arguments.get(position)?.parse::<u32>().ok();
        let inner = || Self::parse(arguments.first()?);
        let label = |item: &&str| {
            let (label, number) = item.rsplit_once(" = ")?;
            Some((unquoted(label), number.parse().ok()?))
        };
        let base = match word {
            "Nullable" => return Some(Self { name: name.into(), nullable: true, ..inner()? }),
            // A dictionary of floats takes -0 for 0.
            "LowCardinality" => {
                let inner = inner().filter(|inner| !matches!(inner.base, Base::Float32 | Base::Float64))?;
                return Some(Self { name: name.into(), ..inner });
            }
            "Array" => Base::Array(Box::new(inner()?)),
            "Bool" => Base::Bool,
            "Float32" => Base::Float32,
            "Float64" => Base::Float64,
            "Decimal" => Base::Decimal(Digits { whole: number(0)?.checked_sub(number(1)?)?, fraction: number(1)? }),
            "String" => Base::String,
            "FixedString" => Base::FixedString(number(0)? as usize),
            "UUID" => Base::Uuid,
            "Date" => Base::Date,
            "Date32" => Base::Date32,
            "DateTime" => Base::DateTime,
            "DateTime64" => Base::DateTime64 { precision: number(0).filter(|digits| *digits <= 9)? as u8 },
            "Enum8" | "Enum16" => Base::Enum {
                bytes: if word == "Enum8" { 1 } else { 2 },
                labels: arguments.iter().map(label).collect::<Option<_>>()?,
            },
            _ => {
                let bits = word.trim_start_matches('U').strip_prefix("Int")?.parse().ok();
                Base::Int { bits: bits.filter(|bits| [8, 16, 32, 64].contains(bits))?, unsigned: word.starts_with('U') }
            }
        };
        Some(Self { name: name.into(), base, nullable: false })
    }

    /// The same with NULL, unless it is an array, which ClickHouse does not allow to be NULL.
    pub fn or_null(self) -> Self {
        let name = match self.name.strip_prefix("LowCardinality") {
            _ if self.nullable || matches!(self.base, Base::Array(_)) => return self,
            Some(inner) => format!("LowCardinality(Nullable{inner})"),
            None => format!("Nullable({})", self.name),
        };
        Self { name, nullable: true, ..self }
    }

    /// Whether the two have the same values, in the same bytes.
    pub fn is_like(&self, other: &Self) -> bool {
        self.nullable == other.nullable && self.base.holds(&other.base) && other.base.holds(&self.base)
    }

    /// The time zone that it names.
    pub fn zone(&self) -> Option<&str> {
        self.name.split('\'').nth(1).filter(|_| self.base.has_time_of_day())
    }
}

impl Base {
    /// The form of its values as text. A string's depends on what is put into it.
    pub fn kind(&self, source: &Kind) -> Kind {
        match *self {
            Self::Bool => Kind::Bool,
            Self::Int { bits, unsigned } => Kind::Int { bits, unsigned },
            Self::Float32 => Kind::Float32,
            Self::Float64 => Kind::Float64,
            Self::Decimal(digits) => Kind::Decimal(Some(digits)),
            Self::FixedString(_) => Kind::Bytes,
            Self::String if *source == Kind::Bytes => Kind::Bytes,
            Self::String | Self::Enum { .. } => Kind::Text { length: None, padded: false },
            Self::Uuid => Kind::Uuid,
            Self::Date | Self::Date32 => Kind::Date,
            Self::DateTime => Kind::Timestamp { precision: 0, zoned: true },
            Self::DateTime64 { precision } => Kind::Timestamp { precision, zoned: true },
            Self::Array(_) => source.clone(),
        }
    }

    pub fn has_time_of_day(&self) -> bool {
        matches!(self, Self::DateTime | Self::DateTime64 { .. })
    }

    /// Whether the server can convert each value of `other` to this type without loss.
    pub fn holds(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(own), Self::Array(other)) => own.nullable >= other.nullable && own.base.holds(&other.base),
            (Self::Int { .. } | Self::Decimal(_) | Self::Float64, _) => {
                self.kind(&Kind::Other).widens(&other.kind(&Kind::Other))
            }
            // Finer ticks than microseconds cover fewer years.
            (Self::DateTime64 { precision }, Self::DateTime64 { precision: old }) => {
                precision == old || (*old..=6).contains(precision)
            }
            (Self::Date32, Self::Date)
            | (Self::DateTime64 { .. }, Self::DateTime)
            | (Self::String, Self::Enum { .. }) => true,
            _ => self == other,
        }
    }

    /// The bytes of each value, if that is one number.
    pub fn width(&self) -> Option<usize> {
        Some(match *self {
            Self::Bool => 1,
            Self::Int { bits, .. } => usize::from(bits / 8),
            Self::Date => 2,
            Self::Float32 | Self::Date32 | Self::DateTime => 4,
            Self::Float64 | Self::DateTime64 { .. } => 8,
            Self::Decimal(Digits { whole, fraction }) => match whole + fraction {
                ..=9 => 4,
                10..=18 => 8,
                19..=38 => 16,
                _ => 32,
            },
            Self::Uuid => 16,
            Self::FixedString(bytes) | Self::Enum { bytes, .. } => bytes,
            Self::String | Self::Array(_) => return None,
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

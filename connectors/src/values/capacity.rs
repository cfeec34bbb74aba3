//! What a target column can hold.

use std::ops::RangeInclusive;

use rowtide_schemas::{Digits, Kind};

use super::numbers::range_of;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ColumnCapacity {
    /// The column has the source's own type.
    Everything,
    Int(RangeInclusive<i128>),
    Year,
    Decimal(Option<Digits>),
    /// One that `rounds` was declared with a number of digits.
    Float {
        single: bool,
        rounds: bool,
    },
    Text(TextLimits),
    Bytes {
        most: u64,
        fixed: bool,
    },
    Uuid,
    Date,
    /// A `narrow` one runs from 1970 to 2038.
    Timestamp {
        precision: u8,
        narrow: bool,
    },
    Time {
        precision: u8,
    },
    Duration {
        precision: u8,
    },
    Json {
        verbatim: bool,
    },
    Array {
        element: Kind,
        delimiter: char,
    },
    /// Text that spells a number becomes a 64-bit integer or a double. Other text is kept, and so are bytes.
    NumberOrText,
    /// Each value keeps the type that it is sent with: a 64-bit integer, a double, bytes or text.
    Untyped,
    /// Whatever the server makes of the text, so every value is doubtful.
    Parsed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TextLimits {
    pub chars: u64,
    pub bytes: u64,
    /// Trailing spaces are padding, and mean nothing.
    pub pads: bool,
    /// Whether its character set is all of Unicode.
    pub unicode: bool,
}

/// How much of a source column's range a target column has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Room {
    /// Ordinary values may not fit.
    Some,
    /// All but what the server has no type for, such as NaN or a date BC.
    Most,
    All,
}

impl ColumnCapacity {
    /// What the kind alone says. A server may know of more limits.
    pub fn of(kind: &Kind) -> Self {
        match *kind {
            Kind::Bool => Self::Int(0..=1),
            Kind::Int { bits, unsigned } => Self::Int(range_of(bits, unsigned)),
            Kind::Decimal(digits) => Self::Decimal(digits),
            Kind::Float32 | Kind::Float64 => Self::Float { single: *kind == Kind::Float32, rounds: false },
            Kind::Text { length, padded } => {
                let chars = length.map_or(u64::MAX, u64::from);
                Self::Text(TextLimits { chars, bytes: u64::MAX, pads: padded, unicode: true })
            }
            Kind::Bytes => Self::Bytes { most: u64::MAX, fixed: false },
            Kind::Uuid => Self::Uuid,
            Kind::Date => Self::Date,
            Kind::Time { precision } => Self::Time { precision },
            Kind::Duration { precision } => Self::Duration { precision },
            Kind::Timestamp { precision, .. } => Self::Timestamp { precision, narrow: false },
            Kind::Json { verbatim } => Self::Json { verbatim },
            Kind::Array { ref element, delimiter } => Self::Array { element: (**element).clone(), delimiter },
            Kind::Bits { .. } | Kind::Other => Self::Parsed,
        }
    }

    /// Whether values of `source` keep the type that they are sent with.
    pub(super) fn takes_own_type_of(&self, source: &Kind) -> bool {
        matches!((self, source), (Self::Untyped, _) | (Self::NumberOrText, Kind::Bytes))
    }

    /// The kind that such values are stored as.
    pub(super) fn stored_kind(source: &Kind) -> Kind {
        match source {
            Kind::Bool | Kind::Int { .. } => Kind::Int { bits: 64, unsigned: false },
            Kind::Float32 | Kind::Float64 => Kind::Float64,
            Kind::Bytes => Kind::Bytes,
            _ => Kind::Text { length: None, padded: false },
        }
    }

    /// Whether values of `kind` mean here what they mean in the source, and so can be judged without the server.
    pub(super) fn understands(&self, kind: &Kind) -> bool {
        match self {
            Self::Everything | Self::Text(_) | Self::Bytes { .. } | Self::Untyped | Self::Parsed => true,
            Self::NumberOrText => is_number(kind) || never_spells_a_number(kind),
            Self::Int(_) | Self::Year | Self::Decimal(_) | Self::Float { .. } => is_number(kind),
            Self::Uuid => matches!(kind, Kind::Uuid | Kind::Text { .. } | Kind::Other),
            Self::Date | Self::Timestamp { .. } => matches!(kind, Kind::Date | Kind::Timestamp { .. }),
            Self::Time { .. } | Self::Duration { .. } => matches!(kind, Kind::Time { .. } | Kind::Duration { .. }),
            Self::Json { .. } => matches!(kind, Kind::Json { .. } | Kind::Array { .. } | Kind::Text { .. }),
            Self::Array { .. } => matches!(kind, Kind::Json { .. }),
        }
    }

    pub fn room_for(&self, kind: &Kind) -> Room {
        const LONG: u64 = 1 << 30;
        let all_if = |all: bool| if all { Room::All } else { Room::Some };
        let most_if = |most: bool| if most { Room::Most } else { Room::Some };
        match (self, kind) {
            (Self::Everything, _) | (Self::Uuid, Kind::Uuid) => Room::All,
            (Self::Untyped, _)
            | (Self::NumberOrText, Kind::Bool | Kind::Int { .. } | Kind::Float32 | Kind::Float64 | Kind::Bytes) => {
                Self::of(&Self::stored_kind(kind)).room_for(kind)
            }
            // A double keeps any 15 digits.
            (Self::NumberOrText, Kind::Decimal(Some(digits))) => most_if(digits.whole + digits.fraction <= 15),
            (Self::NumberOrText, _) => all_if(never_spells_a_number(kind)),
            (Self::Int(_) | Self::Decimal(_), Kind::Bool) | (Self::Float { rounds: false, .. }, Kind::Bool) => {
                Room::All
            }
            (Self::Int(own), Kind::Int { bits, unsigned }) => {
                let theirs = range_of(*bits, *unsigned);
                all_if(own.contains(theirs.start()) && own.contains(theirs.end()))
            }
            (Self::Decimal(own), Kind::Int { .. }) => all_if(Kind::Decimal(*own).widens(kind)),
            (Self::Decimal(own), Kind::Decimal(_)) => {
                let widest = own.is_some_and(|own| own.whole + own.fraction >= 65 && own.fraction >= 30);
                most_if(widest || Kind::Decimal(*own).widens(kind))
            }
            (Self::Float { single, rounds }, Kind::Float32 | Kind::Float64) => {
                most_if(!rounds && (!single || *kind == Kind::Float32))
            }
            (Self::Text(limits), _) if *kind != Kind::Bytes => {
                let (longest, is_text) = match kind {
                    Kind::Text { length, .. } => (length.map_or(LONG, u64::from), true),
                    Kind::Uuid => (36, false),
                    Kind::Bool | Kind::Int { .. } => (20, false),
                    Kind::Decimal(Some(digits)) => (u64::from(digits.whole + digits.fraction) + 3, false),
                    Kind::Decimal(None) | Kind::Json { .. } | Kind::Array { .. } | Kind::Other => (LONG, true),
                    Kind::Bits { length } => (u64::from(*length), false),
                    _ => (32, false),
                };
                let keeps_spaces = !limits.pads || matches!(kind, Kind::Text { padded: true, .. });
                let long_enough = limits.chars >= longest && limits.bytes >= (longest * 4).min(LONG);
                all_if(long_enough && (!is_text || limits.unicode && keeps_spaces))
            }
            (Self::Bytes { most, .. }, _) => all_if(*most >= LONG || *kind == Kind::Uuid && *most == 16),
            (Self::Date | Self::Timestamp { narrow: false, .. }, Kind::Date) => Room::Most,
            (Self::Timestamp { precision: own, narrow }, Kind::Timestamp { precision, .. }) => {
                most_if(own >= precision && !narrow)
            }
            (Self::Time { precision: own } | Self::Duration { precision: own }, Kind::Time { precision })
            | (Self::Duration { precision: own }, Kind::Duration { precision }) => all_if(own >= precision),
            (Self::Json { .. }, Kind::Json { .. } | Kind::Array { .. })
            | (Self::Parsed, Kind::Bits { .. } | Kind::Duration { .. }) => Room::Most,
            _ => Room::Some,
        }
    }
}

pub(super) fn is_number(kind: &Kind) -> bool {
    matches!(kind, Kind::Bool | Kind::Int { .. } | Kind::Decimal(_) | Kind::Float32 | Kind::Float64)
}

fn never_spells_a_number(kind: &Kind) -> bool {
    matches!(kind, Kind::Uuid | Kind::Date | Kind::Time { .. } | Kind::Duration { .. } | Kind::Timestamp { .. })
}

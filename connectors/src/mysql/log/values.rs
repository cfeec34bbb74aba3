//! How long each type's values are in a row event, and what those of a key read as in a SELECT.

use bytes::Buf;
use rowtide_schemas::{Column, Kind};

use crate::mysql::types::Type;

/// A column, as the log stores it.
#[derive(Clone, Copy)]
pub(super) enum Stored {
    /// Of so many bytes.
    Integer(usize),
    Year,
    Date,
    /// These two have the number of bytes of their fraction.
    DateTime(usize),
    Timestamp(usize),
    Decimal {
        whole: usize,
        fraction: usize,
    },
    /// After a length of so many bytes.
    String(usize),
    Json(usize),
    /// Any other of so many bytes.
    Fixed(usize),
}

impl Stored {
    /// Takes the `metadata` of a column whose type has this `code`.
    pub fn of(code: u8, metadata: &mut &[u8]) -> Option<Self> {
        let mut byte = || metadata.try_get_u8().ok().map(usize::from);
        let up_to = |most_bytes: usize| Self::String(if most_bytes > 255 { 2 } else { 1 });
        Some(match code {
            1 => Self::Integer(1),
            2 => Self::Integer(2),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            9 => Self::Integer(3),
            // FLOAT and DOUBLE.
            4 | 5 => Self::Fixed(byte()?),
            10 | 14 => Self::Date,
            13 => Self::Year,
            // VARCHAR, and MariaDB's compressed one.
            15 | 141 => up_to(byte()? + (byte()? << 8)),
            // BIT.
            16 => Self::Fixed(byte()?.min(1) + byte()?),
            17 => Self::Timestamp(byte()?.div_ceil(2)),
            18 => Self::DateTime(byte()?.div_ceil(2)),
            // TIME.
            19 => Self::Fixed(3 + byte()?.div_ceil(2)),
            // The hidden column behind a multi-valued index, with the type of its elements.
            20 => {
                let own_bytes = match byte()? {
                    15 => 3,
                    246 => 2,
                    17..=19 => 1,
                    _ => 0,
                };
                metadata.split_off(..own_bytes)?;
                Self::String(4)
            }
            245 => Self::Json(byte()?),
            246 => {
                let (precision, fraction) = (byte()?, byte()?);
                Self::Decimal { whole: precision.checked_sub(fraction)?, fraction }
            }
            // BLOB and TEXT, MariaDB's compressed ones, VECTOR and the spatial types.
            140 | 242 | 252 | 255 => Self::String(byte().filter(|bytes| *bytes <= 4)?),
            254 => match (byte()?, byte()?) {
                // ENUM and SET.
                (247 | 248, bytes) => Self::Fixed(bytes),
                // CHAR keeps the high bits of its length, inverted, in its type.
                (own_type, low) => up_to(((own_type & 0x30) ^ 0x30) << 4 | low),
            },
            _ => return None,
        })
    }

    pub fn is_json(self) -> bool {
        matches!(self, Self::Json(_))
    }

    /// Takes one value.
    pub fn take<'a>(self, data: &mut &'a [u8]) -> Option<&'a [u8]> {
        let bytes = match self {
            Self::Integer(bytes) | Self::Fixed(bytes) => bytes,
            Self::Year => 1,
            Self::Date => 3,
            Self::DateTime(fraction) => 5 + fraction,
            Self::Timestamp(fraction) => 4 + fraction,
            Self::Decimal { whole, fraction } => groups(whole).chain(groups(fraction)).map(bytes_for).sum(),
            Self::String(length) | Self::Json(length) => data.try_get_uint_le(length.min(4)).ok()? as usize,
        };
        data.split_off(..bytes)
    }
}

/// Whether [`cell`] is tested with this column's type.
pub(super) fn is_tested(column: &Column) -> bool {
    let declared = Type::parse(&column.declared);
    match declared.name {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "year" => true,
        "date" | "datetime" | "timestamp" | "binary" | "varbinary" => true,
        "char" | "varchar" => {
            declared.characters.is_some_and(|(set, _)| ["utf8mb4", "utf8mb3", "utf8", "ascii", "latin1"].contains(&set))
        }
        _ => false,
    }
}

/// One part of a key. `None` if the log has another type than `column`, or a value without an exact text.
pub(super) fn cell(column: &Column, stored: Stored, mut value: &[u8]) -> Option<Vec<u8>> {
    let text = match (&column.kind, stored) {
        (Kind::Int { bits, unsigned }, Stored::Integer(bytes)) if usize::from(*bits) == 8 * bytes => {
            let number = value.get_uint_le(bytes);
            let unused = 64 - u32::from(*bits);
            if *unsigned { number.to_string() } else { ((number << unused).cast_signed() >> unused).to_string() }
        }
        (Kind::Int { .. }, Stored::Year) => {
            Some(value.get_u8()).filter(|year| *year > 0).map_or(0, |year| 1900 + u32::from(year)).to_string()
        }
        (Kind::Decimal(_), Stored::Decimal { whole, fraction }) => decimal(value, whole, fraction),
        (Kind::Date, Stored::Date) => {
            let packed = value.get_uint_le(3);
            format!("{:04}-{:02}-{:02}", packed >> 9, packed >> 5 & 15, packed & 31)
        }
        (Kind::Timestamp { zoned: false, .. }, Stored::DateTime(_)) => {
            let packed = value.get_uint(5);
            let (months, day) = (packed >> 22 & 0x1_ffff, packed >> 17 & 31);
            let (hour, minute, second) = (packed >> 12 & 31, packed >> 6 & 63, packed & 63);
            let date = format!("{:04}-{:02}-{day:02}", months / 13, months % 13);
            format!("{date} {hour:02}:{minute:02}:{second:02}.{}", fraction(value))
        }
        (Kind::Timestamp { zoned: true, .. }, Stored::Timestamp(_)) => match (value.get_u32(), fraction(value)) {
            (0, fraction) if fraction.bytes().all(|digit| digit == b'0') => "0000-00-00 00:00:00".into(),
            (second, fraction) => {
                format!("{}.{fraction}", jiff::Timestamp::from_second(second.into()).ok()?.strftime("%F %T"))
            }
        },
        (Kind::Bytes, Stored::String(_)) => {
            let (declared, mut bytes) = (Type::parse(&column.declared), value.to_vec());
            // The log leaves out the zeros that fill a BINARY.
            if declared.name == "binary" {
                bytes.resize(bytes.len().max(declared.length() as usize), 0);
            }
            return Some(bytes);
        }
        (Kind::Text { .. }, Stored::String(_)) => match Type::parse(&column.declared).characters?.0 {
            // MySQL's latin1 is Windows' code page.
            "latin1" => encoding_rs::WINDOWS_1252.decode_without_bom_handling(value).0.into_owned(),
            set => str::from_utf8(value).ok().filter(|text| set != "ascii" || text.is_ascii())?.to_owned(),
        },
        _ => return None,
    };
    Some(column.kind.key_form(text.as_bytes()).into_owned())
}

/// Each byte stands for two digits.
fn fraction(mut bytes: &[u8]) -> String {
    let digits = 2 * bytes.len();
    format!("{:0digits$}", bytes.get_uint(bytes.len()))
}

/// A decimal's digits are stored in groups of nine, with the odd ones furthest from the point. This starts at the point.
fn groups(digits: usize) -> impl DoubleEndedIterator<Item = usize> {
    std::iter::repeat_n(9, digits / 9).chain(Some(digits % 9).filter(|odd| *odd > 0))
}

fn bytes_for(digits: usize) -> usize {
    [0, 1, 1, 2, 2, 3, 3, 4, 4, 4][digits]
}

/// Its first bit is inverted, and all bits of a negative one are.
fn decimal(value: &[u8], whole: usize, fraction: usize) -> String {
    let is_negative = value.first().is_some_and(|first| first & 0x80 == 0);
    let mut plain: Vec<_> = value.iter().map(|byte| if is_negative { !byte } else { *byte }).collect();
    plain.iter_mut().take(1).for_each(|first| *first ^= 0x80);
    let mut rest = &plain[..];
    let mut group = |digits| format!("{:0digits$}", rest.get_uint(bytes_for(digits)));
    let whole: String = groups(whole).rev().map(&mut group).collect();
    let fraction: String = groups(fraction).map(&mut group).collect();
    format!("{}{:0>1}.{fraction}", if is_negative { "-" } else { "" }, whole.trim_start_matches('0'))
}

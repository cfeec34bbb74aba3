//! How MySQL and MariaDB take, print and digest the values of users' tables.

use std::borrow::Cow;

use rowtide_schemas::{Column, Kind, Number};

use super::exactness::{Exactness, has_labels, legacy_character_set};
use super::{MARIADB, MYSQL, Product};
use crate::sql::{Cells, Dialect, Digested, Digests, Ident, Syntax, WrittenBy, list};
use crate::values::{Calendar, Limits, ValueRules};

const MYSQL_LIMITS: Limits = Limits {
    nan: false,
    infinity: false,
    negative_zero: true,
    may_alter_tiny_floats: true,
    nul_in_text: true,
    // In MariaDB's Unicode sets, and in MySQL's ucs2.
    surrogates_in_text: true,
    prints_padding: false,
    calendar: Calendar::FourDigitYears,
    json_levels: Some(100),
    parses_json_scalars: true,
    reparses_own_values: true,
    lookups_parse_strictly: false,
};

const MARIADB_LIMITS: Limits =
    Limits { negative_zero: false, json_levels: Some(31), parses_json_scalars: false, ..MYSQL_LIMITS };

impl Product {
    fn dialect(&self) -> Dialect {
        match self {
            Self::MySql => MYSQL,
            Self::MariaDb => MARIADB,
        }
    }

    fn exactness<'a>(&self, column: &Column, value: &'a str, origin: WrittenBy) -> Option<Exactness<'a>> {
        match origin {
            WrittenBy::Anyone => Exactness::of(self.dialect(), column, value),
            WrittenBy::Rowtide => Exactness::of_characters(column, value),
        }
    }
}

impl ValueRules for Product {
    fn limits(&self) -> &'static Limits {
        match self {
            Self::MySql => &MYSQL_LIMITS,
            Self::MariaDb => &MARIADB_LIMITS,
        }
    }

    fn has_legacy_characters(&self, column: &Column) -> bool {
        legacy_character_set(column).is_some()
    }

    fn has_labels(&self, column: &Column) -> bool {
        has_labels(column)
    }

    fn short_type<'a>(&self, declared: &'a str) -> &'a str {
        declared.rsplit_once(" COLLATE ").map_or(declared, |(bare, _)| bare).trim_end_matches(" CHARACTER SET utf8mb4")
    }
}

impl Cells for Product {
    fn exact_literal(&self, column: &Column, cell: &[u8]) -> String {
        let text = String::from_utf8_lossy(cell);
        let quoted = || self.dialect().text(&text);
        // A bare `inf` would name a column.
        let float = |parsed: Result<f64, _>| {
            parsed.ok().filter(|float| float.is_finite()).map_or_else(quoted, |float| format!("{float:e}"))
        };
        match column.kind {
            Kind::Bytes => self.bytes(cell),
            // It holds a lone surrogate.
            Kind::Text { .. } if text.as_bytes() != cell => format!("_utf8mb4 {}", self.bytes(cell)),
            // In quotes, numbers would be compared as doubles.
            Kind::Int { .. } | Kind::Decimal(_) | Kind::Bool if Number::parse(&text).is_some() => text.to_string(),
            Kind::Float32 => float(text.parse::<f32>().map(f64::from)),
            Kind::Float64 => float(text.parse()),
            Kind::Bits { .. } => u64::from_str_radix(&text, 2).map_or_else(|_| "NULL".into(), |bits| bits.to_string()),
            _ => quoted(),
        }
    }

    fn encoded_literal(&self, column: &Column, hex: &str) -> String {
        legacy_character_set(column).map_or_else(|| format!("x'{hex}'"), |set| format!("_{set} x'{hex}'"))
    }

    fn read_expression(&self, kind: &Kind, value: &str) -> String {
        match kind {
            // FLOAT prints six digits, and FLOAT(M,D) and ZEROFILL print as declared.
            Kind::Float32 | Kind::Float64 => format!("CAST({value} AS DOUBLE)"),
            Kind::Bits { length } => format!("LPAD(BIN({value} + 0), {length}, '0')"),
            _ => value.to_owned(),
        }
    }

    fn printed(&self, column: &Column, value: &str, origin: WrittenBy) -> String {
        self.exactness(column, value, origin)
            .map_or_else(|| self.read_expression(&column.kind, value), |exactness| exactness.printed())
    }

    fn decode<'a>(&self, kind: &Kind, printed: &'a [u8]) -> Cow<'a, [u8]> {
        match kind {
            Kind::Time { .. } | Kind::Duration { .. } | Kind::Timestamp { .. } | Kind::Float32 => {
                kind.key_form(printed)
            }
            Kind::Int { .. } | Kind::Decimal(_) => Cow::Borrowed(without_zero_fill(printed)),
            _ => Cow::Borrowed(printed),
        }
    }

    fn hex_digits<'a>(&self, _: &'a [u8]) -> Option<&'a [u8]> {
        None
    }

    /// An ENUM sorts by position but compares as text, so it is paged as text.
    fn ordered(&self, column: &Column, name: &Ident) -> String {
        if has_labels(column) { format!("CONCAT({name})") } else { name.to_string() }
    }

    fn seeks_by_row(&self) -> bool {
        false
    }

    fn digested(&self, column: &Column, value: &str, origin: WrittenBy) -> String {
        self.exactness(column, value, origin).map_or_else(|| value.to_owned(), |exactness| exactness.digested())
    }

    fn written_since(&self, _: &Ident, _: u64) -> Option<String> {
        None
    }

    /// The binary separator keeps the columns' collations from having to mix.
    fn checksum(&self, _: &Ident, values: &[(String, &Column)]) -> Option<String> {
        let pieces = values.iter().flat_map(|(value, column)| {
            [Some(self.read_expression(&column.kind, value)), column.nullable.then(|| format!("ISNULL({value})"))]
        });
        Some(format!("CRC32(CONCAT_WS(_binary 0x1f, {}))", list(pieces.flatten())))
    }
}

impl Digests for Product {
    fn signed_integer(&self) -> &'static str {
        "SIGNED"
    }

    fn digest_pieces(&self, column: &Digested<'_>) -> Option<Vec<String>> {
        use Kind::{
            Array, Bits, Bool, Bytes, Date, Decimal, Duration, Float32, Float64, Int, Json, Other, Text, Time,
            Timestamp, Uuid,
        };
        let value = &column.value;
        let trimmed = || format!("TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {value}))");
        // The columns of a table may each have another character set, and collations that do not mix.
        let utf8 = || format!("CAST(CONVERT({value} USING utf8mb4) AS BINARY)");
        let one = match (column.spelt_as, column.kind) {
            (Bool | Int { .. }, Int { .. }) | (Date, Date) | (Duration { .. }, Other) => value.clone(),
            (Int { .. }, Decimal(Some(digits))) if digits.fraction == 0 => value.clone(),
            (Decimal(Some(source)), Decimal(Some(own))) if source.fraction == own.fraction => value.clone(),
            (Decimal(None), Decimal(Some(own))) if own.fraction > 0 => trimmed(),
            (Float32 | Float64, Float32 | Float64) | (Bits { .. }, Bits { .. }) => {
                self.read_expression(column.kind, value)
            }
            (Timestamp { .. }, Timestamp { precision, .. })
            | (Time { .. } | Duration { .. }, Duration { precision }) => {
                if *precision > 0 {
                    trimmed()
                } else {
                    value.clone()
                }
            }
            (Bytes, Bytes) => format!("SHA2({value}, 256)"),
            // A UUID has one length, and JSON shows where it ends.
            (Uuid, Uuid | Text { .. }) | (Json { .. } | Array { .. }, Json { .. }) => utf8(),
            (Text { .. } | Other, Text { .. }) | (Other, Other) => {
                return Some(vec![format!("octet_length({})", utf8()), "':'".into(), utf8()]);
            }
            _ => return None,
        };
        Some(vec![one])
    }

    fn digest_hash(&self, pieces: &[String]) -> Option<String> {
        Some(format!("CAST(CONV(LEFT(SHA2(CONCAT_WS('', {}), 256), 15), 16, 10) AS UNSIGNED)", list(pieces)))
    }
}

fn without_zero_fill(mut number: &[u8]) -> &[u8] {
    while let [b'0', b'0'..=b'9', ..] = number {
        number = &number[1..];
    }
    number
}

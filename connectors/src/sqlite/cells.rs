//! How SQLite takes and prints values. It keeps text as it is given.

use std::borrow::Cow;

use rowtide_schemas::{Column, Kind, Number};

use super::syntax::text_literal;
use super::{Sqlite, functions};
use crate::sql::{Cells, Digested, Digests, INEXACT_MARK, Ident, Syntax, WrittenBy, list};
use crate::values::{Calendar, Limits, ValueRules};

const LIMITS: Limits = Limits {
    nan: false,
    infinity: true,
    negative_zero: false,
    may_alter_tiny_floats: false,
    nul_in_text: true,
    surrogates_in_text: false,
    prints_padding: true,
    calendar: Calendar::FourDigitYears,
    json_levels: None,
    parses_json_scalars: false,
    reparses_own_values: false,
    lookups_parse_strictly: false,
};

impl ValueRules for Sqlite {
    fn limits(&self) -> &'static Limits {
        &LIMITS
    }

    fn has_legacy_characters(&self, _: &Column) -> bool {
        false
    }

    fn has_labels(&self, _: &Column) -> bool {
        false
    }

    fn short_type<'a>(&self, declared: &'a str) -> &'a str {
        declared
    }
}

impl Cells for Sqlite {
    fn exact_literal(&self, column: &Column, cell: &[u8]) -> String {
        let text = str::from_utf8(cell).unwrap_or_default();
        let number = match column.kind {
            Kind::Bytes => return self.bytes(cell),
            // In a column without a type, a quoted number would stay text.
            Kind::Int { .. } => text.parse::<i64>().ok().map(|number| number.to_string()),
            Kind::Float64 if Number::parse(text).is_some() || text.ends_with("Infinity") => {
                text.parse().ok().map(functions::float_literal)
            }
            _ => None,
        };
        number.unwrap_or_else(|| text_literal(cell))
    }

    fn encoded_literal(&self, _: &Column, hex: &str) -> String {
        format!("CAST(x'{hex}' AS TEXT)")
    }

    fn read_expression(&self, _: &Kind, value: &str) -> String {
        value.to_owned()
    }

    /// Any column can hold both text and blobs, which print alike. One of the wrong kind must not pass for the right one.
    fn printed(&self, column: &Column, value: &str, _: WrittenBy) -> String {
        let wrong = if column.kind == Kind::Bytes { "text" } else { "blob" };
        format!("iif(typeof({value}) = '{wrong}', x'{INEXACT_MARK:x}' || hex({value}), {value})")
    }

    fn decode<'a>(&self, _: &Kind, printed: &'a [u8]) -> Cow<'a, [u8]> {
        Cow::Borrowed(printed)
    }

    fn hex_digits<'a>(&self, _: &'a [u8]) -> Option<&'a [u8]> {
        None
    }

    fn ordered(&self, _: &Column, name: &Ident) -> String {
        name.to_string()
    }

    fn seeks_by_row(&self) -> bool {
        true
    }

    fn digested(&self, column: &Column, value: &str, origin: WrittenBy) -> String {
        self.printed(column, value, origin)
    }

    fn written_since(&self, _: &Ident, _: u64) -> Option<String> {
        None
    }

    fn checksum(&self, _: &Ident, _: &[(String, &Column)]) -> Option<String> {
        None
    }
}

impl Digests for Sqlite {
    fn signed_integer(&self) -> &'static str {
        "INTEGER"
    }

    /// A TEXT column holds the source's own spelling.
    fn digest_pieces(&self, column: &Digested<'_>) -> Option<Vec<String>> {
        use Kind::{
            Bits, Bool, Bytes, Date, Decimal, Duration, Float32, Float64, Int, Json, Other, Text, Time, Timestamp, Uuid,
        };
        let value = &column.value;
        let spelt = match (column.spelt_as, column.kind) {
            (Text { .. } | Other, Text { .. }) => {
                return Some(vec![format!("octet_length({value})"), "':'".into(), value.clone()]);
            }
            (Bytes, Bytes) => return Some(vec![format!("rowtide_sha256({value})")]),
            (Decimal(None), Text { .. }) => {
                format!("iif(instr({value}, '.'), rtrim(rtrim({value}, '0'), '.'), {value})")
            }
            (Bool | Int { .. }, Int { .. } | Text { .. } | Other)
            | (Float32 | Float64, Float64)
            | (Decimal(Some(_)) | Bits { .. } | Json { .. }, Text { .. })
            | (Uuid | Date | Time { .. } | Duration { .. } | Timestamp { .. }, Text { .. } | Other) => value.clone(),
            _ => return None,
        };
        // Any column can hold an empty text, which must not pass for NULL.
        Some(vec![format!("iif({value} = '', '?', {spelt})")])
    }

    fn digest_hash(&self, pieces: &[String]) -> Option<String> {
        (pieces.len() <= functions::MOST_ARGUMENTS).then(|| format!("rowtide_hash({})", list(pieces)))
    }
}

//! How PostgreSQL takes, prints and digests the values of users' tables.

use std::borrow::Cow;

use rowtide_schemas::{Column, Kind};

use super::{POSTGRES, Postgres};
use crate::sql::{Cells, Digested, Digests, Ident, Syntax, WrittenBy, list};
use crate::values::{Calendar, Limits, ValueRules};

const LIMITS: Limits = Limits {
    nan: true,
    infinity: true,
    negative_zero: true,
    may_alter_tiny_floats: false,
    nul_in_text: false,
    surrogates_in_text: false,
    prints_padding: true,
    calendar: Calendar::Proleptic,
    json_levels: None,
    parses_json_scalars: false,
    reparses_own_values: false,
    lookups_parse_strictly: true,
};

impl ValueRules for Postgres {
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
        declared.rsplit_once(" COLLATE ").map_or(declared, |(bare, _)| bare)
    }
}

impl Cells for Postgres {
    fn exact_literal(&self, column: &Column, cell: &[u8]) -> String {
        let quoted = || POSTGRES.text(&String::from_utf8_lossy(cell));
        match column.kind {
            Kind::Bytes => self.bytes(cell),
            // Without its type, a composite cannot be read.
            Kind::Other => format!("{}::{}", quoted(), column.declared),
            _ => quoted(),
        }
    }

    fn encoded_literal(&self, _: &Column, hex: &str) -> String {
        let bytes = (0..hex.len()).step_by(2).map(|at| format!("\\x{}", &hex[at..at + 2]));
        format!("E'{}'", bytes.collect::<String>())
    }

    fn read_expression(&self, kind: &Kind, value: &str) -> String {
        match kind {
            // Money prints with a currency sign.
            Kind::Decimal(_) => format!("{value}::numeric"),
            _ => value.to_owned(),
        }
    }

    fn printed(&self, column: &Column, value: &str, _: WrittenBy) -> String {
        self.read_expression(&column.kind, value)
    }

    fn decode<'a>(&self, kind: &Kind, printed: &'a [u8]) -> Cow<'a, [u8]> {
        match kind {
            Kind::Bool => Cow::Borrowed(if printed == b"t" { b"1" } else { b"0" }),
            Kind::Bytes => self
                .hex_digits(printed)
                .and_then(|digits| hex::decode(digits).ok())
                .map_or(Cow::Borrowed(printed), Cow::Owned),
            Kind::Timestamp { zoned: true, .. } => match printed.strip_suffix(b"+00 BC") {
                Some(before) => Cow::Owned([before, b" BC"].concat()),
                None => Cow::Borrowed(printed.strip_suffix(b"+00").unwrap_or(printed)),
            },
            _ => Cow::Borrowed(printed),
        }
    }

    fn hex_digits<'a>(&self, printed: &'a [u8]) -> Option<&'a [u8]> {
        printed.strip_prefix(b"\\x")
    }

    fn ordered(&self, _: &Column, name: &Ident) -> String {
        name.to_string()
    }

    fn seeks_by_row(&self) -> bool {
        true
    }

    fn digested(&self, _: &Column, value: &str, _: WrittenBy) -> String {
        value.to_owned()
    }

    /// A frozen row keeps its xid, which after a wraparound can seem to lie ahead.
    fn written_since(&self, table: &Ident, xid: u64) -> Option<String> {
        Some(format!("age({table}.xmin) BETWEEN 0 AND {}", super::heap::age_of(xid)))
    }

    fn checksum(&self, table: &Ident, _: &[(String, &Column)]) -> Option<String> {
        Some(format!("{table}.xmin"))
    }
}

impl Digests for Postgres {
    fn signed_integer(&self) -> &'static str {
        "BIGINT"
    }

    fn digest_pieces(&self, column: &Digested<'_>) -> Option<Vec<String>> {
        use Kind::{
            Array, Bits, Bool, Bytes, Date, Decimal, Duration, Float32, Float64, Int, Json, Other, Text, Time,
            Timestamp, Uuid,
        };
        let value = &column.value;
        let with_length = |text: String| Some(vec![format!("octet_length({text})"), "':'".into(), text]);
        let one = match (column.spelt_as, column.kind) {
            (Bool | Int { .. }, Bool) => format!("{value}::int"),
            (Int { .. }, Decimal(Some(digits))) if digits.fraction == 0 => value.clone(),
            (Decimal(Some(source)), Decimal(Some(own))) if source.fraction == own.fraction => {
                self.read_expression(column.kind, value)
            }
            (Decimal(None), Decimal(_)) => format!("trim_scale({value}::numeric)"),
            (Float32 | Float64, Float32 | Float64) => format!("replace({value}::float8::text, 'e+', 'e')"),
            (Timestamp { .. }, Timestamp { .. }) => format!("{value}::timestamp"),
            (Bytes, Bytes) => sha256(value),
            // A UUID has one length, and JSON shows where it ends.
            (Bool | Int { .. }, Int { .. })
            | (Date, Date)
            | (Time { .. }, Time { .. })
            | (Duration { .. }, Other)
            | (Bits { .. }, Bits { .. })
            | (Uuid, Uuid | Text { .. })
            | (Json { .. } | Array { .. }, Json { .. }) => value.clone(),
            (Array { .. }, Array { .. }) => {
                return Some(vec![format!("nullif(array_lower({value}, 1), 1)"), format!("to_jsonb({value})")]);
            }
            (Text { .. } | Other, Text { .. }) => return with_length(value.clone()),
            (Other, Uuid) => return with_length(format!("{value}::text")),
            // For a composite, IS NULL would also be true when its fields are.
            (Other, Other) => return with_length(format!("CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END")),
            _ => return None,
        };
        Some(vec![one])
    }

    fn digest_hash(&self, pieces: &[String]) -> Option<String> {
        // A function takes at most 100 arguments.
        let text: Vec<_> = pieces.chunks(90).map(|pieces| format!("concat({})", list(pieces))).collect();
        let hash = sha256(&format!("convert_to({}, 'UTF8')", text.join(" || ")));
        Some(format!("('x' || left({hash}, 15))::bit(60)::bigint"))
    }
}

fn sha256(bytes: &str) -> String {
    format!("encode(sha256({bytes}), 'hex')")
}

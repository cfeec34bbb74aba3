//! ClickHouse's SQL for the digests that the sources compute too.

use rowtide_pipeline::{DigestOf, Scope};
use rowtide_schemas::Kind;

use super::field::Field;
use super::mapping::{Mapping, column_of};
use super::types::Base;
use crate::sql::{self, Digested, Digests, list};

const TEXT: &Kind = &Kind::Text { length: None, padded: false };

/// What one row adds to a digest. `None` if a column cannot be spelt as the source spells it.
pub(super) fn row_hash(mapping: &Mapping, of: DigestOf) -> Option<String> {
    let fields: Vec<_> = match of.scope {
        Scope::Rows => mapping.fields.iter().collect(),
        Scope::Keys => mapping.key_fields().collect(),
    };
    sql::row_hash(&ClickHouseDigests, &fields.into_iter().map(digested).collect::<Option<Vec<_>>>()?, of)
}

fn digested(field: &Field) -> Option<Digested<'_>> {
    let (column, spelt_as, kind) = (column_of(field), &field.converter.source, &field.converter.target.kind);
    let (value, kind) = match &field.of.base {
        Base::Uuid
            if field.converter.conversion.is_some() && matches!(spelt_as, Kind::Text { length: Some(32), .. }) =>
        {
            (format!("replaceAll(toString({column}), '-', '')"), TEXT)
        }
        Base::Uuid | Base::Enum { .. } => (format!("toString({column})"), TEXT),
        // The remainder of a narrower number by an unsigned one would lose its sign.
        Base::Bool | Base::Int { bits: ..64, .. } => (format!("toInt64({column})"), kind),
        Base::Array(element) => {
            let item = match element.base {
                Base::Bool | Base::Int { .. } => "toString(_rowtide_item)",
                Base::String | Base::Uuid => r"replaceAll(toJSONString(_rowtide_item), '\\/', '/')",
                _ => return None,
            };
            let items = format!("arrayMap(_rowtide_item -> ifNull({item}, 'null'), {column})");
            (format!("concat('[', arrayStringConcat({items}, ', '), ']')"), kind)
        }
        _ => (column, kind),
    };
    Some(Digested { value, kind, spelt_as })
}

struct ClickHouseDigests;

impl Digests for ClickHouseDigests {
    fn signed_integer(&self) -> &'static str {
        "Int64"
    }

    fn digest_pieces(&self, column: &Digested<'_>) -> Option<Vec<String>> {
        use Kind::{
            Array, Bits, Bool, Bytes, Date, Decimal, Duration, Float32, Float64, Int, Json, Other, Text, Time,
            Timestamp, Uuid,
        };
        let value = &column.value;
        let one = match (column.spelt_as, column.kind) {
            (Bool | Int { .. }, Bool | Int { .. }) | (Date, Date) | (Array { .. }, Array { .. }) => value.clone(),
            (Decimal(Some(source)), Decimal(Some(own))) if source.fraction == own.fraction && own.fraction <= 60 => {
                format!("toDecimalString({value}, {})", own.fraction)
            }
            (Decimal(None) | Int { .. }, Decimal(_)) => value.clone(),
            (Float32 | Float64, Float32 | Float64) => format!("toFloat64({value})"),
            (Timestamp { .. }, Timestamp { precision: 0, .. }) => format!("toString({value}, 'UTC')"),
            (Timestamp { .. }, Timestamp { .. }) => {
                format!("trim(TRAILING '.' FROM trim(TRAILING '0' FROM toString({value}, 'UTC')))")
            }
            (Bytes, Bytes) => format!("lower(hex(SHA256({value})))"),
            // None of these is empty in the source, where an empty piece stands for NULL.
            (Time { .. } | Duration { .. } | Bits { .. } | Uuid | Json { .. }, Text { .. }) => {
                format!("if({value} = '', '?', {value})")
            }
            (Text { .. } | Other, Text { .. }) => {
                return Some(vec![format!("length({value})"), "':'".into(), value.clone()]);
            }
            _ => return None,
        };
        Some(vec![one])
    }

    fn digest_hash(&self, pieces: &[String]) -> Option<String> {
        let text = list(pieces.iter().map(|piece| format!("ifNull(toString({piece}), '')")));
        Some(format!("bitShiftRight(reinterpretAsUInt64(reverse(substring(SHA256(concat({text})), 1, 8))), 4)"))
    }
}

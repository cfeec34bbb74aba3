//! Digests of many rows, computed inside a server.
//!
//! Each row is written as one text from which its values could be read back, in a spelling fixed by
//! the source column's kind. So equal digests mean equal rows. Where two servers spell a value
//! differently (some floats, JSON escapes), the digests differ and the rows are compared one by one.

use rowtide_pipeline::{Digest, DigestOf, Result};
use rowtide_schemas::Kind;

use super::{Dialect, Reply, list};

/// One column of a digest.
pub(crate) struct Digested<'a> {
    pub value: String,
    /// Its kind in this server.
    pub kind: &'a Kind,
    /// Its kind in the source.
    pub spelt_as: &'a Kind,
}

/// `None` if a column cannot be spelt as the source spells it. `from` follows `FROM`.
pub(crate) fn digest_query(dialect: Dialect, columns: &[Digested<'_>], of: DigestOf, from: &str) -> Option<String> {
    let hash = match columns {
        [Digested { value, spelt_as: Kind::Int { .. }, kind: Kind::Int { .. } | Kind::Decimal(_) }] => {
            // Several times cheaper than a hash. XOR keeps the squares from cancelling as sums would.
            let modulus = of.salt | 1 << 29;
            let signed = if dialect.is_mysql() { "SIGNED" } else { "BIGINT" };
            let mixed = format!("(CAST({value} % {modulus} AS {signed}) + {modulus})");
            format!("{mixed} * {mixed} % 1099511627689")
        }
        _ => {
            let mut parts = vec![of.salt.to_string()];
            for column in columns {
                parts.push("','".into());
                parts.extend(spelt(dialect, column)?);
            }
            if dialect.is_mysql() {
                let hash = sha256(dialect, &format!("CONCAT_WS('', {})", list(parts)));
                format!("CAST(CONV(LEFT({hash}, 15), 16, 10) AS UNSIGNED)")
            } else {
                // A function takes at most 100 arguments.
                let text: Vec<_> = parts.chunks(90).map(|parts| format!("concat({})", list(parts))).collect();
                let hash = sha256(dialect, &format!("convert_to({}, 'UTF8')", text.join(" || ")));
                format!("('x' || left({hash}, 15))::bit(60)::bigint")
            }
        }
    };
    Some(format!("SELECT COUNT(*), COALESCE(BIT_XOR({hash}), 0) FROM {from}"))
}

/// In hexadecimal. MD5 is missing from MySQL since 9.6, and from any server in FIPS mode.
fn sha256(dialect: Dialect, bytes: &str) -> String {
    if dialect.is_mysql() { format!("SHA2({bytes}, 256)") } else { format!("encode(sha256({bytes}), 'hex')") }
}

pub(crate) fn read_digest(reply: &Reply) -> Result<Digest> {
    let row = reply.only_row()?;
    // MySQL only warns when a row's text outgrows `max_allowed_packet`, and leaves the row out.
    // Such a digest equals no other.
    let hash = if reply.warnings == 0 { row.text(1) } else { format!("unsure {}", fastrand::u128(..)) };
    Ok(Digest { rows: row.number(0)?, hash })
}

/// Pieces to be joined, of which NULL ones count as empty.
fn spelt(dialect: Dialect, column: &Digested<'_>) -> Option<Vec<String>> {
    use Kind::{
        Array, Bits, Bool, Bytes, Date, Decimal, Duration, Float32, Float64, Int, Json, Other, Text, Time, Timestamp,
        Uuid,
    };
    let (value, mysql) = (&column.value, dialect.is_mysql());
    let trimmed = || format!("TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {value}))");
    // The columns of a MySQL table may each have another character set, and collations that do not mix.
    let utf8 =
        |text: &str| if mysql { format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)") } else { text.to_owned() };
    let one = match (column.spelt_as, column.kind) {
        (Bool | Int { .. }, Bool) => format!("{value}::int"),
        (Bool | Int { .. }, Int { .. }) | (Date, Date) => value.clone(),
        (Int { .. }, Decimal(Some(digits))) if digits.fraction == 0 => value.clone(),
        (Decimal(Some(source)), Decimal(Some(own))) if source.fraction == own.fraction => {
            super::read_expression(dialect, column.kind, value)
        }
        (Decimal(None), Decimal(_)) if !mysql => format!("trim_scale({value}::numeric)"),
        (Decimal(None), Decimal(Some(own))) if own.fraction > 0 => trimmed(),
        (Float32 | Float64, Float32 | Float64) if mysql => format!("CAST({value} AS DOUBLE)"),
        (Float32 | Float64, Float32 | Float64) => format!("replace({value}::float8::text, 'e+', 'e')"),
        (Timestamp { .. }, Timestamp { .. }) if !mysql => format!("{value}::timestamp"),
        (Timestamp { .. }, Timestamp { precision, .. }) | (Time { .. } | Duration { .. }, Duration { precision }) => {
            if *precision > 0 {
                trimmed()
            } else {
                value.clone()
            }
        }
        (Time { .. }, Time { .. }) | (Duration { .. }, Other) => value.clone(),
        (Bits { .. }, Bits { .. }) => super::read_expression(dialect, column.kind, value),
        (Bytes, Bytes) => sha256(dialect, value),
        // A UUID has one length, and JSON shows where it ends.
        (Uuid, Uuid | Text { .. }) | (Json { .. } | Array { .. }, Json { .. }) => utf8(value),
        (Array { .. }, Array { .. }) => {
            return Some(vec![format!("nullif(array_lower({value}, 1), 1)"), format!("to_jsonb({value})")]);
        }
        (Text { .. } | Other, Text { .. }) => {
            return Some(vec![format!("octet_length({})", utf8(value)), "':'".into(), utf8(value)]);
        }
        (Other, Other) if !mysql => {
            // For a composite, IS NULL would also be true when its fields are.
            let text = format!("CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END");
            return Some(vec![format!("octet_length({text})"), "':'".into(), text]);
        }
        _ => return None,
    };
    Some(vec![one])
}

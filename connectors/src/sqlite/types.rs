//! Which types columns are created with, and what a column of any declared type can hold.
//!
//! A declared type only gives a column an *affinity*: the kind of value that SQLite converts others to where it can.
//! Only TEXT and BLOB convert nothing of their own kind, so all that is not an integer, a float or bytes becomes TEXT.

use rowtide_schemas::Kind;

use crate::values::ColumnCapacity;

pub(super) fn default_type(kind: &Kind) -> &'static str {
    match kind {
        Kind::Int { bits: 64, unsigned: true } => "TEXT",
        Kind::Bool | Kind::Int { .. } => "INTEGER",
        Kind::Float32 | Kind::Float64 => "REAL",
        Kind::Bytes => "BLOB",
        _ => "TEXT",
    }
}

/// By SQLite's rules for affinity, in their order. In a STRICT table, `ANY` has none.
pub(super) fn kind_and_capacity(declared: &str, is_strict: bool) -> (Kind, ColumnCapacity) {
    let declared = declared.to_ascii_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    let kind = match declared.as_str() {
        _ if has(&["INT"]) => Kind::Int { bits: 64, unsigned: false },
        _ if has(&["CHAR", "CLOB", "TEXT"]) => Kind::Text { length: None, padded: false },
        _ if has(&["BLOB"]) => Kind::Bytes,
        "" => return (Kind::Other, ColumnCapacity::Untyped),
        "ANY" if is_strict => return (Kind::Other, ColumnCapacity::Untyped),
        _ if has(&["REAL", "FLOA", "DOUB"]) => Kind::Float64,
        _ => return (Kind::Other, ColumnCapacity::NumberOrText),
    };
    let capacity = ColumnCapacity::of(&kind);
    (kind, capacity)
}

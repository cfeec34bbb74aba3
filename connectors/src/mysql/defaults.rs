//! The types that columns are created with, within MySQL's limits on a key and on a row.

use rowtide_pipeline::{Error, Result, SpecColumn, TableSpec};
use rowtide_schemas::{Column, Kind};

use super::types::Type;
use super::{MARIADB, MYSQL};
use crate::postgres::POSTGRES;
use crate::sql::{Dialect, Facts, Ident, list};

const MOST_COLUMNS: usize = 1_017;
const MOST_INDEX_COLUMNS: usize = 16;
const INDEX_BYTES: u32 = 3_072;
/// The server's limit of 65,535, less NULL flags, the version, and room for columns that are added later.
const ROW_BYTES: u32 = 64_000;
/// InnoDB's limit of 8,126 on what stays in the page, less the same.
const PAGE_BYTES: u32 = 7_800;
/// What a value leaves in the page when it is stored outside it.
const POINTER_BYTES: u32 = 41;
/// Characters of a long text that an index holds.
const PREFIX: u32 = 191;

pub(super) fn types(facts: &Facts, table: &TableSpec) -> Result<Vec<String>> {
    let own =
        usize::from(table.version_column.is_none()) + usize::from(table.rules.mark_deleted) + table.constants.len();
    if table.columns.len() + own > MOST_COLUMNS {
        return Err(Error::needs_person(
            format!("it would have {} columns in the target, which allows {MOST_COLUMNS}", table.columns.len() + own),
            "Leave some out with `exclude_columns`",
        ));
    }
    let declared = |column: &SpecColumn| match column.chosen_type() {
        Some(chosen) => with_small_name(chosen),
        None => substitute(facts.dialect, facts.version, &column.source)
            .unwrap_or_else(|| default(facts.dialect, &table.source.engine, &column.source)),
    };
    let mut types: Vec<_> = table.columns.iter().map(declared).collect();

    let constants: u32 = table.constants.iter().map(|(_, value)| 4 * value.chars().count().max(64) as u32).sum();
    let key: Vec<_> = table.key.iter().map(|&position| Type::parse(&types[position])).collect();
    let lengths = share_index(&key, INDEX_BYTES.saturating_sub(constants), u32::MAX);
    for (&position, length) in table.key.iter().zip(lengths) {
        if let Some(length) = length {
            let is_binary = table.columns[position].source.kind == Kind::Bytes;
            // The length was worked out for its character set.
            let characters = Type::parse(&types[position]).characters;
            let characters = characters.map(|(set, collation)| format!(" CHARACTER SET {set} COLLATE {collation}"));
            let name = if is_binary { "varbinary" } else { "varchar" };
            types[position] = format!("{name}({length}){}", characters.unwrap_or_default());
        }
    }
    Ok(types)
}

/// Turns the largest `free` VARCHARs into LONGTEXT until the row fits. False if it may still outgrow a page.
pub(super) fn fit_row(free: &mut [&mut String], fixed: &[&str]) -> bool {
    let mut excess = 0;
    for (limit, bytes) in [(ROW_BYTES, row_bytes as fn(&Type<'_>) -> u32), (PAGE_BYTES, page_bytes)] {
        let size = |declared: &str| u64::from(bytes(&Type::parse(&with_small_name(declared))));
        let all = free.iter().map(|declared| declared.as_str()).chain(fixed.iter().copied());
        excess = all.map(size).sum::<u64>().saturating_sub(limit.into());
        free.sort_by_cached_key(|declared| std::cmp::Reverse(size(declared)));
        for declared in free.iter_mut().filter(|declared| declared.starts_with("varchar")) {
            let saved = size(declared).saturating_sub(size("longtext"));
            if excess > 0 && saved > 0 {
                let characters = declared.find(" CHARACTER SET ").map_or("", |start| &declared[start..]);
                (**declared, excess) = (format!("longtext{characters}"), excess.saturating_sub(saved));
            }
        }
    }
    excess == 0
}

/// What holds the values of a type that the target's `version` is too old to have.
fn substitute(dialect: Dialect, version: (u16, u16, u16), column: &Column) -> Option<String> {
    let (since, substitute) = match (Type::parse(&column.declared).name, &column.kind) {
        ("vector", Kind::Bytes) if dialect == MYSQL => ((9, 0, 0), "longblob"),
        ("vector", Kind::Bytes) if dialect == MARIADB => ((11, 7, 0), "longblob"),
        ("uuid", Kind::Other) if dialect == MARIADB => {
            ((10, 7, 0), "char(36) CHARACTER SET ascii COLLATE ascii_nopad_bin")
        }
        ("inet4", Kind::Other) if dialect == MARIADB => ((10, 10, 0), "varchar(15)"),
        _ => return None,
    };
    (version < since).then(|| substitute.into())
}

fn default(dialect: Dialect, engine: &str, column: &Column) -> String {
    // The catalog prints a label's characters of four bytes, such as emoji, as question marks.
    if matches!(Type::parse(&column.declared).name, "enum" | "set") && column.declared.contains('?') {
        return "longtext".into();
    }
    if engine == dialect.engine() {
        return column.declared.clone();
    }
    // MySQL and MariaDB share their types, but not their collations.
    if engine != POSTGRES.engine() && column.kind != Kind::Other {
        let bare = column.declared.rsplit_once(" CHARACTER SET ").map_or(&*column.declared, |(bare, _)| bare);
        return match bare {
            "geomcollection" => "geometrycollection".into(),
            _ if bare.ends_with("text") => "longtext".into(),
            _ => bare.to_owned(),
        };
    }
    match column.kind {
        Kind::Bool => "tinyint(1)".into(),
        Kind::Int { bits: ..=16, .. } => "smallint".into(),
        Kind::Int { bits: ..=32, .. } => "int".into(),
        Kind::Int { .. } => "bigint".into(),
        Kind::Decimal(Some(digits)) if digits.fraction <= 30 && digits.whole + digits.fraction <= 65 => {
            format!("decimal({},{})", digits.whole + digits.fraction, digits.fraction)
        }
        Kind::Decimal(_) => "decimal(65,30)".into(),
        Kind::Float32 => "float".into(),
        Kind::Float64 => "double".into(),
        Kind::Text { length: Some(length), .. } => format!("varchar({length})"),
        Kind::Bytes => "longblob".into(),
        Kind::Uuid => "char(36) CHARACTER SET ascii COLLATE ascii_bin".into(),
        Kind::Date => "date".into(),
        Kind::Time { .. } | Kind::Duration { .. } => "time(6)".into(),
        Kind::Timestamp { .. } => "datetime(6)".into(),
        Kind::Json { .. } | Kind::Array { .. } => "json".into(),
        Kind::Text { .. } | Kind::Bits { .. } | Kind::Other => "longtext".into(),
    }
}

/// A type as a person wrote it, with its name as the catalog spells it.
fn with_small_name(declared: &str) -> String {
    let (name, rest) = declared.split_at(declared.find(['(', ' ']).unwrap_or(declared.len()));
    name.to_lowercase() + rest
}

fn character_bytes(declared: &Type<'_>) -> u32 {
    match declared.characters {
        Some(("ascii" | "latin1", _)) => 1,
        // Older catalogs call it `utf8`.
        Some(("utf8mb3" | "utf8", _)) => 3,
        _ if declared.name.ends_with("binary") || declared.name.ends_with("blob") => 1,
        _ => 4,
    }
}

/// The most bytes that a value takes, or `None` for a long type.
fn value_bytes(declared: &Type<'_>) -> Option<u32> {
    Some(match declared.name {
        "char" | "varchar" | "binary" | "varbinary" => declared.length().min(0xffff) * character_bytes(declared),
        "decimal" => declared.length().min(65) / 2 + 2,
        "tinyint" | "year" => 1,
        "smallint" => 2,
        "int" | "mediumint" | "float" | "date" => 4,
        "uuid" | "inet6" => 16,
        _ if declared.name == "json" || declared.long_bytes().is_some() || declared.is_spatial() => return None,
        _ => 8,
    })
}

fn row_bytes(declared: &Type<'_>) -> u32 {
    value_bytes(declared).map_or(12, |bytes| bytes + if declared.name.starts_with("var") { 2 } else { 0 })
}

/// Only a value that can be longer than 255 bytes may move out of the page.
fn page_bytes(declared: &Type<'_>) -> u32 {
    value_bytes(declared)
        .filter(|bytes| *bytes <= 255)
        .map_or(POINTER_BYTES, |bytes| bytes + u32::from(declared.name.starts_with("var")))
}

/// For each column of an index, the length that it must be cut to, if it must. Short ones are
/// served first, and the others share what is left of `room`.
fn share_index(columns: &[Type<'_>], mut room: u32, longest: u32) -> Vec<Option<u32>> {
    let mut by_size: Vec<_> = columns.iter().enumerate().collect();
    by_size.sort_by_key(|(_, declared)| value_bytes(declared).unwrap_or(u32::MAX));
    let mut lengths = vec![None; columns.len()];
    let whole = columns.iter().map(value_bytes).sum::<Option<u32>>().is_some_and(|bytes| bytes <= room);
    for (served, (position, declared)) in by_size.into_iter().enumerate().filter(|_| !whole) {
        let share = room / (columns.len() - served) as u32;
        let bytes = value_bytes(declared).filter(|bytes| *bytes <= share).unwrap_or_else(|| {
            let length = (share / character_bytes(declared))
                .min(longest)
                .min(declared.long_bytes().map_or(u32::MAX, |bytes| bytes as u32 / character_bytes(declared)));
            lengths[position] = Some(length);
            length * character_bytes(declared)
        });
        room -= bytes;
    }
    lengths
}

/// The parts of an index over `columns`, long ones by a prefix.
pub(super) fn index_parts(columns: &[(Ident, &str)]) -> Option<String> {
    let declared: Vec<_> = columns.iter().map(|(_, declared)| with_small_name(declared)).collect();
    let types: Vec<_> = declared.iter().map(|declared| Type::parse(declared)).collect();
    if columns.len() > MOST_INDEX_COLUMNS
        || types.iter().any(|declared| declared.name == "json" || declared.is_spatial())
    {
        return None;
    }
    let parts = columns.iter().zip(share_index(&types, INDEX_BYTES, PREFIX));
    Some(list(
        parts.map(|((name, _), length)| length.map_or_else(|| name.to_string(), |length| format!("{name}({length})"))),
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn long_key_columns_share_what_the_short_ones_leave() {
        let lengths = |types: &[&str]| {
            share_index(&types.iter().map(|declared| Type::parse(declared)).collect::<Vec<_>>(), INDEX_BYTES, u32::MAX)
        };
        assert_eq!(lengths(&["longtext"]), [Some(768)]);
        assert_eq!(lengths(&["varchar(1024) CHARACTER SET utf8 COLLATE utf8_bin"]), [None]);
        assert_eq!(lengths(&["varchar(700)", "varchar(60)"]), [None, None]);
        assert_eq!(lengths(&["longtext", "bigint", "varchar(9000)", "varchar(6)"]), [Some(380), None, Some(380), None]);
    }

    #[test]
    fn a_type_that_the_target_lacks_is_replaced() {
        let column = |declared: &str| {
            let kind = Type::parse(declared).kind(MARIADB);
            Column { name: "c".into(), kind, declared: declared.into(), nullable: true, id: None }
        };
        assert_eq!(substitute(MYSQL, (8, 4, 3), &column("vector(3)")).unwrap(), "longblob");
        assert_eq!(substitute(MYSQL, (9, 1, 0), &column("vector(3)")), None);
        assert_eq!(substitute(MARIADB, (10, 6, 20), &column("inet4")).unwrap(), "varchar(15)");
        assert_eq!(substitute(MARIADB, (10, 11, 2), &column("uuid")), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_declared_types_give_an_index_that_fits(
            mut declared in prop::collection::vec(r"(varchar|varbinary|decimal|text|enum|é|)(\((0|700|4294967295|[,)' é]){0,2}\)?)?( unsigned| CHARACTER SET | COLLATE |latin1){0,3}", 1..6),
        ) {
            let types: Vec<_> = declared.iter().map(|declared| Type::parse(declared)).collect();
            types.iter().for_each(|parsed| drop(parsed.capacity(MYSQL)));
            let bytes = |(parsed, cut): (&Type<'_>, Option<u32>)| cut.map(|cut| cut * character_bytes(parsed)).or_else(|| value_bytes(parsed));
            let total: Option<u32> = types.iter().zip(share_index(&types, INDEX_BYTES, u32::MAX)).map(bytes).sum();
            prop_assert!(total.is_some_and(|total| total <= INDEX_BYTES));
            fit_row(&mut declared.iter_mut().collect::<Vec<_>>(), &[]);
        }
    }
}

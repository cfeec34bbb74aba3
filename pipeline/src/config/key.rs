//! Finds the columns that identify a table's rows, or gives a table without any a key of rowtide's own.

use rowtide_schemas::{Column, Kind};

use super::columns::plain;
use super::names::{column, find_column};
use super::{ROW_KEY_COLUMN, SpecColumn, TableOptions};
use crate::catalog::TableInfo;
use crate::error::{Error, Result};

/// Empty for a table that gets a [`row_key`]. `before` is the table's columns when it was last opened.
pub(super) fn key_of(table: &TableInfo, options: &TableOptions, before: &[SpecColumn]) -> Result<Vec<String>> {
    if let Some(names) = options.key.as_ref().filter(|names| !names.is_empty()) {
        return names.iter().map(|name| Ok(column(&table.columns, name, "key")?.name.clone())).collect();
    }
    let is_name_free = table.columns.iter().all(|column| column.name != ROW_KEY_COLUMN);
    // The target is keyed by it, so it stays also when the source gains a key.
    if is_name_free && before.iter().any(|old| old.source.name == ROW_KEY_COLUMN) {
        return without_key(table, options);
    }
    let never_null = |name: &String| table.columns.iter().any(|column| column.name == *name && !column.nullable);
    let usable = table.indexes.iter().filter(|index| index.unique && index.columns.iter().all(never_null));
    if let Some(best) = usable.min_by_key(|index| (!index.primary, index.columns.len())) {
        return Ok(best.columns.clone());
    }
    if let Some(name) = options.cursor.as_ref().filter(|_| options.cursor_unit.is_none())
        && let Some(serial @ Column { kind: Kind::Int { .. }, .. }) = find_column(&table.columns, name)?
    {
        return Ok(vec![serial.name.clone()]);
    }
    // A table that was synced by a key has lost it, perhaps only for the time of a migration.
    if is_name_free && before.is_empty() { without_key(table, options) } else { Err(no_key(table)) }
}

fn without_key(table: &TableInfo, options: &TableOptions) -> Result<Vec<String>> {
    let needs_key = [("version_column", &options.version_column), ("delete_log", &options.delete_log)];
    match needs_key.into_iter().find(|(_, value)| value.is_some()) {
        Some((setting, _)) => Err(no_key(table).about(format!("`{setting}` needs a key"))),
        None => Ok(Vec::new()),
    }
}

pub(crate) fn no_key(table: &TableInfo) -> Error {
    Error::needs_person(
        "it has no primary key, and no unique index over NOT NULL columns",
        format!(
            "Add one, name unique columns with `key = [...]` under [tables.{:?}], or leave the table out with --exclude",
            table.name.to_string()
        ),
    )
}

pub(super) fn row_key() -> SpecColumn {
    let kind = Kind::Int { bits: 64, unsigned: false };
    plain(Column { name: ROW_KEY_COLUMN.into(), kind, declared: "bigint".into(), nullable: false, id: None })
}

//! Chooses the columns that are copied, and applies each one's settings.

use std::collections::HashMap;

use rowtide_schemas::Column;

use super::names::{column, find_column};
use super::{MaskKey, Misfit, SpecColumn, TableOptions, TableSpec, VERSION_COLUMN};
use crate::catalog::TableInfo;
use crate::error::{Error, Result};

/// The `key` and the `version` identify or guard rows, so they are always copied.
pub(super) fn columns_of(
    table: &TableInfo,
    options: &TableOptions,
    (key, version): (&[String], Option<&String>),
    computed: &HashMap<String, Column>,
    before: &[SpecColumn],
    mask_key: Option<&MaskKey>,
) -> Result<Vec<SpecColumn>> {
    let needed: Vec<_> = key.iter().chain(version).collect();
    let resolve = |names: &Vec<String>, setting: &str| -> Result<Vec<&String>> {
        names.iter().map(|name| Ok(&column(&table.columns, name, setting)?.name)).collect()
    };
    let only = options.columns.as_ref().map(|names| resolve(names, "columns")).transpose()?;
    let left_out = options
        .exclude_columns
        .as_ref()
        .map(|names| resolve(names, "exclude_columns"))
        .transpose()?
        .unwrap_or_default();
    if let Some(name) = needed.iter().find(|name| left_out.contains(name)) {
        return Err(Error::usage(
            format!("the column {name:?} identifies or guards rows"),
            "Take it out of `exclude_columns`",
        ));
    }
    let follows_new = options.new_columns.unwrap_or(true) || before.is_empty();
    let wanted = |column: &&Column| {
        let known = || before.iter().any(|old| old.source.is_same_as(column));
        let chosen = only.as_ref().map_or_else(|| follows_new || known(), |only| only.contains(&&column.name));
        needed.contains(&&column.name) || chosen && !left_out.contains(&&column.name) && column.name != VERSION_COLUMN
    };
    let mut columns: Vec<_> = table.columns.iter().filter(wanted).cloned().map(plain).collect();

    for (name, settings) in options.column.iter().flatten() {
        if settings.constant.is_some() && !settings.is_masked() {
            continue;
        }
        let name = match settings.sql {
            _ if settings.is_masked() => &column(&table.columns, name, "mask")?.name,
            Some(_) => find_column(&table.columns, name)?.map_or(name, |found| &found.name),
            None => &column(&table.columns, name, "column")?.name,
        };
        let mut position = columns.iter().position(|column| column.source.name == *name);
        if let Some(typed) = settings.sql.as_ref().and_then(|sql| computed.get(sql)) {
            let replacement =
                SpecColumn { sql: settings.sql.clone(), ..plain(Column { name: name.clone(), ..typed.clone() }) };
            match position {
                Some(position) => columns[position] = replacement,
                None => {
                    position = Some(columns.len());
                    columns.push(replacement);
                }
            }
        }
        let Some(column) = position.map(|position| &mut columns[position]) else { continue };
        column.target = settings.target.clone().unwrap_or_else(|| name.clone());
        column.target_type.clone_from(&settings.target_type);
        column.misfit = settings.misfit.unwrap_or(Misfit::Park);
        if needed.contains(&name) && (column.misfit != Misfit::Park || column.is_computed()) {
            return Err(Error::usage(
                format!("the column {name:?} identifies or guards rows, so changing its values could merge them"),
                "Remove its `misfit` or `sql` setting",
            ));
        }
        column.apply_mask(settings, mask_key, (key.contains(name), version == Some(name)), before, &table.engine)?;
    }
    // A process may hold thousands of tables.
    columns.shrink_to_fit();
    Ok(columns)
}

/// Leaves out the `unreadable` columns, as a MySQL catalog does by itself. One that is needed or
/// was copied `before` stays, so that reading it fails and names the grant.
pub(crate) fn leave_out_unreadable(spec: &mut TableSpec, unreadable: &[String], before: &[SpecColumn]) {
    spec.cursor.take_if(|cursor| unreadable.contains(&cursor.column.name));
    let was_copied = |column: &SpecColumn| before.iter().any(|old| old.source.is_same_as(&column.source));
    leave_out(spec, |column| unreadable.contains(&column.source.name) && column.sql.is_none() && !was_copied(column));
}

/// Removes the columns that are `unwanted`, but for those that identify or guard rows.
pub(super) fn leave_out(spec: &mut TableSpec, unwanted: impl Fn(&SpecColumn) -> bool) {
    for position in (0..spec.columns.len()).rev() {
        let is_needed = spec.key.contains(&position) || spec.version_column == Some(position);
        if !is_needed && unwanted(&spec.columns[position]) {
            spec.columns.remove(position);
            let later = spec.key.iter_mut().chain(&mut spec.version_column).filter(|later| **later > position);
            later.for_each(|later| *later -= 1);
        }
    }
}

pub(super) fn plain(source: Column) -> SpecColumn {
    SpecColumn { target: source.name.clone(), source, sql: None, target_type: None, misfit: Misfit::Park }
}

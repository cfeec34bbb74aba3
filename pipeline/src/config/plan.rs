//! Settles a table's key, cursor, columns and rules. Mistakes in the settings are `Usage` errors.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::{Column, Kind, TableName};

use super::columns::{columns_of, plain};
use super::cursor::{cursor_of, not_a_cursor};
use super::key::{key_of, row_key};
use super::names::{column, find_column, same_name};
use super::placement::target_of;
use super::{
    ColumnOptions, DeleteLog, Deletes, Indexes, Interval, OnError, Schemas, Selector, SpecColumn, TableOptions,
    TableRules, TableSpec, Value,
};
use crate::catalog::{SourceInfo, TableInfo};
use crate::error::{Error, Result};

/// `computed` gives the type of each `sql` expression in the table's options.
/// `before` is the table's columns when it was last opened.
pub fn plan_table(
    selector: &Selector<'_>,
    source: &SourceInfo,
    catalog: &[TableInfo],
    table: &TableInfo,
    computed: &HashMap<String, Column>,
    before: &[SpecColumn],
) -> Result<TableSpec> {
    let settings = selector.settings;
    let mut options = table_options(selector, catalog, table)?;
    // A parked row would make the group show a state that the source never had.
    if selector.group_of(catalog, &table.name)?.is_some() {
        options.on_error.get_or_insert(OnError::Stop);
    }
    let key_names = key_of(table, &options, before)?;
    let version = options.version_column.as_ref().map(|name| version_column(table, name)).transpose()?;
    let mask_key = settings.mask_key.as_ref();
    let columns = columns_of(table, &options, (&key_names, version.as_ref()), computed, before, mask_key)?;
    let position = |name: &String| columns.iter().position(|column| column.source.name == *name);
    let tracked = settings.track_transactions && source.blind.is_none();
    let constant = |(name, column): (&String, &ColumnOptions)| Some((name.clone(), column.constant.clone()?));
    let mut constants = settings.constants.clone();
    for (name, value) in options.column.iter().flatten().filter_map(constant) {
        // Two shards with one value would take each other's rows for their own.
        constants.entry(name).or_insert(value);
    }
    let mut spec = TableSpec {
        source: table.clone(),
        target: target_of(&table.name, settings.schemas.unwrap_or(Schemas::Flatten), &options, ""),
        key: key_names.iter().filter_map(position).collect(),
        constants: constants.into_iter().collect(),
        version_column: version.as_ref().and_then(position),
        cursor: cursor_of(source, table, &options, &key_names)?,
        filter: options.filter.clone(),
        soft_delete: soft_delete_of(table, &options)?,
        delete_log: None,
        rules: rules_of(&options, tracked),
        columns,
    };
    if key_names.is_empty() {
        spec.key = vec![spec.columns.len()];
        spec.columns.push(row_key());
        // A stamp cannot tell which row an update has replaced, so every change is a delete and an insert to sweep for.
        spec.cursor = None;
        spec.rules.sweep = options.deletes != Some(Deletes::Off);
        spec.rules.deletes = spec.rules.sweep;
    }
    // An offset holds values of the cursor and of the key, so neither may be masked.
    let is_masked =
        |name: &str| spec.columns.iter().any(|column| column.source.name == name && column.mask().is_some());
    if spec.has_hashed_key() || spec.cursor.as_ref().is_some_and(|cursor| is_masked(&cursor.column.name)) {
        spec.cursor = None;
    }
    if spec.has_hashed_key() && options.delete_log.is_some() {
        return Err(Error::usage("its key is hashed, and its delete log has the clear keys", "Leave `delete_log` out"));
    }
    if !spec.rules.deletes {
        spec.soft_delete = None;
    } else if let Some(name) = &options.delete_log {
        spec.delete_log = Some(delete_log_of(selector, source, catalog, &spec, name)?);
    }
    Ok(spec)
}

/// The table's own options, between the flags and the defaults.
pub(crate) fn table_options(selector: &Selector<'_>, catalog: &[TableInfo], table: &TableInfo) -> Result<TableOptions> {
    let own = selector.section(catalog, &table.name)?;
    let defaults = shared(&selector.settings.defaults, table)?;
    let mut options = shared(&selector.settings.flags, table)?.or(&own).or(&defaults);
    // A table's own settings of columns take the place of the shared ones, but do not lift a mask unless they say so.
    for (name, shared) in defaults.column.iter().flatten().filter(|(_, shared)| shared.is_masked()) {
        let columns = options.column.get_or_insert_default();
        let name = columns.keys().find(|own| same_name(own, name)).unwrap_or(name).clone();
        let column = columns.entry(name).or_insert_with(|| shared.clone());
        column.mask = column.mask.or(shared.mask);
    }
    Ok(options)
}

/// Options that are meant for many tables, less those that name a column this one lacks.
fn shared(options: &TableOptions, table: &TableInfo) -> Result<TableOptions> {
    let mut options = options.clone();
    for setting in [&mut options.cursor, &mut options.soft_delete, &mut options.version_column] {
        if let Some(name) = setting.as_deref()
            && !name.is_empty()
            && find_column(&table.columns, name)?.is_none()
        {
            *setting = None;
        }
    }
    if let Some(names) = &mut options.exclude_columns {
        names.retain(|name| !matches!(find_column(&table.columns, name), Ok(None)));
    }
    if let Some(columns) = &mut options.column {
        let replaces_values = |column: &ColumnOptions| column.mask.is_some() || column.sql.is_some();
        columns
            .retain(|name, column| !replaces_values(column) || !matches!(find_column(&table.columns, name), Ok(None)));
    }
    Ok(options)
}

fn version_column(table: &TableInfo, name: &str) -> Result<String> {
    let found = column(&table.columns, name, "version_column")?;
    if matches!(found.kind, Kind::Int { .. } | Kind::Decimal(_) | Kind::Timestamp { .. }) {
        return Ok(found.name.clone());
    }
    Err(Error::usage(
        format!("the version column {:?} is a {}", found.name, found.declared),
        "Name a number or a timestamp that rises with every change",
    ))
}

fn soft_delete_of(table: &TableInfo, options: &TableOptions) -> Result<Option<Value>> {
    match (&options.soft_delete_when, &options.soft_delete) {
        (Some(sql), _) => Ok(Some(Value::Sql(sql.clone()))),
        (None, Some(name)) => Ok(Some(Value::Column(column(&table.columns, name, "soft_delete")?.clone()))),
        (None, None) => Ok(None),
    }
}

fn delete_log_of(
    selector: &Selector<'_>,
    source: &SourceInfo,
    catalog: &[TableInfo],
    table: &TableSpec,
    name: &str,
) -> Result<DeleteLog> {
    let Some(log) = selector.named(catalog, name)? else {
        let (schema, name) = name.split_once('.').unwrap_or((selector.default_schema, name));
        return Ok(DeleteLog { name: TableName { schema: schema.into(), name: name.into() }, spec: None });
    };
    let about_log = |error: Error| error.about(format!("the delete log {}", log.name));
    let key = table.key_names();
    let columns = key.iter().map(|name| column(&log.columns, name, "delete_log").cloned().map(plain));
    let has_usual_stamp =
        find_column(&log.columns, DeleteLog::CURSOR)?.is_none() && find_column(&log.columns, "deleted_at")?.is_some();
    let stamp = if has_usual_stamp { "deleted_at" } else { DeleteLog::CURSOR };
    let options = TableOptions { cursor: Some(stamp.into()), ..TableOptions::default() };
    let spec = TableSpec {
        source: log.clone(),
        target: table.target.clone(),
        columns: columns.collect::<Result<_>>().map_err(about_log)?,
        key: (0..key.len()).collect(),
        constants: Vec::new(),
        cursor: cursor_of(source, log, &options, &key).map_err(about_log)?,
        filter: None,
        soft_delete: None,
        delete_log: None,
        version_column: None,
        rules: table.rules.clone(),
    };
    if let Some(serial) = spec.cursor.as_ref().filter(|cursor| cursor.is_serial()) {
        return Err(about_log(not_a_cursor(&serial.column)));
    }
    Ok(DeleteLog { name: log.name.clone(), spec: Some(Arc::new(spec)) })
}

fn rules_of(options: &TableOptions, tracked: bool) -> TableRules {
    let seconds =
        |interval: Option<Interval>, default| interval.map_or(Duration::from_secs(default), |interval| interval.0);
    let captured_deletes =
        options.soft_delete.is_some() || options.soft_delete_when.is_some() || options.delete_log.is_some();
    // Without its own version column rowtide cannot tell its rows from others', so it must be asked to sweep.
    let sweeps_unasked = !captured_deletes && options.version_column.is_none();
    let sweep = options.deletes.map_or(sweeps_unasked, |deletes| deletes == Deletes::Sweep);
    let compare_every = options.compare_every.map_or(Some(Duration::from_secs(60 * 60)), |every| every.0);
    TableRules {
        lag: seconds(options.lag, if tracked { 1 } else { 60 }),
        carry_indexes: options.indexes != Some(Indexes::None),
        adopt: options.adopt == Some(true) || options.overwrite == Some(true),
        deletes: sweep || options.deletes.is_none() && (captured_deletes || options.filter.is_some()),
        allow_mass_delete: options.allow_mass_delete.unwrap_or(false),
        sweep,
        mark_deleted: options.mark_deleted.unwrap_or(false),
        tombstone_retention: seconds(options.tombstone_retention, 24 * 60 * 60),
        sweep_every: seconds(options.sweep_every, 10)
            .min(compare_every.filter(|_| options.sweep_every.is_none()).unwrap_or(Duration::MAX)),
        compare_every,
        on_error: options.on_error.unwrap_or(OnError::Park),
        max_parked: options.max_parked,
    }
}

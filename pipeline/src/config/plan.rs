//! Settles a table's key, cursor, columns and rules. Mistakes in the settings are `Usage` errors.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use rowtide_schemas::{Column, Kind, TableName};

use super::names::{column, find_column};
use super::{
    Cursor, DeleteLog, Deletes, Indexes, Misfit, OnError, Paging, Selector, SpecColumn, TableOptions, TableRules,
    TableSpec, VERSION_COLUMN, Value,
};
use crate::{Error, Result, SourceInfo, TableInfo};

/// In order of preference, in lower case and without underscores.
const CURSOR_NAMES: &[&str] = &[
    "updatedat",
    "lastupdate",
    "modifiedat",
    "lastupdated",
    "lastmodified",
    "lastupdatedat",
    "lastmodifiedat",
    "updatedon",
    "modifiedon",
    "updatetime",
    "updatedtime",
    "updatedate",
    "updateddate",
    "modifiedtime",
    "modifieddate",
    "dateupdated",
    "datemodified",
    "lastmodifieddate",
    "lastupdatedate",
    "lastupdatetime",
    "changedat",
    "gmtmodified",
    "writedate",
    "updated",
    "modified",
    "mtime",
];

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
    let own = selector.section(catalog, &table.name)?;
    let options = shared(&settings.flags, table)?.or(&own).or(&shared(&settings.defaults, table)?);
    let key_names = key_of(table, &options)?;
    let version = options.version_column.as_ref().map(|name| version_column(table, name)).transpose()?;
    let needed: Vec<_> = key_names.iter().chain(&version).collect();
    let columns = columns_of(table, &options, &needed, computed, before)?;
    let position = |name: &String| columns.iter().position(|column| column.source.name == *name);
    let tracked = settings.track_transactions && source.blind.is_none();
    let constant = |(name, column): (&String, &super::ColumnOptions)| Some((name.clone(), column.constant.clone()?));
    let mut spec = TableSpec {
        source: table.clone(),
        target: options.target.clone().unwrap_or_else(|| table.name.name.clone()),
        key: key_names.iter().filter_map(position).collect(),
        constants: options.column.iter().flatten().filter_map(constant).collect(),
        version_column: version.as_ref().and_then(position),
        cursor: cursor_of(source, table, &options, &key_names)?,
        filter: options.filter.clone(),
        soft_delete: soft_delete_of(table, &options)?,
        delete_log: None,
        rules: rules_of(&options, tracked),
        columns,
    };
    if !spec.rules.deletes {
        spec.soft_delete = None;
    } else if let Some(name) = &options.delete_log {
        spec.delete_log = Some(delete_log_of(selector, source, catalog, &spec, name)?);
    }
    Ok(spec)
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
    Ok(options)
}

fn key_of(table: &TableInfo, options: &TableOptions) -> Result<Vec<String>> {
    if let Some(names) = options.key.as_ref().filter(|names| !names.is_empty()) {
        return names.iter().map(|name| Ok(column(&table.columns, name, "key")?.name.clone())).collect();
    }
    let never_null = |name: &String| table.columns.iter().any(|column| column.name == *name && !column.nullable);
    let usable = table.indexes.iter().filter(|index| index.unique && index.columns.iter().all(never_null));
    let best = usable.min_by_key(|index| (!index.primary, index.columns.len()));
    best.map(|index| index.columns.clone()).ok_or_else(|| {
        Error::needs_person(
            "it has no primary key, and no unique index over NOT NULL columns",
            format!("Add one, name unique columns with `key = [...]` under [tables.{:?}], or leave the table out with --exclude", table.name.to_string()),
        )
    })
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

fn columns_of(
    table: &TableInfo,
    options: &TableOptions,
    needed: &[&String],
    computed: &HashMap<String, Column>,
    before: &[SpecColumn],
) -> Result<Vec<SpecColumn>> {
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

    for (name, settings) in options.column.iter().flatten().filter(|(_, settings)| settings.constant.is_none()) {
        let name = match settings.sql {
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
        if needed.contains(&name) && (column.misfit != Misfit::Park || column.sql.is_some()) {
            return Err(Error::usage(
                format!("the column {name:?} identifies or guards rows, so changing its values could merge them"),
                "Remove its `misfit` or `sql` setting",
            ));
        }
    }
    Ok(columns)
}

fn plain(source: Column) -> SpecColumn {
    SpecColumn { target: source.name.clone(), source, sql: None, target_type: None, misfit: Misfit::Park }
}

fn cursor_of(source: &SourceInfo, table: &TableInfo, options: &TableOptions, key: &[String]) -> Result<Option<Cursor>> {
    let can_stamp = |column: &Column| match column.kind {
        Kind::Timestamp { .. } | Kind::Date => true,
        Kind::Int { .. } => options.cursor_unit.is_some(),
        _ => false,
    };
    let column = match options.cursor.as_deref() {
        Some("") => return Ok(None),
        Some(name) => column(&table.columns, name, "cursor")?,
        None => {
            let named = |usual: &&str| {
                let is_usual = |column: &&Column| column.name.to_lowercase().replace(['_', ' ', '-'], "") == *usual;
                table.columns.iter().filter(is_usual).find(|column| can_stamp(column))
            };
            let Some(column) = CURSOR_NAMES.iter().find_map(named) else { return Ok(None) };
            column
        }
    };
    if !can_stamp(column) {
        return Err(Error::usage(
            format!("the cursor {:?} is a {}", column.name, column.declared),
            "Name a timestamp or date column. For an integer that counts from 1970, also set `cursor_unit`",
        ));
    }
    let zoneless = matches!(column.kind, Kind::Timestamp { zoned: false, .. } | Kind::Date);
    let stated_zone = options.cursor_zone.clone().filter(|_| zoneless);
    let zones = match &stated_zone {
        Some(name) => vec![zone(name).ok_or_else(|| {
            Error::usage(
                format!("the cursor zone {name:?} is unknown"),
                "Give a name such as Europe/Berlin or UTC, or an offset such as +02:00",
            )
        })?],
        None => {
            let defaults = source.zones.iter().filter(|_| zoneless).filter_map(|name| zone(name));
            std::iter::once(TimeZone::UTC).chain(defaults).collect()
        }
    };
    let leading: Vec<_> = table.indexes.iter().filter(|index| index.columns.first() == Some(&column.name)).collect();
    let rest_of_key: Vec<_> = key.iter().filter(|name| **name != column.name).cloned().collect();
    let paging = if leading.iter().any(|index| index.columns[1..].starts_with(&rest_of_key)) {
        Paging::Keyset
    } else if leading.is_empty() {
        Paging::Stream
    } else {
        Paging::TimeWindow
    };
    Ok(Some(Cursor {
        unit: options.cursor_unit.filter(|_| matches!(column.kind, Kind::Int { .. })),
        column: column.clone(),
        zones,
        stated_zone,
        paging: options.paging.unwrap_or(paging),
        // A view has no indexes to show, so a person who chooses its paging vouches for them.
        indexed: !leading.is_empty() || table.is_view && options.paging.is_some_and(|paging| paging != Paging::Stream),
    }))
}

fn zone(name: &str) -> Option<TimeZone> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name.trim()).ok()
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
    Ok(DeleteLog { name: log.name.clone(), spec: Some(Arc::new(spec)) })
}

fn rules_of(options: &TableOptions, tracked: bool) -> TableRules {
    let seconds = |interval: Option<super::Interval>, default| {
        interval.map_or(Duration::from_secs(default), |interval| interval.0)
    };
    let captured_deletes =
        options.soft_delete.is_some() || options.soft_delete_when.is_some() || options.delete_log.is_some();
    // Without its own version column rowtide cannot tell its rows from others', so it must be asked to sweep.
    let sweeps_unasked = !captured_deletes && options.version_column.is_none();
    let sweep = options.deletes.map_or(sweeps_unasked, |deletes| deletes == Deletes::Sweep);
    let compare_every = options.compare_every.map_or(Some(Duration::from_secs(60 * 60)), |every| every.0);
    TableRules {
        lag: seconds(options.lag, if tracked { 1 } else { 60 }),
        carry_indexes: options.indexes != Some(Indexes::None),
        adopt: options.adopt.unwrap_or(false),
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

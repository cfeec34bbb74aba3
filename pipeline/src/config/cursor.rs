//! Finds a table's cursor, the zones that it may be written in, and how to page by it.

use jiff::tz::TimeZone;
use rowtide_schemas::{Column, Kind};

use super::names::column;
use super::{Cursor, Paging, TableOptions};
use crate::catalog::{SourceInfo, TableInfo};
use crate::error::{Error, Result};
use crate::finding::Finding;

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

pub(super) fn cursor_of(
    source: &SourceInfo,
    table: &TableInfo,
    options: &TableOptions,
    key: &[String],
) -> Result<Option<Cursor>> {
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
    // An integer without a unit is taken for a serial id. The planner asks the source whether it is one.
    if !can_stamp(column) && !matches!(column.kind, Kind::Int { .. }) {
        return Err(not_a_cursor(column));
    }
    let zoneless = is_zoneless(column);
    let stated_zone = options.cursor_zone.clone().filter(|_| zoneless);
    let zones = match &stated_zone {
        Some(name) => vec![zone(name).ok_or_else(|| {
            Error::usage(
                format!("the cursor zone {name:?} is unknown"),
                "Give a name such as Europe/Berlin or UTC, or an offset such as +02:00",
            )
        })?],
        None => candidates(if zoneless { &source.zones } else { &[] }),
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

pub(crate) fn not_a_cursor(column: &Column) -> Error {
    Error::usage(
        format!("the cursor {:?} is a {}", column.name, column.declared),
        "Name a timestamp, a date or a serial id. For an integer that counts from 1970, also set `cursor_unit`",
    )
}

fn candidates(defaults: &[String]) -> Vec<TimeZone> {
    std::iter::once(TimeZone::UTC).chain(defaults.iter().filter_map(|name| zone(name))).collect()
}

impl Cursor {
    pub(crate) fn zone_is_guessed(&self) -> bool {
        is_zoneless(&self.column) && self.stated_zone.is_none()
    }

    /// Has it read in UTC and in each of `defaults`.
    pub(crate) fn guess_zone_among(&mut self, defaults: &[String]) {
        self.zones = candidates(defaults);
    }
}

impl SourceInfo {
    /// In [`zones`](Self::zones), for a default that the source did not tell.
    pub const UNKNOWN_ZONE: &str = "";

    /// A warning if `cursor` may be written in a zone of the source that could not be read.
    pub fn zone_finding(&self, cursor: &Cursor) -> Option<Finding> {
        let unread = self.zones.iter().find(|name| cursor.zone_is_guessed() && zone(name).is_none())?;
        let which = match unread.as_str() {
            Self::UNKNOWN_ZONE => "default time zone".to_owned(),
            name => format!("time zone {name:?}"),
        };
        Some(Finding::warning(
            format!(
                "the source's {which} cannot be read, so changes that stamp {:?} in it are found only by comparison",
                cursor.column.name
            ),
            "Set `cursor_zone` to the zone in which the application writes it",
        ))
    }
}

fn is_zoneless(column: &Column) -> bool {
    matches!(column.kind, Kind::Timestamp { zoned: false, .. } | Kind::Date)
}

fn zone(name: &str) -> Option<TimeZone> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name.trim()).ok()
}

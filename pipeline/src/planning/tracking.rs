//! Chooses how each table's inserts and updates are found, from `capture` and from what the source can do for it.

use rowtide_schemas::Column;

use super::planner::Planner;
use crate::catalog::{ColumnDefault, TableInfo};
use crate::config::{Capture, TableSpec, no_key, not_a_cursor, table_options};
use crate::error::{Error, Result};
use crate::ports::Coverage;

/// With neither the log, a cursor nor xmin, a table's changes are found by comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tracking {
    /// `capture` is "log". Unless `by_log` is set, the other fields say what is done without it.
    pub wants_log: bool,
    pub by_log: bool,
    pub by_cursor: bool,
    pub by_xmin: bool,
    /// While the table is small, its rows are hashed to find the updates that its cursor misses.
    pub by_hash_if_small: bool,
    /// `sync --once` compares it although xmin follows it, which also undoes edits in the target.
    pub is_compared_in_each_run: bool,
    /// `sweep_every` is set, and so takes the place of the source's counters.
    pub has_fixed_interval: bool,
}

impl Tracking {
    /// A table with more rows is not small.
    pub const SMALL_ROWS: u64 = 50_000;

    /// For a table that the log covers.
    pub(crate) const BY_LOG: Self = Self {
        wants_log: true,
        by_log: true,
        by_cursor: false,
        by_xmin: false,
        by_hash_if_small: false,
        is_compared_in_each_run: false,
        has_fixed_interval: false,
    };
}

impl Planner {
    /// A method that is named for many tables applies to those that can use it. One table's own is refused if it cannot.
    pub fn tracking(&self, catalog: &[TableInfo], spec: &TableSpec) -> Result<Tracking> {
        let (source, selector) = (&self.servers.source, self.catalog.selector());
        if source.log().is_some() {
            return Ok(Tracking::default());
        }
        let options = table_options(&selector, catalog, &spec.source)?;
        let is_own =
            selector.settings.flags.capture.is_none() && selector.section(catalog, spec.name())?.capture.is_some();
        let has_cursor = spec.cursor.is_some();
        let obstacle = self.obstacle_to_xmin(spec);
        let capture = match (options.capture.unwrap_or(Capture::Auto), obstacle) {
            (Capture::Xmin, Some(why)) if is_own || source.heap().is_none() => {
                return Err(Error::usage(format!("it cannot be captured by xmin, as {why}"), "Set `capture` to auto"));
            }
            (Capture::Xmin, Some(_)) | (Capture::Log, _) => Capture::Auto,
            (Capture::Cursor, _) if is_own && !has_cursor => {
                return Err(Error::usage(
                    "it has no cursor to be captured by",
                    "Name one in `cursor`, or set `capture` to auto",
                ));
            }
            (capture, _) => capture,
        };
        let is_auto = capture == Capture::Auto;
        // Alone, xmin would miss what an expression reads from elsewhere, and a second row under one key.
        let xmin_suits = has_cursor || !spec.has_expressions() && spec.key_is_enforced();
        let by_xmin = capture == Capture::Xmin || is_auto && obstacle.is_none() && xmin_suits;
        Ok(Tracking {
            wants_log: options.capture == Some(Capture::Log) && source.change_log().is_some(),
            by_log: false,
            by_cursor: has_cursor && matches!(capture, Capture::Auto | Capture::Cursor),
            by_xmin,
            by_hash_if_small: is_auto
                && has_cursor
                && !by_xmin
                && spec.rules.compare_every.is_some()
                && spec.can_have_manifest(),
            is_compared_in_each_run: is_auto && !has_cursor && spec.rules.compare_every.is_some(),
            has_fixed_interval: options.sweep_every.is_some(),
        })
    }

    pub async fn log_coverage(&self, spec: &TableSpec) -> Result<Coverage> {
        match obstacle_to_any_log(spec) {
            Some(obstacle) => Ok(obstacle),
            None => self.servers.source.require_change_log()?.coverage(spec).await,
        }
    }

    fn obstacle_to_xmin(&self, spec: &TableSpec) -> Option<&'static str> {
        match self.servers.source.heap() {
            None => Some("only PostgreSQL has that"),
            Some(_) if spec.is_keyless() => Some("it has no key"),
            Some(_) if spec.has_hashed_key() => Some("its key is hashed"),
            Some(heap) if !heap.has_xmin(spec) => {
                Some("it is a view, is granted by single columns, or has parts that inherit or are stored elsewhere")
            }
            Some(_) => None,
        }
    }

    /// Refuses a plan that this source cannot carry out.
    pub(super) async fn require_trackable(&self, catalog: &[TableInfo], spec: &TableSpec) -> Result<()> {
        let can_scan = self.servers.source.scans().is_some();
        if spec.is_keyless() && !can_scan {
            return Err(no_key(&spec.source));
        }
        if let Some(serial) = spec.cursor.as_ref().filter(|cursor| cursor.is_serial())
            && !(can_scan && self.numbers_rows(spec, &serial.column).await?)
        {
            return Err(not_a_cursor(&serial.column));
        }
        self.tracking(catalog, spec).map(drop)
    }

    /// Any other integer is more likely a time whose `cursor_unit` was forgotten.
    async fn numbers_rows(&self, spec: &TableSpec, column: &Column) -> Result<bool> {
        if spec.key_is_enforced() && spec.key_names() == [column.name.as_str()] {
            return Ok(true);
        }
        let defaults = self.servers.source.require_rows()?.constraints_and_defaults(spec).await?.defaults;
        Ok(defaults.contains(&(column.name.clone(), ColumnDefault::Serial)))
    }
}

pub(crate) fn obstacle_to_any_log(spec: &TableSpec) -> Option<Coverage> {
    let (why, fix) = if spec.source.is_view {
        ("it is a view", "Sync the tables that it reads instead, or leave it so")
    } else if spec.source.gathers_children() {
        ("it brings the rows of tables that inherit from it", "Select those as tables of their own")
    } else if spec.has_hashed_key() {
        ("its key is hashed, and the log has the clear keys", "Mask other columns than the key, or leave it so")
    } else if spec.is_keyless() || !spec.key_is_enforced() {
        ("no unique index over NOT NULL columns holds its key", "Give it a primary key")
    } else if spec.version_column.is_some() && spec.rules.deletes {
        // They leave no tombstone, and no comparison would make up for a gap in the log.
        ("with `version_column` its deletes have no version", "Leave `version_column` out, or set `deletes = \"off\"`")
    } else {
        return None;
    };
    Some(Coverage::lacking(why, fix))
}

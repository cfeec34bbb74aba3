//! The document that is stored for each table.

use std::ops::{AddAssign, Sub};

use rowtide_schemas::{Key, Offset, SourceTime, Version};
use serde::{Deserialize, Serialize};

use crate::compare::Position;
use crate::{Error, Result, SpecColumn, TableSpec, TargetIdentity, Value};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableState {
    /// `None` until the first backfill starts, and after `backfill --restart`.
    pub binding: Option<Binding>,
    /// The columns when the table was last opened.
    pub columns: Vec<SpecColumn>,
    /// For a log: the columns that its messages then had, copied or not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source_columns: Vec<String>,
    pub offset: Option<Offset>,
    /// Capture's versions rise from here, whatever the clock does.
    pub last_version: Version,
    /// No reader but capture has used a later version. Kept for tables whose rows name no writer.
    pub others_until: Option<SourceTime>,
    pub backfill: Backfill,
    /// Target keys whose disappearance shows that the table was emptied.
    pub witnesses: Vec<Key>,
    /// `tally.written` when the witnesses were chosen.
    pub witnessed_at: u64,

    pub swept_at: Option<SourceTime>,
    /// When the last full comparison began, or the backfill that stands for one.
    pub compared_at: Option<SourceTime>,
    pub comparison_due: bool,
    pub comparison: Option<Position>,
    /// Rows that only the target has and rowtide did not write, by the last comparison.
    pub foreign_rows: u64,
    /// The number of the latest request to catch up that was met.
    pub served: u64,

    pub tally: Tally,
    pub last_commit: Option<SourceTime>,
    pub last_error: Option<String>,
    pub stopped: bool,
}

/// What the offset is good for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub fingerprint: Fingerprint,
    pub source_table: String,
    pub target_table: String,
    pub target_definition: String,
}

impl Binding {
    pub(crate) fn new(fingerprint: Fingerprint, spec: &TableSpec, target: &TargetIdentity) -> Self {
        Self {
            fingerprint,
            source_table: spec.source.id.clone(),
            target_table: target.id.clone(),
            target_definition: target.definition.clone(),
        }
    }
}

/// The parts of an offset's meaning that only a person may change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub source: String,
    pub target: String,
    pub key: Vec<String>,
    pub cursor: Option<String>,
    pub cursor_reading: Option<String>,
    pub filter: Option<String>,
    pub soft_delete: Option<String>,
    pub version_column: Option<String>,
    pub constants: Vec<(String, String)>,
}

impl Fingerprint {
    pub(crate) fn of(table: &TableSpec, source_identity: &str) -> Self {
        let cursor = table.cursor.as_ref();
        Self {
            source: source_identity.to_owned(),
            target: table.target.clone(),
            key: table.key_names(),
            cursor: cursor.map(|cursor| cursor.column.name.clone()),
            cursor_reading: cursor
                .and_then(|cursor| cursor.unit.map(|unit| format!("{unit:?}")).or_else(|| cursor.stated_zone.clone())),
            filter: table.filter.clone(),
            soft_delete: table.soft_delete.as_ref().map(|value| match value {
                Value::Column(column) => column.name.clone(),
                Value::Sql(sql) => sql.clone(),
            }),
            version_column: table.version_column.map(|position| table.columns[position].source.name.clone()),
            constants: table.constants.clone(),
        }
    }

    /// Refuses to carry an offset that was stored under `self` over to `now`.
    pub(crate) fn admit(&self, now: &Self) -> Result<()> {
        if self.source != now.source {
            return Err(Error::needs_person(
                format!("its offset belongs to another source database (stored {}, now {})", self.source, now.source),
                "Check the source URL. After a failover or restore, run `rowtide offsets rebind`; for a second source, use another --name",
            ));
        }
        let parts = |of: &Self| {
            let text = |part: &Option<String>| part.clone().unwrap_or_else(|| "none".into());
            [
                ("target table", of.target.clone()),
                ("key", of.key.join(", ")),
                ("cursor", text(&of.cursor)),
                ("cursor's zone or unit", text(&of.cursor_reading)),
                ("filter", text(&of.filter)),
                ("soft delete", text(&of.soft_delete)),
                ("version column", text(&of.version_column)),
                ("constant columns", format!("{:?}", of.constants)),
            ]
        };
        match parts(self).into_iter().zip(parts(now)).find(|(old, new)| old != new) {
            None => Ok(()),
            Some(((part, old), (_, new))) => Err(Error::needs_person(
                format!("the fingerprint of its offset no longer matches: the {part} was {old} and is now {new}"),
                "Change it back, or start over with `rowtide backfill --restart --table NAME`",
            )),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backfill {
    #[default]
    Due,
    /// `id` names the stored ranges, which hold about `rows` rows.
    Copying {
        id: i64,
        rows: u64,
    },
    /// The rows are in; indexes are not.
    Finishing,
    Done,
}

/// Rows, by what became of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub read: u64,
    pub written: u64,
    pub stale: u64,
    pub deleted: u64,
    pub rejected: u64,
    pub retried: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.written += other.written;
        self.stale += other.stale;
        self.deleted += other.deleted;
        self.rejected += other.rejected;
        self.retried += other.retried;
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            read: self.read - earlier.read,
            written: self.written - earlier.written,
            stale: self.stale - earlier.stale,
            deleted: self.deleted - earlier.deleted,
            rejected: self.rejected - earlier.rejected,
            retried: self.retried - earlier.retried,
        }
    }
}

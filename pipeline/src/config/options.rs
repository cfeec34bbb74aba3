//! Settings as the user gives them.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

/// Settings of one process.
#[derive(Clone, Debug)]
pub struct Settings {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub workers: usize,
    pub poll: Duration,
    pub batch_rows: usize,
    pub load: Load,
    pub new_tables: bool,
    pub track_transactions: bool,
    pub lease: Duration,
    /// How long one operation is retried. `None` is for ever.
    pub patience: Option<Duration>,
    /// From the command line; these beat `tables`, which beat `defaults`.
    pub flags: TableOptions,
    pub tables: BTreeMap<String, TableOptions>,
    pub defaults: TableOptions,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            include: Vec::new(),
            exclude: Vec::new(),
            workers: 4,
            poll: Duration::from_millis(200),
            batch_rows: 10_000,
            load: Load::default(),
            new_tables: true,
            track_transactions: true,
            lease: Duration::from_secs(15),
            patience: None,
            flags: TableOptions::default(),
            tables: BTreeMap::new(),
            defaults: TableOptions::default(),
        }
    }
}

/// How hard the servers may be worked.
#[derive(Clone, Debug)]
pub struct Load {
    pub max_rows_per_second: Option<u32>,
    pub max_bytes_per_second: Option<u64>,
    pub batch_pause: Duration,
    /// Batches are sized to be read, and to be written, within this.
    pub batch_time: Duration,
    /// Whether to back off on slow batches, and when a server passes one of the limits below.
    pub adaptive: bool,
    pub max_lock_waits: u64,
    pub max_active_sessions: u64,
    pub max_replica_lag: Duration,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            max_rows_per_second: None,
            max_bytes_per_second: None,
            batch_pause: Duration::ZERO,
            batch_time: Duration::from_secs(1),
            adaptive: true,
            max_lock_waits: 0,
            max_active_sessions: 100,
            max_replica_lag: Duration::from_secs(30),
        }
    }
}

macro_rules! table_options {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        /// Settings of one table, or defaults for all.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct TableOptions {
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl TableOptions {
            /// These options, with `fallback` for those that are not set.
            pub fn or(&self, fallback: &Self) -> Self {
                Self { $($name: self.$name.clone().or_else(|| fallback.$name.clone()),)* }
            }
        }
    };
}

table_options! {
    /// The target table's name.
    target: String,
    /// Columns that identify a row. They must be unique together and never NULL.
    key: Vec<String>,
    /// The column that every change stamps. An empty string means none.
    cursor: String,
    /// The time zone in which a zoneless cursor is written.
    cursor_zone: String,
    /// What an integer cursor counts since 1970.
    cursor_unit: CursorUnit,
    /// How a pass is paged. Chosen from the indexes when not set.
    paging: Paging,
    /// How far a stamp may be from the source's clock.
    lag: Interval,
    /// Copy only these columns, and the key.
    columns: Vec<String>,
    /// Leave these columns out.
    exclude_columns: Vec<String>,
    /// Settings of single columns.
    column: BTreeMap<String, ColumnOptions>,
    /// A condition in the source's SQL. Only rows that meet it belong in the target.
    filter: String,
    /// Pick up columns that are added to the source.
    new_columns: bool,
    /// Carry the source's indexes over after the backfill.
    indexes: Indexes,
    /// Write into a target table that already has rows.
    adopt: bool,
    /// A source column that rises with every change, to guard writes in place of `_rowtide_version`.
    version_column: String,
    /// Whether deleted rows are looked for and removed.
    deletes: Deletes,
    /// A column that is true, or not NULL, on deleted rows.
    soft_delete: String,
    /// A condition in the source's SQL that holds for deleted rows.
    soft_delete_when: String,
    /// A source table that triggers fill with deleted keys.
    delete_log: String,
    /// Set `_rowtide_deleted_at` on deleted rows instead of removing them.
    mark_deleted: bool,
    /// Let a sweep remove most of a large table.
    allow_mass_delete: bool,
    /// How long a delete is remembered.
    tombstone_retention: Interval,
    /// The least time between sweeps.
    sweep_every: Interval,
    /// The least time between full comparisons, or "off".
    compare_every: Every,
    /// What a row that cannot be written does to its table.
    on_error: OnError,
    /// Stop the table when more rows than this are parked.
    max_parked: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ColumnOptions {
    /// The target column's name.
    pub target: Option<String>,
    /// The target column's type, in the target's SQL.
    #[serde(rename = "type")]
    pub target_type: Option<String>,
    /// What becomes of a value that the target cannot hold exactly.
    pub misfit: Option<Misfit>,
    /// Compute the column from this expression in the source's SQL.
    pub sql: Option<String>,
    /// Add a column with this value to the target's key, so that several sources can share a table.
    pub constant: Option<String>,
}

/// An enum that is read from a word in any letter case.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name {
            $(#[serde(rename = $word)] $variant,)*
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_lowercase().replace('_', "-").as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("{text:?} is not one of {}", [$($word),*].join(", "))),
                }
            }
        }

        from_string!($name);
    };
}

macro_rules! from_string {
    ($name:ident) => {
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    };
}

keywords!(Indexes { Source = "source", None = "none", });
keywords!(Deletes { Sweep = "sweep", Off = "off", });
keywords!(OnError { Park = "park", Stop = "stop", });
keywords!(Misfit { Park = "park", Null = "null", Clamp = "clamp", });
keywords!(Paging { Keyset = "keyset", TimeWindow = "time-window", Stream = "stream", });
keywords!(CursorUnit { Seconds = "seconds", Milliseconds = "milliseconds", Microseconds = "microseconds", });

/// A length of time with its unit, such as `200ms`, `1h 30m` or `7 days`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Interval(pub Duration);

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spelt = text.trim().to_lowercase();
        if spelt == "0" {
            return Ok(Self(Duration::ZERO));
        }
        let span = spelt.parse::<Span>().ok();
        let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
        let duration = signed.and_then(|signed| signed.try_into().ok());
        duration.map(Self).ok_or_else(|| {
            format!("{text:?} is not a length of time. Give a number and a unit, such as 200ms, 5s, 10m, 1h or 7d")
        })
    }
}

/// An [`Interval`], or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Every(pub Option<Duration>);

impl FromStr for Every {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        text.parse().map(|Interval(duration)| Self(Some(duration))).map_err(|why| format!("{why}, or off"))
    }
}

from_string!(Interval);
from_string!(Every);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_read_as_people_type_them() {
        for (text, millis) in [("200ms", 200), ("1.5s", 1_500), (" 2 Minutes", 120_000), ("1d", 86_400_000), ("0", 0)] {
            assert_eq!(text.parse(), Ok(Interval(Duration::from_millis(millis))), "{text}");
        }
    }

    #[test]
    fn intervals_without_one_meaning_are_refused() {
        for text in ["5", "-1s", "1 month", "soon", ""] {
            assert!(text.parse::<Interval>().is_err(), "{text}");
        }
    }
}

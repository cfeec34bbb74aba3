//! Settings as the user gives them. The comments on tables' and columns' options are also the JSON Schema's.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Capture, CastRule, CastSet, CursorUnit, Deletes, Every, Indexes, Interval, Mask, MaskKey, Misfit, OnError, Paging,
    Schemas,
};

/// Settings of one process.
#[derive(Clone, Debug)]
pub struct Settings {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub workers: usize,
    pub poll: Duration,
    /// The least time between polls, and between reads of a log, so that changes are written in few batches.
    pub flush_interval: Duration,
    pub batch_rows: usize,
    pub load: Load,
    /// The share of the source's time for scans and comparisons, above 0 and at most 1.
    pub source_budget: f64,
    /// Whether that share also holds for a group's rounds.
    pub budgets_rounds: bool,
    /// Whether all selected tables are one group, unless `groups` names any.
    pub consistent: bool,
    /// The tables that change together: names and globs, by the name of their group.
    pub groups: BTreeMap<String, Vec<String>>,
    /// Those of `groups` that may lack tables, so that no round says that they are consistent.
    pub partial_groups: Vec<String>,
    /// Whether a cut-over's last verification takes the log's word for which rows have changed in the source.
    pub trust_log: bool,
    /// The most bytes of its log that the source may keep for this pipeline, while it runs.
    pub max_retained_wal: u64,
    /// A ready set of casts, which `cast_rules` beat.
    pub casts: Option<CastSet>,
    /// The first that matches a column applies.
    pub cast_rules: Vec<CastRule>,
    /// Where tables of several schemas go. `None` flattens them, but a consumer then does as its producer did.
    pub schemas: Option<Schemas>,
    pub mask_key: Option<MaskKey>,
    /// Columns with one value, which every table gets, so that several sources can share the target's tables.
    pub constants: BTreeMap<String, String>,
    /// No configuration file was found, as in the wrong folder. So an exclusion that is missing was not lifted on purpose.
    pub lacks_file: bool,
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

impl Settings {
    /// The time between polls. Each that finds changes writes them at once.
    pub fn poll_interval(&self) -> Duration {
        self.poll.max(self.flush_interval)
    }

    /// Whether any tables are to change together.
    pub fn has_groups(&self) -> bool {
        self.consistent || !self.groups.is_empty()
    }

    pub fn has_casts(&self) -> bool {
        self.casts.is_some() || !self.cast_rules.is_empty()
    }

    /// Whether a table may go to another schema than the target's own.
    pub fn names_schemas(&self) -> bool {
        self.schemas == Some(Schemas::Keep)
            || self.tables.values().chain([&self.flags, &self.defaults]).any(|options| options.target_schema.is_some())
    }

    /// Whether any column is masked or left out.
    pub fn withholds_columns(&self) -> bool {
        self.tables.values().chain([&self.flags, &self.defaults]).any(TableOptions::withholds_columns)
    }

    /// Whether `capture` is "log" for any table.
    pub fn mentions_log(&self) -> bool {
        self.tables.values().chain([&self.flags, &self.defaults]).any(|options| options.capture == Some(Capture::Log))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            include: Vec::new(),
            exclude: Vec::new(),
            workers: 4,
            poll: Duration::from_millis(200),
            flush_interval: Duration::ZERO,
            batch_rows: 10_000,
            load: Load::default(),
            source_budget: 0.05,
            trust_log: false,
            budgets_rounds: false,
            consistent: false,
            groups: BTreeMap::new(),
            max_retained_wal: 16 << 30,
            casts: None,
            cast_rules: Vec::new(),
            schemas: None,
            mask_key: None,
            constants: BTreeMap::new(),
            lacks_file: false,
            partial_groups: Vec::new(),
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
    /// Larger rows are parked without being fetched.
    pub max_row_bytes: u64,
    pub batch_pause: Duration,
    /// Batches are sized to be read, and to be written, within this.
    pub batch_time: Duration,
    /// Whether to back off on slow batches, and when a server passes one of the limits below.
    pub adaptive: bool,
    pub max_lock_waits: u64,
    pub max_active_sessions: u64,
    pub max_replica_lag: Duration,
}

impl Load {
    /// The most that `max_row_bytes` counts for.
    pub const LARGEST_ROW: u64 = 256 << 20;
}

impl Default for Load {
    fn default() -> Self {
        Self {
            max_rows_per_second: None,
            max_bytes_per_second: None,
            max_row_bytes: Self::LARGEST_ROW,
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
        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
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
    /// The target's schema for the table; a database on MySQL. An empty string means the one that the URL names.
    target_schema: String,
    /// Columns that identify a row. They must be unique together and never NULL.
    key: Vec<String>,
    /// How inserts and updates are found.
    capture: Capture,
    /// The column that every change stamps, or the serial id of a table that only grows. An empty string means none.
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
    /// Pick up columns that are added to the source. By default they are, unless the table has a mask.
    new_columns: bool,
    /// Carry the source's indexes over after the backfill.
    indexes: Indexes,
    /// A ClickHouse table's sort key: columns of `key`, or expressions of them. The rest of `key` follows.
    order_by: Vec<String>,
    /// A ClickHouse table's partition key: an expression of the columns of `key`.
    partition_by: String,
    /// Write into a target table that already has rows.
    adopt: bool,
    /// As `adopt`, and also remove the rows that the source lacks. For tables that an application made.
    overwrite: bool,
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
    /// The time between looks for deletes and unstamped changes. When not set, they follow the source's activity.
    sweep_every: Interval,
    /// The least time between full comparisons, or "off".
    compare_every: Every,
    /// What a row that cannot be written does to its table. By default it is parked, but it stops a group.
    on_error: OnError,
    /// Stop the table when more rows than this are parked.
    max_parked: u64,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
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
    /// Replace each value by a keyed hash, by NULL or by a fixed text. "none" lets the clear values through.
    pub mask: Option<Mask>,
    /// Add a column with this value to the target's key, so that several sources can share a table.
    pub constant: Option<String>,
}

impl TableOptions {
    pub(crate) fn withholds_columns(&self) -> bool {
        self.columns.is_some() || !super::withheld_names(self).is_empty()
    }

    pub(crate) fn masked_names(&self) -> impl Iterator<Item = &String> {
        self.column.iter().flatten().filter(|(_, column)| column.is_masked()).map(|(name, _)| name)
    }
}

impl ColumnOptions {
    pub(super) fn is_masked(&self) -> bool {
        self.mask.is_some_and(|mask| mask != Mask::None)
    }
}

//! How far the looks at a table have come, besides its cursor's offset.
//!
//! Whatever is missing here is made up for by a comparison or a second read. So a version of rowtide that does not know
//! these fields may drop them.

use rowtide_schemas::SourceTime;
use serde::{Deserialize, Serialize};

use crate::ports::{LogPosition, XidSnapshot};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scanning {
    /// What the table's last holder looked for. `None` if that did not say.
    pub(crate) methods: Option<Methods>,
    pub(crate) xmin: Option<XminOffset>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) log: Option<LogOffset>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) round: Option<LastRound>,
    /// When the last complete scan for changed rows began.
    pub(crate) scanned_at: Option<SourceTime>,
    /// When the comparison began whose position is stored.
    pub(crate) comparing_since: Option<SourceTime>,
    /// Nothing but the passing of time has led to that comparison.
    pub(crate) is_routine_comparison: bool,
    /// For a serial cursor, oldest first: a transaction that began after the time gave out only higher ids.
    pub(crate) serial_marks: Vec<SerialMark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Methods {
    pub cursor: bool,
    pub deletes: bool,
    pub unstamped: bool,
}

/// Every row that `snapshot` sees as written has been acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct XminOffset {
    pub snapshot: XidSnapshot,
    pub pass: Option<XminPass>,
}

/// Every hint before `position` has been acknowledged, or a comparison is due for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogOffset {
    pub position: LogPosition,
    /// Made at random whenever the log is begun anew.
    pub(crate) history: String,
    /// Of the log's coverage of the table.
    pub(crate) revision: String,
    /// The time of the table's offset, which tells whether a person has moved that back.
    pub(crate) as_of: SourceTime,
}

/// The round that the table's offsets were last moved by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastRound {
    pub group: String,
    /// Zero before the table's first. A target that has had fewer rounds was restored.
    pub number: u64,
    /// The time of the table's offset, which tells whether a person has moved that.
    pub as_of: Option<SourceTime>,
    /// The comparison that is due also removes the rows that rowtide did not write.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removes_foreign_rows: bool,
}

/// A pass under way: the blocks of `files` from `block` on are left to scan before `to` becomes the offset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct XminPass {
    pub to: XidSnapshot,
    pub files: String,
    pub block: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SerialMark {
    pub time: SourceTime,
    /// As text, as JSON's numbers are too short. `None` if the table was empty.
    pub id: Option<String>,
}

impl XminOffset {
    pub fn at(snapshot: XidSnapshot) -> Self {
        Self { snapshot, pass: None }
    }
}

impl Scanning {
    pub(super) fn is_unused(&self) -> bool {
        *self == Self::default()
    }
}

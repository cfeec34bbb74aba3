//! What travels from a source to a sink.

use serde::{Deserialize, Serialize};

use crate::{Key, Row, SourceTime};

/// When a row was read, by the source's clock. A write applies unless the target holds a higher one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub i64);

impl Version {
    /// Marks a target row that rowtide did not write.
    pub const FOREIGN: Self = Self(0);
    /// Stands for any row of a table that is guarded by a column of its own.
    pub const UNSTAMPED: Self = Self(1);
}

impl From<SourceTime> for Version {
    fn from(time: SourceTime) -> Self {
        Self(time.0)
    }
}

/// The state of one key at one version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Key,
    pub version: Version,
    /// `None` is a delete.
    pub row: Option<Row>,
}

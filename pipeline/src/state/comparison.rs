//! The stored position of a comparison.

use rowtide_schemas::KeyRange;
use serde::{Deserialize, Serialize};

/// How far a comparison has come. It can be stored and resumed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The next step is last.
    pub(crate) todo: Vec<Step>,
    /// Target rows passed so far.
    pub target_rows: u64,
    pub extra_rows: u64,
    pub foreign_rows: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    /// Digest the range, `rows` source rows at a time. `misses` is `None` for the whole table.
    Digest {
        range: KeyRange,
        rows: u64,
        misses: Option<u32>,
    },
    SourceRows(KeyRange),
    /// Never stored: only comparisons of whole rows are resumed.
    SourceKeys(KeyRange),
    TargetKeys(KeyRange),
}

//! How far a table has been delivered.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Key, SourceTime};

/// The next offset of each partition of a log.
pub type Positions = BTreeMap<i32, i64>;

/// The source's clock, and the transactions that were open just after it was read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub time: SourceTime,
    pub open: Vec<OpenTransaction>,
    /// False if `open` is empty only because nobody looked.
    pub tracked: bool,
    /// For a log. Without them, reading starts at the first message sent at `time`.
    #[serde(default, skip_serializing_if = "Positions::is_empty")]
    pub positions: Positions,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub id: String,
    /// The earliest stamp that it can have written.
    pub bound: SourceTime,
}

impl Sample {
    /// A bare point in time, as when a person names one.
    pub fn at(time: SourceTime) -> Self {
        Self { time, open: Vec::new(), tracked: false, positions: Positions::new() }
    }

    /// The earliest stamp that a change committed after this sample can carry.
    pub fn floor(&self) -> SourceTime {
        self.open.iter().map(|open| open.bound).fold(self.time, SourceTime::min)
    }
}

/// One end of a [`Window`]. Cursor values are in the form of the cursor column's cells.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    Open,
    Including(String),
    Excluding(String),
    /// Above this `(cursor, key)`. Only a window's start.
    AfterRow(String, Key),
}

/// A stretch of cursor values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub from: Edge,
    pub to: Edge,
}

/// A pass under way: what is left to read before `to` becomes the offset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    pub to: Sample,
    pub remaining: Vec<Window>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Offset {
    /// Everything committed before `sample` has been acknowledged.
    Polled { sample: Sample, pass: Option<Pass> },
    /// Everything before `sample`'s positions has been acknowledged. `times` tells how old each position
    /// is, and `epoch` rises when they are moved, so that no consumer stores its old ones over that.
    Logged { sample: Sample, times: BTreeMap<i32, SourceTime>, epoch: u64 },
}

impl Offset {
    pub fn at(sample: Sample) -> Self {
        Self::Polled { sample, pass: None }
    }

    /// An offset of the same sort at `sample`.
    pub fn moved_to(&self, sample: Sample) -> Self {
        match self {
            Self::Polled { .. } => Self::at(sample),
            Self::Logged { epoch, .. } => Self::Logged { sample, times: BTreeMap::new(), epoch: epoch + 1 },
        }
    }

    pub fn sample(&self) -> &Sample {
        let (Self::Polled { sample, .. } | Self::Logged { sample, .. }) = self;
        sample
    }
}

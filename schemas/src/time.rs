//! The source's clock. rowtide's own clock never decides what is read or which write wins.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Microseconds since 1970, by the source's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceTime(pub i64);

impl SourceTime {
    /// Minus infinity: earlier than any stamp.
    pub const BEGINNING: Self = Self(i64::MIN);

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    /// `None` outside the years 1 to 9999, and so for [`BEGINNING`](Self::BEGINNING).
    pub fn timestamp(self) -> Option<Timestamp> {
        const SECOND_DAY_OF_YEAR_ONE: i64 = -62_135_510_400_000_000;
        Timestamp::from_microsecond(self.0).ok().filter(|_| self.0 >= SECOND_DAY_OF_YEAR_ONE)
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

impl From<Timestamp> for SourceTime {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_microsecond())
    }
}

impl fmt::Display for SourceTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.timestamp() {
            Some(timestamp) => write!(f, "{timestamp:.6}"),
            None => f.write_str("the beginning"),
        }
    }
}

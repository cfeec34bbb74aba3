//! Places in the binary log.
//!
//! They are kept as a file and an offset, which have an order that sets of GTIDs lack. Another server's log would need a
//! comparison anyway, as it may lack commits that were copied.

use rowtide_pipeline::{Error, LogPosition, Result};
use serde::{Deserialize, Serialize};

use crate::mysql::MYSQL;
use crate::sql::{Session, TextRow};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Place {
    pub file: String,
    pub byte: u64,
    /// When the file was begun, and by which server. After a reset or a restore, another file can have its name.
    pub origin: Option<(u32, u32)>,
}

impl Place {
    pub fn new(file: String, byte: u64) -> Self {
        Self { file, byte, origin: None }
    }

    /// A file's number has 31 bits at most, which leaves 8 GiB for each. Later bytes of one count as its last.
    pub fn offset(&self) -> u64 {
        const BYTE_BITS: u32 = 33;
        let number: u64 = self.file.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or_default();
        (number << BYTE_BITS) + self.byte.min((1 << BYTE_BITS) - 1)
    }

    /// This place, to be read on from `resume`, which may be earlier.
    pub fn position(&self, resume: &Self) -> LogPosition {
        LogPosition {
            offset: self.offset(),
            name: format!("{}:{}", self.file, self.byte),
            resume: serde_json::json!(resume).to_string(),
        }
    }

    pub fn to_resume(position: &LogPosition) -> Option<Self> {
        serde_json::from_str(&position.resume).ok()
    }
}

/// Selects the file, the offset, and the databases that alone are logged and that are not.
pub(super) fn status_query(session: &Session) -> &'static str {
    if session.dialect() == MYSQL && session.facts.version >= (8, 2, 0) {
        "SHOW BINARY LOG STATUS"
    } else {
        "SHOW MASTER STATUS"
    }
}

/// The end of the log. It moves before a commit is visible.
pub(super) async fn written(session: &mut Session) -> Result<Place> {
    let reply = session.run(status_query(session)).await?;
    let row: &TextRow = reply.rows.first().ok_or_else(switched_off)?;
    Ok(Place::new(row.text(0), row.number(1)?))
}

pub(super) fn switched_off() -> Error {
    Error::needs_person("the binary log is off", "Start the server with log_bin")
}

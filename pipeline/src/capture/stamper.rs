//! Versions for the capture reader, the only one that stamps after its snapshot.
//!
//! Two such readers could give the older snapshot the higher version. So a page is sent only if the
//! lease still holds after its stamp was taken: the next holder's stamps are then all later.

use std::sync::Arc;

use rowtide_schemas::{SourceTime, Version};

use crate::Result;
use crate::state::{Ledger, Urgency, Worker};

pub(crate) struct Stamper {
    pub worker: Arc<Worker>,
    pub ledger: Arc<Ledger>,
}

impl Stamper {
    /// Rises strictly, also across restarts and when the clock does not.
    pub async fn stamp(&self, clock: SourceTime) -> Result<Version> {
        self.worker.confirm(&self.ledger).await?;
        Ok(self.ledger.update(Urgency::Soon, |state| {
            state.last_version = Version::from(clock).max(Version(state.last_version.0 + 1));
            state.last_version
        }))
    }
}

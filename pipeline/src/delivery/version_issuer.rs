//! Versions for the capture reader, the only one that reads the clock after its snapshot.
//!
//! Two such readers could give the older snapshot the higher version. So a page is sent only if the
//! lease still holds after its clock was read: the next holder's versions are then all later.

use rowtide_schemas::{SourceTime, Version};

use crate::error::Result;
use crate::state::{HeldLease, Urgency};

#[derive(Clone, Copy)]
pub(super) struct VersionIssuer<'a>(pub &'a HeldLease);

impl VersionIssuer<'_> {
    /// Rises strictly, also across restarts and when the clock does not.
    pub async fn issue(self, clock: SourceTime) -> Result<Version> {
        self.0.confirm().await?;
        Ok(self.0.update(Urgency::Soon, |state| state.next_version(clock)))
    }
}

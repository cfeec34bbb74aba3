//! Applying a log to a target.
//!
//! Messages carry their versions, so they may be applied in any order and any number of times.
//! That leaves one rule: a position is stored, and then committed to the group, only once the
//! target has committed everything before it. No lease is needed.

mod feed;
mod open;
mod progress;
mod resend;
mod run;
mod slot;
mod upkeep;

pub(crate) use resend::{replay, retry_payloads};
pub(crate) use run::consume;

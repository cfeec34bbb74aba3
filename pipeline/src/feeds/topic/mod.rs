//! Applying a log to a target.
//!
//! Messages carry their versions, so they may be applied in any order and any number of times.
//! That leaves one rule: a position is stored, and then committed to the group, only once the
//! target has committed everything before it. No lease is needed.

mod feed;
mod open;
mod position;
mod pump;
mod reader;
mod replay;
mod stream;
mod upkeep;

pub(crate) use feed::{TopicFeed, await_producer};
pub(crate) use replay::replay_log;

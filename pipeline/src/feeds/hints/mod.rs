//! Capture from the source's log, which names changed keys. Each is then read afresh, like any other row.
//!
//! A process has one `reader`. What it reads waits at the `gate` until it is visible, and then in its table's `inbox`
//! until the table's holder has delivered it, in `follow`, and stored a later position. A group's rounds `collect`
//! them instead. `slot` keeps the source from retaining its log in vain.

mod collect;
mod follow;
mod gate;
mod inbox;
mod inboxes;
mod reader;
mod slot;
mod subscription;

pub(crate) use collect::Collected;
pub(crate) use follow::Listener;
pub(crate) use reader::LogReader;
pub(crate) use subscription::Subscription;

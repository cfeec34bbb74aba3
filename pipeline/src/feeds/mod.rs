//! The ways to find the rows that must be delivered.
//!
//! `backfill`, `cursor`, `hints`, `scan` and `compare` find them by key range, by cursor, in the source's log, by looking at
//! the source alone, and by comparing it with the target. `polling` puts those together as one [`Feed`], and `topic` is
//! the other, for a source of messages. `rounds` uses the same ways within one snapshot, for tables that change together.

mod backfill;
mod backfill_bound;
mod catch_up;
mod compare;
mod cursor;
mod feed;
mod hints;
mod key_file;
mod polling;
mod replay_from;
mod rounds;
mod scan;
mod topic;
mod visit;

pub use backfill_bound::BackfillBound;
pub(crate) use catch_up::await_catch_up;
pub(crate) use compare::{
    Comparison, Foreign, History, Resume, compare_in_full, parked_rows_pass, reconcile, take_notes, verify_changes,
    verify_table,
};
pub use compare::{Listed, Verdict};
pub use cursor::recent_window;
pub(crate) use cursor::{Poller, Sampler, TransactionVisibility, cursor_value, resend, windows};
pub(crate) use feed::Feed;
pub(crate) use hints::LogReader;
pub(crate) use polling::{OpeningOrder, PollingFeed, prepare_polling};
pub use replay_from::ReplayFrom;
pub(crate) use topic::{TopicFeed, await_producer, replay_log};
pub(crate) use visit::visit_planned;

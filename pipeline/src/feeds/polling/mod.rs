//! Keeping a table equal by asking the source for its rows: backfill, capture, sweeps and comparisons, under a lease.

mod audits;
mod binding;
mod changes;
mod feed;
mod grouped;
mod logged;
mod looks;
mod open;
mod opening_order;
mod prepare;
mod runner;
mod upkeep;

pub(crate) use feed::PollingFeed;
pub(crate) use opening_order::OpeningOrder;
pub(crate) use prepare::prepare_polling;

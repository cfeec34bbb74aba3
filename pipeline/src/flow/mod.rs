//! Moving rows: pages out of the source, batches into the sink, acknowledgements back.

mod budget;
mod channel;
mod forward;
mod gather;
mod in_flight;
mod lanes;
mod pager;
mod parking;
mod sizing;
mod throttle;

pub(crate) use budget::{Budget, Pace};
pub(crate) use channel::{Parcel, Receipt, send};
pub(crate) use forward::{Flow, faulty_key, refresh};
pub(crate) use in_flight::InFlight;
pub(crate) use lanes::{Lane, Lanes, PAGE_BYTES};
pub(crate) use pager::{MAX_ROW_BYTES, Page, Pager, Route};
pub(crate) use parking::retry_parked;
pub(crate) use sizing::Sizing;
pub(crate) use throttle::Throttle;

/// How many keys one statement looks up.
pub(crate) const KEYS_AT_ONCE: usize = 1_000;

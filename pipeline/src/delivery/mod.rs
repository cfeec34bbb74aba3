//! Moving rows: pages out of the source, batches into the sink, acknowledgements back.

mod budget;
mod channel;
mod forward;
mod gather;
mod in_flight;
mod lanes;
mod load_control;
mod messages;
mod pager;
mod parking;
mod pressure;
mod progress;
mod sizing;
mod table;
mod throttle;
mod version_issuer;
mod written_keys;

pub(crate) use budget::{Pace, Priority};
pub(crate) use channel::Ack;
pub(crate) use forward::{Flow, faulty_key, refresh, too_large};
pub(crate) use in_flight::InFlight;
pub(crate) use lanes::{Lane, PAGE_BYTES};
pub(crate) use load_control::LoadControl;
pub(crate) use messages::send_messages;
pub(crate) use pager::{Page, Pager, Route};
pub(crate) use parking::{describe, require_few_parked, retry_parked};
pub(crate) use pressure::PressureWatcher;
pub use progress::{Progress, ProgressTracker};
pub(crate) use table::{Table, TableOpener};
pub(crate) use throttle::Throttle;

/// How many keys one statement looks up.
pub(crate) const KEYS_AT_ONCE: usize = 1_000;
/// The same for keys of one column. They make a list, which servers plan quickly.
pub(crate) const SIMPLE_KEYS_AT_ONCE: usize = 8_000;

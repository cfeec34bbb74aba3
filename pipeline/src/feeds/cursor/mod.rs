//! Following a table by its cursor. The rule is in `rule`; the rest is the loop round it.

mod idle_probe;
mod live_tail;
mod pass;
mod poll;
mod reader;
mod rule;
mod sampler;
mod sent_rows;
mod serial;
mod window;

pub(crate) use idle_probe::TABLES_IN_A_PROBE;
pub(crate) use pass::{Capture, resend};
pub(crate) use poll::Poller;
pub(crate) use reader::CaptureReader;
pub(crate) use rule::low;
pub(crate) use sampler::{Sampler, TransactionVisibility};
pub(crate) use serial::{add_mark, read_mark};
pub use window::recent_window;
pub(crate) use window::{cursor_value, future_window, windows};

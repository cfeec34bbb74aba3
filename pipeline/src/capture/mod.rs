//! Following a table by its cursor. The rule is in `rule`; the rest is the loop round it.

mod ahead;
mod lookout;
mod pass;
mod poll;
mod recent;
mod rule;
mod sampler;
mod stamper;
mod window;

pub(crate) use lookout::Lookout;
pub(crate) use pass::{Capture, resend};
pub(crate) use sampler::{Sampler, Sight};
pub(crate) use stamper::Stamper;
pub use window::recent_window;
pub(crate) use window::{cursor_value, future_window, windows};

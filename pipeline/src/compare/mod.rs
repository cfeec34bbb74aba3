//! Finding what no cursor shows. Verify, repair and the sweep are all this one comparison.

mod census;
mod extras;
mod narrow;
mod reconcile;
mod rows;
mod verify;

pub(crate) use extras::Foreign;
pub(crate) use narrow::Comparison;
pub use narrow::Position;
pub(crate) use reconcile::{compare_in_full, mend_strays, reconcile, remove_extras, sweep};
pub(crate) use rows::extras_among;
pub use verify::{Listed, Verdict};
pub(crate) use verify::{await_catch_up, verify};

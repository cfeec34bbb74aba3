//! From the source's live catalog and the stored state to a plan for each table.

mod catalog_cache;
mod change_mark;
mod exposure;
mod intent;
mod namesakes;
mod placement;
mod planner;
mod rivals;
mod round_method;
mod shared_targets;
mod temporary;
mod tracking;
mod untracked;

pub(crate) use catalog_cache::{CatalogCache, CatalogReading};
pub(crate) use exposure::newly_withheld;
pub use planner::Planned;
pub(crate) use planner::Planner;
pub use round_method::RoundMethod;
pub use tracking::Tracking;
pub(crate) use tracking::obstacle_to_any_log;

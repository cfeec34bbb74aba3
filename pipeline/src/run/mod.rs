//! What each command does with the engine.

mod backfill;
mod change_log;
mod engine;
mod groups;
mod jobs;
mod offsets;
mod replay;
mod report;
mod supervisor;
mod swap;
mod sync;
mod table_group;
mod verify;

pub use backfill::backfill;
pub use engine::Engine;
pub use jobs::{retry_parked_rows, seal};
pub use offsets::{rebind, require_past};
pub use replay::replay;
pub use report::TableReport;
pub use swap::refuse_swap;
pub use sync::sync;
pub use verify::{Repair, verify};

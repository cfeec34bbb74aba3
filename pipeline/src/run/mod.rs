//! What each command does with the engine.

mod backfill;
mod change_log;
mod engine;
mod groups;
mod hold_ups;
mod jobs;
mod offsets;
mod overwrite;
mod purge;
mod rehearsal;
mod reload;
mod replay;
mod report;
mod supervisor;
mod swap;
mod sync;
mod table_group;
mod verify;
mod way_back;

pub use backfill::backfill;
pub use engine::Engine;
pub use jobs::{retry_parked_rows, seal};
pub use offsets::{rebind, require_past};
pub use purge::{Exposure, exposures, purge, purge_reasons};
pub use rehearsal::{catch_up_since_rehearsal, rehearse_verification, verify_since_rehearsal};
pub use reload::Reload;
pub use replay::replay;
pub use report::TableReport;
pub use swap::refuse_swap;
pub use sync::sync;
pub use verify::{Repair, verify};
pub use way_back::{InverseCasts, open_way_back};

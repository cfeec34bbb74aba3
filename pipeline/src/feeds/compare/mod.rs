//! Finding what no cursor shows. Verify, repair and the sweep are all this one comparison.

mod buckets;
mod extras;
mod listing;
mod narrow;
mod reconcile;
mod rehearsed;
mod row_counts;
mod rows;
mod runs;
mod same_source;
mod verify;

pub(crate) use extras::{Foreign, LARGE_TABLE_ROWS, is_safe_to_remove, mass_delete};
pub(crate) use listing::{Entries, KeyListing, PageSize};
pub(crate) use narrow::Comparison;
pub(crate) use reconcile::{
    Resume, compare_in_full, excluded_keys, reconcile, remove_excluded, remove_extras, repair,
    repair_rows_beyond_cursor, sweep,
};
pub(crate) use rehearsed::{take_notes, verify_changes};
pub(crate) use rows::{differences_among, missing_among, parked_among, present_among};
pub(crate) use same_source::require_most_rows;
pub(crate) use verify::{History, parked_rows_pass, verify_table};
pub use verify::{Listed, Verdict};

//! A backfill that stops short of the present: at one snapshot, or at a time.
//!
//! Either way the stored offset lies before all that is left out, so a later `sync` loses nothing.

use rowtide_schemas::{Offset, Sample, SourceTime};

use crate::state::{Backfill, TableState};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BackfillBound {
    /// Copy all tables, from their start, as one snapshot shows them.
    pub consistent: bool,
    /// Leave out the rows that are stamped later.
    pub until: Option<SourceTime>,
}

impl BackfillBound {
    /// Moves the offset of a table that is about to be copied back to where the copy stops.
    pub(super) fn hold_back(self, state: &mut TableState) {
        let (Some(until), Some(offset), Backfill::Due | Backfill::Copying { .. }) =
            (self.until, &state.offset, &state.backfill)
        else {
            return;
        };
        let sample = offset.sample();
        state.offset = Some(Offset::at(Sample { time: sample.time.min(until), ..sample.clone() }));
        // A row that is stamped in the future is left out too, and no pass would reach it.
        state.request_comparison();
    }
}

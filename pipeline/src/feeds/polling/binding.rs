//! Decides what a table's stored state is still good for, now that the table has been opened.

use std::time::Duration;

use rowtide_schemas::{Kind, Offset, Sample};

use crate::config::{SpecColumn, TableSpec};
use crate::error::{Error, Result};
use crate::feeds::cursor::add_mark;
use crate::feeds::hints::Subscription;
use crate::feeds::scan::xids_between;
use crate::ports::{TargetIdentity, XidSnapshot};
use crate::state::{Binding, Fingerprint, Methods, Provenance, Scanning, SerialMark, TableState, XminOffset};

/// How far an offset goes back when the source's role or zones change. It is a replica's default lag, on which an
/// offset that was stored for a replica relies.
const REREAD: Duration = Duration::from_secs(60);

/// What opening the table found.
pub(super) struct Opened<'a> {
    pub spec: &'a TableSpec,
    pub fingerprint: Fingerprint,
    pub provenance: Provenance,
    pub target: &'a TargetIdentity,
    pub target_is_empty: bool,
    /// Taken after the table was opened.
    pub sample: &'a Sample,
    /// The same, if the table is followed by xmin.
    pub xids: Option<XidSnapshot>,
    /// Read before the sample, if the cursor is a serial id.
    pub serial_mark: Option<SerialMark>,
    /// Made before the sample, if the table is captured from the log.
    pub hints: Option<&'a Subscription<'a>>,
    pub is_grouped: bool,
}

/// Returns why the table is backfilled again, if it is.
pub(super) fn bind_to_opened(state: &mut TableState, opened: Opened<'_>) -> Option<&'static str> {
    let Opened { spec, fingerprint, provenance, target, target_is_empty, sample, xids, serial_mark, hints, .. } =
        opened;
    let is_same_target = state.binding.as_ref().is_some_and(|old| old.target_table == target.id);
    let round = state.last_round().cloned().filter(|_| opened.is_grouped && is_same_target);
    // A group's readers are promised more than `compare_every` lets a user give up.
    let minds_restarts = opened.is_grouped || spec.rules.compare_every.is_some();
    let target_was_replaced = state.target_was_replaced(&provenance.target);
    let dropped = state.binding.as_ref().map(|old| old.dropped.clone()).unwrap_or_default();
    let scanning = Scanning {
        methods: Some(Methods {
            cursor: spec.cursor.is_some() || hints.is_some(),
            deletes: spec.removes_extra_rows() && (spec.rules.sweep || spec.comparison_interval().is_some()),
            unstamped: xids.is_some() && !spec.has_expressions() || spec.comparison_interval().is_some(),
        }),
        xmin: xids.map(XminOffset::at),
        log: hints.map(|hints| hints.start.clone()),
        round,
        scanned_at: None,
        comparing_since: None,
        is_routine_comparison: false,
        serial_marks: Vec::from_iter(serial_mark.clone().map(|mark| match sample.tracked {
            // The sample shows any transaction that is older, so the lag need not reach further back.
            true => SerialMark { time: mark.time.minus(spec.rules.lag), ..mark },
            false => mark,
        })),
    };
    let binding =
        Binding { provenance: Some(provenance.clone()), dropped, scanning, ..Binding::new(fingerprint, spec, target) };
    let before = std::mem::replace(&mut state.columns, spec.columns.clone());
    state.source_columns = spec.source.columns.iter().map(|column| column.name.clone()).collect();
    let old = state.binding.replace(binding);
    let start_over = match &old {
        None => Some(None),
        Some(old) if old.target_table != target.id => Some(Some("the target table is a new one")),
        Some(old) if old.source_table != spec.source.id => Some(Some("the source table is a new one")),
        Some(_) => None,
    };
    let follows_anything = spec.cursor.is_some() || spec.delete_log.is_some() || hints.is_some();
    if let Some(reason) = start_over {
        state.offset = follows_anything.then(|| Offset::at(sample.clone()));
        // `TableState::of_way_back`: the target has the rows already, and the comparison brings what has changed.
        let has_rows = old.is_none() && state.is_backfilled() && state.comparison_due && !target_is_empty;
        if !has_rows {
            state.request_backfill();
        }
        state.set_sentinel_keys(Vec::new(), state.tally.written);
        // Into an empty table, the copy is as good as a comparison.
        (state.compared_at, state.swept_at) = (Some(sample.time), Some(sample.time));
        (state.comparison, state.comparison_due) = (None, !target_is_empty);
        return reason;
    }
    if let Some(Binding { provenance: Some(then), .. }) = &old {
        state.comparison_due |= target_was_replaced;
        follow_source(state, minds_restarts, then, &provenance);
    }
    if let Some(old) = old {
        resume_log(state, spec, &old.scanning, hints, sample);
        resume_scanning(state, spec, old.scanning, serial_mark, minds_restarts);
    }
    if !follows_anything {
        state.offset = None;
    } else if state.offset.is_none() {
        (state.offset, state.comparison_due) = (Some(Offset::at(sample.clone())), true);
    }
    if !spec.columns.iter().all(|column| before.iter().any(|old| holds_same_values(old, column))) {
        // Other values are other keys there, and only a comparison also removes the old ones.
        if spec.is_keyless() {
            state.request_comparison();
            return None;
        }
        state.request_backfill();
        return Some("it has new or changed columns, and old rows' stamps do not show that");
    }
    // Changing a type can rewrite values without changing their stamps.
    let retyped = |column: &SpecColumn| {
        !before.iter().any(|old| old.source.name == column.source.name && old.source.declared == column.source.declared)
    };
    state.comparison_due |= spec.columns.iter().any(retyped);
    None
}

/// Has the table compared if it comes to the log or leaves it, if hints are missing, if deletes were passed over
/// that now count, or if its offset was moved back.
fn resume_log(
    state: &mut TableState,
    spec: &TableSpec,
    old: &Scanning,
    hints: Option<&Subscription<'_>>,
    sample: &Sample,
) {
    let Some(hints) = hints else {
        state.comparison_due |= old.log.is_some();
        return;
    };
    let lacks_deletes = spec.rules.deletes && old.methods.is_some_and(|methods| !methods.deletes);
    let was_moved_back = state.offset.as_ref().is_some_and(|offset| offset.sample().time < hints.start.as_of);
    if hints.has_gap || lacks_deletes || was_moved_back {
        state.request_comparison();
    }
    if hints.has_gap {
        state.offset = Some(Offset::at(sample.clone()));
    }
}

/// Goes on from the `old` positions where they still hold, and has the table compared where they leave a gap.
fn resume_scanning(
    state: &mut TableState,
    spec: &TableSpec,
    old: Scanning,
    serial_mark: Option<SerialMark>,
    minds_restarts: bool,
) {
    let Some(Binding { scanning, .. }) = &mut state.binding else { return };
    (scanning.comparing_since, scanning.is_routine_comparison) = (old.comparing_since, old.is_routine_comparison);
    let mut has_gap = spec.cursor.is_some() && old.methods.is_some_and(|methods| !methods.cursor);
    if let Some(now) = &scanning.xmin {
        let mut stored = old.xmin;
        // A restart changes the history, but gives an xid out twice only if it has also lost commits. With comparisons
        // off, those are the user's to look out for.
        if let Some(stored) = stored.as_mut().filter(|stored| stored.snapshot.history != now.snapshot.history)
            && spec.comparison_interval().is_none()
            && !minds_restarts
        {
            *stored = XminOffset::at(XidSnapshot { history: now.snapshot.history.clone(), ..stored.snapshot.clone() });
        }
        match stored.filter(|stored| xids_between(&stored.snapshot, &now.snapshot).is_some()) {
            Some(stored) => {
                scanning.xmin = Some(stored);
                scanning.scanned_at = old.scanned_at;
            }
            None => has_gap = true,
        }
    }
    if let (Some(mark), Some(offset)) = (serial_mark, &state.offset) {
        scanning.serial_marks = old.serial_marks;
        add_mark(&mut scanning.serial_marks, mark, offset.sample().floor(), spec.rules.lag);
    }
    state.comparison_due |= has_gap;
}

/// Makes up for what has happened to the source, which no stamp shows.
fn follow_source(state: &mut TableState, minds_restarts: bool, then: &Provenance, now: &Provenance) {
    let was_altered = then.revision != now.revision;
    // A crash, a restore or a failover can take back commits that were already copied.
    let may_have_lost_commits = then.source_run != now.source_run && minds_restarts;
    state.comparison_due |= was_altered || may_have_lost_commits;
    if let Some(offset) = state.offset.as_mut().filter(|_| then.blind != now.blind || then.zones != now.zones) {
        let sample = offset.sample();
        *offset = Offset::at(Sample { time: sample.time.minus(REREAD), ..sample.clone() });
        // Nothing tells since when the source was misread: a stopped replica can pass for a primary.
        state.request_comparison();
    }
}

/// A keyless table's rows get other keys when their text changes, so the old ones must be removed.
pub(super) fn require_same_row_keys(spec: &TableSpec, before: &[SpecColumn]) -> Result<()> {
    let is_spelt_alike = |(old, new): (&SpecColumn, &SpecColumn)| {
        let kinds = (&old.source.kind, &new.source.kind);
        let is_plain = matches!(kinds, (Kind::Int { .. }, Kind::Int { .. }) | (Kind::Text { .. }, Kind::Text { .. }));
        holds_same_values(old, new) && (is_plain || kinds.0 == kinds.1)
    };
    let is_unchanged = before.len() == spec.columns.len() && before.iter().zip(&spec.columns).all(is_spelt_alike);
    if !spec.is_keyless() || spec.removes_extra_rows() || before.is_empty() || is_unchanged {
        return Ok(());
    }
    Err(Error::needs_person(
        "it has no key and its columns have changed, so with deletes off the target would get every row twice",
        "Leave a new column out with `exclude_columns`, or empty the target table, or set `deletes = \"sweep\"`",
    ))
}

/// Whether what was copied for `old` is still right for `new`.
fn holds_same_values(old: &SpecColumn, new: &SpecColumn) -> bool {
    let same_text = match (&old.source.kind, &new.source.kind) {
        (Kind::Timestamp { zoned: was_zoned, .. }, Kind::Timestamp { zoned, .. }) => was_zoned == zoned,
        (old @ Kind::Text { padded: true, .. }, new) | (old, new @ Kind::Text { padded: true, .. }) => old == new,
        _ => true,
    };
    let mapping = |column: &SpecColumn| {
        let SpecColumn { source, sql, target, target_type, misfit } = column.clone();
        (source.name, source.id, sql, target, target_type, misfit)
    };
    same_text && new.source.kind.widens(&old.source.kind) && mapping(old) == mapping(new)
}

//! The capture rule: which stamps must be read to get from one sample to the next.
//!
//! A change that commits between samples P and S was made by a transaction that either began after
//! P's clock was read, and so stamped it later than that, or is listed in P and gone from S, and so
//! stamped it no earlier than its bound. A transaction that is still in S has committed nothing, so
//! it delays nothing: its stamps are read once, when it ends.
//!
//! A transaction's *bound* is the earliest stamp that it can have written.

use std::collections::{HashMap, HashSet};

use rowtide_schemas::{OpenTransaction, Sample, SourceTime};

use crate::ports::Observation;

/// Gives each observed transaction the earliest stamp that it can have written.
pub(super) fn next_sample(previous: Option<&Sample>, observed: Observation) -> Sample {
    // After the clock has gone back, nothing is known about when a new transaction began.
    let trusted = previous.filter(|previous| previous.time <= observed.time);
    let began_after = trusted.map_or(SourceTime::BEGINNING, |previous| previous.time);
    // Preparing changes a transaction's id, so a newly prepared one may be any of the previous ones.
    let prepared_after = trusted.map_or(SourceTime::BEGINNING, Sample::floor);
    let known: HashMap<_, _> =
        trusted.iter().flat_map(|previous| &previous.open).map(|open| (&open.id, open.bound)).collect();
    let inherited = |id: &String| {
        let (_, former) = observed.grown_from.iter().find(|(grown, _)| grown == id)?;
        known.iter().filter(|(id, _)| id.starts_with(former)).map(|(_, bound)| *bound).min()
    };
    // These were not seen open, and count only if they inherit the bound of an id that they had before.
    let renamed = observed.grown_from.iter().map(|(id, _)| id).filter(|id| !observed.open.contains(id));
    let open = (observed.open.iter().map(|id| (id, Some(began_after))))
        .chain(observed.prepared.iter().map(|id| (id, Some(prepared_after))))
        .chain(renamed.map(|id| (id, None)))
        .filter_map(|(id, if_new)| {
            Some(OpenTransaction {
                id: id.clone(),
                bound: known.get(id).copied().or_else(|| inherited(id)).or(if_new)?,
            })
        })
        .collect();
    Sample { open, tracked: true, ..Sample::at(observed.time) }
}

/// The earliest stamp, before the safety margin `lag`, of a change that committed between `from` and `to`.
pub(crate) fn low(from: &Sample, to: &Sample) -> SourceTime {
    if to.time < from.time {
        return SourceTime::BEGINNING;
    }
    let still_open: HashSet<_> = to.open.iter().map(|open| &open.id).collect();
    let ended = from.open.iter().filter(|open| !still_open.contains(&open.id));
    ended.map(|open| open.bound).fold(from.time, SourceTime::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(previous: Option<&Sample>, time: i64, open: &[&str], prepared: &[&str]) -> Sample {
        let ids = |ids: &[&str]| ids.iter().map(ToString::to_string).collect();
        next_sample(
            previous,
            Observation { time: SourceTime(time), open: ids(open), prepared: ids(prepared), grown_from: Vec::new() },
        )
    }

    #[test]
    fn a_long_transaction_is_read_once_when_it_ends() {
        let first = sample(None, 10, &[], &[]);
        let begun = sample(Some(&first), 20, &["slow"], &[]);
        let running = sample(Some(&begun), 30, &["slow"], &[]);
        let ended = sample(Some(&running), 40, &[], &[]);
        assert_eq!(low(&begun, &running), SourceTime(20));
        assert_eq!(low(&running, &ended), SourceTime(10));
    }

    #[test]
    fn a_prepared_transaction_inherits_the_oldest_bound() {
        let first = sample(None, 10, &[], &[]);
        let open = sample(Some(&first), 20, &["slow"], &[]);
        let prepared = sample(Some(&open), 30, &[], &["gid"]);
        assert_eq!(low(&prepared, &sample(Some(&prepared), 40, &[], &[])), SourceTime(10));
    }

    #[test]
    fn a_transaction_inherits_the_bound_of_the_statement_that_it_grew_from() {
        let first = sample(None, 10, &[], &[]);
        let waiting = sample(Some(&first), 20, &["7 statement 1"], &[]);
        let grown_from = vec![("a".into(), "7 statement ".into()), ("b".into(), "8 statement ".into())];
        let observed =
            Observation { time: SourceTime(30), open: vec!["a".into(), "b".into()], prepared: Vec::new(), grown_from };
        let bounds: Vec<_> = next_sample(Some(&waiting), observed).open.iter().map(|open| open.bound.0).collect();
        assert_eq!(bounds, [10, 20]);
    }

    #[test]
    fn an_heir_that_is_not_listed_as_open_counts_only_with_an_inherited_bound() {
        let heir = |previous: &Sample, time, id: &str| {
            let grown_from = vec![(id.into(), "stopped".into())];
            let observed = Observation { time: SourceTime(time), open: Vec::new(), prepared: Vec::new(), grown_from };
            next_sample(Some(previous), observed)
        };
        let stopped = sample(Some(&sample(None, 10, &[], &[])), 20, &["stopped"], &[]);
        let still_quiet = heir(&heir(&stopped, 30, "quiet"), 40, "quiet");
        assert_eq!(still_quiet.floor(), SourceTime(10));
        assert_eq!(heir(&still_quiet, 50, "quiet again").floor(), SourceTime(50));
    }

    #[test]
    fn a_transaction_older_than_the_first_sample_costs_a_full_read() {
        let first = sample(None, 10, &["old"], &[]);
        assert_eq!(low(&first, &sample(Some(&first), 20, &[], &[])), SourceTime::BEGINNING);
    }

    #[test]
    fn a_clock_that_stands_still_has_not_gone_back() {
        let first = sample(None, 10, &[], &[]);
        let second = sample(Some(&first), 10, &["new"], &[]);
        assert_eq!((low(&first, &second), second.floor()), (SourceTime(10), SourceTime(10)));
        assert!(second.tracked);
    }

    #[test]
    fn a_clock_that_goes_back_costs_a_full_read() {
        let before = sample(None, 50, &[], &[]);
        let after = sample(Some(&before), 40, &["new"], &[]);
        assert_eq!(low(&before, &after), SourceTime::BEGINNING);
        assert_eq!(after.floor(), SourceTime::BEGINNING);
    }
}

//! The capture rule over xids: whose rows must be read to get from one snapshot to the next.
//!
//! A transaction that commits between snapshots P and S has an xid that was either not yet ended in P, and so is
//! `P.xmax` or above, or is listed as open in P and gone from S. A row holds the xid of the subtransaction that wrote it,
//! which no snapshot lists. But that is above its parent's, and below `S.xmax` once the parent has committed. So the rows
//! to read are all those from the lowest such xid up to `S.xmax`.

use std::ops::Range;

use crate::ports::XidSnapshot;

/// A row holds 32 bits of its xid, which can be ordered only within half of their range. Half of that leaves a margin.
const MOST_XIDS: u64 = 1 << 30;

/// `None` if xids cannot tell what was written in between, so that the table must be compared.
pub(crate) fn xids_between(from: &XidSnapshot, to: &XidSnapshot) -> Option<Range<u64>> {
    let has_ended = |xid: &&u64| to.open.as_ref().is_none_or(|open| !open.contains(xid));
    let low = match &from.open {
        Some(open) => open.iter().filter(has_ended).fold(from.xmax, |low, xid| low.min(*xid)),
        None => from.xmin,
    };
    (from.history == to.history && from.xmax <= to.xmax && is_within_reach(low, to)).then_some(low..to.xmax)
}

/// Whether rows can still be told to be older or newer than `xid`.
pub(crate) fn is_within_reach(xid: u64, now: &XidSnapshot) -> bool {
    xid <= now.xmax && now.xmax - xid < MOST_XIDS
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot(open: &[u64], xmax: u64) -> XidSnapshot {
        XidSnapshot {
            history: String::new(),
            xmin: open.first().copied().unwrap_or(xmax),
            xmax,
            open: Some(open.into()),
        }
    }

    #[test]
    fn a_long_transaction_is_read_once_when_it_ends() {
        assert_eq!(xids_between(&snapshot(&[5], 10), &snapshot(&[5], 20)), Some(10..20));
        assert_eq!(xids_between(&snapshot(&[5, 8], 20), &snapshot(&[5], 20)), Some(8..20));
    }

    #[test]
    fn without_a_list_any_transaction_may_have_ended() {
        let unlisted = |snapshot| XidSnapshot { open: None, ..snapshot };
        assert_eq!(xids_between(&unlisted(snapshot(&[5], 10)), &snapshot(&[5], 20)), Some(5..20));
        assert_eq!(xids_between(&snapshot(&[5], 10), &unlisted(snapshot(&[5], 20))), Some(5..20));
    }

    #[test]
    fn xids_that_went_back_or_far_ahead_or_belong_to_another_history_tell_nothing() {
        let from = snapshot(&[], 10);
        assert_eq!(xids_between(&from, &snapshot(&[], 9)), None);
        assert_eq!(xids_between(&from, &snapshot(&[], 10 + MOST_XIDS)), None);
        assert_eq!(xids_between(&from, &XidSnapshot { history: "restored".into(), ..snapshot(&[], 11) }), None);
    }
}

//! A serial id as a cursor.
//!
//! Ids are given out in order but committed in any, so the highest id that was seen is no offset. The capture rule still
//! says since when the transactions of a pass can have run. A *mark* is the highest id as it was read before some time,
//! and a transaction that began after that time has only higher ones. So a pass reads all ids above the last mark that
//! is old enough.

use std::time::Duration;

use rowtide_schemas::{Edge, SourceTime, Window};
use tokio::time::Instant;

use super::sampler::Sampler;
use crate::delivery::Table;
use crate::error::Result;
use crate::state::SerialMark;

/// They are stored with every offset. Fewer marks only mean that more rows are read again.
const MOST_MARKS: usize = 32;

pub(crate) async fn read_mark(table: &Table, sampler: &Sampler) -> Result<SerialMark> {
    let scans = table.source.require_scans()?;
    let id = table.retry.run(|| scans.highest_cursor(&table.spec)).await?;
    let time = if sampler.may_trail_the_clock() {
        table.retry.run(|| sampler.since(Instant::now())).await?.value.time
    } else {
        table.clock().await?
    };
    Ok(SerialMark { time, id: id.map(|id| id.to_string()) })
}

/// Holds every id that was given out after `low`.
pub(super) fn ids_since(marks: &[SerialMark], low: SourceTime) -> Window {
    let floor = marks.iter().rfind(|mark| mark.time <= low).and_then(|mark| mark.id.clone());
    Window { from: floor.map_or(Edge::Open, Edge::Excluding), to: Edge::Open }
}

/// Adds `new`, and drops the marks that no pass from `floor` on, with its `lag`, will use.
pub(crate) fn add_mark(marks: &mut Vec<SerialMark>, new: SerialMark, floor: SourceTime, lag: Duration) {
    let number = |mark: &SerialMark| mark.id.as_ref().and_then(|id| id.parse::<i128>().ok());
    // Once the highest rows are gone, a server may give their ids out again.
    for mark in marks.iter_mut().filter(|mark| number(mark) > number(&new)) {
        mark.id.clone_from(&new.id);
    }
    marks.push(new);
    marks.dedup_by(|later, earlier| later.id == earlier.id);
    let usable = marks.iter().rposition(|mark| mark.time <= floor.minus(lag));
    marks.drain(..usable.unwrap_or(0));
    if marks.len() > MOST_MARKS {
        let gap = |position: &usize| marks[position + 1].time.since(marks[position - 1].time);
        let closest = (1..marks.len() - 1).min_by_key(gap).unwrap_or(1);
        marks.remove(closest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks_of(readings: impl IntoIterator<Item = (i64, i64)>, floor: i64) -> Vec<SerialMark> {
        let mut marks = Vec::new();
        for (time, id) in readings {
            let mark = SerialMark { time: SourceTime(time), id: Some(id.to_string()) };
            add_mark(&mut marks, mark, SourceTime(floor), Duration::ZERO);
        }
        marks
    }

    fn above(marks: &[SerialMark], low: i64) -> Option<i64> {
        if let Edge::Excluding(id) = ids_since(marks, SourceTime(low)).from { id.parse().ok() } else { None }
    }

    #[test]
    fn a_pass_starts_above_the_last_mark_that_is_old_enough() {
        let marks = marks_of([(10, 1), (20, 5), (30, 9), (40, 12)], 25);
        assert_eq!([15, 25, 30, 99].map(|low| above(&marks, low)), [None, Some(5), Some(9), Some(12)]);
    }

    #[test]
    fn ids_that_may_be_given_out_again_are_read_again() {
        assert_eq!(above(&marks_of([(10, 1), (20, 50), (30, 9)], 0), 25), Some(9));
    }

    #[test]
    fn a_long_transaction_keeps_its_mark_among_few() {
        let marks = marks_of((1..1_000).map(|n| (n, n)), 7);
        assert_eq!((marks.len(), above(&marks, 7), above(&marks, 999)), (MOST_MARKS, Some(7), Some(999)));
    }
}

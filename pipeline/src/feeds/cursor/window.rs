//! From a stretch of the source's clock to the cursor values that it can have stamped.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowtide_schemas::{Edge, SourceTime, Window};

use crate::config::{Cursor, CursorUnit};

/// Disjoint windows, in order, that hold every stamp made from `low` to `high`, widened by `lag` and one tick.
pub(crate) fn windows(cursor: &Cursor, lag: Duration, low: SourceTime, high: SourceTime) -> Vec<Window> {
    let (low, high) = (low.minus(lag), high.plus(lag));
    let mut spans: Vec<_> = cursor.zones.iter().map(|zone| wall_clock_span(zone, low, high)).collect();
    spans.sort_unstable();
    let mut merged: Vec<(SourceTime, SourceTime)> = Vec::new();
    for (from, to) in spans.into_iter().map(|(from, to)| (from.minus(cursor.tick()), to.plus(cursor.tick()))) {
        match merged.last_mut() {
            Some(last) if from <= last.1.plus(cursor.tick()) => last.1 = last.1.max(to),
            _ => merged.push((from, to)),
        }
    }
    let edge = |time| spelt(cursor, time).map_or(Edge::Open, Edge::Including);
    merged.into_iter().map(|(from, to)| Window { from: edge(from), to: edge(to) }).collect()
}

/// A window like that of a poll at `now`, for showing a query plan.
pub fn recent_window(cursor: &Cursor, now: SourceTime) -> Option<Window> {
    if cursor.is_serial() {
        return Some(Window { from: Edge::Excluding(i32::MAX.to_string()), to: Edge::Open });
    }
    windows(cursor, Duration::from_secs(1), now, now).pop()
}

/// The stamps that lie beyond any pass up to `now`.
pub(crate) fn future_window(cursor: &Cursor, lag: Duration, now: SourceTime) -> Option<Window> {
    match windows(cursor, lag, now, now).pop()?.to {
        Edge::Including(value) => Some(Window { from: Edge::Excluding(value), to: Edge::Open }),
        _ => None,
    }
}

/// The highest cursor value that `time` can have stamped.
pub(crate) fn cursor_value(cursor: &Cursor, time: SourceTime) -> Option<String> {
    spelt(cursor, cursor.zones.iter().map(|zone| wall_clock_span(zone, time, time).1).max()?)
}

/// The least and the greatest reading of a clock in `zone` from `low` to `high`. Round a change
/// of the clocks these are not the readings at the two ends.
fn wall_clock_span(zone: &TimeZone, low: SourceTime, high: SourceTime) -> (SourceTime, SourceTime) {
    let reading = |at: Timestamp| SourceTime(at.as_microsecond() + i64::from(zone.to_offset(at).seconds()) * 1_000_000);
    let day = Duration::from_secs(24 * 60 * 60);
    let near = |from: SourceTime, to: SourceTime| {
        let changes = from.max(low).timestamp().into_iter().flat_map(|from| zone.following(from));
        let changes = changes
            .map(|change| SourceTime::from(change.timestamp()))
            .take_while(move |change| *change <= to.min(high));
        changes.flat_map(|change| [SourceTime(change.0 - 1), change]).filter_map(SourceTime::timestamp).map(reading)
    };
    let at_low = low.timestamp().map_or(low, reading);
    let at_high = high.timestamp().map_or(high, reading);
    (near(low, low.plus(day)).fold(at_low, SourceTime::min), near(high.minus(day), high).fold(at_high, SourceTime::max))
}

fn spelt(cursor: &Cursor, time: SourceTime) -> Option<String> {
    let timestamp = time.timestamp()?;
    Some(match cursor.unit {
        Some(CursorUnit::Seconds) => timestamp.as_second().to_string(),
        Some(CursorUnit::Milliseconds) => timestamp.as_millisecond().to_string(),
        Some(CursorUnit::Microseconds) => timestamp.as_microsecond().to_string(),
        None if cursor.column.kind == rowtide_schemas::Kind::Date => timestamp.strftime("%Y-%m-%d").to_string(),
        None => timestamp.strftime("%Y-%m-%d %H:%M:%S%.6f").to_string(),
    })
}

#[cfg(test)]
mod tests {
    use rowtide_schemas::{Column, Kind};

    use super::*;
    use crate::config::Paging;

    const SECONDS: Kind = Kind::Timestamp { precision: 0, zoned: false };

    fn cursor(kind: Kind, zones: &[&str]) -> Cursor {
        Cursor {
            column: Column { name: "at".into(), kind, declared: String::new(), nullable: false, id: None },
            unit: None,
            zones: zones.iter().map(|zone| TimeZone::get(zone).unwrap()).collect(),
            stated_zone: None,
            paging: Paging::Keyset,
            indexed: true,
        }
    }

    fn time(text: &str) -> SourceTime {
        text.parse::<Timestamp>().map_or(SourceTime::BEGINNING, SourceTime::from)
    }

    fn spans(zones: &[&str], low: &str, high: &str) -> Vec<(String, String)> {
        let shown = |edge| if let Edge::Including(value) = edge { value[11..19].to_owned() } else { "open".to_owned() };
        windows(&cursor(SECONDS, zones), Duration::ZERO, time(low), time(high))
            .into_iter()
            .map(|window| (shown(window.from), shown(window.to)))
            .collect()
    }

    fn span(from: &str, to: &str) -> (String, String) {
        (from.into(), to.into())
    }

    #[test]
    fn the_hour_that_repeats_is_read_whole() {
        assert_eq!(
            spans(&["Europe/Berlin"], "2025-10-26T00:59:58Z", "2025-10-26T01:00:02Z"),
            [span("01:59:59", "03:00:00")]
        );
    }

    #[test]
    fn the_hour_that_is_skipped_is_bridged() {
        assert_eq!(
            spans(&["Europe/Berlin"], "2025-03-30T00:59:58Z", "2025-03-30T01:00:02Z"),
            [span("01:59:57", "03:00:03")]
        );
    }

    /// There the clocks go back by two hours, from 03:00 to 01:00.
    #[test]
    fn a_change_of_the_clocks_counts_long_after_the_start() {
        assert_eq!(
            spans(&["Antarctica/Troll"], "2025-10-25T23:30:00Z", "2025-10-26T06:00:00Z"),
            [span("00:59:59", "06:00:01")]
        );
    }

    #[test]
    fn the_future_starts_where_a_pass_in_the_easternmost_zone_ends() {
        let (cursor, now) = (cursor(SECONDS, &["UTC", "Asia/Tokyo"]), time("2025-01-01T12:00:00Z"));
        let at = |clock| format!("2025-01-01 {clock}.000000");
        let recent = Window { from: Edge::Including(at("20:59:58")), to: Edge::Including(at("21:00:02")) };
        assert_eq!(recent_window(&cursor, now), Some(recent));
        let future = Window { from: Edge::Excluding(at("21:00:02")), to: Edge::Open };
        assert_eq!(future_window(&cursor, Duration::from_secs(1), now), Some(future));
    }

    #[test]
    fn a_time_is_spelt_as_the_cursor_holds_it() {
        let value = |kind| cursor_value(&cursor(kind, &["UTC", "Asia/Tokyo"]), time("2025-01-01T20:00:00Z"));
        assert_eq!(value(SECONDS).as_deref(), Some("2025-01-02 05:00:00.000000"));
        assert_eq!(value(Kind::Date).as_deref(), Some("2025-01-02"));
    }

    #[test]
    fn each_possible_zone_gets_a_window_until_they_meet() {
        let zones = ["UTC", "America/New_York"];
        let apart = spans(&zones, "2025-01-01T12:00:00Z", "2025-01-01T12:00:10Z");
        assert_eq!(apart, [span("06:59:59", "07:00:11"), span("11:59:59", "12:00:11")]);
        assert_eq!(spans(&zones, "the beginning", "2025-01-01T12:00:10Z"), [span("open", "12:00:11")]);
    }
}

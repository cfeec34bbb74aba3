//! Times as people type them. One without a zone is UTC, whatever this machine's zone.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::DateTimeParser;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::TimeZone;
use rowtide_pipeline::Interval;
use rowtide_schemas::SourceTime;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const DATE_FORMS: &[&str] = &["%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"];
const TIME_FORMS: &[&str] = &["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"];
/// What `date -u` prints.
const DATE_COMMAND_FORM: &str = "%a %b %d %H:%M:%S UTC %Y";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    At(Timestamp),
    Ago(Duration),
    /// The start of the UTC day that was this long ago.
    Midnight(Duration),
}

impl When {
    /// `now` is the source's, as its stamps are.
    pub fn resolve(self, now: SourceTime) -> SourceTime {
        match self {
            Self::At(time) => time.into(),
            Self::Ago(span) => now.minus(span),
            Self::Midnight(span) => SourceTime(now.0 - now.0.rem_euclid(DAY.as_micros() as i64)).minus(span),
        }
    }
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let lower = text.to_lowercase();
        match lower.as_str() {
            "now" => return Ok(Self::Ago(Duration::ZERO)),
            "today" => return Ok(Self::Midnight(Duration::ZERO)),
            "yesterday" => return Ok(Self::Midnight(DAY)),
            _ => {}
        }
        // A bare `10:30` would pass for ten and a half hours.
        let span = lower.strip_suffix(" ago").or_else(|| lower.strip_prefix('-')).unwrap_or(&lower);
        if let (Ok(Interval(span)), true) = (span.parse(), span.ends_with(char::is_alphabetic)) {
            return Ok(Self::Ago(span));
        }
        absolute(&text).map(Self::At)
    }
}

fn absolute(text: &str) -> Result<Timestamp, String> {
    if let Some(time) = text.parse().ok().or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok()) {
        return Ok(time);
    }
    let bracketed = text.strip_suffix(']').and_then(|text| text.rsplit_once('['));
    let named = bracketed.or_else(|| text.rsplit_once(' ')).and_then(|(local, name)| Some((local, zone(name)?)));
    let (local, zone) = named.unwrap_or((text, TimeZone::UTC));
    let local = civil(local.trim_end()).ok_or_else(|| why_not(text))?;
    zone.to_ambiguous_timestamp(local).unambiguous().map_err(|_| {
        "that time is out of range, or a change of the clocks skips or repeats it; give an offset such as +02:00".into()
    })
}

/// Abbreviations such as IST have several meanings, and are no zones here.
fn zone(name: &str) -> Option<TimeZone> {
    if ["utc", "gmt", "z"].contains(&name.to_lowercase().as_str()) {
        return Some(TimeZone::UTC);
    }
    DateTimeParser::new().parse_time_zone(name).ok().filter(|_| name.contains(['/', '+', '-']))
}

fn civil(text: &str) -> Option<DateTime> {
    // The standard parser would ignore an offset or a zone that nobody has understood.
    let is_bare = !text.contains(['[', '+']) && text.matches('-').count() <= 2;
    let plain = text.replace(", ", " ");
    let forms = DATE_FORMS.iter().flat_map(|date| TIME_FORMS.iter().map(move |time| [*date, *time].concat()));
    let mut spelt = forms
        .chain([DATE_COMMAND_FORM.to_owned()])
        .filter_map(|form| strtime::parse(form, &plain).ok()?.to_datetime().ok());
    let found = text.parse().ok().filter(|_| is_bare).or_else(|| spelt.next());
    // `01/02/03` is not in the year 1.
    found.filter(|found: &DateTime| found.date() >= Date::constant(1000, 1, 1))
}

fn why_not(text: &str) -> String {
    let first_number = text.split(['/', '.', '-']).next().filter(|part| part.len() < text.len());
    let cause = match first_number.map(str::parse::<u8>) {
        Some(Ok(_)) => "the day and the month could be in either order, so write the year first",
        _ => "this is not a time that rowtide can read",
    };
    format!("{cause}. Examples: 2025-01-31, '2025-01-31 14:30' (UTC), 2025-01-31T14:30:00+02:00, '2 hours ago'")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let now = "2025-01-31T16:30:00Z".parse::<Timestamp>().unwrap().into();
        Ok(text.parse::<When>()?.resolve(now).to_string())
    }

    #[test]
    fn every_spelling_of_one_moment_gives_that_moment() {
        for text in [
            "2025-01-31T14:30:00Z",
            "2025-01-31t14:30:00.000z",
            " 2025-01-31  14:30 ",
            "2025-01-31 14:30:00 utc",
            "2025-01-31 16:30:00+02",
            "2025-01-31 09:30:00 -0500",
            "2025-01-31 15:30 Europe/Berlin",
            "2025-01-31T15:30[Europe/Berlin]",
            "2025/1/31 14:30",
            "31 Jan 2025 14:30:00",
            "January 31, 2025 2:30 PM",
            "Fri, 31 Jan 2025 15:30:00 +0100",
            "Fri Jan 31 14:30:00 UTC 2025",
            "2h",
            "-2h",
            "2 Hours ago",
            "1h 60m ago",
        ] {
            assert_eq!(read(text).as_deref(), Ok("2025-01-31T14:30:00.000000Z"), "{text}");
        }
    }

    #[test]
    fn a_day_starts_at_midnight_in_utc() {
        for text in ["2025-01-30", "20250130", "30 January 2025", "Yesterday"] {
            assert_eq!(read(text).as_deref(), Ok("2025-01-30T00:00:00.000000Z"), "{text}");
        }
    }

    #[test]
    fn times_without_one_meaning_are_refused_with_the_reason() {
        for (text, reason) in [
            ("01/02/2025", "either order"),
            ("01/02/03", "either order"),
            ("1.2.2025 10:00", "either order"),
            ("2025-10-26 02:30 Europe/Berlin", "skips or repeats"),
            ("2025-01-31 14:30 IST", "not a time"),
            ("2025-01-31T14:30[Mars/Olympus]", "not a time"),
            ("2025-02-30", "not a time"),
            ("10:30", "not a time"),
            ("10:30:00", "not a time"),
            ("1738333800", "not a time"),
            ("", "not a time"),
        ] {
            assert!(read(text).is_err_and(|why| why.contains(reason)), "{text}: {:?}", read(text));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_a_time_or_a_message(text in r"(2025-01-31|9999-12-31|-009999-01-01|23:59:60|9{1,20}|Jan| ago|UTC|[-+\[\]/:., TdhyİéZ]){0,6}") {
            prop_assert!(!read(&text).unwrap_or_else(|why| why).is_empty());
        }

        #[test]
        fn any_time_that_rowtide_prints_reads_back(micros in 0..253_000_000_000_000_000i64) {
            let printed = SourceTime(micros).to_string();
            prop_assert_eq!(read(&printed), Ok(printed));
        }
    }
}

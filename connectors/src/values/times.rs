//! Dates and times that a column would round or refuse.

use jiff::civil::Date;

use super::{Calendar, Fit, Limits, Unfit, exact, respelt, shown};

const FIRST: &str = "0001-01-01 00:00:00";
const LAST: &str = "9999-12-31 23:59:59.999999";
const NARROW_FIRST: &str = "1970-01-01 00:00:01";
const NARROW_LAST: &str = "2038-01-19 03:14:07.999999";
const DATE_LENGTH: usize = "2024-02-29".len();

pub(super) const ZERO_DATE: &[u8] = b"0000-00-00";

/// A date such as `2021-06-00` says something, and is no zero date.
pub(super) fn is_zero_date(cell: &[u8]) -> bool {
    matches!(cell.strip_prefix(ZERO_DATE), Some(b"" | b" 00:00:00"))
}

fn has_four_digit_year(text: &str) -> bool {
    text.as_bytes().get(4) == Some(&b'-') && text.len() >= DATE_LENGTH && text.is_ascii() && !text.ends_with("BC")
}

pub(super) fn is_date(limits: &Limits, text: &str) -> bool {
    match (has_four_digit_year(text), limits.calendar) {
        (ordinary, Calendar::FourDigitYears) => ordinary,
        (true, Calendar::Proleptic) => text[..DATE_LENGTH].parse::<Date>().is_ok_and(|date| date.year() > 0),
        (false, Calendar::Proleptic) => text.ends_with("infinity") || text.starts_with(|c: char| c.is_ascii_digit()),
    }
}

fn out_of_range(text: &str, first: &str, last: &str) -> Unfit {
    let unfit = Unfit::because(format!("{} is out of range", shown(text)));
    match text {
        _ if text.ends_with("BC") || text.starts_with('-') => unfit.near(first),
        _ if !has_four_digit_year(text) || text > last => unfit.near(last),
        _ if text < first => unfit.near(first),
        _ => unfit,
    }
}

/// The date, the time of day if there is one, and ` BC` if it is there.
fn parts(text: &str) -> (&str, Option<&str>, &str) {
    let (moment, era) = text.strip_suffix(" BC").map_or((text, ""), |moment| (moment, " BC"));
    moment.split_once(' ').map_or((moment, None, era), |(date, time)| (date, Some(time), era))
}

pub(super) fn date<'a>(text: &'a str, limits: &Limits) -> Fit<'a> {
    if !is_date(limits, text) {
        return Err(out_of_range(text, &FIRST[..DATE_LENGTH], &LAST[..DATE_LENGTH]));
    }
    match parts(text) {
        (_, None, _) => exact(text),
        (date, Some("00:00:00"), era) => respelt([date, era].concat()),
        (date, _, era) => Err(Unfit::because(format!("{text} has a time of day")).near([date, era].concat())),
    }
}

pub(super) fn timestamp<'a>(text: &'a str, precision: u8, narrow: bool, limits: &Limits) -> Fit<'a> {
    let (first, last) = if narrow { (NARROW_FIRST, NARROW_LAST) } else { (FIRST, LAST) };
    if !is_date(limits, text) || narrow && !(first..=last).contains(&text) && !text.starts_with("0000-00-00") {
        return Err(out_of_range(text, first, cut(last, precision)));
    }
    match parts(text) {
        (date, None, era) if !date.ends_with("infinity") => respelt([date, " 00:00:00", era].concat()),
        (date, Some(time), era) if cut(time, precision) != time => {
            Err(too_precise(text, precision).near([date, " ", cut(time, precision), era].concat()))
        }
        _ => exact(text),
    }
}

pub(super) fn time_of_day(text: &str, precision: u8) -> Fit<'_> {
    if text.as_bytes().get(2) != Some(&b':') || !("00".."24:00:00.").contains(&text) {
        let nearest = if text.starts_with('-') { "00:00:00" } else { "24:00:00" };
        return Err(Unfit::because(format!("{} is no time of day", shown(text))).near(nearest));
    }
    duration(text, precision)
}

pub(super) fn duration(text: &str, precision: u8) -> Fit<'_> {
    match cut(text, precision) {
        kept if kept == text => exact(text),
        kept => Err(too_precise(text, precision).near(kept)),
    }
}

fn too_precise(text: &str, precision: u8) -> Unfit {
    Unfit::because(format!("{} has more than {precision} digits of a second", shown(text)))
}

/// With at most `precision` digits of a second, and no zero at their end.
fn cut(time: &str, precision: u8) -> &str {
    let Some(point) = time.find('.') else { return time };
    let kept = time.get(..point + 1 + usize::from(precision)).unwrap_or(time);
    kept.trim_end_matches('0').trim_end_matches('.')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mysql::MYSQL;
    use crate::postgres::POSTGRES;

    #[test]
    fn each_server_refuses_the_other_s_odd_dates() {
        for text in ["0044-03-15 12:00:00 BC", "12000-01-01 00:00:00", "infinity", "-infinity"] {
            assert!(timestamp(text, 6, false, MYSQL.limits()).is_err(), "{text}");
            assert_eq!(timestamp(text, 6, false, POSTGRES.limits()), exact(text));
        }
        for text in ["0000-00-00", "2021-06-00", "2021-02-31", "0000-01-01"] {
            assert!(date(text, POSTGRES.limits()).is_err(), "{text}");
            assert_eq!(date(text, MYSQL.limits()), exact(text));
        }
    }

    #[test]
    fn the_nearest_time_is_cut_and_never_rounded() {
        let nearest = |text, precision| timestamp(text, precision, true, MYSQL.limits()).unwrap_err().nearest.unwrap();
        assert_eq!(nearest("2020-01-01 10:00:00.909", 2), b"2020-01-01 10:00:00.9");
        assert_eq!(nearest("2020-01-01 10:00:00.9", 0), b"2020-01-01 10:00:00");
        assert_eq!(nearest("2040-01-01 00:00:00", 0), b"2038-01-19 03:14:07");
        assert_eq!(nearest("1955-01-01 00:00:00", 0), NARROW_FIRST.as_bytes());
    }
}

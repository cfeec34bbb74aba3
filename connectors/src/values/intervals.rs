//! PostgreSQL's intervals as microseconds. A day is 24 hours, as it is when the server compares two intervals.

const SECOND: i128 = 1_000_000;
const DAY: i128 = 24 * 60 * 60 * SECOND;

/// Reads the form `-3 days +04:05:06.5`. `None` for one with months or years, which have no fixed length.
pub(super) fn microseconds(interval: &str) -> Option<i128> {
    let (days, time) = match interval.split(' ').collect::<Vec<_>>()[..] {
        [days, "day" | "days"] => (days, "0:0:0"),
        [days, "day" | "days", time] => (days, time),
        [time] => ("0", time),
        _ => return None,
    };
    let sign = if time.starts_with('-') { -1 } else { 1 };
    let time = time.trim_start_matches(['+', '-']);
    let (clock, fraction) = time.split_once('.').unwrap_or((time, ""));
    let number = |digits: &str| digits.parse::<u64>().ok().map(i128::from);
    let [hours, minutes, seconds] = clock.split(':').map(number).collect::<Option<Vec<_>>>()?[..] else { return None };
    let fraction = number(&format!("{fraction:0<6}")).filter(|_| fraction.len() <= 6)?;
    Some(
        i128::from(days.parse::<i32>().ok()?) * DAY
            + sign * (((hours * 60 + minutes) * 60 + seconds) * SECOND + fraction),
    )
}

/// As the server prints it.
pub(super) fn interval(microseconds: i128) -> String {
    let (days, rest) = (microseconds / DAY, (microseconds % DAY).abs());
    let (sign, seconds) = (if microseconds < 0 { "-" } else { "" }, rest / SECOND);
    let fraction = format!(".{:06}", rest % SECOND);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    let time = format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3_600, seconds / 60 % 60, seconds % 60);
    let unit = if days == 1 { "day" } else { "days" };
    match (days, rest) {
        (0, _) => time,
        (_, 0) => format!("{days} {unit}"),
        _ => format!("{days} {unit} {time}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_server_s_spellings_are_read() {
        for (text, expected) in [
            ("1 day", Some(DAY)),
            ("24:00:00", Some(DAY)),
            ("-1 days +23:59:59.5", Some(-SECOND / 2)),
            ("-00:00:00.000001", Some(-1)),
            ("1 mon", None),
            ("1 year 2 days", None),
            ("infinity", None),
        ] {
            assert_eq!(microseconds(text), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_number_reads_back(number in any::<i64>(), shift in 0..64u32) {
            let number = i128::from(number >> shift);
            prop_assert_eq!(microseconds(&interval(number)), Some(number));
        }
    }
}

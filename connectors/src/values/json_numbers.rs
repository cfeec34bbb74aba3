//! JSON for a server that limits its depth, or keeps its numbers as doubles.
//!
//! MySQL keeps a number as a 64-bit integer or a double, and its way from digits to a double rounds more than once:
//! about one in ten doubles of 16 or 17 digits comes out as a neighbour. So each is sent in a spelling that leads
//! there to the right one. The value is still read back, which makes this a way to park fewer rows and never a risk.

use std::ops::Range;

use rowtide_schemas::Number;

use super::{Limits, shown};

/// Refuses a document that the server cannot keep. True if it has numbers that must be read back.
pub(super) fn admit(json: &str, limits: &Limits) -> Result<bool, String> {
    if limits.json_levels.is_none() && !limits.parses_json_scalars {
        return Ok(false);
    }
    let (levels, doubles) = scan(json);
    if let Some(most_levels) = limits.json_levels.filter(|most| levels > *most) {
        return Err(format!("the JSON is more than {most_levels} levels deep"));
    }
    if !limits.parses_json_scalars {
        return Ok(false);
    }
    // Reading back decides the rest, as there can be two shortest spellings of one double.
    let is_rounded = |number: &&str| {
        let has_few_digits = Number::parse(number).is_some_and(|number| number.significant_digits() <= 17);
        !has_few_digits || !number.parse().is_ok_and(f64::is_finite)
    };
    match doubles.iter().map(|span| &json[span.clone()]).find(is_rounded) {
        Some(number) => Err(format!("the number {} would be rounded", shown(number))),
        None => Ok(!doubles.is_empty()),
    }
}

/// The same document, as it is best sent to MySQL.
pub(super) fn respelt(json: &str) -> String {
    let (mut sent, mut done) = (String::with_capacity(json.len()), 0);
    for span in scan(json).1 {
        if let Some(spelling) = json[span.clone()].parse().ok().and_then(sure_spelling) {
            sent.extend([&json[done..span.start], &spelling]);
            done = span.end;
        }
    }
    sent + &json[done..]
}

/// How deep the document is, and where its numbers are that become doubles by more than one exact division.
fn scan(json: &str) -> (usize, Vec<Range<usize>>) {
    let bytes = json.as_bytes();
    let (mut at, mut level, mut deepest, mut doubles) = (0, 0usize, 0, Vec::new());
    while let Some(&byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'"' => at = past_string(bytes, at),
            b'[' | b'{' => level += 1,
            b']' | b'}' => level = level.saturating_sub(1),
            b'-' | b'0'..=b'9' => {
                let is_part = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
                at += bytes[at..].iter().take_while(is_part).count();
                let number = &json[start..at];
                let is_short = number.len() <= 16 && !number.contains(['e', 'E']);
                if !is_short && number.parse::<i64>().is_err() && number.parse::<u64>().is_err() {
                    doubles.push(start..at);
                }
            }
            _ => {}
        }
        deepest = deepest.max(level);
    }
    (deepest, doubles)
}

fn past_string(bytes: &[u8], mut at: usize) -> usize {
    while let Some(found) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found + 1;
        if bytes[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    bytes.len()
}

/// Whole digits and an exponent that MySQL and any exact parser both read as `double`.
fn sure_spelling(double: f64) -> Option<String> {
    let scientific = format!("{:.18e}", double.abs()).replace('.', "");
    let (head, power) = scientific.split_once('e')?;
    let (head, power) = (head.parse::<i128>().ok()?, power.parse::<i32>().ok()?);
    let sign = if double < 0.0 { "-" } else { "" };
    // Each step is at most a quarter of the gap between two doubles.
    let heads = [0, 1, -1, 2, -2].map(|steps| format!("{:0<48}", head + steps * (head >> 55)));
    heads.iter().flat_map(|digits| (17..=digits.len()).map(|length| &digits[..length])).find_map(|digits| {
        let exponent = power + 1 - digits.len() as i32;
        let spelling = format!("{sign}{digits}e{exponent}");
        let is_sure = as_mysql_reads(digits, exponent, double < 0.0)? == double.abs() && spelling.parse() == Ok(double);
        (is_sure && double.is_normal()).then_some(spelling)
    })
}

/// The digits fill an integer, go on in a double, and are then scaled by a power of ten.
fn as_mysql_reads(digits: &str, exponent: i32, negative: bool) -> Option<f64> {
    let most = if negative { 1 << 63 } else { u64::MAX };
    let fits = |length: usize| Some((digits[..length].parse::<u64>().ok().filter(|head| *head <= most)?, length));
    let (head, length) = (1..=digits.len().min(20)).rev().find_map(fits)?;
    let whole = digits.bytes().skip(length).fold(head as f64, |whole, digit| whole * 10.0 + f64::from(digit - b'0'));
    let scale: f64 = format!("1e{}", exponent.abs()).parse().ok()?;
    Some(if exponent < 0 { whole / scale } else { whole * scale })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mysql::MYSQL;

    #[test]
    fn only_numbers_outside_strings_count() {
        let admit = |json| admit(json, MYSQL.limits());
        assert_eq!(admit(r#"{"1e999 \" 0.12345678901234567890": [true, 12.5, 9007199254740993]}"#), Ok(false));
        assert_eq!(admit("[0.30000000000000004]"), Ok(true));
        assert!(admit(r#"["\\", 0.12345678901234567890123]"#).is_err());
        assert!(admit("1e400").is_err());
    }

    #[test]
    fn respelling_changes_nothing_but_doubles() {
        assert_eq!(
            respelt(r#"{"1e2": [1.5, -1e2, 0e0], "é": "\"#),
            r#"{"1e2": [1.5, -10000000000000000e-14, 0e0], "é": "\"#
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn broken_json_neither_panics_nor_swells(text in r#"(1e308|5e-324|[-+\[\]{}",\\.09eEé]){0,16}"#) {
            admit(&text, MYSQL.limits()).ok();
            prop_assert!(respelt(&text).len() <= 20 * text.len());
        }

        #[test]
        fn respelling_keeps_every_double_and_every_string(double in prop::num::f64::NORMAL, words in r#"(1e2|["\\é]){0,6}"#) {
            let words = serde_json::to_string(&words).unwrap();
            let sent = respelt(&format!("[{words},{double:e}]"));
            let number = sent.strip_prefix(&format!("[{words},")).and_then(|rest| rest.strip_suffix(']'));
            prop_assert_eq!(number.map(str::parse), Some(Ok(double)));
        }
    }
}

//! Numbers that a column would round, wrap or refuse.

use std::ops::RangeInclusive;

use rowtide_schemas::{Digits, Kind, Number};

use super::{Fit, Limits, Unfit, exact, respelt, shown};

pub(super) fn range_of(bits: u8, unsigned: bool) -> RangeInclusive<i128> {
    let half = 1i128 << (bits.clamp(1, 64) - 1);
    if unsigned { 0..=2 * half - 1 } else { -half..=half - 1 }
}

/// `text` is too large, or no finite number. NaN has no nearest.
fn beyond(text: &str, least: impl ToString, greatest: impl ToString) -> Unfit {
    let unfit = Unfit::because(format!("{} is out of range", shown(text)));
    match text {
        "NaN" => unfit,
        _ if text.starts_with('-') => unfit.near(least.to_string()),
        _ => unfit.near(greatest.to_string()),
    }
}

pub(super) fn int<'a>(text: &'a str, range: &RangeInclusive<i128>) -> Fit<'a> {
    if text.parse::<i64>().is_ok_and(|number| range.contains(&i128::from(number))) {
        return exact(text);
    }
    let number = Number::parse(text).filter(|number| number.whole_digits() < 30);
    let whole = number.as_ref().and_then(|number| number.plain(0).parse::<i128>().ok());
    match number.zip(whole.filter(|whole| range.contains(whole))) {
        None => Err(beyond(text, range.start(), range.end())),
        Some((number, whole)) if number.fraction_digits() == 0 => respelt(whole.to_string()),
        Some((_, whole)) => Err(Unfit::because(format!("{} has a fraction", shown(text))).near(whole.to_string())),
    }
}

/// MySQL reads a year of one or two digits as one near 2000.
pub(super) fn year(text: &str) -> Fit<'_> {
    if text == "0" { exact("0000") } else { int(text, &(1901..=2155)) }
}

pub(super) fn decimal<'a>(text: &'a str, digits: Option<Digits>, limits: &Limits) -> Fit<'a> {
    let Some(Digits { whole, fraction }) = digits else { return exact(text) };
    let (before, after) = text.trim_start_matches('-').split_once('.').unwrap_or((text, ""));
    let plain = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'));
    if plain && before.len() <= whole as usize && after.len() <= fraction as usize {
        return exact(text);
    }
    match Number::parse(text).filter(|number| number.whole_digits() <= whole.into()) {
        None if text == "NaN" && limits.nan => exact(text),
        None => {
            let greatest = format!("0{}.{}0", "9".repeat(whole as usize), "9".repeat(fraction as usize));
            let greatest = Number::parse(&greatest).map(|number| number.plain(fraction.into())).unwrap_or_default();
            Err(beyond(text, format!("-{greatest}"), greatest))
        }
        Some(number) if number.fraction_digits() <= fraction.into() => respelt(number.plain(fraction.into())),
        Some(number) => Err(Unfit::because(format!("{} has more than {fraction} decimal places", shown(text)))
            .near(number.plain(fraction.into()))),
    }
}

/// Always spelt as a double, because MySQL reads a FLOAT through one, and must not round twice.
pub(super) fn float<'a>(text: &'a str, kind: &Kind, single: bool, limits: &Limits) -> Fit<'a> {
    // As a key spells them.
    let text = match text {
        "inf" => "Infinity",
        "-inf" => "-Infinity",
        _ => text,
    };
    if limits.has_special_number(text) {
        return exact(text);
    }
    let double = if *kind == Kind::Float32 { text.parse::<f32>().map(f64::from) } else { text.parse::<f64>() };
    let double = double.unwrap_or(f64::NAN);
    let stored = if single { f64::from(double as f32) } else { double };
    if !stored.is_finite() {
        let greatest = if single { f64::from(f32::MAX) } else { f64::MAX };
        return Err(beyond(text, format!("{:e}", -greatest), format!("{greatest:e}")));
    }
    let spelt = format!("{stored:e}");
    let unchanged = match kind {
        Kind::Float32 | Kind::Float64 => stored == double,
        _ if single => Number::parse(&format!("{:e}", double as f32)) == Number::parse(text),
        _ => Number::parse(&spelt) == Number::parse(text),
    };
    if !unchanged {
        return Err(Unfit::because(format!("{} would be rounded", shown(text))).near(spelt));
    }
    if !limits.negative_zero && stored == 0.0 && stored.is_sign_negative() {
        return Err(Unfit::because("-0 would lose its sign").near("0"));
    }
    Ok(respelt(spelt)?.doubted(limits.may_alter_tiny_floats && !stored.is_normal() && stored.to_bits() != 0))
}

/// For [`NumberOrText`](super::ColumnCapacity::NumberOrText). The server parses a fraction itself, so that is read back.
pub(super) fn integer_or_double<'a>(text: &'a str, kind: &Kind, limits: &Limits) -> Fit<'a> {
    let is_float = matches!(kind, Kind::Float32 | Kind::Float64);
    match int(text, &range_of(64, false)) {
        Ok(whole) if !is_float => Ok(whole),
        _ => Ok(float(text, kind, false, limits)?.doubted(true)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mysql::MYSQL;

    fn outcome(fit: Fit<'_>) -> String {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        fit.map_or_else(|unfit| format!("near {:?}", unfit.nearest.as_deref().map(text)), |fitted| text(&fitted.value))
    }

    #[test]
    fn a_decimal_fits_only_with_all_its_digits() {
        let fit = |text| outcome(decimal(text, Some(Digits { whole: 2, fraction: 1 }), MYSQL.limits()));
        assert_eq!([fit("-99.9"), fit("1.5000"), fit("1e1"), fit("-12")], ["-99.9", "1.5", "10", "-12"]);
        assert_eq!(fit("1.25"), r#"near Some("1.2")"#);
        assert_eq!(fit("-100"), r#"near Some("-99.9")"#);
        assert_eq!(fit("NaN"), "near None");
    }

    #[test]
    fn an_integer_column_takes_whole_numbers_in_its_range() {
        let fit = |text| outcome(int(text, &range_of(8, false)));
        assert_eq!([fit("-128"), fit("7.00"), fit("1e2")], ["-128", "7", "100"]);
        assert_eq!([fit("999"), fit("1.5")], [r#"near Some("127")"#, r#"near Some("1")"#]);
    }

    #[test]
    fn a_float_column_refuses_what_it_would_round() {
        assert!(float("0.1", &Kind::Float64, true, MYSQL.limits()).is_err());
        assert!(float("9007199254740993", &Kind::Decimal(None), false, MYSQL.limits()).is_err());
        assert_eq!(outcome(float("0.1", &Kind::Float32, true, MYSQL.limits())), "1.0000000149011612e-1");
    }
}

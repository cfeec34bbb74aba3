//! Decimal numbers of any length, compared without rounding.

/// A finite decimal: `digits × 10^exponent`, with no zeros at either end of `digits`.
/// Two spellings of one number parse to equal values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Number {
    negative: bool,
    digits: String,
    exponent: i64,
}

impl Number {
    /// Reads `-12.50` or `1e-7`. `NaN`, `Infinity` and anything else give `None`.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-');
        let body = unsigned.unwrap_or(text);
        let (mantissa, exponent) = match body.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, i64::from(exponent.parse::<i32>().ok()?)),
            None => (body, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let trimmed = all.trim_end_matches('0');
        let digits = trimmed.trim_start_matches('0').to_owned();
        if digits.is_empty() {
            return Some(Self { negative: false, digits, exponent: 0 });
        }
        let exponent = exponent + (all.len() - trimmed.len()) as i64 - fraction.len() as i64;
        Some(Self { negative: unsigned.is_some(), digits, exponent })
    }

    pub fn significant_digits(&self) -> usize {
        self.digits.len()
    }

    /// Digits needed before the point.
    pub fn whole_digits(&self) -> u64 {
        (self.digits.len() as i64 + self.exponent).max(0).unsigned_abs()
    }

    /// Digits needed after the point.
    pub fn fraction_digits(&self) -> u64 {
        self.exponent.min(0).unsigned_abs()
    }

    /// Plain notation, cut toward zero after `scale` fractional digits.
    /// The caller bounds [`whole_digits`](Self::whole_digits) first.
    pub fn plain(&self, scale: u64) -> String {
        let whole = self.whole_digits() as i64;
        let fraction = self.fraction_digits().min(scale) as i64;
        let digit_at = |power: i64| {
            let index = self.digits.len() as i64 - 1 - (power - self.exponent);
            let digit = usize::try_from(index).ok().and_then(|index| self.digits.as_bytes().get(index));
            char::from(digit.copied().unwrap_or(b'0'))
        };
        let mut text = String::from(if self.negative { "-" } else { "" });
        text.extend((0..whole.max(1)).rev().map(digit_at));
        if fraction > 0 {
            text.push('.');
            text.extend((1..=fraction).map(|place| digit_at(-place)));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spellings_of_one_number_are_equal() {
        for (left, right) in [("1.50", "15e-1"), ("-0.0", "0"), ("1200", "1.2E+3"), ("007", "7.")] {
            assert_eq!(Number::parse(left).unwrap(), Number::parse(right).unwrap());
        }
        assert_ne!(Number::parse("1.5"), Number::parse("-1.5"));
    }

    #[test]
    fn only_finite_numbers_parse() {
        for text in ["", "-", ".", "NaN", "Infinity", "1e", "1e99999999999", "1 OR 1", "1.2.3"] {
            assert_eq!(Number::parse(text), None, "{text}");
        }
    }

    #[test]
    fn plain_notation_cuts_toward_zero() {
        for (text, scale, plain) in
            [("1.2e3", 2, "1200"), ("-12.349", 2, "-12.34"), ("5e-3", 9, "0.005"), ("0", 2, "0")]
        {
            assert_eq!(Number::parse(text).unwrap().plain(scale), plain);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn plain_notation_is_the_same_number(text in r"-?[019]{1,9}(\.[019]{0,9})?([eE][-+]?[0-9]{1,2})?") {
            let number = Number::parse(&text).unwrap();
            let plain = number.plain(u64::MAX);
            prop_assert_eq!(plain.parse::<f64>(), text.parse::<f64>());
            prop_assert_eq!(Number::parse(&plain), Some(number));
        }

        #[test]
        fn what_parses_is_a_number_and_does_not_swell(text in "(2147483647|[-+.019eé ]){0,6}") {
            if let Some(number) = Number::parse(&text) {
                prop_assert!(text.parse::<f64>().is_ok() && number.significant_digits() <= text.len());
                prop_assert!(number.whole_digits() > 9 || number.plain(9).len() <= 20);
            }
        }
    }
}

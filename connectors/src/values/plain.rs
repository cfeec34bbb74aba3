//! A fast path for the commonest values, which skip the full checks.

use rowtide_pipeline::ZeroDateCast;
use rowtide_schemas::{Digits, Kind};

use super::{Calendar, ColumnCapacity, ColumnConverter};

/// Each `0` stands for any digit.
const TIMESTAMP: &[u8] = b"0000-00-00 00:00:00.000000";
const WHOLE_SECONDS: usize = "0000-00-00 00:00:00".len();

impl ColumnConverter {
    /// True only if `cell` [fits](Self::fit) as it is, beyond doubt, and has no byte that a bulk loader needs escaped.
    #[inline]
    pub fn is_plain(&self, cell: &[u8]) -> bool {
        match &self.capacity {
            _ if self.conversion.is_some() || self.zero_dates == ZeroDateCast::ToNull => false,
            ColumnCapacity::Int(range) => {
                (1..=18).contains(&cell.len())
                    && are_digits(cell)
                    && range.contains(&i128::from(
                        cell.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')),
                    ))
            }
            ColumnCapacity::Decimal(Some(Digits { whole, fraction })) => {
                let point = cell.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(cell.len());
                let fits = |after: &[u8]| after.len() <= *fraction as usize && are_digits(after);
                point <= *whole as usize
                    && cell[point..].split_first().is_none_or(|(mark, after)| *mark == b'.' && fits(after))
            }
            ColumnCapacity::Text(limits) => {
                (!self.is_key || matches!(self.source, Kind::Text { .. } | Kind::Uuid))
                    && cell.len() as u64 <= limits.chars.min(limits.bytes)
                    && !(limits.pads && cell.ends_with(b" "))
                    && all(cell.iter().map(|byte| (b' '..=b'~').contains(byte) & (*byte != b'\\')))
            }
            ColumnCapacity::Timestamp { precision, narrow: false }
                if self.rules.limits().calendar == Calendar::FourDigitYears =>
            {
                let longest = TIMESTAMP.len().min(WHOLE_SECONDS + 1 + usize::from(*precision));
                let has_fraction = (WHOLE_SECONDS + 2..=longest).contains(&cell.len()) && !cell.ends_with(b"0");
                let is_like = |(byte, model): (&u8, &u8)| (byte == model) | (byte.is_ascii_digit() & (*model == b'0'));
                (cell.len() == WHOLE_SECONDS || has_fraction) && all(cell.iter().zip(TIMESTAMP).map(is_like))
            }
            _ => false,
        }
    }
}

#[inline]
fn are_digits(bytes: &[u8]) -> bool {
    all(bytes.iter().map(u8::is_ascii_digit))
}

/// Without an early exit, this compiles to a few vector instructions.
#[inline]
fn all(tests: impl Iterator<Item = bool>) -> bool {
    tests.fold(true, |all, test| all & test)
}

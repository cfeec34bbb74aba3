//! Conversions that change a value's spelling. Each follows from a pair of types, and can be undone.

use rowtide_pipeline::SpecColumn;
use rowtide_schemas::{Column, Kind};

use super::{ColumnCapacity, Fit, Unfit, exact, intervals, respelt, shown, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conversion {
    Uuid {
        from: UuidForm,
        to: UuidForm,
    },
    /// From an interval.
    ToMicroseconds,
    /// From microseconds. A column that `may_round` has a precision or fields.
    ToInterval {
        may_round: bool,
    },
    /// From a list of labels to a type that has them.
    Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UuidForm {
    Hyphens,
    /// 32 hexadecimal digits.
    Digits,
    Bytes,
}

impl Conversion {
    pub fn between(column: &SpecColumn, target: &Column, capacity: &ColumnCapacity) -> Option<Self> {
        let source = &column.source;
        let is_interval = |column: &Column| column.kind == Kind::Other && column.declared.starts_with("interval");
        let is_long = |column: &Column| matches!(column.kind, Kind::Int { bits: 64, .. });
        if is_interval(source) && is_long(target) {
            Some(Self::ToMicroseconds)
        } else if is_long(source) && is_interval(target) {
            Some(Self::ToInterval { may_round: target.declared != "interval" })
        } else if source.declared.starts_with("enum(") && target.kind == Kind::Other {
            Some(Self::Label)
        } else {
            Self::of_uuid(column, target, capacity)
        }
    }

    fn of_uuid(column: &SpecColumn, target: &Column, capacity: &ColumnCapacity) -> Option<Self> {
        let source = &column.source;
        let is_uuid = |column: &Column| column.kind == Kind::Uuid || column.declared == "uuid";
        let from = match source.kind {
            _ if is_uuid(source) => UuidForm::Hyphens,
            Kind::Text { length: Some(36), .. } => UuidForm::Hyphens,
            Kind::Text { length: Some(32), .. } => UuidForm::Digits,
            Kind::Bytes => UuidForm::Bytes,
            _ => return None,
        };
        let to = match capacity {
            ColumnCapacity::Uuid => UuidForm::Hyphens,
            ColumnCapacity::Text(limits) if limits.chars == 36 => UuidForm::Hyphens,
            ColumnCapacity::Text(limits) if limits.chars == 32 => UuidForm::Digits,
            ColumnCapacity::Bytes { most: 16, .. } => UuidForm::Bytes,
            _ => return None,
        };
        // Any text can be in a VARCHAR, and a CHAR(32) fits into a CHAR(36) as it is. So those take more than a length.
        let is_fixed = |column: &Column| {
            ["char(", "character(", "binary(16)"].iter().any(|start| column.declared.starts_with(start))
        };
        let has_one_meaning =
            [from, to].contains(&UuidForm::Bytes) || column.cast().is_some_and(|cast| cast.to.is_some());
        let is_meant = is_uuid(source) || is_uuid(target) || is_fixed(source) && is_fixed(target) && has_one_meaning;
        (from != to && is_meant).then_some(Self::Uuid { from, to })
    }

    pub(super) fn apply<'a>(self, cell: &'a [u8], capacity: &ColumnCapacity, is_key: bool) -> Fit<'a> {
        let text = String::from_utf8_lossy(cell);
        let unfit = |why: &str| Unfit::because(format!("{:?} {why}", shown(&text)));
        match self {
            Self::Uuid { from, to } => respelt(to.write(&from.read(cell).ok_or_else(|| unfit(from.complaint()))?)),
            Self::ToMicroseconds => {
                let number = intervals::microseconds(&text).ok_or_else(|| unfit("has no fixed length"))?;
                if !matches!(capacity, ColumnCapacity::Int(range) if range.contains(&number)) {
                    return Err(unfit("has too many microseconds"));
                }
                if is_key && intervals::interval(number) != text {
                    return Err(unfit("is a key, and would come back from microseconds in another spelling"));
                }
                respelt(number.to_string())
            }
            Self::ToInterval { may_round } => {
                let number = text.parse().map_err(|_| unfit("is no number"))?;
                Ok(respelt(intervals::interval(number))?.doubted(may_round))
            }
            Self::Label => exact(cell),
        }
    }

    /// The source's value that the target's `held` stands for, if it stands for any.
    pub(super) fn undo(self, held: &[u8]) -> Option<Vec<u8>> {
        let text = || std::str::from_utf8(held).ok();
        match self {
            Self::Uuid { from, to } => Some(from.write(&to.read(held)?)),
            Self::ToMicroseconds => Some(intervals::interval(text()?.parse::<i64>().ok()?.into()).into_bytes()),
            Self::ToInterval { .. } => Some(intervals::microseconds(text()?)?.to_string().into_bytes()),
            Self::Label => Some(held.to_vec()),
        }
    }

    /// As [`undo`](Self::undo), in SQL that every server with digests takes. It gives text.
    pub fn undo_in_server(self, value: &str) -> Option<String> {
        match self {
            Self::Uuid { from: UuidForm::Digits, to: UuidForm::Hyphens } => {
                Some(format!("replace(CAST({value} AS char(36)), '-', '')"))
            }
            Self::Uuid { from: UuidForm::Hyphens, to: UuidForm::Digits } => {
                let parts = ["1, 8", "9, 4", "13, 4", "17, 4", "21"].map(|part| format!("substr({value}, {part})"));
                Some(format!("concat({})", parts.join(", '-', ")))
            }
            _ => None,
        }
    }
}

impl UuidForm {
    /// Only the one spelling that [`write`](Self::write) gives, so that two values never become one.
    fn read(self, cell: &[u8]) -> Option<Vec<u8>> {
        let bytes = match self {
            Self::Hyphens => text::uuid_bytes(std::str::from_utf8(cell).ok()?)?,
            Self::Digits => hex::decode(cell).ok()?,
            Self::Bytes => cell.to_vec(),
        };
        (bytes.len() == 16 && self.write(&bytes) == cell).then_some(bytes)
    }

    fn write(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Hyphens => text::uuid_text(bytes).unwrap_or_default().into_bytes(),
            Self::Digits => hex::encode(bytes).into_bytes(),
            Self::Bytes => bytes.to_vec(),
        }
    }

    fn complaint(self) -> &'static str {
        match self {
            Self::Hyphens => "is not a UUID in lower case",
            Self::Digits => "is not a UUID of 32 digits in lower case",
            Self::Bytes => "is not a UUID of 16 bytes",
        }
    }
}

//! What a server's types can hold, whatever the column.

use std::fmt;

use rowtide_schemas::Column;

/// All that must be known of a server to tell whether a value fits one of its columns.
pub(crate) trait ValueRules: Send + Sync {
    fn limits(&self) -> &'static Limits;
    /// Whether `column` has a character set of its own, with codes that do not convert to UTF-8 and back.
    fn has_legacy_characters(&self, column: &Column) -> bool;
    /// Whether `column` stores labels by their position, so that two values can have the same text.
    fn has_labels(&self, column: &Column) -> bool;
    /// A `declared` type as messages show it, without the clauses that nearly every column has.
    fn short_type<'a>(&self, declared: &'a str) -> &'a str;
}

impl fmt::Debug for dyn ValueRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.limits().fmt(f)
    }
}

#[derive(Debug)]
pub(crate) struct Limits {
    /// In floats and decimals, as is `infinity`.
    pub nan: bool,
    pub infinity: bool,
    pub negative_zero: bool,
    /// It may drop the sign of zero, or flush the smallest floats to zero, so those are read back.
    pub may_alter_tiny_floats: bool,
    pub nul_in_text: bool,
    /// Text may hold lone surrogates, which strict UTF-8 does not allow.
    pub surrogates_in_text: bool,
    /// A `char(n)` is read back with its padding, and not stripped of it.
    pub prints_padding: bool,
    pub calendar: Calendar,
    /// How deep JSON may be, if that is known beforehand.
    pub json_levels: Option<usize>,
    /// JSON is stored with a type for each scalar, and its long numbers as doubles.
    pub parses_json_scalars: bool,
    /// JSON, floats and years may not be stored as they were printed, even by a column of the same type.
    pub reparses_own_values: bool,
    /// One value that the column's type cannot parse fails a whole lookup.
    pub lookups_parse_strictly: bool,
}

impl Limits {
    /// Whether `text` is NaN or an infinity, and the server has that value.
    pub(super) fn has_special_number(&self, text: &str) -> bool {
        match text {
            "NaN" => self.nan,
            // A key spells a float's infinities in the short way.
            "Infinity" | "-Infinity" | "inf" | "-inf" => self.infinity,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Calendar {
    /// Only real dates, with years BC, years past 9999, and infinity.
    Proleptic,
    /// Anything of the form `YYYY-MM-DD`, also with a zero month or day.
    FourDigitYears,
}

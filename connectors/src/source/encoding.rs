//! Reading a database whose encoding is not UTF-8.
//!
//! The server fails a whole statement at the first byte that it cannot convert. So the statement finds such values
//! itself, and sends each text behind a letter: `t` before the text, or `x` before what makes an inexact cell.

use std::borrow::Cow;

use rowtide_schemas::Kind;

use crate::sql::INEXACT_MARK;

/// Regular expressions over the database's own characters.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Encoding {
    /// Matches text that converts to UTF-8.
    pub converts: String,
    /// Matches text that also converts back to the same bytes, as a key must.
    pub round_trips: String,
}

impl Encoding {
    /// Whether values of `kind` can hold more than ASCII.
    pub fn applies_to(kind: &Kind) -> bool {
        matches!(kind, Kind::Text { .. } | Kind::Json { .. } | Kind::Array { .. } | Kind::Other)
    }

    pub(super) fn decode(printed: &[u8]) -> Cow<'_, [u8]> {
        match printed {
            [b't', text @ ..] => Cow::Borrowed(text),
            _ => Cow::Owned([&[INEXACT_MARK], printed.get(1..).unwrap_or_default()].concat()),
        }
    }
}

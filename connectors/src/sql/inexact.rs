//! Values that have no exact UTF-8 text.
//!
//! Two codes of a legacy character set can convert to one character, and some convert to none. MySQL prints a DATE
//! inside JSON as it prints a string. The source's own statement finds such a value, and sends a cell that is not
//! UTF-8: the byte `0xff`, the stored bytes in hexadecimal if they help, and a colon and the nearest text if there
//! is any. So two keys never merge, and a sink that does not know this form parks the row.

use rowtide_schemas::{Column, Kind};

use super::Dialect;
use crate::values::ValueRules;

pub(crate) const INEXACT_MARK: u8 = 0xff;

pub(crate) struct Inexact<'a> {
    cell: &'a [u8],
    hex: &'a str,
    text: Option<&'a [u8]>,
}

impl<'a> Inexact<'a> {
    #[inline]
    pub fn parse(kind: &Kind, cell: &'a [u8]) -> Option<Self> {
        let rest = cell.strip_prefix(&[INEXACT_MARK]).filter(|_| *kind != Kind::Bytes)?;
        let mut parts = rest.splitn(2, |byte| *byte == b':');
        // A cell may come from a Kafka message, and its digits go into a statement.
        let hex = parts.next().filter(|hex| hex.len() % 2 == 0 && hex.iter().all(u8::is_ascii_hexdigit))?;
        Some(Self { cell, hex: str::from_utf8(hex).ok()?, text: parts.next() })
    }

    /// The stored value, for a column that has the source's type.
    pub(super) fn literal(&self, dialect: Dialect, column: &Column) -> String {
        if self.hex.is_empty() {
            return dialect.text(&String::from_utf8_lossy(self.text.unwrap_or_default()));
        }
        dialect.encoded_literal(column, self.hex)
    }

    /// The cell to write into `target`, or why there is none. It is this cell itself where the bytes can be kept.
    pub fn cell_for(
        &self,
        rules: &dyn ValueRules,
        target: &Column,
        same_type: bool,
        is_key: bool,
    ) -> Result<&'a [u8], &'static str> {
        let is_legacy = rules.has_legacy_characters(target);
        let has_bytes = !self.hex.is_empty();
        let is_binary_json = rules.limits().parses_json_scalars && matches!(target.kind, Kind::Json { .. });
        match self.text {
            Some(_) if has_bytes && is_legacy && same_type => Ok(self.cell),
            None => Err("the source holds bytes that are no character, and so not UTF-8 text"),
            Some(_) if has_bytes && (is_key || is_legacy) => {
                Err("its character set has two codes for one of its characters, and the target cannot tell them apart")
            }
            Some(_) if !has_bytes && is_binary_json => {
                Err("the JSON holds a date, time, decimal or binary value, which would lose its type")
            }
            Some(_) if !has_bytes && (is_key || rules.has_labels(target)) => {
                Err("the ENUM or SET value has the same text as another, because a label is empty")
            }
            Some(text) => Ok(text),
        }
    }
}

//! How SQLite takes and prints values. It keeps text as it is given, and has no hash for a digest.

use std::borrow::Cow;

use rowtide_schemas::{Column, Kind};

use super::{SQLITE, Sqlite};
use crate::sql::{Cells, Digested, Ident, Syntax, WrittenBy};
use crate::values::{Calendar, Limits};

const LIMITS: Limits = Limits {
    special_numbers: false,
    negative_zero: false,
    may_alter_tiny_floats: true,
    nul_in_text: true,
    surrogates_in_text: false,
    prints_padding: true,
    calendar: Calendar::FourDigitYears,
    json_levels: None,
    parses_json_scalars: false,
    reparses_own_values: true,
    lookups_parse_strictly: false,
};

impl Cells for Sqlite {
    fn limits(&self) -> &'static Limits {
        &LIMITS
    }

    fn exact_literal(&self, column: &Column, cell: &[u8]) -> String {
        if column.kind == Kind::Bytes { self.bytes(cell) } else { SQLITE.text(&String::from_utf8_lossy(cell)) }
    }

    fn encoded_literal(&self, _: &Column, hex: &str) -> String {
        format!("CAST(x'{hex}' AS TEXT)")
    }

    fn has_legacy_characters(&self, _: &Column) -> bool {
        false
    }

    fn has_labels(&self, _: &Column) -> bool {
        false
    }

    fn read_expression(&self, _: &Kind, value: &str) -> String {
        value.to_owned()
    }

    fn printed(&self, _: &Column, value: &str, _: WrittenBy) -> String {
        value.to_owned()
    }

    fn decode<'a>(&self, _: &Kind, printed: &'a [u8]) -> Cow<'a, [u8]> {
        Cow::Borrowed(printed)
    }

    fn ordered(&self, _: &Column, name: &Ident) -> String {
        name.to_string()
    }

    fn seeks_by_row(&self) -> bool {
        true
    }

    fn digested(&self, _: &Column, value: &str, _: WrittenBy) -> String {
        value.to_owned()
    }

    fn signed_integer(&self) -> &'static str {
        "INTEGER"
    }

    fn digest_pieces(&self, _: &Digested<'_>) -> Option<Vec<String>> {
        None
    }

    fn digest_hash(&self, _: &[String]) -> Option<String> {
        None
    }
}

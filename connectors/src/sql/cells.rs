//! A server's way with the values in users' tables: how they are written, read, compared and digested.

use std::borrow::Cow;

use rowtide_schemas::{Column, Kind};

use super::{Dialect, Digests, Ident, Inexact, Syntax};
use crate::values::ValueRules;

pub(crate) trait Cells: Syntax + ValueRules + Digests {
    /// A cell of `column` that is not [`Inexact`], to be compared with that column or stored in it.
    fn exact_literal(&self, column: &Column, cell: &[u8]) -> String;
    /// Bytes in the column's own encoding, which are given as hexadecimal digits, as a value of `column`.
    fn encoded_literal(&self, column: &Column, hex: &str) -> String;

    /// What to select so that the server prints `value` without loss.
    fn read_expression(&self, kind: &Kind, value: &str) -> String;
    /// The same, but a value without an exact text is printed as an [`Inexact`] cell.
    fn printed(&self, column: &Column, value: &str, origin: WrittenBy) -> String;
    /// From what the server printed to the form that `kind` prescribes.
    fn decode<'a>(&self, kind: &Kind, printed: &'a [u8]) -> Cow<'a, [u8]>;

    /// The digits of a binary value, if the server prints such values in hexadecimal.
    fn hex_digits<'a>(&self, printed: &'a [u8]) -> Option<&'a [u8]>;

    /// `name`, as an operand for which `ORDER BY` and `>` agree.
    fn ordered(&self, column: &Column, name: &Ident) -> String;
    /// Whether the server seeks an index by `(a, b) > (1, 2)`. Otherwise it does by `a > 1 OR a = 1 AND b > 2`.
    fn seeks_by_row(&self) -> bool;

    /// What to digest for `value`, so that an inexact value never passes for its text.
    fn digested(&self, column: &Column, value: &str, origin: WrittenBy) -> String;
    /// The cheapest number that changes when a row of `table` gets other `values`. Only this server need agree with it.
    fn checksum(&self, table: &Ident, values: &[(String, &Column)]) -> Option<String>;
    /// True of the rows of `table` that `xid` or a later transaction has written. `None` if rows do not tell.
    fn written_since(&self, table: &Ident, xid: u64) -> Option<String>;
}

/// Who wrote the values that are read. rowtide writes fewer kinds of inexact value, so fewer tests are needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WrittenBy {
    Anyone,
    Rowtide,
}

impl Dialect {
    /// A cell of `column`, to be compared with that column or stored in it.
    pub fn literal(self, column: &Column, cell: &[u8]) -> String {
        Inexact::parse(&column.kind, cell)
            .map_or_else(|| self.exact_literal(column, cell), |inexact| inexact.literal(self, column))
    }
}

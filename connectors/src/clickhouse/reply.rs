//! The rows that a query comes back with.

use rowtide_schemas::{Row, RowBuilder};

use super::binary::{cell_of, take_length, take_string, take_value};
use super::types::Type;
use crate::sql::TextRow;

/// Selected first in every row. A server that fails after it has sent `200 OK` appends its exception to the rows, and
/// that text could pass for more of them. But no UTF-8 text has this byte.
pub(super) const ROW_MARK: u8 = 0xfe;
pub(super) const FORMAT: &str = "RowBinaryWithNamesAndTypes";

pub(super) struct Reply {
    pub types: Vec<Type>,
    /// Each cell is a value in RowBinary, and so never NULL.
    pub rows: Vec<Row>,
}

impl Reply {
    /// Fails with the offset of the first row, or the header, that cannot be read.
    pub fn parse(body: &[u8]) -> Result<Self, usize> {
        let mut input = body;
        let types = header(&mut input).ok_or(0usize)?;
        let (mut rows, mut builder) = (Vec::new(), RowBuilder::default());
        while let Some(mark) = input.split_off_first() {
            let start = body.len() - input.len() - 1;
            for of in &types {
                builder.push(Some(take_value(&mut input, of).filter(|_| *mark == ROW_MARK).ok_or(start)?));
            }
            rows.push(builder.finish());
        }
        Ok(Self { types, rows })
    }

    pub fn texts(&self) -> Vec<TextRow> {
        let text = |row: &Row| {
            let cells: Vec<_> = row.cells().zip(&self.types).map(|(value, of)| cell_of(of, value?)).collect();
            TextRow(Row::from_cells(cells.iter().map(Option::as_deref)))
        };
        self.rows.iter().map(text).collect()
    }
}

/// The types of the columns after the mark.
fn header(input: &mut &[u8]) -> Option<Vec<Type>> {
    let columns = take_length(input).filter(|columns| *columns > 1)?;
    // Their names, and the mark's type.
    (0..=columns).try_for_each(|_| take_string(input).map(drop))?;
    (1..columns).map(|_| Type::parse(str::from_utf8(take_string(input)?).ok()?)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_after_some_rows_does_not_pass_for_more_of_them() {
        let rows = b"\x02\x01m\x01n\x05UInt8\x05UInt8\xfe\x07\xfe\x08";
        assert_eq!(Reply::parse(rows).unwrap().texts()[1].text(0), "8");

        let failed = [&rows[..], b"Code: 241. DB::Exception: Memory limit exceeded\n"].concat();
        assert_eq!(Reply::parse(&failed).err(), Some(rows.len()));
    }
}

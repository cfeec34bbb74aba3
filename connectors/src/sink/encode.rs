//! Rows as the text of a statement, or as lines for the server's bulk loader.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use rowtide_pipeline::Rejection;
use rowtide_schemas::{Key, Kind, Record};

use super::Behaviour;
use super::mapping::{Mapped, Mapping};
use super::pieces::Pieces;
use super::table::SqlTable;
use crate::sql::{Fault, Inexact, push_hex};
use crate::values::{ColumnCapacity, Fitted};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// Values separated by commas, without their brackets.
    Tuples,
    /// The same for one row, whose large values are left to [`Pieces`].
    Pieces,
    Lines,
}

/// What can let a rejected row in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    /// Another row is in its way, or its parent has yet to arrive. It is retried.
    Waiting,
    /// Somebody must change the value or the table.
    Person,
}

impl From<Fault> for Remedy {
    fn from(fault: Fault) -> Self {
        if fault == Fault::Value { Self::Person } else { Self::Waiting }
    }
}

/// Values that the server was seen not to keep, by key: the column's position, and why.
pub(super) type Misfits = HashMap<Key, Vec<(usize, String)>>;

#[derive(Default)]
pub(super) struct Encoded<'a> {
    pub text: Vec<u8>,
    pub rows: Vec<EncodedRow<'a>>,
    pub pieces: Pieces<'a>,
}

pub(super) struct EncodedRow<'a> {
    pub record: &'a Record,
    pub span: Range<usize>,
    /// The positions of the columns that must be read back.
    pub doubtful: Vec<usize>,
}

impl SqlTable {
    /// Rows with a value that does not fit go to `rejected` instead.
    pub fn encode<'a>(
        &self,
        records: &[&'a Record],
        form: Form,
        misfits: &Misfits,
        rejected: &mut Vec<Rejection>,
    ) -> Encoded<'a> {
        let bytes: usize =
            records.iter().filter_map(|record| record.row.as_ref()).map(|row| row.packed().len() + 24).sum();
        let text = Vec::with_capacity(if form == Form::Pieces { 0 } else { bytes });
        let mut encoded = Encoded { text, rows: Vec::with_capacity(records.len()), pieces: Pieces::default() };
        for record in records {
            let start = encoded.text.len();
            let known = if misfits.is_empty() { None } else { misfits.get(&record.key) };
            match self.encode_row(record, form, known.map_or(&[], Vec::as_slice), &mut encoded) {
                Ok(doubtful) => encoded.rows.push(EncodedRow { record, span: start..encoded.text.len(), doubtful }),
                Err((position, reason)) => {
                    encoded.text.truncate(start);
                    encoded.pieces.clear();
                    rejected.push(self.rejection(record, Some(position), reason, Remedy::Person));
                }
            }
        }
        encoded
    }

    pub fn rejection(&self, record: &Record, column: Option<usize>, reason: String, remedy: Remedy) -> Rejection {
        let waits = remedy == Remedy::Waiting;
        let column = column.map(|position| self.spec.columns[position].source.name.clone());
        Rejection { key: record.key.detached(), version: record.version, column, reason, waits, payload: None }
    }

    fn encode_row<'a>(
        &self,
        record: &'a Record,
        form: Form,
        misfits: &[(usize, String)],
        Encoded { text, pieces, .. }: &mut Encoded<'a>,
    ) -> Result<Vec<usize>, (usize, String)> {
        let (mapping, dialect) = (&self.mapping, self.mapping.dialect);
        let behaviour = mapping.flavor.behaviour();
        let separator = if form == Form::Lines { b'\t' } else { b',' };
        let mut doubtful = Vec::new();
        let cells = record.row.iter().flat_map(|row| row.cells()).zip(&mapping.columns).enumerate();
        for (position, (cell, column)) in cells.filter(|(_, (_, column))| !column.generated) {
            let may_be_plain = form != Form::Pieces && misfits.is_empty() && !column.insert_only;
            if let Some(cell) = cell.filter(|cell| may_be_plain && column.converter.is_plain(cell)) {
                match form {
                    Form::Lines => text.extend_from_slice(cell),
                    _ => push_literal(text, mapping, column, cell),
                }
                text.push(separator);
                continue;
            }
            let fitted = match misfits.iter().find(|(misfit, _)| *misfit == position) {
                Some(_) if column.converter.nulls_misfits() => None,
                Some(misfit) => return Err(misfit.clone()),
                None => column.converter.fit(cell).map_err(|reason| (position, reason))?,
            };
            let fitted = fitted.map(|fitted| column.converter.for_sending(fitted));
            match (&fitted, form) {
                (None, Form::Lines) => text.extend_from_slice(b"\\N"),
                (None, _) => text.extend_from_slice(b"NULL"),
                (Some(fitted), Form::Lines) => {
                    push_field(text, behaviour, &column.converter.target.kind, &fitted.value)
                }
                (Some(Fitted { value: Cow::Borrowed(value), .. }), Form::Pieces)
                    if let Some(joined) = pieces.add(&column.converter.target.kind, value) =>
                {
                    text.extend_from_slice(joined.as_bytes());
                }
                (Some(fitted), _) => push_literal(text, mapping, column, &fitted.value),
            }
            if fitted.is_some_and(|fitted| fitted.doubtful) || column.insert_only && !column.converter.is_key {
                doubtful.push(position);
            }
            text.push(separator);
        }
        for (_, value) in &mapping.constants {
            match form {
                Form::Lines => push_field(text, behaviour, &Kind::Other, value.as_bytes()),
                _ => dialect.push_text(text, value.as_bytes()),
            }
            text.push(separator);
        }
        if mapping.version.is_some() {
            text.extend_from_slice(itoa::Buffer::new().format(record.version.0).as_bytes());
        } else {
            text.pop();
        }
        text.extend((form == Form::Lines).then_some(b'\n'));
        Ok(doubtful)
    }
}

fn push_literal(text: &mut Vec<u8>, mapping: &Mapping, column: &Mapped, value: &[u8]) {
    let (dialect, behaviour, kind) = (mapping.dialect, mapping.flavor.behaviour(), &column.converter.target.kind);
    match kind {
        Kind::Bytes => dialect.push_bytes(text, value),
        Kind::Int { .. }
            if behaviour.prefers_bare_integers
                && column.converter.capacity != ColumnCapacity::Parsed
                && !value.is_empty()
                && value.iter().all(u8::is_ascii_digit) =>
        {
            text.extend_from_slice(value);
        }
        Kind::Int { .. } | Kind::Float64 if behaviour.needs_number_literals => {
            text.extend_from_slice(dialect.literal(&column.converter.target, value).as_bytes());
        }
        Kind::Bits { .. } => text.extend_from_slice(dialect.literal(&column.converter.target, value).as_bytes()),
        _ if Inexact::parse(kind, value).is_some() => {
            text.extend_from_slice(dialect.literal(&column.converter.target, value).as_bytes());
        }
        _ => dialect.push_text(text, value),
    }
    text.extend_from_slice(column.cast.unwrap_or_default().as_bytes());
}

/// COPY and LOAD DATA share these escapes.
fn push_field(text: &mut Vec<u8>, behaviour: &Behaviour, kind: &Kind, value: &[u8]) {
    if *kind == Kind::Bytes {
        text.extend_from_slice(behaviour.bulk_bytes_prefix);
        return push_hex(text, value);
    }
    // Without an early exit, this compiles to a few vector instructions.
    if !value.iter().fold(false, |special, byte| special | (*byte <= b'\r') | (*byte == b'\\')) {
        return text.extend_from_slice(value);
    }
    for run in value.split_inclusive(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        let escaped: &[u8] = match run.last() {
            Some(b'\\') => b"\\\\",
            Some(b'\t') => b"\\t",
            Some(b'\n') => b"\\n",
            Some(b'\r') => b"\\r",
            _ => b"",
        };
        text.extend_from_slice(&run[..run.len() - escaped.len() / 2]);
        text.extend_from_slice(escaped);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::postgres::Postgres;
    use crate::sink::Writing;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_cannot_end_its_field_or_pass_for_null(value in r"[\\\t\n\rNtn.é]{0,12}") {
            let mut field = Vec::new();
            push_field(&mut field, Postgres.behaviour(), &Kind::Other, value.as_bytes());
            let field = String::from_utf8(field).unwrap();
            prop_assert!(!field.contains(['\t', '\n', '\r']) && field != r"\N");
            let unescaped: Vec<_> = field.split(r"\\").map(|part| part.replace(r"\t", "\t").replace(r"\n", "\n").replace(r"\r", "\r")).collect();
            prop_assert_eq!(unescaped.join(r"\"), value);
        }
    }
}

//! Which column each of the source's goes to, and how rows and keys are spelt there.

use bytes::Bytes;
use rowtide_pipeline::{Error, Result, VERSION_COLUMN};
use rowtide_schemas::{Key, KeyRange, Record, Row, Version};

use super::binary::{self, push_blank, push_length, push_string};
use super::casts::unfillable;
use super::catalog::Existing;
use super::client::compressed;
use super::design::Design;
use super::field::Field;
use super::names::{DELETED_COLUMN, Names};
use super::syntax::{inline_rows, name};
use super::types::{Base, Type};
use crate::sql::list;

pub(super) struct Mapping {
    pub names: Names,
    /// By position in the table's spec.
    pub fields: Vec<Field>,
    pub key: Vec<usize>,
    /// Begins each insert, and is compressed. The server refuses one whose names or types are no longer the table's.
    pub header: Bytes,
    /// Their values, which follow the source's in each row.
    constants: Vec<u8>,
}

/// The position of a column whose value does not fit, and why.
pub(super) type Refusal = (usize, String);

impl Design<'_> {
    /// Pairs the source's columns with these `types`.
    pub async fn fields(&self, types: Vec<Type>) -> Result<Vec<Field>> {
        let server = self.sink.client.server().await?;
        let field = |(position, of): (usize, Type)| {
            let column = &self.spec.columns[position];
            Field::new(server, column, of.clone(), self.spec.key.contains(&position)).map_err(|why| {
                let cause = format!("the column {:?} cannot be a {of}: {why}", column.target);
                Error::needs_person(cause, "Give it another `type`, or change it in the target")
            })
        };
        types.into_iter().enumerate().map(field).collect()
    }
}

pub(super) fn type_in(existing: &Existing, column: &str) -> Result<Type> {
    let found = existing.column(column).filter(|found| !found.is_computed).ok_or_else(|| {
        Error::needs_person(
            format!("the target table has no column {column:?} that an insert can set"),
            "Run `rowtide sync`, or leave the column out with `exclude_columns`",
        )
    })?;
    found.of.clone().ok_or_else(|| unfillable(column, &found.declared))
}

impl Mapping {
    pub async fn new(design: Design<'_>, existing: &Existing) -> Result<Self> {
        let spec = design.spec;
        let types = spec.columns.iter().map(|column| type_in(existing, &column.target));
        let fields = design.fields(types.collect::<Result<_>>()?).await?;
        let mut constants = Vec::new();
        for (column, value) in &spec.constants {
            let of = type_in(existing, column)?;
            if of.nullable || of.base != Base::String {
                let cause = format!("the constant column {column:?} is a {of} in the target");
                return Err(Error::needs_person(cause, "Make it a String, or a LowCardinality(String)"));
            }
            push_string(&mut constants, value.as_bytes());
        }

        let targets =
            spec.columns.iter().map(|column| &column.target).chain(spec.constants.iter().map(|(name, _)| name));
        let columns: Vec<_> = targets.map(String::as_str).chain([VERSION_COLUMN, DELETED_COLUMN]).collect();
        let mut header = Vec::new();
        push_length(&mut header, columns.len());
        columns.iter().for_each(|column| push_string(&mut header, column.as_bytes()));
        for column in columns {
            push_string(&mut header, type_in(existing, column)?.to_string().as_bytes());
        }
        Ok(Self { names: design.names, fields, key: spec.key.clone(), header: compressed(&header)?, constants })
    }

    /// Appends the record's row, or its tombstone. After a failure, `out` may end in part of it.
    pub fn push_record(&self, out: &mut Vec<u8>, record: &Record) -> Result<(), Refusal> {
        let mut cells = record.row.iter().flat_map(Row::cells);
        for (position, field) in self.fields.iter().enumerate() {
            let part = field
                .converter
                .is_key
                .then(|| self.key.iter().zip(record.key.parts()).find(|(key, _)| **key == position));
            let part = part.flatten().map(|(_, part)| part);
            match (part, cells.next()) {
                (Some(part), None | Some(Some(_))) => field.push_key(out, part),
                (_, Some(cell)) => field.push(out, cell),
                (None, None) => {
                    push_blank(out, &field.of);
                    Ok(())
                }
            }
            .map_err(|why| (position, why))?;
        }
        out.extend_from_slice(&self.constants);
        out.extend(record.version.0.to_le_bytes());
        out.push(record.row.is_none().into());
        Ok(())
    }

    pub fn key_fields(&self) -> impl Iterator<Item = &Field> {
        self.key.iter().map(|&position| &self.fields[position])
    }

    pub fn key_list(&self) -> String {
        list(self.key_fields().map(column_of))
    }

    /// The key in the first cells of `row`.
    fn key_in(&self, row: &Row) -> Key {
        let part = |(field, value): (&Field, Option<&[u8]>)| field.key_part(value.unwrap_or_default());
        Key::new(&self.key_fields().zip(row.cells()).map(part).collect::<Vec<_>>())
    }

    /// The key, and the 64-bit number that follows it.
    pub fn numbered_key_in(&self, row: &Row) -> (Key, Version) {
        let number = row.cells().nth(self.key.len()).flatten().unwrap_or_default();
        (self.key_in(row), Version(binary::integer(number, false) as i64))
    }

    /// The parts of `key` in RowBinary. `None` if no row here can have it.
    fn encoded(&self, key: &Key) -> Option<Vec<Vec<u8>>> {
        let encoded = |(field, part): (&Field, &[u8])| {
            let mut value = Vec::new();
            field.push_key(&mut value, part).ok().map(|()| value)
        };
        self.key_fields().zip(key.parts()).map(encoded).collect()
    }

    /// True of every version of the rows with `keys`.
    pub fn among<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> String {
        let rows: Vec<_> = keys.into_iter().filter_map(|key| self.encoded(key)).flatten().flatten().collect();
        self.is_in(self.key_fields().map(|field| (column_of(field), field.of.to_string())), &rows)
    }

    /// True of this source's rows whose `columns`, each an expression and its type, are among the RowBinary `rows`.
    pub fn is_in(&self, columns: impl Iterator<Item = (String, String)>, rows: &[u8]) -> String {
        // Older servers fail on inline rows if there are none.
        if rows.is_empty() {
            return "0".into();
        }
        let (columns, types): (Vec<_>, Vec<_>) = columns.unzip();
        let structure = list(types.iter().enumerate().map(|(position, of)| format!("c{position} {of}")));
        format!("{} AND ({}) IN (SELECT * FROM {})", self.names.own_rows, list(columns), inline_rows(&structure, rows))
    }

    /// True of the rows of `range`. A bound that the target cannot hold is left out, which only widens the range.
    pub fn within(&self, range: &KeyRange) -> String {
        let bound = |strict: &str, last: &str, key: &Option<Key>| {
            let parts = self.key_fields().zip(self.encoded(key.as_ref()?)?);
            let operands = |(field, value): (&Field, Vec<u8>)| {
                (column_of(field), format!("(SELECT c FROM {})", inline_rows(&format!("c {}", field.of), &value)))
            };
            let mut operands: Vec<_> = parts.map(operands).collect();
            let innermost = operands.pop().map(|(column, value)| format!("{column} {last} {value}"))?;
            // The index is not used for a comparison of tuples.
            let wrap = |rest, (column, value): &(String, String)| {
                format!("({column} {strict} {value} OR {column} = {value} AND {rest})")
            };
            Some(format!(" AND {}", operands.iter().rev().fold(innermost, wrap)))
        };
        let bounds = bound(">", ">", &range.after).into_iter().chain(bound("<", "<=", &range.through));
        self.names.own_rows.clone() + &bounds.collect::<String>()
    }
}

pub(super) fn column_of(field: &Field) -> String {
    name(&field.converter.target.name)
}

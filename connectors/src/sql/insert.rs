//! An `INSERT` of many rows whose values are kept apart from its text, for a connection that can bind them.

use std::slice::Chunks;

use super::{Dialect, list};

const ROWS_IN_A_STATEMENT: usize = 1_000;
/// A bound statement of several rows saves most of what it costs to start one. More than these gain nothing.
const NEIGHBOURS_IN_A_BOUND_STATEMENT: usize = 50;

/// Where the rows lie in the table's index.
#[derive(Clone, Copy)]
pub(crate) enum Locality {
    Neighbours,
    /// These are bound one at a time, as SQLite first copies each page that a statement of several rows changes.
    Scattered,
}

pub(crate) enum Parameter {
    Null,
    Integer(i64),
    Text(String),
}

pub(crate) struct Insert {
    /// What stands before the rows, and after them.
    head: String,
    tail: String,
    /// The literals with which every row begins.
    shared: String,
    columns: usize,
    values: Vec<Parameter>,
    locality: Locality,
}

impl Insert {
    pub fn new<const COLUMNS: usize>(
        head: &str,
        shared: String,
        rows: impl IntoIterator<Item = [Parameter; COLUMNS]>,
        tail: &str,
        locality: Locality,
    ) -> Self {
        let values = rows.into_iter().collect::<Vec<_>>().into_flattened();
        Self { head: head.to_owned(), tail: tail.to_owned(), shared, columns: COLUMNS, values, locality }
    }

    /// Each statement with `?` for its values, and the sets of values to run it with.
    pub fn with_placeholders(&self) -> impl Iterator<Item = (String, Chunks<'_, Parameter>)> {
        let in_full = match self.locality {
            Locality::Neighbours => NEIGHBOURS_IN_A_BOUND_STATEMENT * self.columns,
            Locality::Scattered => self.columns,
        };
        let (full, rest) = self.values.split_at(self.values.len() / in_full * in_full);
        [full, rest].into_iter().filter(|values| !values.is_empty()).map(move |values| {
            let each = in_full.min(values.len());
            (self.statement(&values[..each], |_| "?".to_owned()), values.chunks(each))
        })
    }

    /// The statements for all rows.
    pub fn with_literals(&self, dialect: Dialect) -> Vec<String> {
        let literal = |value: &Parameter| match value {
            Parameter::Null => "NULL".to_owned(),
            Parameter::Integer(number) => number.to_string(),
            Parameter::Text(text) => dialect.text(text),
        };
        self.values.chunks(ROWS_IN_A_STATEMENT * self.columns).map(|values| self.statement(values, literal)).collect()
    }

    fn statement(&self, values: &[Parameter], spell: impl Fn(&Parameter) -> String) -> String {
        let row = |values: &[Parameter]| format!("({}, {})", self.shared, list(values.iter().map(&spell)));
        format!("{} {} {}", self.head, list(values.chunks(self.columns).map(row)), self.tail)
    }
}

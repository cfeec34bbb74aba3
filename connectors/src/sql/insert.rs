//! An `INSERT` of many rows whose values are kept apart from its text, for a connection that can bind them.

use super::{Dialect, list};

const ROWS_IN_A_STATEMENT: usize = 1_000;

pub(crate) enum Parameter {
    Null,
    Integer(i64),
    Text(String),
}

pub(crate) struct Insert {
    /// What stands before the rows, and after them.
    head: String,
    tail: String,
    columns: usize,
    values: Vec<Parameter>,
}

impl Insert {
    pub fn new<const COLUMNS: usize>(
        head: &str,
        rows: impl IntoIterator<Item = [Parameter; COLUMNS]>,
        tail: &str,
    ) -> Self {
        let values = rows.into_iter().collect::<Vec<_>>().into_flattened();
        Self { head: head.to_owned(), tail: tail.to_owned(), columns: COLUMNS, values }
    }

    pub fn rows(&self) -> impl Iterator<Item = &[Parameter]> {
        self.values.chunks(self.columns)
    }

    /// The statement for one row, with `?` for each value.
    pub fn with_placeholders(&self) -> String {
        format!("{} ({}) {}", self.head, list(vec!["?"; self.columns]), self.tail)
    }

    /// The statements for all rows.
    pub fn with_literals(&self, dialect: Dialect) -> Vec<String> {
        let literal = |value: &Parameter| match value {
            Parameter::Null => "NULL".to_owned(),
            Parameter::Integer(number) => number.to_string(),
            Parameter::Text(text) => dialect.text(text),
        };
        let row = |values: &[Parameter]| format!("({})", values.iter().map(literal).collect::<Vec<_>>().join(","));
        let statement = |values: &[Parameter]| {
            format!("{} {} {}", self.head, list(values.chunks(self.columns).map(row)), self.tail)
        };
        self.values.chunks(ROWS_IN_A_STATEMENT * self.columns).map(statement).collect()
    }
}

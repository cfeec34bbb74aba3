//! What a statement comes back with.

use std::fmt;
use std::io::ErrorKind;
use std::str::FromStr;

use rowtide_pipeline::{Class, Error, Result};
use rowtide_schemas::{Cell, Row, RowBuilder};

use super::Dialect;
use crate::Address;

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub rows: Vec<TextRow>,
    /// As the server counts them, for the last statement.
    pub affected: u64,
    pub warnings: u16,
    /// The server's summary of the last statement, if it gives one.
    pub info: String,
    /// The type of the first column of the first result, if the driver reports it.
    pub first_type: Option<String>,
    /// The counts of the statements before the last that gave no rows, if the driver reports them.
    pub earlier: Vec<Reply>,
}

/// A row in the server's text protocol.
#[derive(Debug)]
pub(crate) struct TextRow(pub Row);

impl TextRow {
    pub fn cell(&self, position: usize) -> Cell<'_> {
        self.0.cells().nth(position).flatten()
    }

    pub fn optional(&self, position: usize) -> Option<String> {
        self.cell(position).map(|cell| String::from_utf8_lossy(cell).into_owned())
    }

    /// NULL reads as empty.
    pub fn text(&self, position: usize) -> String {
        self.optional(position).unwrap_or_default()
    }

    pub fn flag(&self, position: usize) -> bool {
        matches!(self.cell(position), Some(b"t" | b"1"))
    }

    pub fn number<T: FromStr>(&self, position: usize) -> Result<T> {
        let text = String::from_utf8_lossy(self.cell(position).unwrap_or_default());
        text.parse().map_err(|_| Error::bug(format!("the server answered {text:?} where a number was due")))
    }
}

impl Reply {
    /// Adds a row. Those of a long reply share the buffers of `builder`, which saves two allocations for each.
    pub fn push_row<'a>(&mut self, cells: impl Iterator<Item = Cell<'a>>, builder: &mut RowBuilder) {
        const SHORT_REPLY_ROWS: usize = 32;
        if self.rows.len() < SHORT_REPLY_ROWS {
            return self.rows.push(TextRow(Row::from_cells(cells)));
        }
        cells.for_each(|cell| builder.push(cell));
        self.rows.push(TextRow(builder.finish()));
    }

    /// The counts of every statement, in order.
    pub fn each(&self) -> impl Iterator<Item = &Self> {
        self.earlier.iter().chain([self])
    }

    pub fn only_row(&self) -> Result<&TextRow> {
        self.rows.first().ok_or_else(|| Error::bug("the server answered with no row where one was due"))
    }
}

/// A failed statement.
#[derive(Debug)]
pub(crate) struct Failure {
    pub error: Error,
    /// Set for errors of class `Row`, with the server's message.
    pub fault: Option<(Fault, String)>,
    /// Set if the server answered. Decisions go by this, as a message's words depend on the server's language.
    pub code: Option<Code>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    SqlState(String),
    /// The server's own number, where that says more than an SQLSTATE.
    Number(u16),
}

/// The failures that shared code tells apart, whatever their code in each server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    /// The server ended the statement at its time limit.
    TimeLimit,
    NoSuchTable,
    AccessDenied,
    /// Two rows of one upsert matched the same row, as the key's collation takes them for one.
    RowMatchedTwice,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SqlState(state) => write!(f, "SQLSTATE {state}"),
            Self::Number(number) => write!(f, "error {number}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Value,
    /// Another row holds a unique value.
    Duplicate,
    /// A foreign key is in the way.
    Reference,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, fault: None, code: None }
    }
}

impl Failure {
    pub fn of_row(fault: Fault, words: String) -> Self {
        Self { error: Error::new(Class::Row, words.clone()), fault: Some((fault, words)), code: None }
    }

    pub fn has_state(&self, states: &[&str]) -> bool {
        matches!(&self.code, Some(Code::SqlState(state)) if states.contains(&state.as_str()))
    }

    pub fn has_number(&self, numbers: &[u16]) -> bool {
        matches!(&self.code, Some(Code::Number(number)) if numbers.contains(number))
    }

    pub fn is(&self, dialect: Dialect, condition: Condition) -> bool {
        self.code.as_ref().and_then(|code| dialect.condition(code)) == Some(condition)
    }
}

/// Whether an I/O error is a TLS handshake that was refused, which trying again cannot mend.
pub(crate) fn is_tls_refusal(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::InvalidInput | ErrorKind::PermissionDenied)
}

pub(crate) fn unreachable_server(address: &Address, why: &dyn fmt::Display) -> Error {
    Error::new(Class::Transient, format!("cannot reach {address}: {why}"))
        .next("Check its host and port, and that it is running")
}

/// The next step for a statement that the server ended at its time limit.
pub(crate) const RAISE_TIME_LIMIT: &str = "If it keeps happening, raise `statement_timeout`";

//! A session's side of a SQLite file.

use rusqlite::{Batch, Connection, fallible_iterator::FallibleIterator, types::ValueRef};

use super::session::RawRow;

/// It is opened at its first query, so that a test can see whether rowtide has made the file.
pub(super) struct SqliteFile {
    path: String,
    connection: Option<Connection>,
}

impl SqliteFile {
    pub fn at(path: &str) -> Self {
        Self { path: path.into(), connection: None }
    }

    pub fn query(&mut self, sql: &str) -> rusqlite::Result<Vec<RawRow>> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            closed => closed.insert(Connection::open(&self.path)?),
        };
        let printed = |value: ValueRef<'_>| match value {
            ValueRef::Null => None,
            ValueRef::Integer(number) => Some(number.to_string().into_bytes()),
            ValueRef::Real(number) => Some(format!("{number:?}").into_bytes()),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(bytes.to_vec()),
        };
        let mut all = Vec::new();
        let mut statements = Batch::new(connection, sql);
        while let Some(mut statement) = statements.next()? {
            let columns = statement.column_count();
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                all.push((0..columns).map(|column| printed(row.get_ref_unwrap(column))).collect());
            }
        }
        Ok(all)
    }
}

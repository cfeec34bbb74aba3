//! SQLite's quoting, and its words for the statements on rowtide's own tables.

use super::Sqlite;
use crate::sql::{Code, Condition, Escapes, Syntax, push_quoted};

impl Syntax for Sqlite {
    fn engine(&self) -> &'static str {
        "sqlite"
    }

    fn name_quote(&self) -> &'static str {
        "\""
    }

    fn folded_letter(&self, letter: char) -> char {
        letter.to_ascii_lowercase()
    }

    fn push_text(&self, sql: &mut Vec<u8>, text: &[u8]) {
        push_quoted(sql, text, &Escapes { backslash: br"\", nul: b"'||char(0)||'" });
    }

    fn bytes(&self, bytes: &[u8]) -> String {
        format!("x'{}'", hex::encode(bytes))
    }

    fn push_bytes(&self, sql: &mut Vec<u8>, bytes: &[u8]) {
        sql.extend_from_slice(self.bytes(bytes).as_bytes());
    }

    fn now(&self) -> &'static str {
        "CAST(unixepoch('subsec') * 1000000 AS INTEGER)"
    }

    /// It takes the whole file, so no row needs a lock.
    fn begin(&self) -> &'static str {
        "BEGIN IMMEDIATE"
    }

    fn on_conflict(&self, key: &str) -> String {
        format!("ON CONFLICT ({key}) DO UPDATE SET")
    }

    fn incoming(&self, column: &str) -> String {
        format!("excluded.{column}")
    }

    fn table_options(&self) -> &'static str {
        " WITHOUT ROWID"
    }

    fn for_update(&self) -> &'static str {
        ""
    }

    fn for_update_skip_locked(&self) -> &'static str {
        ""
    }

    fn plain_count(&self, from: &str) -> String {
        format!("SELECT COUNT(*) FROM {from}")
    }

    fn long_text(&self) -> &'static str {
        "TEXT"
    }

    fn existing_tables(&self, _: &str, names: &str) -> String {
        format!("SELECT name FROM sqlite_schema WHERE name IN ({names})")
    }

    fn sorts_text_by_bytes(&self) -> bool {
        true
    }

    /// Its failures carry no code.
    fn condition(&self, _: &Code) -> Option<Condition> {
        None
    }
}

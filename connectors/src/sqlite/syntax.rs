//! SQLite's quoting, and its words for the statements on rowtide's own tables.

use rusqlite::ffi::SQLITE_INTERRUPT;

use super::Sqlite;
use crate::sql::{Code, Condition, Escapes, Syntax, push_quoted};

impl Syntax for Sqlite {
    fn engine(&self) -> &'static str {
        "sqlite"
    }

    fn is_kin_of(&self, engine: &str) -> bool {
        engine == self.engine()
    }

    fn name_quote(&self) -> &'static str {
        "\""
    }

    fn folded_letter(&self, letter: char) -> char {
        letter.to_ascii_lowercase()
    }

    fn push_text(&self, sql: &mut Vec<u8>, text: &[u8]) {
        // A statement ends at a NUL, and must be UTF-8.
        if memchr::memchr(0, text).is_some() || str::from_utf8(text).is_err() {
            return sql.extend_from_slice(format!("CAST({} AS TEXT)", self.bytes(text)).as_bytes());
        }
        push_quoted(sql, text, &Escapes { backslash: br"\", nul: b"" });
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

    fn greatest(&self) -> &'static str {
        "MAX"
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

    fn without_indexes(&self) -> &'static str {
        ""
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

    fn condition(&self, code: &Code) -> Option<Condition> {
        matches!(code, Code::Number(number) if i32::from(*number) == SQLITE_INTERRUPT).then_some(Condition::TimeLimit)
    }
}

pub(super) fn text_literal(text: &[u8]) -> String {
    let mut literal = Vec::with_capacity(text.len() + 2);
    Sqlite.push_text(&mut literal, text);
    String::from_utf8_lossy(&literal).into_owned()
}

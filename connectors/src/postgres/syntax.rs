//! PostgreSQL's quoting, and its words for the statements on rowtide's own tables.

use super::Postgres;
use crate::sql::{Code, Condition, Escapes, Syntax, push_hex, push_quoted};

impl Syntax for Postgres {
    fn engine(&self) -> &'static str {
        "postgres"
    }

    fn is_kin_of(&self, engine: &str) -> bool {
        engine == self.engine()
    }

    fn name_quote(&self) -> &'static str {
        "\""
    }

    fn folded_letter(&self, letter: char) -> char {
        letter
    }

    fn push_text(&self, sql: &mut Vec<u8>, text: &[u8]) {
        sql.push(b'E');
        // The server refuses an escaped NUL as a value. A bare one would cut the statement short.
        push_quoted(sql, text, &Escapes { backslash: br"\\", nul: br"\000" });
    }

    fn bytes(&self, bytes: &[u8]) -> String {
        format!(r"E'\\x{}'", hex::encode(bytes))
    }

    fn push_bytes(&self, sql: &mut Vec<u8>, bytes: &[u8]) {
        sql.extend_from_slice(br"E'\\x");
        push_hex(sql, bytes);
        sql.push(b'\'');
    }

    fn now(&self) -> &'static str {
        "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
    }

    fn begin(&self) -> &'static str {
        "BEGIN"
    }

    fn on_conflict(&self, key: &str) -> String {
        format!("ON CONFLICT ({key}) DO UPDATE SET")
    }

    fn incoming(&self, column: &str) -> String {
        format!("excluded.{column}")
    }

    fn greatest(&self) -> &'static str {
        "GREATEST"
    }

    fn table_options(&self) -> &'static str {
        ""
    }

    fn for_update(&self) -> &'static str {
        " FOR UPDATE"
    }

    fn for_update_skip_locked(&self) -> &'static str {
        " FOR UPDATE SKIP LOCKED"
    }

    /// A changed collation can leave an index with gaps.
    fn without_indexes(&self) -> &'static str {
        "SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off; "
    }

    fn long_text(&self) -> &'static str {
        "TEXT"
    }

    fn existing_tables(&self, schema: &str, names: &str) -> String {
        format!("SELECT tablename FROM pg_tables WHERE schemaname = {schema} AND tablename IN ({names})")
    }

    fn sorts_text_by_bytes(&self) -> bool {
        false
    }

    fn condition(&self, code: &Code) -> Option<Condition> {
        let Code::SqlState(state) = code else { return None };
        match state.as_str() {
            "57014" => Some(Condition::TimeLimit),
            "42P01" => Some(Condition::NoSuchTable),
            // It also stands for row-level security.
            "42501" => Some(Condition::AccessDenied),
            "21000" => Some(Condition::RowMatchedTwice),
            _ => None,
        }
    }
}

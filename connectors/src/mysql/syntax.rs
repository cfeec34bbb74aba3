//! MySQL's and MariaDB's quoting, and their words for the statements on rowtide's own tables.

use super::Product;
use crate::sql::{Code, Condition, Escapes, Syntax, push_quoted};

impl Syntax for Product {
    fn engine(&self) -> &'static str {
        match self {
            Self::MySql => "mysql",
            Self::MariaDb => "mariadb",
        }
    }

    fn is_kin_of(&self, engine: &str) -> bool {
        [Self::MySql, Self::MariaDb].iter().any(|product| product.engine() == engine)
    }

    fn name_quote(&self) -> &'static str {
        "`"
    }

    /// One letter for one: `İ` is `i`.
    fn folded_letter(&self, letter: char) -> char {
        letter.to_lowercase().next().unwrap_or(letter)
    }

    fn push_text(&self, sql: &mut Vec<u8>, text: &[u8]) {
        push_quoted(sql, text, &Escapes { backslash: br"\\", nul: br"\0" });
    }

    fn bytes(&self, bytes: &[u8]) -> String {
        format!("x'{}'", hex::encode(bytes))
    }

    fn push_bytes(&self, sql: &mut Vec<u8>, bytes: &[u8]) {
        sql.extend_from_slice(b"_binary");
        self.push_text(sql, bytes);
    }

    fn now(&self) -> &'static str {
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    }

    fn begin(&self) -> &'static str {
        "BEGIN"
    }

    fn on_conflict(&self, _: &str) -> String {
        "ON DUPLICATE KEY UPDATE".into()
    }

    fn incoming(&self, column: &str) -> String {
        format!("VALUES({column})")
    }

    fn greatest(&self) -> &'static str {
        "GREATEST"
    }

    fn table_options(&self) -> &'static str {
        match self {
            Self::MySql => " ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin",
            Self::MariaDb => " ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_nopad_bin",
        }
    }

    fn for_update(&self) -> &'static str {
        " FOR UPDATE"
    }

    fn for_update_skip_locked(&self) -> &'static str {
        " FOR UPDATE SKIP LOCKED"
    }

    fn without_indexes(&self) -> &'static str {
        ""
    }

    fn long_text(&self) -> &'static str {
        "LONGTEXT"
    }

    fn existing_tables(&self, schema: &str, names: &str) -> String {
        format!(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = {schema} AND table_name IN ({names})"
        )
    }

    fn sorts_text_by_bytes(&self) -> bool {
        false
    }

    fn condition(&self, code: &Code) -> Option<Condition> {
        match code {
            // MariaDB's, and MySQL's.
            Code::Number(1969 | 3024) => Some(Condition::TimeLimit),
            Code::Number(1146) => Some(Condition::NoSuchTable),
            // To a database, a table, and a column.
            Code::Number(1044 | 1142 | 1143) => Some(Condition::AccessDenied),
            _ => None,
        }
    }
}

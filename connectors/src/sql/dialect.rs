//! A server's way of writing SQL. Every name and value from outside passes through here.

use std::fmt;
use std::ops::Deref;

use rowtide_schemas::TableName;

use super::{Cells, Code, Condition};

/// A handle on one server's answers. The traits have no default methods, so a new server must give every answer.
#[derive(Clone, Copy)]
pub(crate) struct Dialect(pub &'static dyn Cells);

/// Quoting, and the parts of the statements that rowtide runs on its own tables.
pub(crate) trait Syntax: Send + Sync {
    /// As in `TableInfo::engine`. It is stored, in Kafka's shapes.
    fn engine(&self) -> &'static str;
    /// Whether a server of that `engine` has this one's SQL and types, as MySQL and MariaDB have each other's.
    fn is_kin_of(&self, engine: &str) -> bool;
    /// What stands around a name. Within the name it is doubled.
    fn name_quote(&self) -> &'static str;
    /// A letter of a column's name, in a form that is equal for letters which the server cannot tell apart.
    fn folded_letter(&self, letter: char) -> char;
    /// Appends a text literal, usually by [`push_quoted`].
    fn push_text(&self, sql: &mut Vec<u8>, text: &[u8]);
    /// A binary literal.
    fn bytes(&self, bytes: &[u8]) -> String;
    /// As [`bytes`](Self::bytes), but shorter where the server takes raw bytes.
    fn push_bytes(&self, sql: &mut Vec<u8>, bytes: &[u8]);
    /// The server's clock in microseconds since 1970, read when the expression is evaluated or the statement began.
    fn now(&self) -> &'static str;
    /// Begins a transaction that will write.
    fn begin(&self) -> &'static str;
    /// Begins the assignments that run when an INSERT meets an existing `key`.
    fn on_conflict(&self, key: &str) -> String;
    /// The value that such an INSERT brought for `column`.
    fn incoming(&self, column: &str) -> String;
    /// The function that gives the greater of two values.
    fn greatest(&self) -> &'static str;
    /// Ends a `CREATE TABLE`. Names in rowtide's own tables must not be merged by a collation.
    fn table_options(&self) -> &'static str;
    /// Ends a query that locks its rows.
    fn for_update(&self) -> &'static str;
    fn for_update_skip_locked(&self) -> &'static str;
    /// What to put before a statement that must not lean on an index, which may be corrupt.
    fn without_indexes(&self) -> &'static str;
    /// The type for text of any length.
    fn long_text(&self) -> &'static str;
    /// Selects the names of the tables that exist. `schema` is a literal, and `names` a list of them.
    fn existing_tables(&self, schema: &str, names: &str) -> String;
    /// Whether a text column of rowtide's own tables sorts as its bytes do.
    fn sorts_text_by_bytes(&self) -> bool;
    /// What an error's code means, among the conditions that shared code handles.
    fn condition(&self, code: &Code) -> Option<Condition>;
}

impl Deref for Dialect {
    type Target = dyn Cells;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl PartialEq for Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.engine() == other.engine()
    }
}

impl fmt::Debug for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.engine())
    }
}

/// A quoted name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ident(String);

impl Ident {
    /// `inner`, qualified by this name.
    pub fn dot(&self, inner: &Self) -> Self {
        Self(format!("{self}.{inner}"))
    }
}

impl fmt::Display for Ident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Dialect {
    /// Counts the rows that follow `FROM`, by no key.
    pub fn plain_count(self, from: &str) -> String {
        format!("{}SELECT COUNT(*) FROM {from}", self.without_indexes())
    }

    pub fn name(self, name: &str) -> Ident {
        let quote = self.name_quote();
        Ident(format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2))))
    }

    /// `name`, in a form that is equal for columns which the server cannot tell apart.
    pub fn folded_column(self, name: &str) -> String {
        name.chars().map(|letter| self.folded_letter(letter)).collect()
    }

    pub fn same_column(self, left: &str, right: &str) -> bool {
        let folded = |letter| self.folded_letter(letter);
        left == right || left.chars().map(folded).eq(right.chars().map(folded))
    }

    pub fn table(self, table: &TableName) -> Ident {
        self.name(&table.schema).dot(&self.name(&table.name))
    }

    pub fn text(self, text: &str) -> String {
        let mut literal = Vec::with_capacity(text.len() + 3);
        self.push_text(&mut literal, text.as_bytes());
        String::from_utf8_lossy(&literal).into_owned()
    }

    pub fn optional_text(self, text: Option<&str>) -> String {
        text.map_or_else(|| "NULL".into(), |text| self.text(text))
    }
}

/// How a server spells the two bytes, besides the quote, that may not stand in a literal as they are.
pub(crate) struct Escapes {
    pub backslash: &'static [u8],
    pub nul: &'static [u8],
}

/// Appends `text` in single quotes. Quotes are doubled, never escaped, so no server setting can make a value end its
/// literal.
#[inline]
pub(crate) fn push_quoted(sql: &mut Vec<u8>, text: &[u8], escapes: &Escapes) {
    sql.push(b'\'');
    let mut done = 0;
    for special in memchr::memchr3_iter(b'\'', b'\\', 0, text) {
        sql.extend_from_slice(&text[done..special]);
        sql.extend_from_slice(match text[special] {
            b'\'' => b"''",
            b'\\' => escapes.backslash,
            _ => escapes.nul,
        });
        done = special + 1;
    }
    sql.extend_from_slice(&text[done..]);
    sql.push(b'\'');
}

pub(crate) fn push_hex(sql: &mut Vec<u8>, bytes: &[u8]) {
    let start = sql.len();
    // With capacity to spare, as the few bytes after a large value would otherwise double the buffer's size.
    sql.reserve(2 * bytes.len() + (64 << 10));
    sql.resize(start + 2 * bytes.len(), 0);
    // It fails only if the room is not twice the bytes.
    hex::encode_to_slice(bytes, &mut sql[start..]).ok();
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::mysql::{MARIADB, MYSQL};
    use crate::postgres::POSTGRES;
    use crate::sqlite::SQLITE;
    use rowtide_schemas::{Column, Kind};

    #[test]
    fn a_value_cannot_end_its_literal() {
        assert_eq!(MYSQL.text("a'\\'\0"), r"'a''\\''\0'");
        assert_eq!(POSTGRES.text("a'\\'\0"), r"E'a''\\''\000'");
    }

    #[test]
    fn a_name_cannot_end_its_quotes() {
        assert_eq!(MYSQL.name("a`\"b").to_string(), "`a``\"b`");
        assert_eq!(POSTGRES.name("a`\"b").to_string(), "\"a`\"\"b\"");
    }

    const HOSTILE: &str = r#"(['"`\\\x00\n;?é0 ]|--|/\*){0,10}"#;

    /// Reads `sql` as a server's lexer does. `None` unless it is exactly one quoted token.
    fn unquoted(sql: &str, quote: char, escaped_nul: Option<&str>) -> Option<String> {
        let (mut chars, mut text) = (sql.strip_prefix(quote)?.chars(), String::new());
        loop {
            text.push(match (chars.next()?, escaped_nul) {
                (next, _) if next == quote && chars.as_str().is_empty() => return Some(text),
                (next, _) if next == quote => chars.next().filter(|next| *next == quote)?,
                ('\\', Some(nul)) if chars.as_str().starts_with(nul) => chars.nth(nul.len() - 1).map(|_| '\0')?,
                ('\\', Some(_)) => chars.next().filter(|next| *next == '\\')?,
                (next, _) => next,
            });
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_or_text_is_one_token_that_reads_back(text in HOSTILE) {
            let read = [
                unquoted(&MYSQL.name(&text).0, '`', None),
                unquoted(&POSTGRES.name(&text).0, '"', None),
                unquoted(&MARIADB.text(&text), '\'', Some("0")),
                unquoted(&POSTGRES.text(&text)[1..], '\'', Some("000")),
            ];
            prop_assert!(read.iter().all(|read| read.as_ref() == Some(&text)), "{read:?}");
        }

        #[test]
        fn sqlite_reads_any_text_back(text in HOSTILE) {
            let query = format!("SELECT {}", SQLITE.text(&text));
            let read: String = rusqlite::Connection::open_in_memory().unwrap().query_row(&query, [], |row| row.get(0)).unwrap();
            prop_assert_eq!(read, text);
        }

        #[test]
        fn only_a_number_goes_without_quotes(cell in r"-?[01]{1,3}e[0-9]{1,3}|(inf|NaN| OR |[-+.019e'\\]){0,5}") {
            for kind in [Kind::Bool, Kind::Decimal(None), Kind::Float32, Kind::Float64, Kind::Bits { length: 8 }] {
                let column = Column { name: String::new(), kind, declared: String::new(), nullable: true, id: None };
                let sql = MYSQL.literal(&column, cell.as_bytes());
                let is_number = sql.parse::<f64>().is_ok() && sql.ends_with(|c: char| c.is_ascii_digit() || c == '.');
                prop_assert!(is_number || sql == "NULL" || unquoted(&sql, '\'', Some("0")).as_ref() == Some(&cell), "{sql}");
            }
        }
    }
}

//! How names and values are written into statements. Everything from outside passes through here.

use std::fmt;

use rowtide_schemas::{Column, Kind, Number, TableName};

use super::Inexact;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Postgres,
    MySql,
    MariaDb,
    /// Only for the state.
    Sqlite,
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
    pub fn is_mysql(self) -> bool {
        matches!(self, Self::MySql | Self::MariaDb)
    }

    /// As in `TableInfo::engine`.
    pub fn engine(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::MySql => "mysql",
            Self::MariaDb => "mariadb",
            Self::Sqlite => "sqlite",
        }
    }

    pub fn name(self, name: &str) -> Ident {
        let quote = if self.is_mysql() { "`" } else { "\"" };
        Ident(format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2))))
    }

    /// `name`, in a form that is equal for columns which the server cannot tell apart.
    pub fn folded_column(self, name: &str) -> String {
        if self.is_mysql() { lower_letters(name).collect() } else { name.to_owned() }
    }

    pub fn same_column(self, left: &str, right: &str) -> bool {
        left == right || self.is_mysql() && lower_letters(left).eq(lower_letters(right))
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

    /// Quotes are doubled, never escaped, so no server setting can make a value end its literal.
    pub fn push_text(self, sql: &mut Vec<u8>, text: &[u8]) {
        if self == Self::Postgres {
            sql.push(b'E');
        }
        sql.push(b'\'');
        let mut done = 0;
        for special in memchr::memchr3_iter(b'\'', b'\\', 0, text) {
            sql.extend_from_slice(&text[done..special]);
            // PostgreSQL refuses an escaped NUL as a value; a bare one would cut the statement short.
            sql.extend_from_slice(match text[special] {
                b'\'' => b"''",
                b'\\' if self == Self::Sqlite => b"\\",
                b'\\' => b"\\\\",
                _ if self == Self::Sqlite => b"'||char(0)||'",
                _ if self == Self::Postgres => b"\\000",
                _ => b"\\0",
            });
            done = special + 1;
        }
        sql.extend_from_slice(&text[done..]);
        sql.push(b'\'');
    }

    pub fn bytes(self, bytes: &[u8]) -> String {
        match self {
            Self::Postgres => format!("E'\\\\x{}'", hex::encode(bytes)),
            _ => format!("x'{}'", hex::encode(bytes)),
        }
    }

    /// As [`bytes`](Self::bytes), at half the length where the server takes raw bytes.
    pub fn push_bytes(self, sql: &mut Vec<u8>, bytes: &[u8]) {
        if self.is_mysql() {
            sql.extend_from_slice(b"_binary");
            self.push_text(sql, bytes);
        } else {
            sql.extend_from_slice(self.bytes(bytes).as_bytes());
        }
    }

    /// A cell of `column`, to be compared with that column or stored in it.
    pub fn literal(self, column: &Column, cell: &[u8]) -> String {
        if let Some(inexact) = Inexact::parse(&column.kind, cell) {
            return inexact.literal(self, column);
        }
        let text = String::from_utf8_lossy(cell);
        let number = || Number::parse(&text).is_some();
        // A bare `inf` would name a column.
        let float = |parsed: Result<f64, _>| {
            parsed.ok().filter(|float| float.is_finite()).map_or_else(|| self.text(&text), |float| format!("{float:e}"))
        };
        match (&column.kind, self.is_mysql()) {
            (Kind::Bytes, _) => self.bytes(cell),
            // MariaDB's Unicode sets, and MySQL's ucs2, hold lone surrogates.
            (Kind::Text { .. }, true) if text.as_bytes() != cell => format!("_utf8mb4 {}", self.bytes(cell)),
            // Without its type, a composite cannot be read.
            (Kind::Other, false) => format!("{}::{}", self.text(&text), column.declared),
            // In quotes, MySQL would compare numbers as doubles.
            (Kind::Int { .. } | Kind::Decimal(_) | Kind::Bool, true) if number() => text.into_owned(),
            (Kind::Float32, true) => float(text.parse::<f32>().map(f64::from)),
            (Kind::Float64, true) => float(text.parse()),
            (Kind::Bits { .. }, true) => {
                u64::from_str_radix(&text, 2).map_or_else(|_| "NULL".into(), |bits| bits.to_string())
            }
            _ => self.text(&text),
        }
    }

    /// The server's clock in microseconds since 1970, read when the expression is evaluated or the statement began.
    pub fn now(self) -> &'static str {
        match self {
            Self::Postgres => "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
            Self::MySql | Self::MariaDb => "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
            Self::Sqlite => "CAST(unixepoch('subsec') * 1000000 AS INTEGER)",
        }
    }

    /// Begins the assignments that run when an INSERT meets an existing `key`.
    pub fn on_conflict(self, key: &str) -> String {
        if self.is_mysql() { "ON DUPLICATE KEY UPDATE".into() } else { format!("ON CONFLICT ({key}) DO UPDATE SET") }
    }

    /// The value that such an INSERT brought for `column`.
    pub fn incoming(self, column: &str) -> String {
        if self.is_mysql() { format!("VALUES({column})") } else { format!("excluded.{column}") }
    }

    /// Ends a `CREATE TABLE`. Names in rowtide's own tables must not be merged by a collation.
    pub fn table_options(self) -> &'static str {
        match self {
            Self::Postgres => "",
            Self::Sqlite => " WITHOUT ROWID",
            Self::MySql => " ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin",
            Self::MariaDb => " ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_nopad_bin",
        }
    }

    /// An SQLite transaction has the whole file to itself.
    pub fn for_update(self) -> &'static str {
        if self == Self::Sqlite { "" } else { " FOR UPDATE" }
    }

    pub fn for_update_skip_locked(self) -> &'static str {
        if self == Self::Sqlite { "" } else { " FOR UPDATE SKIP LOCKED" }
    }

    /// Counts the rows of `from`. PostgreSQL is kept off its indexes, which a changed collation can leave with gaps.
    pub fn plain_count(self, from: &str) -> String {
        let settings = match self {
            Self::Postgres => "SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off; ",
            Self::MySql | Self::MariaDb | Self::Sqlite => "",
        };
        format!("{settings}SELECT COUNT(*) FROM {from}")
    }

    pub fn long_text(self) -> &'static str {
        if self.is_mysql() { "LONGTEXT" } else { "TEXT" }
    }
}

/// One letter for one, as MySQL folds names: `İ` is `i`.
fn lower_letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter_map(|letter| letter.to_lowercase().next())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_value_cannot_end_its_literal() {
        assert_eq!(Dialect::MySql.text("a'\\'\0"), r"'a''\\''\0'");
        assert_eq!(Dialect::Postgres.text("a'\\'\0"), r"E'a''\\''\000'");
    }

    #[test]
    fn a_name_cannot_end_its_quotes() {
        assert_eq!(Dialect::MySql.name("a`\"b").to_string(), "`a``\"b`");
        assert_eq!(Dialect::Postgres.name("a`\"b").to_string(), "\"a`\"\"b\"");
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
                unquoted(&Dialect::MySql.name(&text).0, '`', None),
                unquoted(&Dialect::Postgres.name(&text).0, '"', None),
                unquoted(&Dialect::MariaDb.text(&text), '\'', Some("0")),
                unquoted(&Dialect::Postgres.text(&text)[1..], '\'', Some("000")),
            ];
            prop_assert!(read.iter().all(|read| read.as_ref() == Some(&text)), "{read:?}");
        }

        #[test]
        fn sqlite_reads_any_text_back(text in HOSTILE) {
            let query = format!("SELECT {}", Dialect::Sqlite.text(&text));
            let read: String = rusqlite::Connection::open_in_memory().unwrap().query_row(&query, [], |row| row.get(0)).unwrap();
            prop_assert_eq!(read, text);
        }

        #[test]
        fn only_a_number_goes_without_quotes(cell in r"-?[01]{1,3}e[0-9]{1,3}|(inf|NaN| OR |[-+.019e'\\]){0,5}") {
            for kind in [Kind::Bool, Kind::Decimal(None), Kind::Float32, Kind::Float64, Kind::Bits { length: 8 }] {
                let column = Column { name: String::new(), kind, declared: String::new(), nullable: true, id: None };
                let sql = Dialect::MySql.literal(&column, cell.as_bytes());
                let is_number = sql.parse::<f64>().is_ok() && sql.ends_with(|c: char| c.is_ascii_digit() || c == '.');
                prop_assert!(is_number || sql == "NULL" || unquoted(&sql, '\'', Some("0")).as_ref() == Some(&cell), "{sql}");
            }
        }
    }
}

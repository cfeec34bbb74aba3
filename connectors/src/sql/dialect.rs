//! How names and values are written into statements. Everything from outside passes through here.

use std::fmt;

use rowtide_schemas::{Column, Kind, Number, TableName};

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
        let text = String::from_utf8_lossy(cell);
        let number = || Number::parse(&text).is_some();
        match (&column.kind, self.is_mysql()) {
            (Kind::Bytes, _) => self.bytes(cell),
            // Without its type, a composite cannot be read.
            (Kind::Other, false) => format!("{}::{}", self.text(&text), column.declared),
            // In quotes, MySQL would compare numbers as doubles.
            (Kind::Int { .. } | Kind::Decimal(_) | Kind::Bool, true) if number() => text.into_owned(),
            (Kind::Float32, true) if number() => format!("{:e}", text.parse::<f32>().map_or(0.0, f64::from)),
            (Kind::Float64, true) if number() => format!("{:e}", text.parse::<f64>().unwrap_or_default()),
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
}

//! What a statement in the binary log can mean for the watched tables. It is judged by its first words.

use rowtide_schemas::TableName;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Statement<'a> {
    Begin,
    End,
    XaStart,
    /// These three have the transaction's name.
    XaEnd(&'a str),
    XaCommit(&'a str),
    XaRollback(&'a str),
    Harmless,
    /// DDL, which changes only the tables that it names.
    Definition,
    Other,
}

impl<'a> Statement<'a> {
    pub fn of(text: &'a str) -> Self {
        let (first, rest) = first_word(text);
        let (second, name) = first_word(rest);
        // Amazon RDS logs its own bookkeeping as statements, every few minutes.
        let is_of_rds = |table: &str| table.trim_start().starts_with("mysql.rds_");
        match (first.to_uppercase().as_str(), second.to_uppercase().as_str()) {
            ("BEGIN", "") => Self::Begin,
            ("COMMIT" | "ROLLBACK", "") => Self::End,
            ("XA", "START") => Self::XaStart,
            ("XA", "END") => Self::XaEnd(name.trim()),
            ("XA", "COMMIT") => Self::XaCommit(name.trim()),
            ("XA", "ROLLBACK") => Self::XaRollback(name.trim()),
            ("INSERT", "INTO") | ("DELETE", "FROM") if is_of_rds(name) => Self::Harmless,
            ("SET", "STATEMENT") => {
                name.to_ascii_uppercase().find(" FOR ").map_or(Self::Other, |at| Self::of_wrapped(&name[at + 5..]))
            }
            ("SAVEPOINT" | "RELEASE" | "GRANT" | "REVOKE" | "FLUSH" | "ANALYZE" | "OPTIMIZE", _)
            | ("ROLLBACK", "TO")
            | ("SET", "PASSWORD" | "DEFAULT")
            | ("CREATE" | "ALTER" | "DROP" | "RENAME", "USER" | "ROLE") => Self::Harmless,
            ("CREATE", _) if fills_table(rest) => Self::Other,
            ("CREATE" | "ALTER" | "DROP" | "RENAME" | "TRUNCATE" | "REPAIR", _) => Self::Definition,
            _ => Self::Other,
        }
    }

    /// What follows MariaDB's `SET STATEMENT … FOR`.
    fn of_wrapped(text: &'a str) -> Self {
        if first_word(text).0.eq_ignore_ascii_case("SET") { Self::Other } else { Self::of(text) }
    }
}

/// Whether what follows `CREATE` may run a query, whose functions can write anywhere. A log of rows leaves that out.
fn fills_table(text: &str) -> bool {
    let words = || text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    words().take(4).any(|word| word.eq_ignore_ascii_case("TABLE"))
        && words().any(|word| word.eq_ignore_ascii_case("SELECT"))
}

/// Gives the rest too. Comments are passed over, but for those whose content the server runs.
fn first_word(mut text: &str) -> (&str, &str) {
    loop {
        text = text.trim_start();
        text = if let Some(code) = text.strip_prefix("/*!").or_else(|| text.strip_prefix("/*M!")) {
            code.trim_start_matches(|c: char| c.is_ascii_digit())
        } else if let Some(comment) = text.strip_prefix("/*") {
            comment.split_once("*/").map_or("", |(_, rest)| rest)
        } else if text.starts_with("--") || text.starts_with('#') {
            text.split_once('\n').map_or("", |(_, rest)| rest)
        } else {
            return text.split_at(text.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(text.len()));
        };
    }
}

/// Whether the statement `text`, in lower case and run in the database `current`, could name `table`.
pub(super) fn may_name(text: &str, current: &str, table: &TableName) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$';
    let has = |name: &str| match name.chars().all(is_plain) {
        true => text.split(|c| !is_plain(c)).any(|word| word.eq_ignore_ascii_case(name)),
        // Its other characters may be escaped, or be in another character set.
        false => name.split(|c| !is_plain(c)).all(|part| text.contains(&part.to_lowercase())),
    };
    has(&table.name) && (current.eq_ignore_ascii_case(&table.schema) || has(&table.schema))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_hide_no_statement() {
        for (text, expected) in [
            ("/* migrate */ -- a\n truncate t", Statement::Definition),
            ("/*!40000 ALTER TABLE t DISABLE KEYS */", Statement::Definition),
            ("/* DROP */ UPDATE t SET n = 1", Statement::Other),
            ("/*!50000 DELETE FROM t */ /* GRANT */", Statement::Other),
            (
                "SET STATEMENT max_statement_time=60 FOR INSERT INTO mysql.rds_heartbeat2 VALUES (1)",
                Statement::Harmless,
            ),
            ("SET STATEMENT max_statement_time=60 FOR INSERT INTO t VALUES (1)", Statement::Other),
            ("create table made as select f()", Statement::Other),
            ("CREATE VIEW v AS SELECT f()", Statement::Definition),
            ("ROLLBACK TO `a`", Statement::Harmless),
            ("XA COMMIT X'61',X'',1", Statement::XaCommit("X'61',X'',1")),
        ] {
            assert_eq!(Statement::of(text), expected, "{text}");
        }
    }

    #[test]
    fn a_table_is_named_by_whole_words_in_its_own_database() {
        let names = |text, current, name: &str| {
            may_name(text, current, &TableName { schema: "shop".into(), name: name.into() })
        };
        assert!(names("truncate `orders`", "shop", "Orders") && names("truncate shop.orders", "", "orders"));
        assert!(!names("truncate orders_2", "shop", "orders") && !names("truncate orders", "copy", "orders"));
        assert!(names("truncate `a``b`", "shop", "a`b") && !names("truncate orders", "shop", "order-items"));
    }
}

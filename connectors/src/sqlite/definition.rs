//! Reading and editing a `CREATE TABLE` statement, which is the only place where SQLite keeps some things.

use std::ops::Range;

/// The words that end a column's type.
const CONSTRAINTS: [&str; 11] =
    ["CONSTRAINT", "PRIMARY", "NOT", "NULL", "UNIQUE", "CHECK", "DEFAULT", "COLLATE", "REFERENCES", "GENERATED", "AS"];

/// A change to a statement: what to put in the place of some of its bytes.
pub(super) type Edit = (Range<usize>, String);

/// Columns are given by their position in the table.
pub(super) struct Definition<'a> {
    sql: &'a str,
    /// The tokens of each column, and then of each table constraint. Whatever stands in brackets is one token.
    items: Vec<Vec<Range<usize>>>,
}

impl<'a> Definition<'a> {
    pub fn parse(sql: &'a str) -> Self {
        let mut items = vec![Vec::new()];
        let mut depth = 0;
        let mut opened_at = 0;
        for token in tokens(sql) {
            match (&sql[token.clone()], depth) {
                ("(", _) => {
                    depth += 1;
                    opened_at = if depth == 2 { token.start } else { opened_at };
                }
                (")", ..=1) => break,
                (")", _) => {
                    depth -= 1;
                    items
                        .last_mut()
                        .into_iter()
                        .filter(|_| depth == 1)
                        .for_each(|item| item.push(opened_at..token.end));
                }
                (",", 1) => items.push(Vec::new()),
                (_, 1) => items.last_mut().into_iter().for_each(|item| item.push(token.clone())),
                _ => {}
            }
        }
        Self { sql, items }
    }

    fn is(&self, token: &Range<usize>, keyword: &str) -> bool {
        self.sql[token.clone()].eq_ignore_ascii_case(keyword)
    }

    /// Each token after the column's name, with the one that follows it.
    fn pairs(&self, column: usize) -> impl Iterator<Item = &[Range<usize>]> {
        self.items.get(column).into_iter().flat_map(|tokens| tokens.windows(2).skip(1))
    }

    pub fn collation(&self, column: usize) -> Option<&'a str> {
        let clause = self.pairs(column).filter(|pair| self.is(&pair[0], "COLLATE")).last()?;
        Some(self.sql[clause[1].clone()].trim_matches(['"', '\'', '`', '[', ']']))
    }

    pub fn retype(&self, column: usize, new_type: &str) -> Option<Edit> {
        let (name, rest) = self.items.get(column)?.split_first()?;
        let old_type = rest.iter().take_while(|token| !CONSTRAINTS.iter().any(|keyword| self.is(token, keyword)));
        Some((name.end..old_type.last().unwrap_or(name).end, format!(" {new_type} ")))
    }

    /// Removes only the word `NOT`. A bare `NULL` is a legal constraint, so a name or conflict clause round it stays valid.
    pub fn make_nullable(&self, column: usize) -> Vec<Edit> {
        let clauses = self.pairs(column).filter(|pair| self.is(&pair[0], "NOT") && self.is(&pair[1], "NULL"));
        clauses.map(|pair| (pair[0].start..pair[1].start, String::new())).collect()
    }

    pub fn edited(&self, mut edits: Vec<Edit>) -> String {
        edits.sort_by_key(|(span, _)| (span.start, span.end));
        let mut sql = self.sql.to_owned();
        edits.into_iter().rev().for_each(|(span, text)| sql.replace_range(span, &text));
        sql
    }
}

pub(super) fn has_keyword(sql: &str, keyword: &str) -> bool {
    tokens(sql).into_iter().any(|token| sql[token].eq_ignore_ascii_case(keyword))
}

pub(super) fn has_row_ids(create: &str) -> bool {
    let mut options = tokens(create).into_iter().rev().map(|token| &create[token]).take_while(|token| *token != ")");
    !options.any(|option| option.eq_ignore_ascii_case("WITHOUT"))
}

/// The same statement with no line break outside quotes, and no comment at its end.
pub(super) fn on_one_line(sql: &str) -> String {
    let mut line = String::new();
    let mut done = 0;
    for token in tokens(sql) {
        let gap = sql[done..token.start].split_ascii_whitespace().collect::<Vec<_>>().join(" ");
        match gap.as_str() {
            "" if done == token.start => {}
            "" => line.push(' '),
            // Such a comment would run on to the end of the line.
            _ if gap.contains("--") => {
                line += &format!(" /* {} */ ", gap.replace("--", "").replace("*/", "* /").trim())
            }
            _ => line += &format!(" {gap} "),
        }
        line += &sql[token.clone()];
        done = token.end;
    }
    line
}

/// Words, quoted names and texts, and single marks. Spaces and comments are left out.
fn tokens(sql: &str) -> Vec<Range<usize>> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii();
    let past = |from: usize, end: &str| sql[from..].find(end).map_or(sql.len(), |found| from + found + end.len());
    let mut tokens = Vec::new();
    let mut at = 0;
    while let Some(first) = sql[at..].chars().next() {
        let (start, rest) = (at, &sql[at..]);
        let is_comment = rest.starts_with("--") || rest.starts_with("/*");
        at = match first {
            '-' if is_comment => past(at, "\n"),
            '/' if is_comment => past(at + 2, "*/"),
            '[' => past(at, "]"),
            '"' | '\'' | '`' => {
                let mut end = at;
                // A doubled quote stands for itself.
                while sql[end..].starts_with(first) {
                    end = past(end + 1, &rest[..1]);
                }
                end
            }
            _ if is_in_word(first) => at + rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            _ => at + 1,
        };
        if !is_comment && !first.is_ascii_whitespace() {
            tokens.push(start..at);
        }
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = r#"CREATE TABLE "a(b" ( -- one, (two
        "x"", NOT NULL" decimal (10, 2) /* NOT NULL, */ CONSTRAINT c NOT NULL CHECK (y IS NOT NULL),
        y, [z,] TEXT DEFAULT 'COLLATE rtrim)' collate "NoCase", PRIMARY KEY (y COLLATE rtrim)) STRICT"#;

    #[test]
    fn a_collation_is_found_past_quotes_and_comments() {
        let definition = Definition::parse(TABLE);
        assert_eq!([0, 1, 2].map(|column| definition.collation(column)), [None, None, Some("NoCase")]);
    }

    #[test]
    fn a_statement_on_one_line_keeps_its_comments_and_its_quoted_text() {
        let sql = "CREATE TABLE t ( -- one */\n  a DEFAULT ' --  ', /* two\n */ b\n) -- end";
        assert_eq!(on_one_line(sql), "CREATE TABLE t ( /* one * / */ a DEFAULT ' --  ', /* two */ b )");
    }

    #[test]
    fn an_edit_changes_only_its_own_column() {
        let definition = Definition::parse(TABLE);
        let mut edits = definition.make_nullable(0);
        edits.extend(definition.retype(1, "BLOB").into_iter().chain(definition.retype(0, "TEXT")));
        let expected =
            TABLE.replace("decimal (10, 2)", "TEXT ").replace("c NOT NULL", "c NULL").replace(" y,", " y BLOB ,");
        assert_eq!(definition.edited(edits), expected);
    }
}

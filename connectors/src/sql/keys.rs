//! Conditions on keys, in the forms that each server answers from an index.

use std::fmt::Display;

use rowtide_schemas::{Column, Key};

use super::{Dialect, Ident, list};

/// `name`, to be sorted and bounded. MySQL sorts an ENUM by position but compares it as text, so that is paged as text.
pub(crate) fn ordered(dialect: Dialect, column: &Column, name: &Ident) -> String {
    let by_position =
        dialect.is_mysql() && (column.declared.starts_with("enum(") || column.declared.starts_with("set("));
    if by_position { format!("CONCAT({name})") } else { name.to_string() }
}

/// `items` in runs whose keys make a statement of modest size.
pub(crate) fn in_statements<T>(items: &[T], key: impl Fn(&T) -> &Key) -> impl Iterator<Item = &[T]> {
    const MOST_KEYS: usize = 1_000;
    const MOST_BYTES: usize = 200_000;
    let longest = items.iter().map(|item| key(item).packed().len()).max().unwrap_or(1);
    items.chunks((MOST_BYTES / longest.max(1)).clamp(1, MOST_KEYS))
}

/// `columns` compared in order with `values`. `operator` is `>` or `<=`.
pub(crate) fn key_bound(dialect: Dialect, columns: &[impl Display], operator: &str, values: &[String]) -> String {
    if !dialect.is_mysql() || columns.len() == 1 {
        return format!("({}) {operator} ({})", list(columns), list(values));
    }
    // MySQL seeks only on the spelled-out form.
    let strict = &operator[..1];
    let pairs = columns.iter().zip(values).rev();
    pairs.fold(String::new(), |rest, (column, value)| {
        if rest.is_empty() {
            format!("{column} {operator} {value}")
        } else {
            format!("({column} {strict} {value} OR {column} = {value} AND {rest})")
        }
    })
}

/// True of rows that have one of `keys`.
pub(crate) fn any_key(columns: &[impl Display], keys: &[Vec<String>]) -> String {
    match (columns, keys) {
        (_, []) => "1 = 0".into(),
        ([column], _) => format!("{column} IN ({})", list(keys.iter().flatten())),
        _ => {
            let equal = |key: &Vec<String>| {
                all_of(columns.iter().zip(key).map(|(column, value)| format!("{column} = {value}")))
            };
            format!("({})", keys.iter().map(equal).collect::<Vec<_>>().join(" OR "))
        }
    }
}

pub(crate) fn all_of(conditions: impl IntoIterator<Item = String>) -> String {
    let conditions: Vec<_> = conditions.into_iter().collect();
    if conditions.is_empty() { "1 = 1".into() } else { conditions.join(" AND ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mysql_gets_the_spelled_out_comparison() {
        let values = ["1".to_owned(), "2".to_owned(), "3".to_owned()];
        let bound = |dialect| key_bound(dialect, &["a", "b", "c"], "<=", &values);
        assert_eq!(bound(Dialect::Postgres), "(a, b, c) <= (1, 2, 3)");
        assert_eq!(bound(Dialect::MySql), "(a < 1 OR a = 1 AND (b < 2 OR b = 2 AND c <= 3))");
    }
}

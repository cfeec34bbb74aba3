//! Conditions on keys, in the forms that each server answers from an index.

use std::fmt::{self, Display};

use rowtide_schemas::Key;

use super::{Dialect, Ident, list};

/// How to compare a PostgreSQL type so that `>` and `=` agree with `ORDER BY`.
///
/// `ORDER BY` uses the type's own operators wherever they are. A bare `>` is looked up in `search_path`, and for a
/// `citext` outside it silently becomes that of `text`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CustomOrder {
    /// The SQL for `<`, `<=`, `=`, `>=` and `>`.
    Operators(Box<[String; 5]>),
    /// The type has no operators that the user may name, so it is sorted and compared as this other type.
    Cast(String),
}

/// Something that keys are compared with.
pub(crate) trait Operand: Display {
    fn order(&self) -> Option<&CustomOrder> {
        None
    }

    fn compared(&self, operator: &str, value: &str) -> String {
        let strategy = ["<", "<=", "=", ">=", ">"].iter().position(|known| *known == operator);
        match (self.order(), strategy) {
            (Some(CustomOrder::Operators(own)), Some(strategy)) => format!("{self} {} {value}", own[strategy]),
            (Some(CustomOrder::Cast(cast)), _) => format!("{self} {operator} CAST({value} AS {cast})"),
            _ => format!("{self} {operator} {value}"),
        }
    }
}

impl Operand for &str {}
impl Operand for String {}
impl Operand for Ident {}

/// A column of a key. It prints as what to sort by.
#[derive(Clone)]
pub(crate) struct KeyColumn<'a> {
    pub sql: String,
    pub order: Option<&'a CustomOrder>,
}

impl Display for KeyColumn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.order {
            Some(CustomOrder::Cast(cast)) => write!(f, "CAST({} AS {cast})", self.sql),
            _ => f.write_str(&self.sql),
        }
    }
}

impl Operand for KeyColumn<'_> {
    fn order(&self) -> Option<&CustomOrder> {
        self.order
    }
}

/// `items` in runs whose keys make a statement of modest size.
pub(crate) fn in_statements<T>(items: &[T], key: impl Fn(&T) -> &Key) -> impl Iterator<Item = &[T]> {
    const MOST_KEYS: usize = 1_000;
    const MOST_BYTES: usize = 200_000;
    let longest = items.iter().map(|item| key(item).packed().len()).max().unwrap_or(1);
    items.chunks((MOST_BYTES / longest.max(1)).clamp(1, MOST_KEYS))
}

/// `columns` compared in order with `values`. `operator` is `>` or `<=`.
pub(crate) fn key_bound(dialect: Dialect, columns: &[impl Operand], operator: &str, values: &[String]) -> String {
    let ordinary = columns.iter().take_while(|column| column.order().is_none()).count();
    let as_rows =
        |operator, parts: usize| format!("({}) {operator} ({})", list(&columns[..parts]), list(&values[..parts]));
    if ordinary == columns.len() && (dialect.seeks_by_row() || columns.len() == 1) {
        return as_rows(operator, ordinary);
    }
    // A row's columns cannot each have their own operator.
    let strict = &operator[..1];
    let spelled_out = columns.iter().zip(values).rev().fold(String::new(), |rest, (column, value)| {
        if rest.is_empty() {
            column.compared(operator, value)
        } else {
            format!("({} OR {} AND {rest})", column.compared(strict, value), column.compared("=", value))
        }
    });
    if !dialect.seeks_by_row() || columns.len() == 1 {
        return spelled_out;
    }
    // A server that seeks by rows does not seek by that form, so it also gets a bound on the leading columns.
    let loose = format!("{strict}=");
    let leading = if ordinary > 0 { as_rows(&loose, ordinary) } else { columns[0].compared(&loose, &values[0]) };
    format!("{leading} AND {spelled_out}")
}

/// True of rows that have one of `keys`.
pub(crate) fn any_key(columns: &[impl Operand], keys: &[Vec<String>]) -> String {
    match (columns, keys) {
        (_, []) => "1 = 0".into(),
        ([column], _) if column.order().is_none() => format!("{column} IN ({})", list(keys.iter().flatten())),
        _ => {
            let equal =
                |key: &Vec<String>| all_of(columns.iter().zip(key).map(|(column, value)| column.compared("=", value)));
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
    use crate::mysql::MYSQL;
    use crate::postgres::POSTGRES;

    #[test]
    fn mysql_gets_the_spelled_out_comparison() {
        let values = ["1".to_owned(), "2".to_owned(), "3".to_owned()];
        let bound = |dialect| key_bound(dialect, &["a", "b", "c"], "<=", &values);
        assert_eq!(bound(POSTGRES), "(a, b, c) <= (1, 2, 3)");
        assert_eq!(bound(MYSQL), "(a < 1 OR a = 1 AND (b < 2 OR b = 2 AND c <= 3))");
    }
}

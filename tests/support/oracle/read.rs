//! Reads a table from either side, each value reduced to its meaning.

use super::{kind::Kind, meaning};
use crate::support::Session;

pub type Row = Vec<Option<String>>;

pub struct Column {
    pub name: String,
    pub in_key: bool,
    kind: Kind,
}

/// Tests change a database's defaults to trip rowtide up, which must not change the oracle's answer.
/// `LOCAL` ends with the query string.
const TEXT_FORMS: &str = "SET LOCAL TimeZone = UTC; SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres;
    SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 3;";

pub async fn source_columns(source: &Session, table: &str) -> Vec<Column> {
    let sql = format!(
        "SELECT attname, atttypid, coalesce(attnum = ANY (conkey), false)
         FROM pg_attribute LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
         WHERE attrelid = $name${table}$name$::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let mut columns = Vec::new();
    for row in source.rows(&sql).await {
        let Ok([Some(name), Some(oid), Some(in_key)]) = <[_; 3]>::try_from(row) else {
            unreachable!("the query returns three values");
        };
        columns.push(Column { name, in_key: in_key == "t", kind: Kind::of_type(source, &oid).await });
    }
    columns
}

pub async fn target_column_names(target: &Session, table: &str) -> Vec<String> {
    let sql = format!(
        "SELECT column_name FROM information_schema.columns
         WHERE table_schema = DATABASE() AND table_name = {}",
        quote(&table.replace('\\', r"\\"), '\'')
    );
    target.lines(&sql).await
}

pub async fn source_rows(source: &Session, table: &str, columns: &[Column]) -> Vec<Row> {
    // No cast to text, which would trim a char(n) and add a mask to an inet.
    let list = select_list(columns, '"', |name, kind| match kind {
        Kind::Money => format!("{name}::numeric"),
        _ => name,
    });
    let rows = source.rows(&format!("{TEXT_FORMS} SELECT {list} FROM {table}")).await;
    reduce(rows, columns, |kind, text| meaning::of_source(kind, &text))
}

pub async fn target_rows(target: &Session, table: &str, columns: &[Column]) -> Vec<Row> {
    // A FLOAT prints only six digits.
    let list = select_list(columns, '`', |name, kind| match kind {
        Kind::Real => format!("CAST({name} AS DOUBLE)"),
        _ => name,
    });
    let rows = target.raw_rows(&format!("SELECT {list} FROM {}", quote(table, '`'))).await;
    reduce(rows, columns, |kind, bytes| meaning::of_target(kind, &bytes))
}

pub fn quote(name: &str, mark: char) -> String {
    format!("{mark}{}{mark}", name.replace(mark, &format!("{mark}{mark}")))
}

fn select_list(columns: &[Column], mark: char, expression: fn(String, &Kind) -> String) -> String {
    let expressions = columns.iter().map(|column| expression(quote(&column.name, mark), &column.kind));
    expressions.collect::<Vec<_>>().join(", ")
}

fn reduce<T>(rows: Vec<Vec<Option<T>>>, columns: &[Column], meaning: fn(&Kind, T) -> String) -> Vec<Row> {
    let value = |(value, column): (Option<T>, &Column)| value.map(|value| meaning(&column.kind, value));
    rows.into_iter().map(|row| row.into_iter().zip(columns).map(value).collect()).collect()
}

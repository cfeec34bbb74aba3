//! Reads a table from either side, each value reduced to its meaning.

use super::{kind::Kind, meaning};
use crate::support::Session;

pub type Row = Vec<Option<String>>;

pub struct Column {
    pub name: String,
    pub in_key: bool,
    pub kind: Kind,
}

/// Tests change a database's defaults to trip rowtide up, which must not change the oracle's answer.
/// `LOCAL` ends with the query string.
const TEXT_FORMS: &str = "SET LOCAL TimeZone = UTC; SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres;
    SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 3;";

pub async fn source_columns(source: &Session, table: &str) -> Vec<Column> {
    let mut columns = if source.is_postgres().await {
        postgres_columns(source, table).await
    } else {
        mysql_columns(source, table).await
    };
    // A source may be another pipeline's target.
    columns.retain(|column| column.name != "_rowtide_version");
    columns
}

async fn mysql_columns(source: &Session, table: &str) -> Vec<Column> {
    let definition = source.value(&format!("SHOW CREATE TABLE {table}")).await;
    let column = |row: Vec<Option<String>>| {
        let [name, declared, key] = [0, 1, 3].map(|position| row[position].clone().unwrap_or_default());
        // MariaDB's JSON is text with a check.
        let is_json = definition.contains(&format!("json_valid({})", quote(&name, '`')));
        Column { name, in_key: key == "PRI", kind: if is_json { Kind::Json } else { Kind::of_mysql_type(&declared) } }
    };
    source.rows(&format!("SHOW COLUMNS FROM {table}")).await.into_iter().map(column).collect()
}

async fn postgres_columns(source: &Session, table: &str) -> Vec<Column> {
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
    if target.is_sqlite().await {
        return target.lines(&format!("SELECT name FROM pragma_table_xinfo({})", quote(table, '\''))).await;
    }
    if target.is_clickhouse().await {
        let name = quote(&table.replace('\\', r"\\"), '\'');
        let columns = format!("system.columns WHERE database = currentDatabase() AND table = {name}");
        return target.lines(&format!("SELECT name FROM {columns}")).await;
    }
    let (schema, name) = if target.is_postgres().await {
        ("current_schema()", quote(table, '\''))
    } else {
        ("DATABASE()", quote(&table.replace('\\', r"\\"), '\''))
    };
    let columns = format!("information_schema.columns WHERE table_schema = {schema} AND table_name = {name}");
    target.lines(&format!("SELECT column_name FROM {columns}")).await
}

pub async fn quoted_name(server: &Session, name: &str) -> String {
    if server.is_clickhouse().await {
        return quote(&name.replace('\\', r"\\"), '`');
    }
    quote(name, if server.is_postgres().await { '"' } else { '`' })
}

/// `table` is SQL.
pub async fn rows(server: &Session, table: &str, columns: &[Column]) -> Vec<Row> {
    if server.is_postgres().await {
        postgres_rows(server, table, columns).await
    } else if server.is_sqlite().await {
        sqlite_rows(server, table, columns).await
    } else if server.is_clickhouse().await {
        clickhouse_rows(server, table, columns).await
    } else {
        mysql_rows(server, table, columns).await
    }
}

async fn postgres_rows(server: &Session, table: &str, columns: &[Column]) -> Vec<Row> {
    // No cast to text, which would trim a char(n) and add a mask to an inet.
    let list = select_list(columns, '"', |name, kind| match kind {
        Kind::Money => format!("{name}::numeric"),
        _ => name,
    });
    let rows = server.rows(&format!("{TEXT_FORMS} SELECT {list} FROM {table}")).await;
    reduce(rows, columns, |kind, text| meaning::of_postgres(kind, &text))
}

async fn mysql_rows(server: &Session, table: &str, columns: &[Column]) -> Vec<Row> {
    // A FLOAT prints only six digits, and a DOUBLE(M,D) only its D.
    let list = select_list(columns, '`', |name, kind| match kind {
        Kind::Real | Kind::Double => format!("CAST({name} AS DOUBLE)"),
        Kind::Bits => format!("BIN({name} + 0)"),
        _ => name,
    });
    let rows = server.raw_rows(&format!("SELECT {list} FROM {table}")).await;
    reduce(rows, columns, |kind, bytes| meaning::of_mysql(kind, &bytes))
}

/// Any column can hold any type, so bytes are spelt out: they must not pass for text, nor text for them.
async fn sqlite_rows(server: &Session, table: &str, columns: &[Column]) -> Vec<Row> {
    let list = select_list(columns, '`', |name, _| {
        format!(r"iif(typeof({name}) = 'blob', '\x' || lower(hex({name})), {name})")
    });
    let rows = server.rows(&format!("SELECT {list} FROM {table}")).await;
    reduce(rows, columns, |kind, text| meaning::of_sqlite(kind, &text))
}

async fn clickhouse_rows(server: &Session, table: &str, columns: &[Column]) -> Vec<Row> {
    fn printed(value: &str, kind: &Kind) -> String {
        match kind {
            Kind::Bytes => format!(r"concat('\\x', lower(hex({value})))"),
            Kind::Boolean => format!("toUInt8({value})"),
            _ => value.to_owned(),
        }
    }
    let types = server.rows(&format!("DESCRIBE {table}")).await;
    let is_array = |column: &Column| {
        let is_it = |row: &&Row| row[0].as_ref() == Some(&column.name);
        types.iter().find(is_it).and_then(|row| row[1].as_ref()).is_some_and(|name| name.starts_with("Array"))
    };
    let expression = |column: &Column| {
        let name = quote(&column.name.replace('\\', r"\\"), '`');
        match &column.kind {
            Kind::Array { element, .. } if is_array(column) => {
                format!("toJSONString(arrayMap(item -> toString({}), {name}))", printed("item", element))
            }
            Kind::Real => format!("toFloat64({name})"),
            kind => printed(&name, kind),
        }
    };
    let list = columns.iter().map(expression).collect::<Vec<_>>().join(", ");
    let value = |(text, column): (Option<String>, &Column)| match &column.kind {
        Kind::Array { element, .. } if is_array(column) => Some(meaning::of_elements(&column.kind, element, &text?)),
        kind => Some(meaning::of_sqlite(kind, &text?)),
    };
    let rows = server.rows(&format!("SELECT {list} FROM {table} FINAL")).await;
    rows.into_iter().map(|row| row.into_iter().zip(columns).map(value).collect()).collect()
}

fn quote(name: &str, mark: char) -> String {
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

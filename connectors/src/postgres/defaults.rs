//! The types that columns are created with in PostgreSQL.

use rowtide_pipeline::{Error, Result, TableSpec};
use rowtide_schemas::{Column, Kind};

use super::POSTGRES;

const MOST_COLUMNS: usize = 1_600;

pub(super) fn types(table: &TableSpec) -> Result<Vec<String>> {
    let columns = table.columns.len() + table.constants.len() + usize::from(table.version_column.is_none());
    if columns > MOST_COLUMNS {
        return Err(Error::needs_person(
            format!("it would have {columns} columns in the target, which allows {MOST_COLUMNS}"),
            "Leave some out with `exclude_columns`",
        ));
    }
    let keeps_types = table.source.engine == POSTGRES.engine();
    let declared = table
        .columns
        .iter()
        .map(|column| if keeps_types { column.source.declared.clone() } else { default_type(&column.source) });
    Ok(declared.collect())
}

/// For a column of MySQL or MariaDB.
fn default_type(column: &Column) -> String {
    match column.kind {
        Kind::Bool => "boolean".into(),
        Kind::Int { bits, unsigned } => match bits + u8::from(unsigned) {
            ..=16 => "smallint".into(),
            17..=32 => "integer".into(),
            33..=64 => "bigint".into(),
            _ => "numeric(20,0)".into(),
        },
        Kind::Decimal(Some(digits)) => format!("numeric({},{})", digits.whole + digits.fraction, digits.fraction),
        Kind::Decimal(None) => "numeric".into(),
        Kind::Float32 => "real".into(),
        Kind::Float64 => "double precision".into(),
        Kind::Text { length: Some(length @ 1..), .. } => format!("character varying({length})"),
        Kind::Bytes => "bytea".into(),
        Kind::Bits { length } => format!("bit({length})"),
        Kind::Date => "date".into(),
        Kind::Time { .. } | Kind::Duration { .. } => "interval".into(),
        Kind::Timestamp { precision, zoned } => {
            format!("timestamp({precision}) {} time zone", if zoned { "with" } else { "without" })
        }
        Kind::Json { verbatim } => if verbatim { "json" } else { "jsonb" }.into(),
        _ if column.declared == "uuid" => "uuid".into(),
        Kind::Text { .. } | Kind::Uuid | Kind::Array { .. } | Kind::Other => "text".into(),
    }
}

//! The type that each column is created with.

use rowtide_pipeline::{CastSet, Error, Intent, Misfit, Result, SpecColumn, TableSpec, ZeroDateCast};
use rowtide_schemas::{Digits, Kind};

use super::client::Client;
use super::syntax::text;
use super::types::Type;
use crate::sink::{CastTo, SetRule, chosen_casts, labels_of, read_to};

const LABELS: &str = "LowCardinality(String)";
const INSTANT: &str = "DateTime64(6, 'UTC')";
const MOST_DIGITS: u32 = 76;

const FLAGS: SetRule = SetRule::to("tinyint(1)", "Bool");
const DJANGO: &[SetRule] = &[FLAGS, SetRule::to("char(32)", "UUID")];
const PGLOADER: &[SetRule] = &[
    FLAGS,
    SetRule::to("bit(1)", "Bool"),
    SetRule::to("date", "Date32").without_zero_dates(),
    SetRule::to("datetime", INSTANT).without_zero_dates(),
    SetRule::to("timestamp", INSTANT).without_zero_dates(),
];

/// Gives the table's columns their casts.
pub(super) fn apply(spec: &mut TableSpec, intent: &Intent<'_>) -> Result<()> {
    // The sets give types to what MySQL keeps as numbers and text. PostgreSQL's columns have those already.
    let set = match intent.casts.filter(|_| spec.source.engine != "postgres") {
        Some(CastSet::Django) => DJANGO,
        Some(CastSet::Pgloader) => PGLOADER,
        Some(_) => &[FLAGS],
        None => &[],
    };
    for (position, mut cast) in chosen_casts(spec, intent, set) {
        let source = &spec.columns[position].source;
        if let Some(to) = &mut cast.to {
            *to = match read_to(to, source, &labels_of(&spec.source, source))? {
                CastTo::Type(name) => name.to_owned(),
                CastTo::Enum(_) => LABELS.to_owned(),
                CastTo::CaseInsensitive => {
                    return Err(Error::usage(
                        "ClickHouse has no text that ignores letter case",
                        "Leave that cast out, and compare with lowerUTF8() or ILIKE",
                    ));
                }
            };
        }
        spec.columns[position].set_cast(&cast);
    }
    Ok(())
}

/// For one of the table's columns, as it is now or as it once was.
pub(super) async fn wanted_type(client: &Client, spec: &TableSpec, column: &SpecColumn) -> Result<Type> {
    let source = &column.source;
    let is_key = spec.key_columns().any(|key| key.target == column.target);
    let name = match column.chosen_type() {
        Some(chosen) => spelt_by_server(client, column, chosen).await?,
        None if !labels_of(&spec.source, source).is_empty() => LABELS.into(),
        None if source.declared == "uuid" => "UUID".into(),
        None if is_key && matches!(source.kind, Kind::Array { .. }) => "String".into(),
        // Its elements are printed with a currency sign.
        None if source.declared == "money[]" => "Array(Nullable(String))".into(),
        None => default_type(&source.kind),
    };
    let of = Type::parse(&name).ok_or_else(|| unfillable(&source.name, &name))?;
    let gets_nulls = column.misfit == Misfit::Null || column.zero_date_cast() == ZeroDateCast::ToNull;
    Ok(if !is_key && (source.nullable || gets_nulls) { of.or_null() } else { of })
}

pub(super) fn unfillable(column: &str, declared: &str) -> Error {
    Error::needs_person(
        format!("rowtide cannot be sure that {declared} keeps each value of the column {column:?} as it is"),
        "Use a number, Decimal, String, FixedString, UUID, date, time, Enum or Array type. JSON belongs in a String",
    )
}

fn default_type(kind: &Kind) -> String {
    match kind {
        Kind::Bool => "Bool".into(),
        Kind::Int { bits, unsigned } => {
            format!("{}Int{}", if *unsigned { "U" } else { "" }, bits.next_power_of_two().max(8))
        }
        Kind::Decimal(Some(Digits { whole, fraction })) if whole + fraction <= MOST_DIGITS => {
            format!("Decimal({}, {fraction})", whole + fraction)
        }
        Kind::Decimal(digits) => {
            format!("Decimal({MOST_DIGITS}, {})", digits.map_or(30, |digits| digits.fraction.min(30)))
        }
        Kind::Float32 => "Float32".into(),
        Kind::Float64 => "Float64".into(),
        Kind::Uuid => "UUID".into(),
        Kind::Date => "Date32".into(),
        Kind::Timestamp { .. } => INSTANT.into(),
        Kind::Array { element, .. } if !matches!(**element, Kind::Array { .. }) => {
            format!("Array(Nullable({}))", default_type(element))
        }
        _ => "String".into(),
    }
}

/// The server knows many names for a type, such as `bigint` and `varchar(20)`.
async fn spelt_by_server(client: &Client, column: &SpecColumn, chosen: &str) -> Result<String> {
    match client.only_row(&format!("toTypeName(defaultValueOfTypeName({}))", text(chosen))).await {
        Ok(row) => Ok(row.text(0)),
        Err(failure) if failure.error.is_about_one_table() => Err(Error::needs_person(
            format!("the column {:?} cannot be a {chosen}: {}", column.source.name, failure.error.cause),
            "Name a ClickHouse type in its `type` or its cast, and mind the letter case",
        )),
        Err(failure) => Err(failure.error),
    }
}

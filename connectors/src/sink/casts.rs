//! Chooses each column's cast: its own `type` setting comes first, then the user's rules, then the ready set.

use rowtide_pipeline::{
    Cast, CastRule, ColumnIntent, Error, Intent, Result, TableInfo, TableSpec, UserType, ZeroDateCast, ZeroDates,
};
use rowtide_schemas::{Column, Kind, TableName};

use super::SqlSink;
use crate::sql::{quoted_list, words};

/// Names that mean one type. People write any of them.
const SYNONYMS: &[&[&str]] = &[
    &["character varying", "varchar"],
    &["character", "char"],
    &["integer", "int", "int4"],
    &["bigint", "int8"],
    &["smallint", "int2"],
    &["boolean", "bool"],
    &["numeric", "decimal"],
    &["double precision", "double", "float8"],
    &["timestamp without time zone", "timestamp"],
    &["timestamp with time zone", "timestamptz"],
    &["time without time zone", "time"],
    &["integer unsigned", "int unsigned"],
];

/// A rule of a ready set.
pub(crate) struct SetRule {
    from: &'static str,
    to: &'static str,
    nulls_zero_dates: bool,
}

impl SetRule {
    pub const fn to(from: &'static str, to: &'static str) -> Self {
        Self { from, to, nulls_zero_dates: false }
    }

    pub const fn without_zero_dates(self) -> Self {
        Self { nulls_zero_dates: true, ..self }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct CastRequest<'a> {
    pub to: CastTo<'a>,
    pub source: &'a Column,
    /// See [`ColumnIntent::root`].
    pub root: &'a (TableName, String),
}

#[derive(Clone, Copy)]
pub(crate) enum CastTo<'a> {
    Type(&'a str),
    Enum(&'a [String]),
    CaseInsensitive,
}

/// The cast of each column that has one, by its position. Its `to` is still as the rule spells it.
pub(crate) fn chosen_casts(spec: &TableSpec, intent: &Intent<'_>, set: &[SetRule]) -> Vec<(usize, Cast)> {
    let cast = |(position, ColumnIntent { rules, .. }): (usize, &ColumnIntent<'_>)| {
        let column = &spec.columns[position];
        let spellings = spellings_of(&column.source, !labels_of(&spec.source, &column.source).is_empty());
        let of_user = rules.iter().find(|rule| rule.names_type(&spellings));
        let of_user = of_user.map(|rule| (rule.to.as_deref(), rule.zero_dates == Some(ZeroDates::Null)));
        let of_set = |rule: &SetRule| {
            spellings.iter().any(|spelling| spelling == rule.from).then_some((Some(rule.to), rule.nulls_zero_dates))
        };
        let found = of_user.or_else(|| set.iter().find_map(of_set));
        let (to, nulls_zero_dates) = found.filter(|_| column.target_type.is_none())?;

        let is_date = matches!(column.source.kind, Kind::Date | Kind::Timestamp { .. });
        let identifies_rows = spec.key.contains(&position) || spec.version_column == Some(position);
        let zero_dates =
            if nulls_zero_dates && is_date && !identifies_rows { ZeroDateCast::ToNull } else { ZeroDateCast::None };
        Some((position, Cast { to: to.map(|to| to.trim().to_owned()), zero_dates, ..Cast::default() }))
    };
    intent.columns.iter().enumerate().filter_map(cast).collect()
}

/// Gives the user-defined types that the casts need.
pub(super) async fn apply(sink: &SqlSink, spec: &mut TableSpec, intent: &Intent<'_>) -> Result<Vec<UserType>> {
    let mut types = Vec::new();
    let session = &mut sink.pool.session().await?;
    let dialect = session.dialect();
    let set = intent.casts.filter(|_| !dialect.is_kin_of(&spec.source.engine));
    let set = set.map_or(&[][..], |set| sink.flavor.cast_set(dialect, set));
    for (position, mut cast) in chosen_casts(spec, intent, set) {
        if let Some(to) = &mut cast.to {
            let (source, root) = (&spec.columns[position].source, &intent.columns[position].root);
            let labels = labels_of(&spec.source, source);
            let request = CastRequest { to: read_to(to, source, &labels)?, source, root };
            let (declared, needed) = sink.flavor.cast_type(session, &request).await?;
            *to = declared;
            types.extend(needed.filter(|needed| !types.contains(needed)));
        }
        spec.columns[position].set_cast(&cast);
    }
    Ok(types)
}

/// A cast that was kept from an earlier run names its enum type, which must still get the source's new labels.
pub(super) async fn types_of_kept(sink: &SqlSink, spec: &TableSpec) -> Result<Vec<UserType>> {
    let mut types = Vec::new();
    for column in spec.columns.iter().filter(|column| column.cast().is_some_and(|cast| !cast.is_inverse)) {
        let (labels, root) =
            (labels_of(&spec.source, &column.source), (spec.name().clone(), column.source.name.clone()));
        let to = if labels.is_empty() { CastTo::CaseInsensitive } else { CastTo::Enum(&labels) };
        if !labels.is_empty() || column.chosen_type() == Some("citext") {
            let request = CastRequest { to, source: &column.source, root: &root };
            let (declared, needed) = sink.flavor.cast_type(&mut sink.pool.session().await?, &request).await?;
            types.extend(needed.filter(|_| column.chosen_type() == Some(&declared)));
        }
    }
    Ok(types)
}

pub(crate) fn read_to<'a>(to: &'a str, source: &Column, labels: &'a [String]) -> Result<CastTo<'a>> {
    let misuse = |what: &str| {
        let cause =
            format!("the column {:?} is a {}, and only {what} can be cast to {to:?}", source.name, source.declared);
        Err(Error::usage(cause, "Narrow the cast's `from`, or name a type in its `to`"))
    };
    match to.to_lowercase().replace(['_', ' '], "-").as_str() {
        "enum" if labels.is_empty() => misuse("an enum"),
        "enum" => Ok(CastTo::Enum(labels)),
        "case-insensitive" if !matches!(source.kind, Kind::Text { .. }) => misuse("text"),
        "case-insensitive" => Ok(CastTo::CaseInsensitive),
        "" => Err(Error::usage("a cast's `to` is empty", "Name a type there, or leave it out")),
        _ => Ok(CastTo::Type(to)),
    }
}

/// Whether `rule` is about this column, be there an earlier rule for it or not.
pub fn cast_matches(rule: &CastRule, table: &TableInfo, column: &Column) -> bool {
    let is_enum = !labels_of(table, column).is_empty();
    rule.admits(&table.name, &column.name) && rule.names_type(&spellings_of(column, is_enum))
}

/// Empty unless the column is an enum.
pub(crate) fn labels_of(table: &TableInfo, column: &Column) -> Vec<String> {
    let listed = words(&column.declared).first().and_then(|first| first.strip_prefix("enum")).map(quoted_list);
    let defined = || Some(table.types.iter().find(|found| found.name == column.declared)?.labels.clone());
    listed.or_else(defined).unwrap_or_default()
}

/// The names that a rule may have for a column's type: with its length or without, and under each synonym.
pub(crate) fn spellings_of(column: &Column, is_enum: bool) -> Vec<String> {
    let declared =
        column.declared.rsplit_once(" CHARACTER SET ").map_or(&*column.declared, |(bare, _)| bare).to_lowercase();
    let (name, length) = match declared.find('(').zip(declared.rfind(')')) {
        Some((start, end)) if start < end => {
            ([&declared[..start], &declared[end + 1..]].concat(), &declared[start..=end])
        }
        _ => (declared.clone(), ""),
    };
    let mut spellings = vec![declared.clone(), name.trim_matches('"').to_owned()];
    for synonym in SYNONYMS.iter().filter(|names| names.contains(&name.as_str())).copied().flatten() {
        spellings.extend([(*synonym).to_owned(), format!("{synonym}{length}")]);
    }
    spellings.extend(is_enum.then(|| "enum".to_owned()));
    spellings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_known_by_its_synonyms_and_without_its_length() {
        let has = |declared: &str, spelling: &str| {
            let column =
                Column { name: String::new(), kind: Kind::Other, declared: declared.into(), nullable: true, id: None };
            spellings_of(&column, false).iter().any(|found| found == spelling)
        };
        assert!(
            has("timestamp(3) with time zone", "timestamptz") && has("timestamp(3) with time zone", "timestamptz(3)")
        );
        assert!(has("int(10) unsigned", "int unsigned") && !has("int(10) unsigned", "int"));
        assert!(has("char(32) CHARACTER SET ascii COLLATE ascii_bin", "char(32)"));
        assert!(!has("tinyint(4)", "tinyint(1)") && !has("character varying(32)", "char(32)"));
    }
}

//! What `check` says of casts: a framework that has a set, a rule that matches nothing, and what no set can know.

use rowtide_connectors::cast_matches;
use rowtide_pipeline::{CastRule, CastSet, Finding, Framework, Settings, SpecColumn, TableSpec};
use rowtide_schemas::Kind;

/// `is_across_kinds` if one server is PostgreSQL, and the other MySQL or MariaDB.
pub fn cast_findings(settings: &Settings, tables: &[&TableSpec], is_across_kinds: bool) -> Vec<Finding> {
    let is_used = |rule: &CastRule| {
        tables.iter().any(|table| table.columns.iter().any(|column| cast_matches(rule, &table.source, &column.source)))
    };
    let unused = settings.cast_rules.iter().filter(|rule| !is_used(rule)).map(|rule| {
        Finding::warning(
            format!("the cast from {:?} matches no column", rule.from),
            "Check its `from`, `table` and `column`",
        )
    });
    let mut findings: Vec<_> = unused.collect();
    let Some(framework) = Framework::of(tables.iter().map(|table| table.name())).filter(|_| is_across_kinds) else {
        return findings;
    };
    let has_casts = tables.iter().flat_map(|table| &table.columns).any(|column| column.cast().is_some());
    if !has_casts && settings.casts.is_none() && !tables.iter().all(|table| table.rules.adopt) {
        findings.push(Finding::warning(
            format!(
                "these are the tables of a {} application, which expects other types in the target",
                framework.name
            ),
            format!(
                "If it is to move there, add --casts {}; or have it make its tables, and add --overwrite",
                framework.keyword
            ),
        ));
    }
    findings.extend(possible_durations(tables).filter(|_| framework.casts == CastSet::Django));
    findings
}

/// On MySQL, Django keeps a duration as a plain number.
pub fn possible_durations(tables: &[&TableSpec]) -> Option<Finding> {
    let is_cast_from_mysql = |table: &&TableSpec| {
        let is_instant =
            |column: &SpecColumn| column.source.declared.starts_with("datetime") && column.chosen_type().is_some();
        table.name().name == "django_migrations" && table.columns.iter().any(is_instant)
    };
    let may_be_one = |column: &&SpecColumn| {
        let is_id = column.source.name == "id" || column.source.name.ends_with("_id");
        column.source.kind == Kind::Int { bits: 64, unsigned: false } && column.target_type.is_none() && !is_id
    };
    let names = tables.iter().flat_map(|table| {
        table.columns.iter().filter(may_be_one).map(|column| format!("{}.{}", table.name().name, column.source.name))
    });
    let names: Vec<_> = names.collect();
    (tables.iter().any(is_cast_from_mysql) && !names.is_empty()).then(|| {
        Finding::warning(
            format!("a DurationField cannot be told from a BigIntegerField, and these stay bigint: {}", names.join(", ")),
            "For each that is a duration, add a [[cast]] with from = \"bigint\", to = \"interval\", and its table and column",
        )
    })
}

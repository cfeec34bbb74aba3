//! What `check` and `schema` learn from the target about one table.

use rowtide_pipeline::{Finding, Misfit, Result, SpecColumn, TableSpec, TargetPlan};

use super::assessment::assess;
use super::mapping::{Names, room};
use super::{Existing, SinkFlavor, SqlSink};
use crate::sql::{Condition, Dialect, Session, list};
use crate::target_errors::ddl_is_off;
use crate::values::Room;

pub(super) async fn plan(sink: &SqlSink, spec: &TableSpec, before: &[SpecColumn]) -> Result<TargetPlan> {
    let session = &mut sink.pool.session().await?;
    let (dialect, names) = (session.dialect(), Names::of(sink, &session.facts, spec)?);
    let assessment = assess(sink, session, spec, &names, before).await?;
    let mut findings: Vec<_> = assessment.refusal.into_iter().map(Finding::from).collect();
    if !sink.ddl && !assessment.statements.is_empty() {
        findings.push(ddl_is_off(&[]).into());
    }
    if !sink.flavor.defines_types_alike(session, spec).await? {
        findings.push(Finding::warning(
            "the target defines one of its columns' types otherwise; a row whose value that would alter is parked",
            "Define the composite or range type as the source does",
        ));
    }
    findings.extend(type_risks(sink.flavor, dialect, spec, &names, assessment.existing.as_ref()));
    if let Some(existing) = &assessment.existing {
        findings.extend(side_effects(dialect, &names, existing));
        findings.extend(privileges(sink.flavor, session, &names).await?);
        if !sink.flavor.sees_triggers(session, &names.place).await? {
            let note = Finding::note("the target's user cannot see triggers, so rows are read back, which is slower");
            let grant = format!("GRANT TRIGGER ON {} TO {};", names.quoted, session.facts.grantee);
            findings.push(Finding { fix: Some(grant), ..note });
        }
    }
    let mut statements = assessment.statements;
    if let Some(wide_rows) = assessment.wide_rows.filter(|_| !statements.is_empty()) {
        findings.push(Finding::warning(wide_rows.warning, wide_rows.fix));
        statements.insert(0, wide_rows.setting.into());
    }
    Ok(TargetPlan { statements, indexes: assessment.indexes, findings })
}

fn type_risks(
    flavor: &dyn SinkFlavor,
    dialect: Dialect,
    spec: &TableSpec,
    names: &Names,
    existing: Option<&Existing>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut by_risk = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (position, (column, name)) in spec.columns.iter().zip(&names.columns).enumerate() {
        let risk = flavor.odd_values(&spec.source.engine, &column.source.kind, spec.key.contains(&position));
        let risk = risk.filter(|_| column.misfit == Misfit::Park);
        let target = existing.and_then(|existing| existing.column(dialect, name)).filter(|target| !target.generated);
        let room = target.map(|target| room(dialect, spec, column, target));
        match (target, room) {
            (Some(target), Some(Room::Some)) => findings.push(Finding::warning(
                format!(
                    "not every {} of {:?} fits the target's {}; a row whose value does not is parked",
                    column.source.declared, column.source.name, target.column.declared
                ),
                "Widen the target column, or set its `misfit` rule",
            )),
            (_, Some(Room::All)) => {}
            (None, _) if column.chosen_type().is_some() => {}
            _ => risk
                .into_iter()
                .for_each(|risk| by_risk.entry(risk).or_default().push(format!("{:?}", column.source.name))),
        }
        if target.is_some_and(|target| !target.column.nullable)
            && column.source.nullable
            && !spec.key.contains(&position)
        {
            findings.push(Finding::warning(
                format!("{name:?} is NOT NULL in the target only; a row with a NULL there is parked"),
                "Let the target column be NULL",
            ));
        }
    }
    findings.extend(by_risk.into_iter().map(|(risk, columns)| Finding {
        fix: Some("If such values occur, give the column another `type`, or a `misfit` rule".into()),
        ..Finding::note(format!("a row is parked if it holds {risk} in {}", list(columns)))
    }));
    findings
}

fn side_effects(dialect: Dialect, names: &Names, existing: &Existing) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !existing.triggers.is_empty() {
        findings.push(Finding::warning(
            format!(
                "the target's triggers ({}) fire on every write, also when a replay or a repair sends a row again",
                list(&existing.triggers)
            ),
            "Drop them until the cut-over, or make them safe to repeat. A row that one skips or rewrites is parked; \
             what it does to other rows is found only by comparison",
        ));
    }
    if !existing.rules.is_empty() {
        findings.push(Finding::warning(
            format!(
                "the target's rules ({}) apply to every write; a row that one skips or rewrites is parked",
                list(&existing.rules)
            ),
            "Drop them until the cut-over",
        ));
    }
    if existing.refuses_on_conflict(dialect, &names.key) {
        findings.push(Finding::note(
            "the target has child tables, rules or a deferrable key, so it is written one batch at a time, without COPY",
        ));
    }
    for target in &existing.columns {
        let name = &target.column.name;
        let is_fed = names.columns.iter().any(|fed| dialect.same_column(fed, name));
        if target.set_on_update && !is_fed {
            findings.push(Finding::warning(
                format!(
                    "the target's column {name:?} is set ON UPDATE, also when a replay or a repair sends a row again"
                ),
                "Do not read it as the time of a change",
            ));
        } else if target.set_on_update {
            findings.push(Finding::note(format!(
                "the target's column {name:?} is set ON UPDATE; rowtide writes the source's value over that"
            )));
        } else if target.generated && is_fed {
            findings.push(Finding::note(format!(
                "the target computes {name:?} itself, so it is neither written nor compared"
            )));
        }
        if target.sequence.as_ref().is_some_and(|sequence| is_fed && !sequence.may_set) {
            findings.push(Finding::warning(
                format!("the sequence of {name:?} cannot be moved past the copied values"),
                "Grant SELECT and UPDATE on it",
            ));
        }
    }
    for index in existing.indexes.iter().filter(|index| index.unique && !index.is_over(dialect, &names.key)) {
        findings.push(Finding::note(format!(
            "the target has a second unique key, {:?}; a row that collides in it is parked and retried",
            index.name
        )));
    }
    if !existing.foreign_keys.is_empty() {
        findings.push(Finding::note(
            "the target has foreign keys; a row that arrives before its parent is parked and retried",
        ));
    }
    findings
}

/// Explaining a statement checks its privileges and changes nothing.
async fn privileges(flavor: &dyn SinkFlavor, session: &mut Session, names: &Names) -> Result<Option<Finding>> {
    let (table, key) = (&names.quoted, session.dialect().name(&names.key[0]));
    let overriding = flavor.behaviour().overriding;
    let insert = format!("INSERT INTO {table} ({key}){overriding} SELECT {key} FROM {table}");
    for statement in [insert, format!("UPDATE {table} SET {key} = DEFAULT"), format!("DELETE FROM {table}")] {
        match session.run(format!("EXPLAIN {statement} WHERE 1 = 0")).await {
            Err(failure) if !failure.error.is_about_one_table() => return Err(failure.error),
            Err(failure) if failure.is(session.dialect(), Condition::AccessDenied) => {
                return Ok(Some(failure.error.into()));
            }
            _ => {}
        }
    }
    Ok(None)
}

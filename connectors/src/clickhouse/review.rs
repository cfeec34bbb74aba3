//! What `check` and `schema` learn from ClickHouse about one table.

use rowtide_pipeline::{Finding, Misfit, Result, SpecColumn, TargetPlan, VERSION_COLUMN};
use rowtide_schemas::Kind;

use super::catalog::Existing;
use super::design::Design;
use super::names::DELETED_COLUMN;
use super::server::Server;
use super::types::{Base, Type};
use crate::sql::list;
use crate::target_errors::ddl_is_off;

impl Design<'_> {
    pub async fn plan(&self, before: &[SpecColumn]) -> Result<TargetPlan> {
        let assessment = self.assess(before).await?;
        let mut findings: Vec<_> = assessment.refusal.into_iter().map(Finding::from).collect();
        if !self.sink.ddl && !assessment.statements.is_empty() {
            findings.push(ddl_is_off(&[]).into());
        }
        if assessment.view.is_none() {
            findings.push(Finding::warning(
                format!(
                    "the name {:?} is taken, so the table gets no view of its current rows",
                    self.names.view().name
                ),
                "Read it with FINAL, or give one of the two another `target`",
            ));
        }
        findings.extend(self.type_risks(self.sink.client.server().await?, &assessment.types));
        findings.extend(assessment.existing.iter().flat_map(|existing| self.side_effects(existing)));
        let statements = assessment.statements.into_iter().chain(assessment.view.into_iter().flatten()).collect();
        Ok(TargetPlan { statements, indexes: Vec::new(), findings })
    }

    fn type_risks(&self, server: &Server, types: &[Type]) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut by_risk = std::collections::BTreeMap::<_, Vec<_>>::new();
        for ((column, wanted), found) in self.spec.columns.iter().zip(&self.types).zip(types) {
            let source = &column.source;
            let has_room = found.base.holds(&wanted.base) || found.base == Base::String;
            if !has_room || wanted.nullable && !found.nullable {
                findings.push(Finding::warning(
                    format!(
                        "not every value of {:?} fits the target's {found}; a row whose value does not is parked",
                        source.name
                    ),
                    format!("Make the target column a {wanted}, or set its `misfit` rule"),
                ));
            }
            let risk = match (&found.base, server.span_of(&found.base)) {
                _ if column.misfit != Misfit::Park => continue,
                (Base::Array(_), _) if source.nullable => "NULL, or an array with other dimensions or bounds,".into(),
                (Base::Array(_), _) => "an array with other dimensions or bounds".into(),
                (Base::Decimal(digits), _) if source.kind == Kind::Decimal(None) => {
                    format!(
                        "NaN, or more than {} digits before the point or {} after it,",
                        digits.whole, digits.fraction
                    )
                }
                (_, Some([first, last])) => format!("a date that is not from {} to {}", &first[..10], &last[..10]),
                _ => continue,
            };
            by_risk.entry(risk).or_default().push(format!("{:?}", source.name));
        }
        findings.extend(by_risk.into_iter().map(|(risk, columns): (String, _)| Finding {
            fix: Some("If such values occur, give the column `type = \"String\"`, or a `misfit` rule".into()),
            ..Finding::note(format!("a row is parked if it holds {risk} in {}", list(columns)))
        }));
        findings
    }

    fn side_effects(&self, existing: &Existing) -> Vec<Finding> {
        let mut findings = Vec::new();
        if existing.clauses.contains(" TTL ") {
            findings.push(Finding::warning(
                "the target table has a TTL; rowtide copies an expired row again, and a tombstone that expires hides nothing",
                "Remove the TTL, and leave old rows out with the table's `filter`",
            ));
        }
        if ["merge_with_cleanup = 1", "clean_deleted_rows"].iter().any(|setting| existing.clauses.contains(setting)) {
            findings.push(Finding::warning(
                "the target table may drop its tombstones, after which a late write brings a deleted row back",
                "Run OPTIMIZE ... CLEANUP only while no rowtide process runs",
            ));
        }
        let is_fed = |column: &str| {
            [VERSION_COLUMN, DELETED_COLUMN].contains(&column) || self.columns().any(|(fed, _)| fed == column)
        };
        for column in existing.columns.iter().filter(|column| !column.is_computed && !is_fed(&column.name)) {
            findings.push(Finding::note(format!(
                "no source column fills {:?}, so each write sets it to its default",
                column.name
            )));
        }
        findings
    }
}

//! Changes that a source makes to a table without moving its cursor, and what is not copied at all.

use super::placement::dotted_target_finding;
use super::planner::Planner;
use super::tracking::Tracking;
use crate::config::{TableSpec, table_options, withholding_findings};
use crate::error::Result;
use crate::finding::Finding;
use crate::ports::UntrackedChange;

impl Planner {
    /// Those of the table's untracked changes that its settings alone would miss.
    pub async fn untracked_changes(&self, table: &TableSpec, tracking: Tracking) -> Result<Vec<UntrackedChange>> {
        let misses_updates = tracking.by_cursor && !tracking.by_xmin;
        let misses_deletes = table.rules.deletes && !table.rules.sweep;
        let can_miss = !table.source.is_view && !tracking.by_log && (misses_updates || misses_deletes);
        let Some(source) = self.servers.source.introspection().filter(|_| can_miss) else { return Ok(Vec::new()) };
        let mut changes = source.untracked_changes(table).await?;
        for change in &mut changes {
            change.deletes &= misses_deletes;
            change.updates &= misses_updates;
        }
        changes.retain(|change| change.deletes || change.updates);
        Ok(changes)
    }

    /// What a person may take for part of the table, but is not copied.
    pub async fn omissions(&self, table: &TableSpec) -> Result<Vec<Finding>> {
        let mut findings = self.setting_findings(table).await?;
        if let Some(source) = self.servers.source.introspection() {
            findings.extend(self.retry.run(|| source.omissions(table)).await?);
        }
        Ok(findings)
    }

    /// Where the table's settings may not do what was meant. It asks no server.
    pub async fn setting_findings(&self, table: &TableSpec) -> Result<Vec<Finding>> {
        let catalog = self.retry.run(|| self.catalog.any()).await?;
        let options = table_options(&self.catalog.selector(), &catalog.value, &table.source)?;
        let unreadable = self.servers.source.introspection().map(|source| source.unreadable_columns(table.name()));
        let mut findings = withholding_findings(table, self.settings(), &options, &unreadable.unwrap_or_default());
        findings.extend(dotted_target_finding(&options));
        Ok(findings)
    }
}

impl TableSpec {
    /// This table, swept and compared often enough to follow `changes`.
    pub fn following(&self, changes: &[UntrackedChange]) -> Self {
        let mut rules = self.rules.clone();
        // Without rowtide's version column a sweep cannot tell its rows from others', so it must be asked for.
        rules.sweep |= self.version_column.is_none() && changes.iter().any(|change| change.deletes);
        if changes.iter().any(|change| change.updates) {
            rules.compare_every = Some(rules.sweep_every.min(rules.compare_every.unwrap_or(rules.sweep_every)));
        }
        Self { rules, ..self.clone() }
    }
}

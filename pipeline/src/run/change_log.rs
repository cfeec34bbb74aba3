//! What commands ask about the source's log, besides reading it.

use std::sync::Arc;

use super::engine::Engine;
use crate::config::TableSpec;
use crate::error::{Class, Result};
use crate::finding::{Finding, Severity};
use crate::planning::{Planned, obstacle_to_any_log};
use crate::ports::Coverage;

impl Engine {
    /// Whether `capture` is "log" for the table, in a source that has one.
    pub async fn wants_log(&self, table: &TableSpec) -> Result<bool> {
        Ok(self.opener.tracking(table).await?.wants_log)
    }

    /// Why the log cannot cover a table that wants it.
    pub async fn obstacle_to_log(&self, table: &TableSpec) -> Result<Option<Finding>> {
        if !self.wants_log(table).await? {
            return Ok(None);
        }
        Ok(match self.retry.run(|| self.opener.planner.log_coverage(table)).await? {
            Coverage::Covered { .. } => None,
            Coverage::Uncovered(why) => Some(why),
        })
    }

    async fn wanting_log(&self, planned: &[Planned]) -> Result<Vec<Arc<TableSpec>>> {
        let mut wanting = Vec::new();
        for spec in planned.iter().filter_map(|table| table.spec.as_ref().ok()) {
            if self.wants_log(spec).await? {
                wanting.push(spec.clone());
            }
        }
        Ok(wanting)
    }

    /// What is wrong with the source's set-up for its log, if any of these tables wants that.
    pub async fn review_log(&self, planned: &[Planned]) -> Result<Vec<Finding>> {
        if self.wanting_log(planned).await?.is_empty() {
            return Ok(Vec::new());
        }
        let log = self.servers.source.require_change_log()?;
        let pipeline = self.retry.run(|| self.servers.store.pipeline()).await?.unwrap_or_default();
        self.retry.run(|| log.review(&pipeline.id)).await
    }

    /// What an administrator runs in the source for those of these tables that want the log.
    pub async fn log_setup(&self, planned: &[Planned]) -> Result<Vec<String>> {
        let mut tables = self.wanting_log(planned).await?;
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        tables.retain(|table| obstacle_to_any_log(table).is_none());
        self.servers.source.require_change_log()?.setup(&tables).await
    }

    pub(super) async fn require_usable_log(&self, planned: &[Planned]) -> Result<()> {
        for finding in self.review_log(planned).await? {
            match finding.severity {
                Severity::Error => return Err(finding.into_error(Class::Usage)),
                Severity::Warning => tracing::warn!(fix = finding.fix, "{}", finding.message),
                Severity::Note => {}
            }
        }
        Ok(())
    }
}

//! The entries of the pipeline's running processes.

use std::time::Duration;

use async_trait::async_trait;
use rowtide_pipeline::{Class, Dismissal, Error, Lease, PipelineState, Requests, Result, WorkerInfo, WorkerRegistry};

use super::format::{pipeline_query, pipeline_state};
use super::table_states::lease;
use super::{PipelineScope, SqlStore, from_json};
use crate::sql::TextRow;

#[async_trait]
impl WorkerRegistry for SqlStore {
    async fn register(&self, worker: &WorkerInfo, lifetime: Duration) -> Result<()> {
        let scope = self.scope().await?;
        let PipelineScope { dialect, pipeline } = &scope;
        let (id, role, process) = (dialect.text(&worker.id), scope.json(&worker.role)?, dialect.text(&worker.process));
        let insert = format!(
            "INSERT INTO _rowtide_workers VALUES ({pipeline}, {id}, {role}, {process}, {} + {}, 0, NULL)",
            dialect.now(),
            lifetime.as_micros()
        );
        self.heartbeat.run(insert).await.map(drop)
    }

    async fn renew(
        &self,
        worker: &str,
        lifetime: Duration,
        backing_off: Option<&str>,
    ) -> Result<Option<PipelineState>> {
        let scope = self.scope().await?;
        let (pipeline, worker, now) = (&scope.pipeline, scope.dialect.text(worker), scope.dialect.now());
        let backing_off = scope.dialect.optional_text(backing_off);
        let mut session = self.heartbeat.session().await?;
        let renewal = format!(
            "UPDATE _rowtide_workers SET expires_at = {now} + {}, renewals = renewals + 1, \
             backing_off = {backing_off} WHERE pipeline = {pipeline} AND id = {worker}",
            lifetime.as_micros()
        );
        if session.run(renewal).await?.affected == 0 {
            return Ok(None);
        }
        let state = session.run(pipeline_query(&scope)).await?.rows.first().map(pipeline_state);
        // A dump makes a table before it fills it.
        state.ok_or_else(|| Error::new(Class::Changed, "this pipeline's state is gone"))?.map(Some)
    }

    async fn held(&self, worker: &str) -> Result<Vec<(Lease, Requests)>> {
        let PipelineScope { dialect, pipeline } = self.scope().await?;
        // Before the query, which a later save would not be in.
        let known = self.restore_guard.snapshot();
        let mut session = self.heartbeat.session().await?;
        let query = format!(
            "SELECT table_name, fence, revision, requested, requested_thorough, saves, (SELECT {}) \
             FROM _rowtide_tables WHERE pipeline = {pipeline} AND owner = {}",
            session.facts.run,
            dialect.text(worker)
        );
        let mut held = Vec::new();
        for row in session.run(query).await?.rows {
            let (lease, saves) = (lease(&row)?, row.number(5)?);
            if known.get(&(lease.table.clone(), None)).is_none_or(|seen| seen.still_holds(&row.text(6), saves)) {
                held.push((lease, Requests { latest: row.number(3)?, thorough: row.number(4)? }));
            }
        }
        Ok(held)
    }

    async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        let PipelineScope { dialect, pipeline } = self.scope().await?;
        let query = format!(
            "SELECT id, role, process, expires_at - {}, renewals, backing_off FROM _rowtide_workers \
             WHERE pipeline = {pipeline} ORDER BY id",
            dialect.now()
        );
        let worker = |row: &TextRow| {
            Ok(WorkerInfo {
                id: row.text(0),
                role: from_json(&row.text(1))?,
                process: row.text(2),
                micros_left: row.number(3)?,
                renewals: row.number(4)?,
                backing_off: row.optional(5),
            })
        };
        self.pool.run(query).await?.rows.iter().map(worker).collect()
    }

    async fn dismiss(&self, worker: &str, when: Dismissal) -> Result<()> {
        let PipelineScope { dialect, pipeline } = self.scope().await?;
        let expired =
            if when == Dismissal::IfExpired { format!(" AND expires_at < {}", dialect.now()) } else { String::new() };
        self.pool
            .run(format!(
                "DELETE FROM _rowtide_workers WHERE pipeline = {pipeline} AND id = {}{expired}",
                dialect.text(worker)
            ))
            .await
            .map(drop)
    }
}

//! The store's own tables, and the pipeline's entry.

use async_trait::async_trait;
use rowtide_pipeline::{PipelineState, PipelineStore, Result};
use rowtide_schemas::SourceTime;

use super::format::{FORMAT, pipeline_query, pipeline_state};
use super::{PipelineScope, SqlStore, tables};
use crate::append_only;
use crate::sql::{Execution, create_missing, existing, removal, run_removal};

#[async_trait]
impl PipelineStore for SqlStore {
    async fn pipeline(&self) -> Result<Option<PipelineState>> {
        let scope = self.scope().await?;
        let mut session = self.pool.session().await?;
        if existing(&mut session, &["_rowtide_pipelines"]).await?.is_empty() {
            return Ok(None);
        }
        session.run(pipeline_query(&scope)).await?.rows.first().map(pipeline_state).transpose()
    }

    async fn create(&self) -> Result<()> {
        let PipelineScope { dialect, pipeline } = self.scope().await?;
        let mut session = self.pool.session().await?;
        create_missing(&mut session, &tables::definitions(dialect), self.ddl).await?;
        let (keep, id) = (dialect.on_conflict("pipeline"), fastrand::u64(..));
        let insert = format!(
            "INSERT INTO _rowtide_pipelines VALUES ({pipeline}, {FORMAT}, '{{\"id\":\"{id:016x}\"}}') \
             {keep} format = _rowtide_pipelines.format"
        );
        session.run(insert).await?;
        Ok(())
    }

    async fn set_pipeline(&self, state: &PipelineState) -> Result<()> {
        let scope = self.scope().await?;
        self.pool
            .run(format!(
                "UPDATE _rowtide_pipelines SET state = {} WHERE pipeline = {}",
                scope.json(state)?,
                scope.pipeline
            ))
            .await
            .map(drop)
    }

    async fn replace_pipeline(&self, old: &PipelineState, new: &PipelineState) -> Result<bool> {
        let scope = self.scope().await?;
        let (pipeline, mut session) = (&scope.pipeline, self.pool.session().await?);
        let lock = format!("SELECT format, state FROM _rowtide_pipelines WHERE pipeline = {pipeline}");
        let stored = session.begin(&(lock + scope.dialect.for_update())).await?;
        let is_unchanged = stored.rows.first().map(pipeline_state).transpose()?.as_ref() == Some(old);
        if is_unchanged {
            session
                .run(format!("UPDATE _rowtide_pipelines SET state = {} WHERE pipeline = {pipeline}", scope.json(new)?))
                .await?;
        }
        session.commit().await?;
        Ok(is_unchanged)
    }

    async fn setup(&self) -> Result<Vec<String>> {
        let dialect = self.pool.dialect().await?;
        let sent = if self.target_is_append_only { append_only::definitions(dialect) } else { Vec::new() };
        Ok(tables::definitions(dialect).into_iter().chain(sent).map(|(_, statement)| statement).collect())
    }

    async fn remove(&self, really: bool) -> Result<Vec<String>> {
        let PipelineScope { dialect, pipeline } = self.scope().await?;
        let mut others: Vec<_> = tables::definitions(dialect)
            .into_iter()
            .map(|(name, _)| (name, format!("pipeline = {pipeline}")))
            .collect();
        others.pop();
        let session = &mut self.pool.session().await?;
        let statements = removal(session, &self.pipeline, "_rowtide_pipelines", &others, self.ddl).await?;
        run_removal(session, statements, Execution::run_if(really)).await
    }

    async fn now(&self) -> Result<SourceTime> {
        self.pool.now().await
    }

    async fn incarnation(&self) -> Result<String> {
        let mut session = self.pool.session().await?;
        Ok(session.run(format!("SELECT {}", session.facts.run)).await?.only_row()?.text(0))
    }
}

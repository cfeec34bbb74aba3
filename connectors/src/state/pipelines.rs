//! The store's own tables, and the pipeline's entry.

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_pipeline::{Class, Error, Notes, PipelineState, PipelineStore, Result, Store};
use rowtide_schemas::SourceTime;

use super::format::{Entry, FORMAT, pipeline_entry, pipeline_query};
use super::{PipelineScope, SqlStore, tables};
use crate::append_only;
use crate::sql::{Execution, create_missing, existing, removal, run_removal};

impl SqlStore {
    async fn entry(&self) -> Result<Option<Entry>> {
        let scope = self.scope().await?;
        let mut session = self.pool.session().await?;
        if existing(&mut session, &["_rowtide_pipelines"]).await?.is_empty() {
            return Ok(None);
        }
        session.run(pipeline_query(&scope)).await?.rows.first().map(pipeline_entry).transpose()
    }

    /// Stores what `change` makes of the entry, unless that is `None`. Says whether it has.
    async fn change_entry(&self, change: impl FnOnce(Entry) -> Option<Entry> + Send) -> Result<bool> {
        let scope = self.scope().await?;
        let (pipeline, mut session) = (&scope.pipeline, self.pool.session().await?);
        let lock = format!("SELECT format, state FROM _rowtide_pipelines WHERE pipeline = {pipeline}");
        let stored = session.begin(&(lock + scope.dialect.for_update())).await?;
        let changed = stored.rows.first().map(pipeline_entry).transpose()?.and_then(change);
        if let Some(new) = &changed {
            session
                .run(format!("UPDATE _rowtide_pipelines SET state = {} WHERE pipeline = {pipeline}", scope.json(new)?))
                .await?;
        }
        session.commit().await?;
        Ok(changed.is_some())
    }
}

#[async_trait]
impl PipelineStore for SqlStore {
    async fn pipeline(&self) -> Result<Option<PipelineState>> {
        Ok(self.entry().await?.map(|entry| entry.state))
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
        self.change_entry(|entry| Some(Entry { state: state.clone(), ..entry })).await.map(drop)
    }

    async fn replace_pipeline(&self, old: &PipelineState, new: &PipelineState) -> Result<bool> {
        self.change_entry(|entry| (entry.state == *old).then(|| Entry { state: new.clone(), ..entry })).await
    }

    async fn notes(&self) -> Result<Notes> {
        Ok(self.entry().await?.map(|entry| entry.notes).unwrap_or_default())
    }

    async fn replace_notes(&self, old: &Notes, new: &Notes) -> Result<bool> {
        let is_stored =
            self.change_entry(|entry| (entry.notes == *old).then(|| Entry { notes: new.clone(), ..entry })).await?;
        if !is_stored && self.entry().await?.is_none() {
            return Err(Error::new(Class::Changed, "this pipeline's state is gone"));
        }
        Ok(is_stored)
    }

    async fn pipeline_names(&self) -> Result<Vec<String>> {
        let session = &mut self.pool.session().await?;
        if existing(session, &["_rowtide_pipelines"]).await?.is_empty() {
            return Ok(Vec::new());
        }
        let names = session.run("SELECT pipeline FROM _rowtide_pipelines ORDER BY pipeline").await?.rows;
        Ok(names.iter().map(|row| row.text(0)).collect())
    }

    fn of_pipeline(&self, name: &str) -> Option<Arc<dyn Store>> {
        Some(Arc::new(Self {
            pool: self.pool.clone(),
            heartbeat: self.heartbeat.clone(),
            pipeline: name.to_owned(),
            restore_guard: Default::default(),
            ..*self
        }))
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

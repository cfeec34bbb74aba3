//! The store's own tables and clock, and its one entry for the pipeline as a whole.

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_schemas::SourceTime;
use serde::{Deserialize, Serialize};

use super::Store;
use super::workers::Role;
use crate::error::{Class, Error, Result, never_run};
use crate::state::notes::Notes;

#[async_trait]
pub trait PipelineStore: Send + Sync {
    /// `None` if the pipeline has never run. All other methods of a store need it to have been created.
    async fn pipeline(&self) -> Result<Option<PipelineState>>;
    /// Creates the store's tables and the pipeline's entry, where they are missing.
    async fn create(&self) -> Result<()>;
    async fn set_pipeline(&self, state: &PipelineState) -> Result<()>;
    /// Stores `new` if the pipeline's state is still `old`, and says whether it was.
    async fn replace_pipeline(&self, _old: &PipelineState, new: &PipelineState) -> Result<bool> {
        self.set_pipeline(new).await.map(|()| true)
    }
    /// Empty also if the pipeline has never run.
    async fn notes(&self) -> Result<Notes> {
        Ok(Notes::default())
    }
    /// Stores `new` if the notes are still `old`, and says whether they were.
    async fn replace_notes(&self, _old: &Notes, _new: &Notes) -> Result<bool> {
        Ok(true)
    }
    /// The names of all pipelines whose state is in the same place, this one's included.
    async fn pipeline_names(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    /// The store of one of those.
    fn of_pipeline(&self, _name: &str) -> Option<Arc<dyn Store>> {
        None
    }
    /// Statements that create the store's tables, each ending in a semicolon.
    async fn setup(&self) -> Result<Vec<String>>;
    /// The statements that remove this pipeline's state, after running them if `really`.
    async fn remove(&self, really: bool) -> Result<Vec<String>>;
    async fn now(&self) -> Result<SourceTime>;
    /// Changes when the store's server restarts, or another takes its place. For writers that hold no lease.
    async fn incarnation(&self) -> Result<String> {
        Ok(String::new())
    }
}

/// Changes the pipeline's state without undoing another process's change, and gives it as it then is.
pub async fn edit_pipeline(store: &dyn PipelineStore, change: impl Fn(&mut PipelineState)) -> Result<PipelineState> {
    loop {
        let old = store.pipeline().await?.ok_or_else(never_run)?;
        let mut new = old.clone();
        change(&mut new);
        if new == old || store.replace_pipeline(&old, &new).await? {
            return Ok(new);
        }
    }
}

/// The same for its notes.
pub(crate) async fn edit_notes(store: &dyn PipelineStore, change: impl Fn(&mut Notes)) -> Result<()> {
    loop {
        let old = store.notes().await?;
        let mut new = old.clone();
        change(&mut new);
        if new == old || store.replace_notes(&old, &new).await? {
            return Ok(());
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PipelineState {
    /// Made at random with the pipeline's entry.
    pub id: String,
    pub sealed_at: Option<SourceTime>,
    pub paused: bool,
    /// The source's, so that tables can be named without reaching it.
    pub default_schema: String,
}

impl PipelineState {
    /// Refuses to write for a pipeline that is sealed, or is paused and has no `sync` that would wait.
    pub(crate) fn admit(&self, role: Role) -> Result<()> {
        if let Some(at) = self.sealed_at {
            return Err(Error::new(Class::Refused, format!("this pipeline was sealed by `rowtide finish` at {at}"))
                .next("If the target is still only a copy, `rowtide finish --undo` opens it again"));
        }
        if self.paused && role != Role::Follow {
            return Err(Error::new(Class::Refused, "this pipeline is paused").next("Run `rowtide resume`"));
        }
        Ok(())
    }
}

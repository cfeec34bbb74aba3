//! Earlier offsets, to replay from or to go back to.

use async_trait::async_trait;
use rowtide_schemas::{Sample, TableName};

use crate::error::Result;

#[async_trait]
pub trait CheckpointStore: Send + Sync {
    /// Stores the samples under one new checkpoint id, and forgets the oldest checkpoints.
    async fn add_checkpoint(&self, samples: &[(TableName, Sample)]) -> Result<()>;
    /// The newest `limit` checkpoints, or only the one with `id`, oldest first.
    async fn checkpoints(&self, id: Option<u64>, limit: u64) -> Result<Vec<Checkpoint>>;
}

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub id: u64,
    pub table: TableName,
    pub sample: Sample,
}

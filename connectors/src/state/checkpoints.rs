//! Earlier offsets.

use async_trait::async_trait;
use rowtide_pipeline::{Checkpoint, CheckpointStore, Result};
use rowtide_schemas::{Sample, TableName};

use super::{SqlStore, from_json, table_name};
use crate::sql::list;

/// About a week of one checkpoint a minute.
const CHECKPOINTS_KEPT: u64 = 10_000;
const SAMPLES_AT_ONCE: usize = 20;

#[async_trait]
impl CheckpointStore for SqlStore {
    async fn add_checkpoint(&self, samples: &[(TableName, Sample)]) -> Result<()> {
        let scope = self.scope().await?;
        let pipeline = &scope.pipeline;
        let mut session = self.pool.session().await?;
        let id: u64 = session
            .begin(&format!("SELECT COALESCE(MAX(id), 0) + 1 FROM _rowtide_checkpoints WHERE pipeline = {pipeline}"))
            .await?
            .only_row()?
            .number(0)?;
        let keep = scope.dialect.on_conflict("pipeline, id, table_name");
        for samples in samples.chunks(SAMPLES_AT_ONCE) {
            let rows: Result<Vec<_>> = samples
                .iter()
                .map(|(table, sample)| {
                    Ok(format!("({pipeline}, {id}, {}, {})", scope.name(table), scope.json(sample)?))
                })
                .collect();
            session
                .run(format!(
                    "INSERT INTO _rowtide_checkpoints VALUES {} {keep} id = _rowtide_checkpoints.id",
                    list(rows?)
                ))
                .await?;
        }
        session
            .run(format!(
                "DELETE FROM _rowtide_checkpoints WHERE pipeline = {pipeline} AND id <= {}",
                id.saturating_sub(CHECKPOINTS_KEPT)
            ))
            .await?;
        Ok(session.commit().await?)
    }

    async fn checkpoints(&self, id: Option<u64>, limit: u64) -> Result<Vec<Checkpoint>> {
        let own = format!("FROM _rowtide_checkpoints WHERE pipeline = {}", self.scope().await?.pipeline);
        let chosen = id.map_or_else(
            || format!("id > (SELECT MAX(id) {own}) - {}", limit.min(CHECKPOINTS_KEPT)),
            |id| format!("id = {id}"),
        );
        let reply =
            self.pool.run(format!("SELECT id, table_name, sample {own} AND {chosen} ORDER BY id, table_name")).await?;
        reply
            .rows
            .iter()
            .map(|row| {
                Ok(Checkpoint {
                    id: row.number(0)?,
                    table: table_name(&row.text(1))?,
                    sample: from_json(&row.text(2))?,
                })
            })
            .collect()
    }
}

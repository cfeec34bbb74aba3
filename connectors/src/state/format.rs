//! The number of the stored format, which is checked whenever a pipeline's row is read.

use rowtide_pipeline::{Class, Error, Notes, PipelineState, Result};
use serde::{Deserialize, Serialize};

use super::{PipelineScope, from_json};
use crate::sql::TextRow;

/// The format of all `_rowtide_*` tables and of the documents in them.
pub(super) const FORMAT: u32 = 1;

/// Pipelines share the tables, so another one's newer format comes first, and is refused too.
pub(super) fn pipeline_query(PipelineScope { pipeline, .. }: &PipelineScope) -> String {
    format!(
        "SELECT format, state FROM _rowtide_pipelines WHERE pipeline = {pipeline} OR format > {FORMAT} \
         ORDER BY format DESC"
    )
}

/// The document in a pipeline's row.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(flatten)]
    pub state: PipelineState,
    #[serde(default, skip_serializing_if = "Notes::is_empty")]
    pub notes: Notes,
}

pub(super) fn pipeline_state(row: &TextRow) -> Result<PipelineState> {
    pipeline_entry(row).map(|entry| entry.state)
}

pub(super) fn pipeline_entry(row: &TextRow) -> Result<Entry> {
    let format: u32 = row.number(0)?;
    if format > FORMAT {
        return Err(Error::new(
            Class::Refused,
            format!("the state in this database has format {format}, and this rowtide knows formats up to {FORMAT}"),
        )
        .next("Upgrade rowtide"));
    }
    from_json(&row.text(1))
}

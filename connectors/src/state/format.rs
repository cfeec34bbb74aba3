//! The number of the stored format, which is checked whenever a pipeline's row is read.

use rowtide_pipeline::{Class, Error, PipelineState, Result};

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

pub(super) fn pipeline_state(row: &TextRow) -> Result<PipelineState> {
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

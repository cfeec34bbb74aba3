//! Refusing a source that has the stored identity, and yet may not be the database that the target's rows came from.

use rowtide_schemas::KeyRange;
use tokio::time::Instant;

use super::rows::extras_among;
use crate::delivery::Table;
use crate::error::{Error, Result};
use crate::state::SourceMatch;

/// Larger tables have the limit on mass deletes.
const MOST_COUNTED: usize = 1_000;

/// Refuses to go on from a source that is not known to be the same, if it lacks most of the target's rows.
pub(crate) async fn require_most_rows(table: &Table, source_match: SourceMatch) -> Result<()> {
    if source_match == SourceMatch::Same || table.spec.rules.allow_mass_delete || !table.spec.removes_extra_rows() {
        return Ok(());
    }
    let (source, all) = (table.rows()?, KeyRange::default());
    let keys = table.retry.run(|| table.target.keys(&all, MOST_COUNTED)).await?;
    let rows = keys.len() as u64;
    let keeps_enough = if keys.len() < MOST_COUNTED {
        extras_among(table, keys).await?.0.len() as u64 * 2 <= rows
    } else {
        // These are only the lowest keys, which an application may well have purged.
        table.retry.run(|| source.nth_key(&table.spec, &all, rows / 2)).await?.is_some()
    };
    if keeps_enough { Ok(()) } else { Err(lacks_most_rows()) }
}

/// Before most of the target's rows are removed, a fresh look must show that the source is still the same.
pub(super) async fn require_same_source(table: &Table) -> Result<()> {
    let asked = Instant::now();
    let binding = match &table.lease {
        Some(lease) => lease.read(|state| state.binding.clone()),
        None => table.retry.run(|| table.store.table(table.name())).await?.and_then(|stored| stored.state.binding),
    };
    let lineage = table.retry.run(|| table.catalog.lineage_since(asked)).await?;
    match binding.map(|binding| binding.admit_lineage(table.name(), &lineage.value)).transpose()? {
        None | Some(SourceMatch::Same) => Ok(()),
        Some(_) => Err(lacks_most_rows()),
    }
}

fn lacks_most_rows() -> Error {
    Error::needs_person(
        "the source's table was made anew and lacks most of the target's rows, so this may be another source \
         database. No row was removed",
        "Check the source URL. If the rows should go, run `rowtide offsets rebind`, or run again with \
         --allow-mass-delete",
    )
}

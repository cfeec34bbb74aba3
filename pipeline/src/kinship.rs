//! Refusing a source that has the stored identity, and yet may not be the database that the target's rows came from.

use rowtide_schemas::{KeyRange, TableName};
use tokio::time::Instant;

use crate::compare::extras_among;
use crate::state::{Binding, Kinship};
use crate::table::Table;
use crate::{Engine, Error, Lineage, Result};

/// Larger tables have the limit on mass deletes.
const MOST_COUNTED: usize = 1_000;

impl Binding {
    pub(crate) fn kinship(&self, name: &TableName, lineage: &Lineage) -> Kinship {
        self.provenance.as_ref().map_or(Kinship::Same, |stored| stored.kinship(name, lineage))
    }

    /// Refuses what is surely another source.
    pub(crate) fn admit_lineage(&self, name: &TableName, lineage: &Lineage) -> Result<Kinship> {
        match self.kinship(name, lineage) {
            Kinship::Other => Err(Error::needs_person(
                "its offset belongs to another source database: the server has restarted or been replaced, and its \
                 tables were made at other times",
                "Check the source URL. After a failover or restore, run `rowtide offsets rebind`; \
                 for a second source, use another --name",
            )),
            kinship => Ok(kinship),
        }
    }
}

impl Engine {
    /// Fails if the table's stored offset was made for another server that has this source's identity.
    pub async fn admit_lineage(&self, table: &crate::Planned) -> Result<()> {
        let Some(binding) = table.stored.as_ref().and_then(|stored| stored.state.binding.as_ref()) else {
            return Ok(());
        };
        binding.admit_lineage(&table.name, &self.retry.run(|| self.recent_lineage()).await?.value).map(drop)
    }
}

impl Table {
    /// Refuses to go on from a source that is not known to be the same, if it lacks most of the rows.
    pub async fn require_rows_if(&self, kinship: Kinship) -> Result<()> {
        if kinship == Kinship::Same || self.spec.rules.allow_mass_delete || !self.spec.removes_extra_rows() {
            return Ok(());
        }
        let all = KeyRange::default();
        let keys = self.retry.run(|| self.target.keys(&all, MOST_COUNTED)).await?;
        let rows = keys.len() as u64;
        let keeps_enough = if keys.len() < MOST_COUNTED {
            extras_among(self, keys).await?.0.len() as u64 * 2 <= rows
        } else {
            // These are only the lowest keys, which an application may well have purged.
            self.retry.run(|| self.engine.source.nth_key(&self.spec, &all, rows / 2)).await?.is_some()
        };
        if keeps_enough { Ok(()) } else { Err(lacks_most_rows()) }
    }

    /// Before most of the target's rows are removed, a fresh look must show that the source is still the same.
    pub async fn require_same_source(&self) -> Result<()> {
        let (engine, asked) = (&self.engine, Instant::now());
        let binding = match &self.held {
            Some(held) => held.ledger.read(|state| state.binding.clone()),
            None => self.retry.run(|| engine.store.table(self.name())).await?.and_then(|stored| stored.state.binding),
        };
        let lineage = self.retry.run(|| engine.lineage_since(asked)).await?;
        match binding.map(|binding| binding.admit_lineage(self.name(), &lineage.value)).transpose()? {
            None | Some(Kinship::Same) => Ok(()),
            Some(_) => Err(lacks_most_rows()),
        }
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

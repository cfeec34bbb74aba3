//! The entries as a table's rows, for sweeps and comparisons. Each method answers the one of its name in
//! [`SinkTable`](rowtide_pipeline::SinkTable).

use std::collections::HashMap;

use rowtide_pipeline::{Difference, Mismatch, Result};
use rowtide_schemas::{Key, KeyRange, Row, Version};

use super::sent::{Entry, Sent, hash_of};

impl Sent {
    async fn look_up<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> Result<HashMap<Key, Entry>> {
        self.entries(&mut self.pool.session().await?, keys).await
    }

    pub async fn versions(&self, keys: &[Key]) -> Result<HashMap<Key, Version>> {
        let certain = |entry: Entry| if entry.confirmed { entry.version } else { Version::UNSTAMPED };
        Ok(self.look_up(keys).await?.into_iter().map(|(key, entry)| (key, certain(entry))).collect())
    }

    /// Only digests cut a table into ranges, and entries have none. So `range` never has an upper end.
    pub async fn keys(&self, range: &KeyRange, limit: usize) -> Result<Vec<(Key, Version)>> {
        let page = self.page(range.after.as_ref(), limit).await?;
        Ok(page.into_iter().map(|(key, entry)| (key, entry.version)).collect())
    }

    pub async fn live_among(&self, keys: &[Key]) -> Result<Vec<(Key, Version)>> {
        let live = self.look_up(keys).await?.into_iter().filter(|(_, entry)| entry.is_live());
        Ok(live.map(|(key, entry)| (key, entry.version)).collect())
    }

    pub async fn differences(&self, rows: &[(Key, Row)]) -> Result<Vec<Difference>> {
        let entries = self.look_up(rows.iter().map(|(key, _)| key)).await?;
        let difference = |(key, row): &(Key, Row)| {
            let entry = entries.get(key);
            let mismatch = match entry.filter(|entry| entry.is_live()) {
                Some(entry) if entry.confirmed && entry.hash == Some(hash_of(row)) => return None,
                Some(_) => Mismatch::Different(Vec::new()),
                None => Mismatch::Missing,
            };
            Some(Difference { key: key.clone(), mismatch, seen: entry.map_or(Version::FOREIGN, |entry| entry.version) })
        };
        Ok(rows.iter().filter_map(difference).collect())
    }
}

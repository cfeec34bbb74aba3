//! The source's counters, which may lag or stand still, and its hashes.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use async_trait::async_trait;
use rowtide_pipeline::{Counter, DigestOf, Estimate, Result, RowHashes, Scans, Scope, Selection, TableSpec};
use rowtide_schemas::{KeyRange, TableName};

use crate::link::{Link, Server, unmodelled};
use crate::scenario::Counting;
use crate::world::{Values, World, key, table_name};

pub const COUNTERS_LAG: Duration = Duration::from_secs(3);

pub fn row_hash(id: u32, values: Option<Values>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (id, values).hash(&mut hasher);
    hasher.finish()
}

impl World {
    fn counter(&self, table: usize) -> Counter {
        let times = &self.source.tables[table].written_at;
        let (value, is_settled) = match self.scenario.counting {
            Counting::Exactly => (times.len(), true),
            Counting::Late => (times.iter().filter(|at| at.elapsed() >= COUNTERS_LAG).count(), true),
            Counting::BySeconds => {
                let second = times.last().map(|at| (*at - self.began).as_secs());
                (second.map_or(0, |second| second as usize + 1), second != Some(self.began.elapsed().as_secs()))
            }
            Counting::Never => (0, true),
        };
        Counter { value: value.to_string(), is_settled }
    }
}

impl Link {
    /// Takes the time that the source needs for so many rows.
    pub async fn go_over(&self, rows: u64) {
        let time = self.world.lock().scenario.row_time * rows as u32;
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
    }
}

#[async_trait]
impl Scans for Link {
    async fn counters(&self, _: &[String]) -> Result<HashMap<TableName, Counter>> {
        let read = |world: &mut World| {
            (0..world.scenario.tables).map(|table| (table_name("table", table), world.counter(table))).collect()
        };
        self.call(Server::Source, read).await
    }

    fn counts_at_commit(&self) -> bool {
        self.world.lock().scenario.counting == Counting::BySeconds
    }

    async fn can_digest_ranges(&self, _: &TableSpec, _: DigestOf) -> Result<bool> {
        Ok(true)
    }

    async fn digest_ranges(&self, table: &TableSpec, ranges: &[KeyRange], of: DigestOf) -> Result<Vec<(u64, u64)>> {
        let digest = |world: &World, range: &KeyRange| {
            let rows = world.select(table, &Selection::Range(range.clone()));
            let hashes = rows.iter().filter(|(_, row)| !row.deleted);
            let hashes = hashes.map(|(id, row)| row_hash(*id, row.live().filter(|_| of.scope == Scope::Rows)));
            hashes.fold((0, 0), |(count, all), hash| (count + 1, all ^ hash))
        };
        let digests = |world: &mut World| {
            world.witness.surveys += 1;
            ranges.iter().map(|range| digest(world, range)).collect()
        };
        let digests: Vec<(u64, u64)> = self.call(Server::Source, digests).await?;
        self.go_over(digests.iter().map(|(rows, _)| rows).sum()).await;
        Ok(digests)
    }

    async fn row_hashes(&self, table: &TableSpec, range: &KeyRange, limit: usize, _: u32) -> Result<Option<RowHashes>> {
        let rows = self.call(Server::Source, |world| world.select(table, &Selection::Range(range.clone()))).await?;
        self.go_over(rows.len().min(limit) as u64).await;
        let hashed =
            rows.iter().take(limit).map(|(id, row)| (key(*id), row.live().map(|values| row_hash(*id, Some(values)))));
        Ok(Some(hashed.collect()))
    }

    async fn highest_cursor(&self, _: &TableSpec) -> Result<Option<i128>> {
        unmodelled()
    }

    async fn estimate(&self, _: &TableSpec) -> Result<Option<Estimate>> {
        unmodelled()
    }

    fn forget_copy(&self, _: &TableName) {}
}

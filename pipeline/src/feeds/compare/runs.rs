//! Telling which of a side's rows may have changed, by a *checksum* of each, such as a CRC.
//!
//! The rows are cut into *runs*, each of which ends at a key whose hash says so, and so stays the same run whatever
//! happens to its neighbours. Only a hash of each run need be kept.

use rowtide_schemas::{Key, KeyRange};
use tokio::time::Instant;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::listing::PageSize;
use crate::delivery::Table;
use crate::error::Result;

/// With more rows to look up, comparing the whole table is quicker, or takes less memory.
pub(super) const MOST_CHANGED_ROWS: usize = 250_000;
const SHORTEST_RUN_ROWS: u64 = 8;
/// Of each side. A larger table gets longer runs.
const MOST_RUNS: u64 = 1 << 18;
const LEAST_ROWS_TO_CUT: u64 = 20_000;
/// More would not be a short statement.
const MOST_ROWS_TO_SKIP: u64 = 2_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Source,
    Target,
}

/// How rows are cut into runs.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub mean_rows: u64,
}

#[derive(Default)]
pub(super) struct Listed {
    pub rows: u64,
    pub sum_of_keys: u64,
    /// If no runs were known, the hashes of all.
    pub new_runs: Vec<u64>,
    /// If some were, the keys of the others.
    pub new_keys: Vec<Key>,
}

impl Runs {
    pub fn for_table_of(rows: u64) -> Self {
        Self { mean_rows: SHORTEST_RUN_ROWS.max(rows / MOST_RUNS) }
    }

    /// `None` if the side has no checksums, or if too much of it is not among the `known` hashes, which are in order.
    pub async fn list(self, table: &Table, side: Side, known: Option<&[u64]>) -> Result<Option<Listed>> {
        let whole = KeyRange::default();
        // Two statements at once take about half as long. A cut at any key only ends one run early.
        let Some(middle) = middle_key(table).await? else { return self.list_range(table, side, whole, known).await };
        let list = |range| self.list_range(table, side, range, known);
        let (low, high) = tokio::try_join!(list(whole.up_to(&middle)), list(whole.past(&middle)))?;
        Ok(low.zip(high).map(|(low, high)| low.joined(high)).filter(|both| both.new_keys.len() <= MOST_CHANGED_ROWS))
    }

    async fn list_range(
        self,
        table: &Table,
        side: Side,
        range: KeyRange,
        known: Option<&[u64]>,
    ) -> Result<Option<Listed>> {
        let first_hash = side as u64;
        let (mut listed, mut page_size) = (Listed::default(), PageSize::default());
        let (mut hash, mut keys) = (first_hash, Vec::new());
        let mut rest = Some(range);
        while let Some(range) = rest {
            let (limit, began) = (page_size.keys(table), Instant::now());
            let Some(page) = checksums(table, side, &range, limit).await? else { return Ok(None) };
            page_size.learn(page.iter().map(|(key, _)| key), began.elapsed());
            rest = page.last().filter(|_| page.len() == limit).map(|(last, _)| range.past(last));
            for (key, checksum) in page {
                let of_key = xxh3_64(key.packed());
                listed.rows += 1;
                listed.sum_of_keys = listed.sum_of_keys.wrapping_add(of_key);
                hash = xxh3_64_with_seed([of_key, checksum].map(u64::to_le_bytes).as_flattened(), hash);
                keys.push(key);
                if of_key.is_multiple_of(self.mean_rows) {
                    listed.end_run(std::mem::replace(&mut hash, first_hash), &mut keys, known);
                }
            }
            if listed.new_keys.len() > MOST_CHANGED_ROWS {
                return Ok(None);
            }
        }
        listed.end_run(hash, &mut keys, known);
        Ok(Some(listed))
    }
}

/// `None` if the table is too small to be worth cutting.
async fn middle_key(table: &Table) -> Result<Option<Key>> {
    let Some(scans) = table.source.scans().filter(|_| !table.spec.has_hashed_key()) else { return Ok(None) };
    let rows = table.retry.run(|| scans.estimate(&table.spec)).await?.map_or(0, |estimate| estimate.rows);
    if rows < LEAST_ROWS_TO_CUT {
        return Ok(None);
    }
    let (source, whole) = (table.rows()?, KeyRange::default());
    table.ask(|| source.nth_key(&table.spec, &whole, (rows / 2).min(MOST_ROWS_TO_SKIP))).await
}

impl Listed {
    fn joined(mut self, other: Self) -> Self {
        self.rows += other.rows;
        self.sum_of_keys = self.sum_of_keys.wrapping_add(other.sum_of_keys);
        self.new_runs.extend(other.new_runs);
        self.new_keys.extend(other.new_keys);
        self
    }

    fn end_run(&mut self, hash: u64, keys: &mut Vec<Key>, known: Option<&[u64]>) {
        match known {
            None => self.new_runs.push(hash),
            Some(known) if known.binary_search(&hash).is_err() => self.new_keys.extend(keys.iter().map(Key::detached)),
            Some(_) => {}
        }
        keys.clear();
    }
}

async fn checksums(table: &Table, side: Side, range: &KeyRange, limit: usize) -> Result<Option<Vec<(Key, u64)>>> {
    match (side, table.source.scans()) {
        (Side::Target, _) => table.retry.run(|| table.target.checksums(range, limit)).await,
        (Side::Source, None) => Ok(None),
        (Side::Source, Some(scans)) => {
            let (page, took) = table.ask_timed(|| scans.checksums(&table.spec, range, limit)).await?;
            let rows = page.as_ref().map_or(0, Vec::len) as u64;
            table.retry.unless_stopped(table.load.throttle.pay(rows, 0, took)).await.map(|()| page)
        }
    }
}

//! Verifying only what may have changed since a rehearsal.
//!
//! Each server gives a *checksum* that changes with a row: PostgreSQL's `xmin`, or a CRC. A side's rows are cut into *runs*,
//! each of which ends at a key whose hash says so, and so stays the same run whatever happens to its neighbours. The
//! rehearsal notes a hash of each run, on both sides, before it finds the table equal.
//!
//! A row whose run is unchanged on both sides is therefore still equal. The rows of the other runs are compared. What
//! is left is a row that only one side has, and that shows in the sum of each side's keys. This does not trust that
//! capture was right, nor that the target was left alone.

use rowtide_schemas::{Key, KeyRange};
use tokio::time::Instant;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::listing::PageSize;
use super::rows::differences_among;
use crate::delivery::Table;
use crate::error::Result;

const SHORTEST_RUN_ROWS: u64 = 8;
/// Of each side. A larger table gets longer runs.
const MOST_RUNS: u64 = 1 << 18;
/// With more rows to look up, comparing the whole table is quicker, or takes less memory.
const MOST_CHANGED_ROWS: usize = 250_000;

#[derive(Clone, Copy)]
enum Side {
    Source,
    Target,
}

/// How rows are cut into runs, and how those are hashed.
#[derive(Clone, Copy)]
struct Runs {
    /// The mean length.
    rows: u64,
    /// Changes with all that a verdict rests on besides the rows.
    seed: u64,
}

#[derive(Default)]
struct Listed {
    rows: u64,
    sum_of_keys: u64,
    /// In a rehearsal, the hashes of all runs.
    new_runs: Vec<u64>,
    /// After one, the keys of the runs that it did not see.
    new_keys: Vec<Key>,
}

/// The mean length of a run, and then the hashes of all runs in order. `None` if the table has no checksums.
pub(crate) async fn take_checksums(table: &Table) -> Result<Option<Vec<u64>>> {
    let Some(scans) = table.source.scans() else { return Ok(None) };
    let estimate = table.retry.run(|| scans.estimate(&table.spec)).await?;
    let rows = SHORTEST_RUN_ROWS.max(estimate.map_or(0, |estimate| estimate.rows) / MOST_RUNS);
    let Some([source, target]) = list_both(table, rows, None).await? else { return Ok(None) };
    let mut checksums = [vec![rows], source.new_runs, target.new_runs].concat();
    checksums[1..].sort_unstable();
    Ok(Some(checksums))
}

/// Gives the table's rows if it is still equal. `None` says nothing, and asks for a whole comparison.
pub(crate) async fn verify_changes(table: &Table, checksums: Vec<u64>) -> Result<Option<u64>> {
    let Some((&rows, known)) = checksums.split_first() else { return Ok(None) };
    let Some([source, target]) = list_both(table, rows.max(1), Some(known)).await? else { return Ok(None) };
    if source.rows != target.rows || source.sum_of_keys != target.sum_of_keys {
        return Ok(None);
    }
    let mut changed = [source.new_keys, target.new_keys].concat();
    changed.sort_unstable_by(|left, right| left.packed().cmp(right.packed()));
    changed.dedup();
    let row_source = table.rows()?;
    // A plain count shares no blind spot with the paging by key.
    let count = || async { tokio::try_join!(row_source.count(&table.spec), table.target.count()) };
    let ((differences, _), counts, parked) = tokio::try_join!(
        differences_among(table, &changed),
        table.ask(count),
        table.retry.run(|| table.store.count_parked(table.name(), 1)),
    )?;
    if !differences.is_empty() || parked > 0 || counts != (Some(source.rows), Some(source.rows)) {
        return Ok(None);
    }
    let (rows, compared) = (source.rows, changed.len());
    tracing::debug!(table = %table.name(), rows, compared, "compared what may have changed since the rehearsal");
    Ok(Some(rows))
}

async fn list_both(table: &Table, rows: u64, known: Option<&[u64]>) -> Result<Option<[Listed; 2]>> {
    let spec = &table.spec;
    // An expression can give another value for the same row.
    if spec.has_expressions() || spec.soft_delete.is_some() || spec.source.is_view || spec.is_read_whole() {
        return Ok(None);
    }
    // A row gets its old CRC back with its old values. So it may have had other ones when it was compared, and only the log
    // is sure to have brought both changes, which shows in the target's version.
    let stored = table.retry.run(|| table.store.table(table.name())).await?;
    if table.source.heap().is_none() && stored.is_none_or(|stored| stored.state.log_offset().is_none()) {
        return Ok(None);
    }
    let lineage = table.retry.run(|| table.catalog.recent_lineage()).await?;
    let source = (&spec.source.id, &spec.source.types, &lineage.value.run, lineage.value.tables.get(spec.name()));
    let basis = format!("{:?}", (source, &spec.columns, &spec.key, table.target.identity()));
    let runs = Runs { rows, seed: xxh3_64(basis.as_bytes()) };
    let (source, target) =
        tokio::try_join!(runs.list(table, Side::Source, known), runs.list(table, Side::Target, known))?;
    Ok(source.zip(target).map(Into::into))
}

impl Runs {
    /// `None` if the side has no checksums, or if too much of it is not `known`.
    async fn list(self, table: &Table, side: Side, known: Option<&[u64]>) -> Result<Option<Listed>> {
        let first_hash = self.seed ^ side as u64;
        let (mut listed, mut page_size) = (Listed::default(), PageSize::default());
        let (mut hash, mut keys) = (first_hash, Vec::new());
        let mut rest = Some(KeyRange::default());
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
                if of_key.is_multiple_of(self.rows) {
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

impl Listed {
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

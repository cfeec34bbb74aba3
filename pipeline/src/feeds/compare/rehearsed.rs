//! Verifying only what may have changed since a rehearsal.
//!
//! Before the rehearsal finds a table equal, it notes for each side what will tell which rows have changed since: the
//! lowest xid that can still commit, or else the hashes of its [runs](super::runs).
//!
//! A row that is unchanged on both sides is therefore still equal. The other rows are compared. What is left is a row
//! that only one side has, and that shows in a digest or a sum of each side's keys. This does not trust that capture was
//! right, nor that the target was left alone.
//!
//! A user may choose to trust a source's log. Whatever changed there has then changed in the target too, so the source
//! need not tell.

use rowtide_schemas::Key;
use xxhash_rust::xxh3::xxh3_64;

use super::rows::differences_among;
use super::runs::{Listed, MOST_CHANGED_ROWS, Runs, Side};
use crate::delivery::Table;
use crate::error::Result;
use crate::feeds::scan::is_within_reach;
use crate::ports::{Digest, XidSnapshot};

/// What a rehearsal keeps of a table. Arrays are by [`Side`].
struct Notes {
    /// A hash of all that a verdict rests on besides the rows.
    basis: u64,
    /// Whether both servers can digest the keys. If not, both sides are listed.
    has_key_digests: bool,
    /// Zero for a side that is not read by xids.
    lowest_xids: [u64; 2],
    runs: Runs,
    /// Of both sides, in order.
    run_hashes: Vec<u64>,
}

impl Notes {
    fn into_numbers(self) -> Vec<u64> {
        let [source, target] = self.lowest_xids;
        [vec![self.basis, self.has_key_digests.into(), source, target, self.runs.mean_rows], self.run_hashes].concat()
    }

    fn from_numbers(numbers: &[u64]) -> Option<Self> {
        let (&[basis, has_key_digests, source, target, mean_rows], run_hashes) = numbers.split_first_chunk()?;
        Some(Self {
            basis,
            has_key_digests: has_key_digests != 0,
            lowest_xids: [source, target],
            runs: Runs { mean_rows },
            run_hashes: run_hashes.into(),
        })
    }

    fn is_listed(&self, side: Side, trusts_log: bool) -> bool {
        self.lowest_xids[side as usize] == 0 && !(side == Side::Source && trusts_log && self.has_key_digests)
    }
}

/// What [`verify_changes`] needs. `None` if the table's changes cannot be told.
pub(crate) async fn take_notes(table: &Table, trusts_log: bool) -> Result<Option<Vec<u64>>> {
    let Some(scans) = table.source.scans() else { return Ok(None) };
    if !can_tell_changes(table).await? {
        return Ok(None);
    }
    let snapshots = snapshots(table).await?;
    let is_of_use = trusts_log || snapshots.iter().any(Option::is_some);
    let has_key_digests = is_of_use && key_digests(table).await?.is_some();
    let lowest_xids =
        snapshots.each_ref().map(|snapshot| snapshot.as_ref().filter(|_| has_key_digests).map_or(0, lowest_xid));
    let estimate = table.retry.run(|| scans.estimate(&table.spec)).await?;
    let mut notes = Notes {
        basis: basis(table, &snapshots, lowest_xids).await?,
        has_key_digests,
        lowest_xids,
        runs: Runs::for_table_of(estimate.map_or(0, |estimate| estimate.rows)),
        run_hashes: Vec::new(),
    };
    let list = async |side| match notes.is_listed(side, trusts_log) {
        true => notes.runs.list(table, side, None).await,
        false => Ok(Some(Listed::default())),
    };
    let (Some(source), Some(target)) = tokio::try_join!(list(Side::Source), list(Side::Target))? else {
        return Ok(None);
    };
    notes.run_hashes = [source.new_runs, target.new_runs].concat();
    notes.run_hashes.sort_unstable();
    Ok(Some(notes.into_numbers()))
}

/// Gives the table's rows if it is still equal. `None` says nothing, and asks for a whole comparison.
pub(crate) async fn verify_changes(table: &Table, checksums: &[u64], trusts_log: bool) -> Result<Option<u64>> {
    let Some(notes) = Notes::from_numbers(checksums) else { return Ok(None) };
    let snapshots = snapshots(table).await?;
    if !can_tell_changes(table).await? || notes.basis != basis(table, &snapshots, notes.lowest_xids).await? {
        return Ok(None);
    }
    let changes = async |side: Side| -> Result<Option<Listed>> {
        if notes.is_listed(side, trusts_log) {
            return notes.runs.list(table, side, Some(&notes.run_hashes)).await;
        }
        let new_keys = match (notes.lowest_xids[side as usize], &snapshots[side as usize]) {
            (0, _) => Some(Vec::new()),
            (lowest, Some(now)) => keys_written(table, side, lowest, now).await?,
            (_, None) => None,
        };
        Ok(new_keys.map(|new_keys| Listed { new_keys, ..Listed::default() }))
    };
    let compare_changes = async {
        let (Some(source), Some(target)) = tokio::try_join!(changes(Side::Source), changes(Side::Target))? else {
            return Ok(None);
        };
        let sums = [&source, &target].map(|side| (side.rows, side.sum_of_keys));
        let mut changed = [source.new_keys, target.new_keys].concat();
        changed.sort_unstable_by(|left, right| left.packed().cmp(right.packed()));
        changed.dedup();
        let (differences, _) = differences_among(table, &changed).await?;
        Ok(differences.is_empty().then_some((changed.len(), sums)))
    };
    let count = async {
        if notes.has_key_digests {
            let digests = key_digests(table).await?;
            return Ok(digests.filter(|[source, target]| source == target).map(|[source, _]| source.rows));
        }
        // A plain count shares no blind spot with the paging by key.
        let rows = table.rows()?;
        let counts = table.ask(|| async { tokio::try_join!(rows.count(&table.spec), table.target.count()) }).await?;
        Ok(counts.0.filter(|_| counts.0 == counts.1))
    };
    let parked = table.retry.run(|| table.store.count_parked(table.name(), 1));
    let (Some((compared, [source, target])), Some(rows), 0) = tokio::try_join!(compare_changes, count, parked)? else {
        return Ok(None);
    };
    if !notes.has_key_digests && (source != target || source.0 != rows) {
        return Ok(None);
    }
    tracing::debug!(table = %table.name(), rows, compared, "compared what may have changed since the rehearsal");
    Ok(Some(rows))
}

async fn can_tell_changes(table: &Table) -> Result<bool> {
    let spec = &table.spec;
    // An expression can give another value for the same row.
    if spec.has_expressions() || spec.soft_delete.is_some() || spec.source.is_view || spec.is_read_whole() {
        return Ok(false);
    }
    // A row gets its old CRC back with its old values. So it may have had other ones when it was compared, and only the log
    // is sure to have brought both changes, which shows in the target's version.
    let stored = table.retry.run(|| table.store.table(table.name())).await?;
    Ok(table.source.heap().is_some() || stored.is_some_and(|stored| stored.state.log_offset().is_some()))
}

async fn basis(table: &Table, snapshots: &[Option<XidSnapshot>; 2], lowest_xids: [u64; 2]) -> Result<u64> {
    let spec = &table.spec;
    let lineage = table.retry.run(|| table.catalog.recent_lineage()).await?;
    let source = (&spec.source.id, &spec.source.types, &lineage.value.run, lineage.value.tables.get(spec.name()));
    let histories = [0, 1].map(|side| Some(&snapshots[side].as_ref().filter(|_| lowest_xids[side] != 0)?.history));
    Ok(xxh3_64(format!("{:?}", (source, histories, &spec.columns, &spec.key, table.target.identity())).as_bytes()))
}

/// By [`Side`]. `None` for one whose rows do not tell which transaction wrote them.
async fn snapshots(table: &Table) -> Result<[Option<XidSnapshot>; 2]> {
    let source = async {
        match table.source.heap().filter(|heap| heap.has_xmin(&table.spec)) {
            Some(heap) => table.retry.run(|| heap.xid_snapshot()).await.map(Some),
            None => Ok(None),
        }
    };
    tokio::try_join!(source, table.retry.run(|| table.target.xid_snapshot())).map(Into::into)
}

fn lowest_xid(snapshot: &XidSnapshot) -> u64 {
    snapshot.open.as_ref().map_or(snapshot.xmin, |open| open.iter().fold(snapshot.xmax, |low, xid| low.min(*xid)))
}

/// The rows that `lowest` or a later xid has written. `None` if they are too many, or if xids cannot tell.
async fn keys_written(table: &Table, side: Side, lowest: u64, now: &XidSnapshot) -> Result<Option<Vec<Key>>> {
    if !is_within_reach(lowest, now) {
        return Ok(None);
    }
    let keys = match side {
        Side::Source => {
            let heap = table.source.require_heap()?;
            table.ask(|| heap.keys_written(&table.spec, lowest, MOST_CHANGED_ROWS)).await?
        }
        Side::Target => table.retry.run(|| table.target.keys_written(lowest, MOST_CHANGED_ROWS)).await?,
    };
    Ok(keys.filter(|keys| keys.len() < MOST_CHANGED_ROWS))
}

/// By [`Side`]. `None` unless both can make one.
async fn key_digests(table: &Table) -> Result<Option<[Digest; 2]>> {
    let Some(scans) = table.source.scans().filter(|_| !table.spec.has_hashed_key()) else { return Ok(None) };
    let salt = fastrand::u32(..1 << 30);
    let (source, target) = tokio::try_join!(
        table.ask(|| scans.digest_all_keys(&table.spec, salt)),
        table.retry.run(|| table.target.digest_all_keys(salt)),
    )?;
    Ok(source.zip(target).map(Into::into))
}

//! Comparing single rows.

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::time::Duration;

use rowtide_schemas::{Key, Version};
use xxhash_rust::xxh3::Xxh3Default;

use crate::delivery::{KEYS_AT_ONCE, Lane, Page, Pager, Route, Table};
use crate::error::Result;
use crate::ports::{Content, Difference, Found, Mismatch};

/// The rows of a source page that the target lacks or holds with other values.
pub(super) async fn differences_in(table: &Table, page: Page) -> Result<Vec<Difference>> {
    let (mut differences, large) = compare_page(table, page).await?;
    differences.extend(large_differences(table, large).await?);
    Ok(differences)
}

async fn large_differences(table: &Table, keys: Vec<Key>) -> Result<Vec<Difference>> {
    let mut differences = Vec::new();
    for key in keys {
        let mut pager = Pager::new(table, Lane::Large, Route::Keys(vec![key]));
        while let Some(page) = pager.next().await? {
            let (found, beyond_the_limit) = compare_page(table, page).await?;
            differences.extend(found);
            differences.extend(beyond_the_limit.into_iter().map(|key| Difference {
                key,
                mismatch: Mismatch::Missing,
                seen: Version::FOREIGN,
            }));
        }
    }
    Ok(differences)
}

/// Also gives the keys of rows that were too large to be in the page.
async fn compare_page(table: &Table, page: Page) -> Result<(Vec<Difference>, Vec<Key>)> {
    let (mut rows, mut large) = (Vec::new(), Vec::new());
    for found in page.rows {
        match found.content {
            Content::Row(row) => rows.push((found.key, row)),
            Content::Large(_) => large.push(found.key.detached()),
            Content::Excluded => {}
        }
    }
    let differences =
        if rows.is_empty() { Vec::new() } else { table.retry.run(|| table.target.differences(&rows)).await? };
    Ok((
        differences.into_iter().map(|difference| Difference { key: difference.key.detached(), ..difference }).collect(),
        large,
    ))
}

/// As [`differences_in`], for the rows that the source now has under `keys`. Also gives the source's time spent.
pub(crate) async fn differences_among(table: &Table, keys: &[Key]) -> Result<(Vec<Difference>, Duration)> {
    let (mut differences, mut busy) = (Vec::new(), Duration::ZERO);
    for keys in keys.chunks(KEYS_AT_ONCE) {
        let mut pager = Pager::new(table, Lane::Bulk, Route::Keys(keys.to_vec()));
        while let Some(page) = pager.next().await? {
            differences.extend(differences_in(table, page).await?);
        }
        busy += pager.take_busy();
    }
    Ok((differences, busy))
}

/// Those of the source's `keys` that the target lacks. Parked rows are known to be missing, and have their own retries.
pub(crate) async fn missing_among(table: &Table, mut keys: Vec<Key>) -> Result<Vec<Difference>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let live = table.retry.run(|| table.target.live_among(&keys)).await?;
    let live: HashSet<_> = live.into_iter().map(|(key, _)| key).collect();
    keys.retain(|key| !live.contains(key));
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let parked = parked_among(table, &keys).await?;
    let dropped =
        table.lease.as_ref().and_then(|lease| lease.read(|state| Some(state.binding.as_ref()?.dropped.clone())));
    let dropped = dropped.unwrap_or_default();
    keys.retain(|key| !parked.contains(key) && !dropped.contains(&key.id()));
    let tombstones = table.retry.run(|| table.target.versions(&keys)).await?;
    let missing = |key: &Key| Difference {
        key: key.detached(),
        mismatch: Mismatch::Missing,
        seen: tombstones.get(key).copied().unwrap_or_default(),
    };
    Ok(keys.iter().map(missing).collect())
}

pub(crate) async fn parked_among(table: &Table, keys: &[Key]) -> Result<HashSet<Key>> {
    let mut parked = HashSet::new();
    for keys in keys.chunks(KEYS_AT_ONCE) {
        let rows = table.retry.run(|| table.store.parked_among(table.name(), keys)).await?;
        parked.extend(rows.into_iter().map(|parked| parked.rejection.key));
    }
    Ok(parked)
}

/// Those of the target's `keys` that the source lacks or excludes, and the source's time spent.
pub(super) async fn extras_among(table: &Table, keys: Vec<(Key, Version)>) -> Result<(Vec<Difference>, Duration)> {
    let asked: Vec<_> = keys.iter().map(|(key, _)| key.clone()).collect();
    let (present, busy) = present_among(table, &asked).await?;
    let extras = keys.into_iter().filter(|(key, _)| !present.contains_key(key));
    Ok((extras.map(|(key, seen)| Difference { key: key.detached(), mismatch: Mismatch::Extra, seen }).collect(), busy))
}

/// Those of `keys` that the target should have, each with its [`Found::writer`]. Also gives the source's time spent.
pub(crate) async fn present_among(table: &Table, keys: &[Key]) -> Result<(HashMap<Key, Option<u64>>, Duration)> {
    let (mut present, mut busy) = (HashMap::new(), Duration::ZERO);
    for keys in keys.chunks(KEYS_AT_ONCE) {
        let mut pager = Pager::new(table, Lane::Bulk, Route::Keys(keys.to_vec())).keys_only();
        while let Some(page) = pager.next().await? {
            let belonging = page.rows.into_iter().filter(|found| !matches!(found.content, Content::Excluded));
            present.extend(belonging.map(|found| (found.key.detached(), found.writer)));
        }
        busy += pager.take_busy();
    }
    Ok((present, busy))
}

/// A hash of each key's row in the source, with the transaction that wrote it where that is known.
pub(super) async fn source_states(table: &Table, keys: &[Key]) -> Result<HashMap<Key, u64>> {
    let mut pager = Pager::new(table, Lane::Bulk, Route::Keys(keys.to_vec()));
    let mut states = HashMap::new();
    while let Some(page) = pager.next().await? {
        states.extend(page.rows.iter().map(state_of));
    }
    Ok(states)
}

fn state_of(found: &Found) -> (Key, u64) {
    let mut hasher = Xxh3Default::new();
    found.hash(&mut hasher);
    (found.key.detached(), hasher.finish())
}

/// How `suspects` differ now, and the [`source_states`] that they were compared in.
pub(super) async fn look_again(table: &Table, suspects: &[Difference]) -> Result<(Vec<Difference>, HashMap<Key, u64>)> {
    let keys: Vec<_> = suspects.iter().map(|suspect| suspect.key.clone()).collect();
    let mut differences = Vec::new();
    let mut pager = Pager::new(table, Lane::Bulk, Route::Keys(keys.clone()));
    let (mut large, mut states) = (Vec::new(), HashMap::new());
    while let Some(page) = pager.next().await? {
        states.extend(page.rows.iter().map(state_of));
        let (found, left) = compare_page(table, page).await?;
        differences.extend(found);
        large.extend(left);
    }
    differences.extend(large_differences(table, large).await?);
    let live = table.retry.run(|| table.target.live_among(&keys)).await?;
    differences.extend(extras_among(table, live).await?.0);
    Ok((differences, states))
}

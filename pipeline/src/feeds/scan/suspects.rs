//! From the keys that a look has seen move, or that were written since the last, to repairs.
//!
//! A manifest finds a delete only if it lists the key. So a key that the target has stays a suspect until it is gone, or
//! has stood still through one whole look, which must then have listed it. As in a comparison, nothing is written from a
//! suspicion: the key is read afresh.

use std::collections::{HashMap, HashSet};

use rowtide_schemas::{Key, Version};

use super::look::Look;
use crate::error::Result;
use crate::feeds::compare::{differences_among, is_safe_to_remove, missing_among, parked_among, present_among, repair};
use crate::feeds::key_file::in_order;
use crate::ports::{Difference, Mismatch, Scope};

/// A look at a large table follows many changes. In small groups they take no more memory than a few.
const SUSPECTS_AT_ONCE: usize = 250;

/// Each with the writer of its row when it was last looked up, where the source tells.
#[derive(Default)]
pub(super) struct Suspects(HashMap<Key, Option<u64>>);

/// What is known of the keys since the suspects were last checked.
pub(super) struct Evidence {
    pub scope: Scope,
    pub written: HashSet<Key>,
    /// The rows that the manifest had before a whole look, if there was one.
    pub rows_before: Option<u64>,
    pub rows_now: u64,
}

impl Suspects {
    /// False if it has left rows to a sweep, as they may be a mass delete or are too many to remember.
    pub async fn check(&mut self, look: &mut Look<'_>, evidence: Evidence) -> Result<bool> {
        let Evidence { scope, written, rows_before, rows_now } = evidence;
        let table = look.table;
        let (changed, gone) = (std::mem::take(&mut look.changed), std::mem::take(&mut look.gone));
        let is_fresh =
            |key: &Key| gone.contains(key) || written.contains(key) || scope == Scope::Rows && changed.contains(key);
        let earlier = if rows_before.is_some() { std::mem::take(&mut self.0) } else { HashMap::new() };
        let rewritten = changed.iter().filter(|_| scope == Scope::Rows);
        let (mut kept, mut extras) = (Vec::new(), Vec::new());
        for keys in
            in_order(gone.iter().chain(&written).chain(rewritten).chain(earlier.keys())).chunks(SUSPECTS_AT_ONCE)
        {
            let (present, busy) = present_among(table, keys).await?;
            look.rest(busy).await?;
            let (there, absent): (Vec<_>, Vec<_>) = keys.iter().cloned().partition(|key| present.contains_key(key));
            kept.extend(there.into_iter().filter(|_| scope == Scope::Rows));
            extras.extend(extras_among(look, &absent).await?);
            for key in &absent {
                self.0.remove(key);
            }
            self.0
                .extend(present.into_iter().filter(|(key, writer)| is_fresh(key) || earlier.get(key) != Some(writer)));
        }
        drop((gone, earlier));

        let differences = match scope {
            Scope::Keys => missing_among(table, in_order(changed.difference(&written))).await?,
            Scope::Rows => {
                let (mut differences, busy) = differences_among(table, &kept).await?;
                look.rest(busy).await?;
                // A parked row differs until it changes again, or is retried.
                let unchanged =
                    in_order(differences.iter().map(|found| &found.key).filter(|key| !changed.contains(*key)));
                let parked = parked_among(table, &unchanged).await?;
                differences.retain(|found| !parked.contains(&found.key));
                differences
            }
        };
        let rows = rows_before.unwrap_or(rows_now).max(rows_now + extras.len() as u64);
        let is_safe = is_safe_to_remove(table, extras.len() as u64, rows).await?;
        // Deletes first, as a row may have taken over the unique value of one that is gone.
        for extras in extras.chunks(SUSPECTS_AT_ONCE).filter(|_| is_safe) {
            repair(table, extras).await?;
        }
        repair(table, &differences).await?;

        if !table.written_keys.hold(self.0.len()) {
            self.0 = HashMap::new();
            return Ok(false);
        }
        Ok(is_safe)
    }
}

/// Those of the `absent` keys that rowtide has written to the target, or has parked.
async fn extras_among(look: &Look<'_>, absent: &[Key]) -> Result<Vec<Difference>> {
    let table = look.table;
    if absent.is_empty() || !table.spec.removes_extra_rows() {
        return Ok(Vec::new());
    }
    let live: HashMap<_, _> = table.retry.run(|| table.target.live_among(absent)).await?.into_iter().collect();
    let parked = parked_among(table, absent).await?;
    let extra = |key: &Key| {
        let seen = live.get(key).copied().filter(|seen| *seen != Version::FOREIGN);
        let seen = seen.or(parked.contains(key).then_some(Version::FOREIGN))?;
        Some(Difference { key: key.clone(), mismatch: Mismatch::Extra, seen })
    };
    Ok(absent.iter().filter_map(extra).collect())
}

//! Telling real differences from changes that are still on their way.
//!
//! A suspect is real if its source row stood still from before the running `sync` was asked to catch
//! up until after the target was read again, and it still differs. A row that never stands still is
//! counted as changing, and is no alarm.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rowtide_schemas::{Key, Version};

use super::narrow::Comparison;
use super::row_counts::{RowCounts, Suspected, Walked};
use super::rows::{look_again, parked_among, source_states};
use crate::delivery::{KEYS_AT_ONCE, Table};
use crate::error::Result;
use crate::feeds::catch_up::await_catch_up;
use crate::ports::{Difference, Mismatch, Scope};
use crate::state::{CatchUp, Parked};

const SUSPECTS_AT_ONCE: usize = 20_000;
const MOST_LOOKS: usize = 4;

/// How one table compares.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub target_rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    pub parked: u64,
    /// Rows that were written too often to be judged.
    pub changing: u64,
    /// Rows that are gone from the source and stay in the target because deletes are off.
    pub kept: u64,
    pub repaired: u64,
    /// The first of the rows that differ.
    pub listed: Vec<Listed>,
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub key: Key,
    pub mismatch: Mismatch,
    /// Why it is parked, if it is.
    pub parked: Option<String>,
}

impl Verdict {
    pub fn is_equal(&self) -> bool {
        self.missing + self.extra + self.different + self.parked == 0
    }
}

/// Whether this pipeline has stored state for a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum History {
    Synced,
    /// Nothing at all is then written, not even a request to catch up.
    NeverSynced,
}

/// Compares one table, and lists up to `list` of the rows that differ.
pub(crate) async fn verify_table(table: &Table, history: History, list: usize) -> Result<Verdict> {
    let mut doubted = false;
    let mut earlier: Option<Suspected> = None;
    loop {
        let before = RowCounts::take(table, history).await?;
        let (verdict, rows, suspected) = walk(table, history, list).await?;
        if !verdict.is_equal() {
            return Ok(verdict);
        }
        let moved = earlier.as_ref().map_or(0, |earlier| suspected.count_not_in(earlier)).max(verdict.changing);
        let walked = Walked { rows, kept: verdict.kept, moved };
        let Some(error) = before.refute(table, history, &walked).await? else { return Ok(verdict) };
        // The first walk cannot tell which of its suspects have moved.
        let is_judged = earlier.is_some() || suspected.is_empty();
        // Rows that come and go can mislead one walk without moving a count. A blind spot misleads the next one too.
        if is_judged && std::mem::replace(&mut doubted, true) {
            return Err(error);
        }
        earlier = Some(suspected);
    }
}

/// Also gives how many rows it met on each side, the source's first.
async fn walk(table: &Table, history: History, list: usize) -> Result<(Verdict, [u64; 2], Suspected)> {
    let (mut verdict, mut suspected) = (Verdict::default(), Suspected::default());
    table.read_afresh();
    let mut comparison = Comparison::new(table, Scope::Rows).in_parallel();
    let (mut suspects, mut more) = (Vec::new(), true);
    let keeps_deleted = history == History::Synced && !table.spec.rules.deletes && table.spec.version_column.is_none();
    while more {
        let step = comparison.next().await?;
        more = step.is_some();
        for suspect in step.into_iter().flat_map(|(differences, _)| differences) {
            if keeps_deleted && suspect.mismatch == Mismatch::Extra && suspect.seen != Version::FOREIGN {
                verdict.kept += 1;
            } else {
                suspected.add(&suspect.key);
                suspects.push(suspect);
            }
        }
        if suspects.len() >= SUSPECTS_AT_ONCE || !more {
            let (mut real, changing) = confirm(table, std::mem::take(&mut suspects), history).await?;
            verdict.changing += changing;
            real.retain(|found| {
                !(keeps_deleted && found.mismatch == Mismatch::Extra && found.seen != Version::FOREIGN)
            });
            record(table, &mut verdict, real, history, list).await?;
        }
    }
    verdict.target_rows = comparison.position.target_rows;
    if history == History::Synced {
        verdict.parked = table.retry.run(|| table.store.count_parked(table.name(), u64::MAX)).await?;
    }
    let rows = [comparison.source_rows, verdict.target_rows];
    Ok((verdict, rows, suspected))
}

/// The suspects that really differ, and how many never stood still.
async fn confirm(table: &Table, mut suspects: Vec<Difference>, history: History) -> Result<(Vec<Difference>, u64)> {
    // Only a sweep or a comparison brings these across, which costs more than a pass.
    let needs_thorough = |suspect: &Difference| {
        table.relies_on_comparison()
            || suspect.mismatch == Mismatch::Extra && suspect.seen != Version::FOREIGN && table.spec.rules.sweep
    };
    let (mut real, mut outlasted) = (Vec::new(), HashSet::new());
    for _ in 0..MOST_LOOKS {
        if suspects.is_empty() {
            break;
        }
        let began = Version::from(table.clock().await?);
        table.read_afresh();
        let mut before = HashMap::new();
        for suspects in suspects.chunks(KEYS_AT_ONCE) {
            before.extend(source_states(table, &keys_of(suspects)).await?);
        }
        let thorough = suspects.iter().any(needs_thorough);
        let depth = if thorough { CatchUp::Thorough } else { CatchUp::Changes };
        let live =
            history == History::Synced && await_catch_up(&*table.store, &table.retry, table.name(), depth).await?;
        table.read_afresh();
        let mut unsettled = Vec::new();
        for suspects in suspects.chunks(KEYS_AT_ONCE) {
            let (differences, during) = look_again(table, suspects).await?;
            let after = source_states(table, &keys_of(&differences)).await?;
            for difference in differences {
                let still =
                    [&during, &after].iter().all(|then| then.get(&difference.key) == before.get(&difference.key));
                // A row that came and went between the looks leaves no trace but its version.
                let rewritten = live && difference.seen >= began && difference.seen <= table.clock().await?.into();
                let awaited = !live || thorough || !needs_thorough(&difference);
                // A row that was inserted again and then deleted again may have been there when the sweep looked.
                // Nothing would show that, so it gets a second try.
                let may_have_dodged =
                    live && difference.mismatch == Mismatch::Extra && difference.seen != Version::FOREIGN;
                if still && !rewritten && awaited && (!may_have_dodged || !outlasted.insert(difference.key.clone())) {
                    real.push(difference)
                } else {
                    unsettled.push(difference)
                }
            }
        }
        suspects = unsettled;
    }
    Ok((real, suspects.len() as u64))
}

/// Whether the rows that are parked now only wait for others that are on their way, as happens under live writes.
pub(crate) async fn parked_rows_pass(table: &Table) -> Result<bool> {
    const MOST_WAITS: usize = 12;
    const WAIT: Duration = Duration::from_millis(500);
    let parked = table.retry.run(|| table.store.parked(table.name(), Parked::All, None, KEYS_AT_ONCE)).await?;
    if parked.len() == KEYS_AT_ONCE || parked.iter().any(|row| !row.rejection.waits) {
        return Ok(false);
    }
    let mut keys: Vec<_> = parked.into_iter().map(|row| row.rejection.key).collect();
    for _ in 0..MOST_WAITS {
        await_catch_up(&*table.store, &table.retry, table.name(), CatchUp::Thorough).await?;
        keys = parked_among(table, &keys).await?.into_iter().collect();
        if keys.is_empty() {
            return Ok(true);
        }
        table.retry.sleep(WAIT).await?;
    }
    Ok(false)
}

fn keys_of(differences: &[Difference]) -> Vec<Key> {
    differences.iter().map(|difference| difference.key.clone()).collect()
}

async fn record(
    table: &Table,
    verdict: &mut Verdict,
    real: Vec<Difference>,
    history: History,
    list: usize,
) -> Result<()> {
    let mut reasons = HashMap::new();
    if history == History::Synced {
        let keys = keys_of(&real);
        let parked = table.retry.run(|| table.store.parked_among(table.name(), &keys)).await?;
        reasons.extend(parked.into_iter().map(|parked| (parked.rejection.key, parked.rejection.reason)));
    }
    for Difference { key, mismatch, .. } in real {
        let parked = reasons.remove(&key);
        match mismatch {
            _ if parked.is_some() => {}
            Mismatch::Missing => verdict.missing += 1,
            Mismatch::Extra => verdict.extra += 1,
            Mismatch::Different(_) => verdict.different += 1,
        }
        if verdict.listed.len() < list {
            verdict.listed.push(Listed { key, mismatch, parked });
        }
    }
    Ok(())
}

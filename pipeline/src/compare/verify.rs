//! Telling real differences from changes that are still on their way.
//!
//! A suspect is real if its source row stood still from before the running `sync` was asked to catch
//! up until after the target was read again, and it still differs. A row that never stands still is
//! counted as changing, and is no alarm.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rowtide_schemas::{Key, TableName, Version};
use tokio::time::Instant;

use super::Comparison;
use super::census::{Census, Walked};
use super::rows::{look_again, source_states};
use crate::flow::KEYS_AT_ONCE;
use crate::table::Table;
use crate::{Backfill, Difference, Engine, Mismatch, Result, Role, Scope, StoredTable};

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

/// `has_state` is false for tables that this pipeline never synced. Nothing at all is then written.
pub(crate) async fn verify(table: &Table, has_state: bool, list: usize) -> Result<Verdict> {
    let mut doubted = false;
    loop {
        let before = Census::take(table, has_state).await?;
        let (verdict, walked) = walk(table, has_state, list).await?;
        if !verdict.is_equal() {
            return Ok(verdict);
        }
        let Some(error) = before.refute(table, has_state, &walked).await? else { return Ok(verdict) };
        // Rows that come and go can mislead one walk without moving a count. A blind spot misleads the next one too.
        if std::mem::replace(&mut doubted, true) {
            return Err(error);
        }
    }
}

async fn walk(table: &Table, has_state: bool, list: usize) -> Result<(Verdict, Walked)> {
    let (mut verdict, mut suspected) = (Verdict::default(), 0);
    let mut comparison = Comparison::new(table, Scope::Rows, None);
    let (mut suspects, mut more) = (Vec::new(), true);
    let keeps_deleted = has_state && !table.spec.rules.deletes && table.spec.version_column.is_none();
    while more {
        let step = comparison.next().await?;
        more = step.is_some();
        for suspect in step.into_iter().flat_map(|(differences, _)| differences) {
            if keeps_deleted && suspect.mismatch == Mismatch::Extra && suspect.seen != Version::FOREIGN {
                verdict.kept += 1;
            } else {
                suspects.push(suspect);
                suspected += 1;
            }
        }
        if suspects.len() >= SUSPECTS_AT_ONCE || !more {
            let (mut real, changing) = confirm(table, std::mem::take(&mut suspects), has_state).await?;
            verdict.changing += changing;
            real.retain(|found| {
                !(keeps_deleted && found.mismatch == Mismatch::Extra && found.seen != Version::FOREIGN)
            });
            record(table, &mut verdict, real, has_state, list).await?;
        }
    }
    verdict.target_rows = comparison.position.target_rows;
    if has_state {
        verdict.parked = table.retry.run(|| table.engine.store.count_parked(table.name(), u64::MAX)).await?;
    }
    let walked = Walked { rows: [comparison.source_rows, verdict.target_rows], kept: verdict.kept, suspected };
    Ok((verdict, walked))
}

/// The suspects that really differ, and how many never stood still.
async fn confirm(table: &Table, mut suspects: Vec<Difference>, has_state: bool) -> Result<(Vec<Difference>, u64)> {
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
        let mut before = HashMap::new();
        for suspects in suspects.chunks(KEYS_AT_ONCE) {
            before.extend(source_states(table, &keys_of(suspects)).await?);
        }
        let thorough = suspects.iter().any(needs_thorough);
        let live = has_state && await_catch_up(&table.engine, table.name(), thorough).await?;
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

fn keys_of(differences: &[Difference]) -> Vec<Key> {
    differences.iter().map(|difference| difference.key.clone()).collect()
}

async fn record(
    table: &Table,
    verdict: &mut Verdict,
    real: Vec<Difference>,
    has_state: bool,
    list: usize,
) -> Result<()> {
    let mut reasons = HashMap::new();
    if has_state {
        let keys = keys_of(&real);
        let parked = table.retry.run(|| table.engine.store.parked_among(table.name(), &keys)).await?;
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

/// Asks the `sync` that follows `table` to catch up, and waits until it has. False if none can.
pub(crate) async fn await_catch_up(engine: &Engine, table: &TableName, thorough: bool) -> Result<bool> {
    let (store, retry) = (&engine.store, &engine.retry);
    const MENTION_AFTER: Duration = Duration::from_secs(10);
    let (mut request, mut quiet_since) = (None, Some(Instant::now()));
    while let Some(stored) = retry.run(|| followed(engine, table)).await? {
        match request {
            None => request = Some(retry.run(|| store.request(table, thorough)).await?),
            Some(request) if stored.state.served >= request => return Ok(true),
            Some(_) => {}
        }
        if quiet_since.take_if(|since| since.elapsed() >= MENTION_AFTER).is_some() {
            tracing::info!(%table, "waiting for the running sync to catch up; if this lasts, see its log");
        }
        retry.sleep(Duration::from_millis(100)).await?;
    }
    Ok(false)
}

/// The table's state, if a running `sync` is following it.
async fn followed(engine: &Engine, table: &TableName) -> Result<Option<StoredTable>> {
    let Some(stored) = engine.store.table(table).await? else { return Ok(None) };
    let workers = engine.store.workers().await?;
    let holder = workers.iter().find(|worker| Some(&worker.id) == stored.owner.as_ref());
    let running = holder.is_some_and(|holder| holder.role == Role::Follow && holder.is_running());
    let paused = engine.store.pipeline().await?.is_some_and(|pipeline| pipeline.paused);
    Ok((running && !paused && !stored.state.stopped && stored.state.backfill == Backfill::Done).then_some(stored))
}

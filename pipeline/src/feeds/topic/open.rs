//! Opening a table for a consumer, and finding where to read from.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rowtide_schemas::{Offset, Positions, Sample, SourceTime, TableName};
use tokio::time::Instant;

use super::position::{ReadPosition, epoch_of, offset_moved};
use crate::config::{SpecColumn, TableSpec};
use crate::delivery::{Table, TableOpener, retry_parked};
use crate::error::{Error, Result};
use crate::ports::{Access, Group, Log};
use crate::state::{Binding, Fingerprint, Parked, Provenance, TableState, edit};

pub(super) struct ConsumedTable {
    pub table: Arc<Table>,
    /// The offset's epoch when the table was opened. Moving the offset back begins another.
    pub epoch: u64,
    /// The furthest positions that are known to have been stored.
    pub seen: Mutex<Positions>,
}

pub(super) async fn open_consumed(opener: &TableOpener, log: &dyn Log, name: &TableName) -> Result<ConsumedTable> {
    let TableOpener { planner, retry, .. } = opener;
    let store = &*opener.servers.store;
    let stored = retry.run(|| store.table(name)).await?.map(|stored| stored.state).unwrap_or_default();
    // After the state, so that the shape is never older than the one that another consumer has stored.
    let asked = Instant::now();
    let catalog = retry.run(|| planner.catalog.since(asked)).await?;
    retry.run(|| log.admit(name)).await?;
    let spec = retry.run(|| planner.plan_one(&catalog, name, &stored)).await.map_err(Error::for_one_table)?;
    require_whole_messages(&spec)?;
    let fingerprint = Fingerprint::of(&spec, &planner.info.identity);
    stored.binding.iter().try_for_each(|binding| binding.fingerprint.admit(&fingerprint))?;

    planner.reserve_target(&spec).await?;
    let may_alter = stored.binding.is_some() && stored.columns != spec.columns;
    let unaltered = if may_alter { retry.run(|| opener.servers.sink.incarnation_of(&spec)).await? } else { None };
    let table = opener.open(spec.clone(), Access::Own { before: &stored.columns }, None).await?;
    let target = table.target.identity();
    retry.run(|| planner.note_withheld(&spec, &stored, &target.id)).await?;
    let incarnation = retry.run(|| table.target.incarnation()).await?;
    let extents = retry.run(|| log.extents(name)).await?;
    let provenance = Provenance { target: incarnation.clone(), ..Provenance::default() };
    let binding = Binding { provenance: Some(provenance), ..Binding::new(fingerprint, &spec, target) };
    let bind = |state: &mut TableState| {
        // rowtide's own DDL for changed columns can make the table anew, with all its rows. That excuses nothing
        // that happened before it.
        if unaltered.as_ref().is_some_and(|unaltered| !state.target_was_replaced(unaltered)) {
            state.accept_target(&incarnation);
        }
        if state.target_was_replaced(&incarnation) {
            tracing::warn!(table = %name, "the target table may have been restored; reading its topic again");
            rewind(state, &extents);
        }
        let is_same =
            |old: Binding| old.source_table == binding.source_table && old.target_table == binding.target_table;
        // A column that the messages had all along, and that was left out or written otherwise, needs them again.
        let is_outdated = |new: &SpecColumn| {
            let mapping =
                |own: &SpecColumn| (own.source.name.clone(), own.target.clone(), own.target_type.clone(), own.misfit);
            state.source_columns.contains(&new.source.name)
                && state.columns.iter().all(|old| mapping(old) != mapping(new))
        };
        if spec.columns.iter().any(is_outdated) | !state.binding.replace(binding.clone()).is_some_and(is_same) {
            start_over(state);
        }
        state.source_columns = spec.source.columns.iter().map(|column| column.name.clone()).collect();
        state.columns.clone_from(&spec.columns);
        state.mark_running();
        epoch_of(state)
    };
    let epoch = retry.run(|| edit(store, name, bind)).await?.flatten().ok_or_else(offset_moved)?;
    if stored.binding.is_some_and(|old| old.target_definition != target.definition) {
        retry_parked(&table, Parked::All).await?;
    }
    Ok(ConsumedTable { table, epoch, seen: Mutex::default() })
}

/// Makes the table read its log from the start.
pub(super) fn start_over(state: &mut TableState) {
    let start = Offset::Logged { sample: Sample::at(SourceTime::BEGINNING), times: Default::default(), epoch: 0 };
    state.offset = Some(
        state
            .offset
            .as_ref()
            .filter(|offset| matches!(offset, Offset::Logged { .. }))
            .unwrap_or(&start)
            .moved_to(start.sample().clone()),
    );
    state.request_backfill();
    state.forget_sentinel_keys();
}

/// Goes back to the first messages that the log still has. A position before those stays, so that the gap is reported.
fn rewind(state: &mut TableState, extents: &BTreeMap<i32, Range<i64>>) {
    let Some(offset) = &mut state.offset else { return };
    let first = |(partition, extent): (&i32, &Range<i64>)| {
        let stored = offset.sample().positions.get(partition);
        (*partition, stored.map_or(extent.start, |next| extent.start.min(*next)))
    };
    *offset =
        offset.moved_to(Sample { positions: extents.iter().map(first).collect(), ..Sample::at(SourceTime::BEGINNING) });
}

fn require_whole_messages(spec: &TableSpec) -> Result<()> {
    if spec.version_column.is_some() {
        return Err(Error::needs_person(
            "`version_column` leaves deletes unguarded, and a consumer has no sweep to make up for that",
            "Remove it: messages carry their own versions",
        ));
    }
    let is_the_producers_key =
        spec.source.indexes.iter().any(|index| index.primary && index.columns == spec.key_names());
    if is_the_producers_key && spec.soft_delete.is_none() && spec.delete_log.is_none() {
        return Ok(());
    }
    Err(Error::needs_person(
        "a consumer cannot choose the key, or how deletes are seen",
        "Move `key`, `soft_delete` and `delete_log` to the producer's configuration",
    ))
}

impl ConsumedTable {
    /// Where each partition goes on from. Refuses to jump over messages that are gone.
    pub async fn starts(&self, log: &dyn Log, group: &dyn Group) -> Result<Positions> {
        let (retry, name, (_, sample)) = (&self.table.retry, self.table.name(), self.stored().await?);
        let extents = retry.run(|| log.extents(name)).await?;
        let mut from = sample.positions.clone();
        if from.is_empty() && sample.time != SourceTime::BEGINNING {
            from = retry.run(|| log.positions_at(name, sample.time)).await?;
        }
        let partitions: Vec<_> = extents.keys().copied().collect();
        from =
            partitions.iter().map(|partition| (*partition, from.get(partition).copied().unwrap_or_default())).collect();
        if from != sample.positions {
            self.store(&ReadPosition { positions: from.clone(), ..ReadPosition::default() }, |_| ()).await?;
        }
        // Somebody may have moved the group back with the log's own tools. Forward, that would skip rows.
        let mark = self.mark();
        let committed = retry.run(|| group.committed(name, &partitions, &mark)).await?;
        for (partition, extent) in &extents {
            let Some(next) = from.get_mut(partition) else { continue };
            if !(extent.start..=extent.end).contains(next) {
                return Err(Error::needs_person(
                    format!(
                        "partition {partition} is due from offset {next}, but holds only {} to {}: \
                         retention has removed messages, or the topic was replaced",
                        extent.start, extent.end
                    ),
                    "Accept the gap with `rowtide offsets set --earliest`, then mend it with `rowtide verify \
                     --repair` from the source database to this target",
                ));
            }
            *next = committed.get(partition).map_or(*next, |committed| *committed.clamp(&extent.start, next));
        }
        Ok(from)
    }
}

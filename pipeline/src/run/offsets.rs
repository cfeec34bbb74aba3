//! Changing a table's state from outside. A running holder notices, and opens the table again.

use rowtide_schemas::{Sample, SourceTime, TableName};

use crate::state::{Kinship, edit};
use crate::{Backfill, Checkpoint, Engine, Error, Result, StateStore, TableState};

/// The sample of checkpoint `id` for `table`. A sample speaks for the whole source, so a table that
/// was idle then, and has none of its own, takes the oldest of the others.
pub fn checkpoint_sample(checkpoint: &[Checkpoint], id: u64, table: &TableName) -> Result<Sample> {
    let own = checkpoint.iter().find(|entry| entry.table == *table);
    let entry = own.or_else(|| checkpoint.iter().min_by_key(|entry| entry.sample.floor()));
    let unknown = || Error::usage(format!("there is no checkpoint {id}"), "`rowtide offsets history` lists them");
    let sample = entry.ok_or_else(unknown)?.sample.clone();
    // Another table's partitions mean nothing to this one.
    Ok(if own.is_some() { sample } else { Sample { positions: Default::default(), ..sample } })
}

/// Refuses a time to start from that the source's clock, which shows `now`, has not reached.
pub fn require_past(time: SourceTime, now: SourceTime) -> Result<()> {
    if time <= now {
        return Ok(());
    }
    Err(Error::usage(
        format!("{time} is in the future; the source's clock shows {now}"),
        "A time without a zone is read as UTC; add one, as in +02:00",
    ))
}

/// Moves the offset, after keeping the old one as a checkpoint.
pub async fn set_offset(store: &dyn StateStore, table: &TableName, sample: Sample) -> Result<()> {
    let old = store.table(table).await?.and_then(|stored| stored.state.offset);
    let old =
        old.ok_or_else(|| Error::usage(format!("{table} has no offset"), "Only a synced table with a cursor has one"))?;
    store.add_checkpoint(&[(table.clone(), old.sample().clone())]).await?;
    edit(store, table, |state| state.offset = state.offset.as_ref().map(|offset| offset.moved_to(sample.clone())))
        .await
        .map(drop)
}

/// Forgets the offset and its fingerprint, so that the table is copied again.
pub(super) async fn restart_backfill(engine: &Engine) -> Result<()> {
    for table in engine.plan().await?.iter().filter(|table| table.stored.is_some()) {
        engine.require_running_order().await?;
        let forget =
            |state: &mut TableState| (state.binding, state.backfill, state.stopped) = (None, Backfill::Due, false);
        engine.retry.run(|| edit(&*engine.store, &table.name, forget)).await?;
    }
    Ok(())
}

/// Accepts the source as it is now, and returns the tables whose offsets were another's.
/// What the new source lacks or has besides shows in no stamp, so a full comparison becomes due.
pub async fn rebind(engine: &Engine) -> Result<Vec<TableName>> {
    engine.require_running_order().await?;
    let mut rebound = Vec::new();
    let planned = engine.plan().await?;
    let lineage = engine.retry.run(|| engine.recent_lineage()).await?;
    for table in planned {
        let binding = table.stored.as_ref().and_then(|stored| stored.state.binding.as_ref());
        let (Some(binding), Ok(spec)) = (binding, &table.spec) else { continue };
        if binding.fingerprint.source == engine.info.identity
            && binding.kinship(&table.name, &lineage.value) == Kinship::Same
        {
            // A promoted standby or a physical restore has the old identity, but may lack its last commits.
            let compare = |state: &mut TableState| state.comparison_due = true;
            engine.retry.run(|| edit(&*engine.store, &table.name, compare)).await?;
            continue;
        }
        let accept = |state: &mut TableState| {
            if let Some(binding) = &mut state.binding {
                binding.fingerprint.source.clone_from(&engine.info.identity);
                binding.source_table.clone_from(&spec.source.id);
                binding.provenance = None;
            }
            // Transaction and column ids mean nothing in another database.
            state.offset = state.offset.as_ref().map(|offset| offset.moved_to(Sample::at(offset.sample().floor())));
            for old in &mut state.columns {
                let same_name = spec.columns.iter().find(|column| column.source.name == old.source.name);
                old.source.id = same_name.and_then(|column| column.source.id);
            }
            (state.comparison_due, state.stopped) = (true, false);
        };
        engine.retry.run(|| edit(&*engine.store, &table.name, accept)).await?;
        rebound.push(table.name);
    }
    Ok(rebound)
}

//! Changing a table's state from outside, without the source. A running holder notices, and opens the table again.

use rowtide_schemas::{Key, Offset, Sample, TableName, Version};

use super::store::{Checkpoint, Store, edit, edit_notes};
use super::table_state::TableState;
use crate::error::{Error, Result};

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

/// Moves the offset, after keeping the old one as a checkpoint.
pub async fn move_offset(store: &dyn Store, table: &TableName, sample: Sample) -> Result<()> {
    let old = store.table(table).await?.and_then(|stored| stored.state.offset);
    let old =
        old.ok_or_else(|| Error::usage(format!("{table} has no offset"), "Only a synced table with a cursor has one"))?;
    store.add_checkpoint(&[(table.clone(), old.sample().clone())]).await?;
    edit(store, table, |state| state.offset = state.offset.as_ref().map(|offset| offset.moved_to(sample.clone())))
        .await
        .map(drop)
}

/// Takes rows out of the error table, until the next comparison finds them.
pub async fn drop_parked_rows(store: &dyn Store, table: &TableName, rows: &[(Key, Version)]) -> Result<()> {
    /// The state is stored often, so it must stay small. A sweep parks any others again.
    const MOST_REMEMBERED: usize = 1_000;
    let remember = |state: &mut TableState| {
        // A consumer has no sweep.
        if let Some(binding) = &mut state.binding
            && !matches!(state.offset, Some(Offset::Logged { .. }))
        {
            binding.dropped.extend(rows.iter().map(|(key, _)| key.id()));
            binding.dropped.truncate(MOST_REMEMBERED);
        }
    };
    if let Some(group) = store.table(table).await?.as_ref().and_then(|stored| stored.state.group()) {
        return Err(Error::usage(
            format!("{table} is in the group {group:?}, whose readers are told how many rows it lacks"),
            "Mend the rows and run `rowtide errors retry`, or leave them out with a `filter`",
        ));
    }
    if !rows.is_empty() {
        edit(store, table, remember).await?;
    }
    store.unpark(table, rows).await
}

/// Gives the statements that take a table out of the state, after running them if `really`.
pub async fn forget_table(store: &dyn Store, table: &TableName, really: bool) -> Result<Vec<String>> {
    // The note first, as a running process would take a state that is merely missing for one that is being restored.
    if really {
        edit_notes(store, |notes| notes.forgotten.extend([table.clone()])).await?;
    }
    store.remove_table(table, really).await
}

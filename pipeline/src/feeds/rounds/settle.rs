//! Lands the rows that a round has postponed, so that the target's constraints judge only the state at its end.
//!
//! Most need only another order. Those that are left wait for each other in a circle: they have swapped unique values,
//! or refer to each other. They give their unique values up, and if that is not enough, are written with their foreign
//! keys deferred. If any is still refused, the end state itself breaks a constraint, and all that is taken back.

use super::reader::RecordReader;
use super::writer::{Attempt, Writer};
use crate::error::Result;
use crate::feeds::key_file::KeySpool;
use crate::ports::TargetRound;

/// A long chain of rows that wait for each other is landed sooner like a circle than by further passes.
const MOST_PASSES: usize = 3;

/// `writers` are in the order of their foreign keys, parents first.
pub(super) async fn settle(round: &mut dyn TargetRound, writers: &mut [&mut Writer]) -> Result<()> {
    if retry_in_passes(writers, Attempt::Again).await? {
        return Ok(());
    }
    let before: Vec<_> = writers.iter_mut().map(|writer| (writer.written.clone(), writer.postponed.take())).collect();
    round.set_savepoint().await?;
    if untangle(round, writers, &before.iter().map(|(_, keys)| keys).collect::<Vec<_>>()).await? {
        return Ok(());
    }
    round.roll_back_to_savepoint().await?;
    for (writer, (written, keys)) in writers.iter_mut().zip(before) {
        writer.written = written;
        drop(writer.postponed.take());
        writer.send_spool(&keys, Attempt::Last).await.map_err(|error| error.about(writer.table.name()))?;
    }
    Ok(())
}

fn postponed(writers: &[&mut Writer]) -> u64 {
    writers.iter().map(|writer| writer.postponed.len()).sum()
}

/// True if all have landed. Deletes need children first, and inserts parents, so the passes take turns in direction.
async fn retry_in_passes(writers: &mut [&mut Writer], attempt: Attempt) -> Result<bool> {
    for pass in 0..MOST_PASSES {
        let before = postponed(writers);
        let mut order: Vec<_> = writers.iter_mut().collect();
        if pass % 2 == 0 {
            order.reverse();
        }
        for writer in order {
            let keys = writer.postponed.take();
            writer.send_spool(&keys, attempt).await.map_err(|error| error.about(writer.table.name()))?;
        }
        if [0, before].contains(&postponed(writers)) {
            break;
        }
    }
    Ok(postponed(writers) == 0)
}

/// True if all of the `stuck` rows have landed.
async fn untangle(round: &mut dyn TargetRound, writers: &mut [&mut Writer], stuck: &[&KeySpool]) -> Result<bool> {
    for (writer, keys) in writers.iter().zip(stuck) {
        for keys in keys.chunks() {
            round.free_unique_values(writer.table.name(), &keys?).await?;
        }
    }
    for (writer, keys) in writers.iter_mut().zip(stuck) {
        writer.send_spool(keys, Attempt::Tentative).await?;
    }
    if postponed(writers) == 0 {
        return Ok(true);
    }
    for wants_deletes in [true, false] {
        for writer in writers.iter() {
            for keys in writer.postponed.chunks() {
                let mut reader = RecordReader::of_keys(&writer.table, &keys?, writer.written.version);
                while let Some(mut read) = reader.next().await? {
                    read.records.retain(|record| record.row.is_none() == wants_deletes);
                    if !read.records.is_empty() {
                        round.write_deferred(writer.table.name(), std::mem::take(&mut read.records)).await?;
                    }
                }
            }
        }
    }
    if let Some(reason) = round.check_deferred().await? {
        tracing::debug!(reason, "rows that wait for each other cannot be written together");
        return Ok(false);
    }
    retry_in_passes(writers, Attempt::Tentative).await
}

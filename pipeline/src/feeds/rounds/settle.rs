//! Lands the rows that a round has postponed, so that the target's constraints judge only the state at its end.
//!
//! Most need only another order. Those that are left wait for each other in a circle: they have swapped unique values,
//! or refer to each other. They give their unique values up, and if that is not enough, are written with their foreign
//! keys deferred. If any is still refused, the end state itself breaks a constraint, and all that is taken back.

use std::time::Duration;

use tokio::time::sleep;

use super::reader::RecordReader;
use super::writer::{Attempt, Writer};
use crate::error::{Class, Error, Result};
use crate::feeds::key_file::KeySpool;
use crate::ports::TargetRound;

/// A long chain of rows that wait for each other is landed sooner like a circle than by further passes.
const MOST_PASSES: usize = 3;
/// A row may also be waiting for a table outside the group, which moves by itself.
const MOST_ATTEMPTS: usize = 5;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(400);

/// `writers` are in the order of their foreign keys, parents first.
pub(super) async fn settle(round: &mut dyn TargetRound, writers: &mut [&mut Writer]) -> Result<()> {
    for attempt in 1.. {
        if retry_in_passes(writers, Attempt::Again).await? || untangle_or_roll_back(round, writers).await? {
            break;
        }
        if attempt == MOST_ATTEMPTS || writers.iter().any(|writer| !writer.written.parked.is_empty()) {
            return give_up(writers).await;
        }
        sleep(BETWEEN_ATTEMPTS).await;
    }
    Ok(())
}

/// Parks what is left, or names a row of each table, as any of them may be the one that the others wait for.
async fn give_up(writers: &mut [&mut Writer]) -> Result<()> {
    let mut held: Option<Error> = None;
    for writer in writers {
        let keys = writer.postponed.take();
        match (
            writer.send_spool(&keys, Attempt::Last).await.map_err(|error| error.about(writer.table.name())),
            &mut held,
        ) {
            (Ok(()), _) => {}
            (Err(error), _) if error.class != Class::NeedsPerson => return Err(error),
            (Err(error), Some(first)) => first.cause = format!("{}; {}", first.cause, error.cause),
            (Err(error), None) => held = Some(error),
        }
    }
    held.map_or(Ok(()), Err)
}

/// True if all have landed. Otherwise all is as it was.
async fn untangle_or_roll_back(round: &mut dyn TargetRound, writers: &mut [&mut Writer]) -> Result<bool> {
    let before: Vec<_> = writers.iter_mut().map(|writer| (writer.written.clone(), writer.postponed.take())).collect();
    round.set_savepoint().await?;
    if untangle(round, writers, &before.iter().map(|(_, keys)| keys).collect::<Vec<_>>()).await? {
        return Ok(true);
    }
    round.roll_back_to_savepoint().await?;
    for (writer, (written, keys)) in writers.iter_mut().zip(before) {
        (writer.written, writer.postponed) = (written, keys);
    }
    Ok(false)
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

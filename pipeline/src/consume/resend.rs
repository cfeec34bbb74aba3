//! Applying messages again, without moving the offset.

use std::sync::Arc;

use rowtide_schemas::{Positions, SourceTime};
use tokio_util::sync::CancellationToken;

use super::feed::{Feed, pump, send_messages};
use crate::flow::PAGE_BYTES;
use crate::table::Table;
use crate::{Checkpoint, Error, Log, Purpose, Rejection, ReplayFrom, Result, checkpoint_sample};

pub(crate) async fn replay(
    table: &Arc<Table>,
    log: &dyn Log,
    from: ReplayFrom,
    checkpoint: &[Checkpoint],
    until: Option<SourceTime>,
) -> Result<()> {
    let (retry, name) = (&table.retry, table.name());
    let extents = retry.run(|| log.extents(name)).await?;
    let at = |time| retry.run(move || log.positions_at(name, time));
    let mut start: Positions = match from {
        ReplayFrom::Time(time) => at(time.minus(table.spec.rules.lag)).await?,
        ReplayFrom::Checkpoint(id) => match checkpoint_sample(checkpoint, id, name)? {
            sample if sample.positions.is_empty() => at(sample.time).await?,
            sample => sample.positions,
        },
        ReplayFrom::Offset { partition: Some(partition), .. } if !extents.contains_key(&partition) => {
            return Err(Error::needs_person(
                format!("it has no partition {partition}"),
                "`rowtide offsets list` shows its partitions",
            ));
        }
        ReplayFrom::Offset { partition, offset } => extents
            .keys()
            .filter(|own| partition.is_none_or(|partition| partition == **own))
            .map(|own| (*own, offset))
            .collect(),
    };
    let ends = retry.run(|| log.ends(name)).await?;
    if start.iter().all(|(partition, next)| ends.get(partition) < Some(next)) {
        return Err(Error::needs_person(
            "the replay would start past the end of its topic",
            "`rowtide offsets list` shows how far its partitions go",
        ));
    }
    for (partition, next) in &mut start {
        let first = extents.get(partition).map_or(0, |extent| extent.start);
        if first > 0 && *next <= first {
            tracing::warn!(
                table = %name,
                partition,
                first,
                "retention has removed the messages before this offset; they are not replayed"
            );
            *next = first;
        }
    }
    tracing::info!(table = %name, offsets = ?start, "replaying");
    let end = match until {
        Some(until) => at(until.plus(std::time::Duration::from_millis(1))).await?,
        None => ends,
    };
    let mut feeds = [Feed::new(table.clone(), start, Some(end), None)];
    pump(&table.engine, log, &mut feeds, &CancellationToken::new()).await?;
    feeds[0].failure.take().map_or(Ok(()), Err)
}

/// Sends the parked messages again.
pub(crate) async fn retry_payloads(table: &Arc<Table>, log: &dyn Log, parked: &[Rejection]) -> Result<()> {
    let (mut messages, mut bytes, mut outdated) = (Vec::new(), 0, Vec::new());
    for (rejection, payload) in parked.iter().filter_map(|rejection| Some((rejection, rejection.payload.as_ref()?))) {
        // One that is gone from the log stays parked, until a newer message for its key clears it.
        let Some(message) = table.retry.run(|| log.reread(&table.spec, payload)).await? else { continue };
        // It was parked under its position, and can be read now.
        if message
            .content
            .as_ref()
            .is_ok_and(|content| content.as_ref().is_none_or(|envelope| envelope.record.key != rejection.key))
        {
            outdated.push((rejection.key.clone(), rejection.version));
        }
        bytes += payload.bytes.as_ref().map_or(PAGE_BYTES, |bytes| bytes.len());
        messages.push(message);
        if bytes >= PAGE_BYTES {
            send_messages(table, std::mem::take(&mut messages), Some(Purpose::Retry), None).await?;
            bytes = 0;
        }
    }
    send_messages(table, messages, Some(Purpose::Retry), None).await?;
    table.retry.drain(|| table.engine.store.unpark(table.name(), &outdated)).await
}

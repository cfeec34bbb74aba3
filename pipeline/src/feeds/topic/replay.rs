//! Applying messages again, without moving the offset.

use std::sync::Arc;

use rowtide_schemas::{Positions, SourceTime};
use tokio_util::sync::CancellationToken;

use super::pump::Pump;
use super::stream::TableStream;
use crate::delivery::Table;
use crate::error::{Error, Result};
use crate::feeds::replay_from::ReplayFrom;
use crate::ports::Log;
use crate::state::{Checkpoint, checkpoint_sample};

pub(crate) async fn replay_log(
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
    let mut streams = [TableStream::new(table.clone(), start, Some(end), None)];
    Pump { log, load: &table.load, retry, tables: 1 }.run(&mut streams, &CancellationToken::new()).await?;
    streams[0].failure.take().map_or(Ok(()), Err)
}

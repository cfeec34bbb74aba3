//! `replay`: sending a stretch of the past again, without touching the offset.

use std::sync::Arc;

use rowtide_schemas::{Edge, SourceTime, TableName};

use super::engine::Engine;
use super::groups::through_rounds;
use super::jobs::visit_each;
use super::offsets::require_past;
use super::report::{TableReport, reports};
use crate::delivery::{Pace, Table};
use crate::error::{Error, Result};
use crate::feeds::{ReplayFrom, Resume, compare_in_full, cursor_value, replay_log, resend, windows};
use crate::state::checkpoint_sample;

/// Sends again the rows stamped since `from`. `announce` is told where each table starts.
pub async fn replay(
    engine: &Arc<Engine>,
    from: ReplayFrom,
    until: Option<SourceTime>,
    announce: impl Fn(&TableName, Option<SourceTime>),
) -> Result<Vec<TableReport>> {
    engine.require_writable().await?;
    let mut planned = engine.plan().await?;
    let now = engine.retry.run(|| engine.servers.source.clock()).await?;
    let checkpoint = match from {
        ReplayFrom::Checkpoint(id) => engine.retry.run(|| engine.servers.store.checkpoints(Some(id), 1)).await?,
        ReplayFrom::Time(time) => require_past(time, now).map(|()| Vec::new())?,
        ReplayFrom::Offset { .. } if engine.servers.source.log().is_none() => {
            return Err(Error::usage("only a Kafka source has partitions and offsets", "Use --since or --checkpoint"));
        }
        ReplayFrom::Offset { .. } => Vec::new(),
    };
    let (announce, checkpoint) = (&announce, &checkpoint);
    let replay_table = |table: Arc<Table>| async move {
        let low = match from {
            ReplayFrom::Time(time) => time,
            ReplayFrom::Checkpoint(id) => checkpoint_sample(checkpoint, id, table.name())?.floor(),
            ReplayFrom::Offset { .. } => SourceTime::BEGINNING,
        };
        if let Some(log) = engine.servers.source.log() {
            if let ReplayFrom::Time(_) = from {
                announce(table.name(), Some(low.minus(table.spec.rules.lag)));
            }
            return replay_log(&table, log, from, checkpoint, until).await;
        }
        let Some(cursor) = table.spec.stamp() else {
            announce(table.name(), None);
            return compare_in_full(&table, &mut Pace::flat_out(), Resume::Never).await.map(drop);
        };
        announce(table.name(), Some(low.minus(table.spec.rules.lag)));
        let mut stretch = windows(cursor, table.spec.rules.lag, low, until.unwrap_or(now));
        if let Some(last) = stretch.last_mut() {
            last.to = until.and_then(|until| cursor_value(cursor, until)).map_or(Edge::Open, Edge::Including);
        }
        resend(&table, low, until.unwrap_or(now), stretch, cursor.paging).await
    };
    let grouped = planned.iter().filter(|table| table.group().is_some());
    grouped.for_each(|table| announce(&table.name, None));
    let mut errors = through_rounds(engine, &mut planned, |_, state| state.request_comparison()).await?;
    errors.extend(visit_each(engine, &planned, replay_table).await?);
    reports(&engine.opener, &engine.retry, errors).await
}

//! Turns a log's messages, which bring their own versions, into batches.

use std::sync::Arc;

use rowtide_schemas::{Key, Version};
use tokio::sync::OwnedSemaphorePermit;

use super::channel::{Ack, PendingBatch, send};
use super::lanes::{Lane, PAGE_BYTES};
use super::table::Table;
use crate::error::Result;
use crate::ports::{Batch, Log, Message, Purpose, Rejection};
use crate::state::Tally;

/// Sends the newest record of each key. A message that cannot be read is parked under its position.
pub(crate) fn send_messages(
    table: &Arc<Table>,
    messages: Vec<Message>,
    purpose: Option<Purpose>,
    memory: Option<OwnedSemaphorePermit>,
) -> Ack {
    let (read, mut all_backfilled) = (messages.len() as u64, true);
    let (mut newest, mut refused) = (Vec::with_capacity(messages.len()), Vec::new());
    for Message { payload, content, .. } in messages {
        match content {
            Ok(None) => {}
            Ok(Some(envelope)) => {
                all_backfilled &= envelope.backfilled;
                newest.push((envelope.record, payload));
            }
            Err(why) => refused.push(Rejection {
                key: Key::new(&[format!("partition {}", payload.partition), format!("offset {}", payload.offset)]),
                version: Version::FOREIGN,
                column: None,
                reason: format!("the message cannot be read: {why}. If it is not rowtide's, run `rowtide errors drop`"),
                waits: false,
                payload: Some(payload),
            }),
        }
    }
    // Of two messages with one key and version, the later one stays.
    newest.sort_by(|(left, _), (right, _)| (left.key.packed(), left.version).cmp(&(right.key.packed(), right.version)));
    newest.dedup_by(|later, earlier| {
        let is_same_key = later.0.key == earlier.0.key;
        if is_same_key {
            std::mem::swap(later, earlier);
        }
        is_same_key
    });
    table.count(Tally { read, stale: read - (newest.len() + refused.len()) as u64, ..Tally::default() });
    let (payloads, records) =
        newest.into_iter().map(|(record, payload)| ((record.key.clone(), payload), record)).unzip();
    let purpose = purpose.unwrap_or(if all_backfilled { Purpose::Backfill } else { Purpose::Change });
    send(
        table,
        Lane::Bulk,
        PendingBatch { batch: Batch { records, purpose, replaces: Vec::new() }, refused, payloads, memory },
    )
}

/// Sends the parked messages again.
pub(super) async fn retry_payloads(table: &Arc<Table>, log: &dyn Log, parked: &[Rejection]) -> Result<()> {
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
    table.retry.drain(|| table.store.unpark(table.name(), &outdated)).await
}

//! Messages into batches, and acknowledgements into positions.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rowtide_schemas::{Key, Positions, Record, Version};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::progress::{Progress, Recorder};
use crate::flow::{InFlight, Lane, PAGE_BYTES, Parcel, Receipt, send};
use crate::table::Table;
use crate::{Batch, Class, Engine, Error, Log, Message, Purpose, Rejection, Result, Stretch, Tally};

const SAVE_EVERY: Duration = Duration::from_millis(500);

/// One table's share of a read.
pub(super) struct Feed {
    pub table: Arc<Table>,
    next: Positions,
    /// Where to stop, if anywhere.
    until: Option<Positions>,
    /// `None` for a replay, which moves no offset.
    recorder: Option<Recorder>,
    in_flight: InFlight<Receipt, Progress>,
    sent: Progress,
    pub failure: Option<Error>,
}

impl Feed {
    pub fn new(table: Arc<Table>, from: Positions, until: Option<Positions>, recorder: Option<Recorder>) -> Self {
        Self {
            table,
            next: from,
            until,
            recorder,
            in_flight: InFlight::new(),
            sent: Progress::default(),
            failure: None,
        }
    }

    fn end_of(&self, partition: i32) -> i64 {
        self.until.as_ref().map_or(i64::MAX, |until| until.get(&partition).copied().unwrap_or_default())
    }

    /// Where to go on from, in the partitions that have more to give.
    fn unread(&self) -> Positions {
        self.next
            .iter()
            .filter(|(partition, next)| **next < self.end_of(**partition))
            .map(|(partition, next)| (*partition, *next))
            .collect()
    }

    pub fn is_finished(&self) -> bool {
        self.unread().is_empty()
    }

    async fn take(
        &mut self,
        Stretch { mut messages, reached, .. }: Stretch,
        memory: Option<OwnedSemaphorePermit>,
    ) -> Result<()> {
        messages.retain(|message| message.payload.offset < self.end_of(message.payload.partition));
        for message in &messages {
            self.sent.times.insert(message.payload.partition, message.sent_at);
        }
        for (partition, next) in reached {
            let next = next.min(self.end_of(partition));
            self.next.insert(partition, next);
            self.sent.positions.insert(partition, next);
        }
        if !messages.is_empty() {
            let bytes =
                messages.iter().filter_map(|message| message.content.as_ref().ok()?.as_ref()?.record.row.as_ref());
            let bytes = bytes.map(|row| row.packed().len() as u64).sum();
            let paid = self.table.engine.throttle.pay(messages.len() as u64, bytes, self.table.sizing.last_write());
            self.table.retry.unless_stopped(paid).await?;
            self.in_flight.settle(self.table.engine.settings.workers - 1).await?;
            self.in_flight.sent(send_messages(&self.table, messages, None, memory));
        }
        self.in_flight.reached(self.sent.clone());
        Ok(())
    }

    /// Stores what is acknowledged once at most `keep` batches are not.
    async fn save(&mut self, keep: usize) {
        let settled = self.in_flight.settle(keep).await;
        let saved = match (self.in_flight.take_released(), &mut self.recorder) {
            (Some(progress), Some(recorder)) => recorder.record(&progress).await,
            _ => Ok(()),
        };
        self.fail_on(settled.and(saved));
    }

    fn fail_on(&mut self, outcome: Result<()>) {
        self.failure = self.failure.take().or(outcome.err());
    }
}

/// Sends the newest record of each key. A message that cannot be read is parked under its position.
pub(super) fn send_messages(
    table: &Arc<Table>,
    messages: Vec<Message>,
    purpose: Option<Purpose>,
    memory: Option<OwnedSemaphorePermit>,
) -> Receipt {
    let (read, mut all_backfilled) = (messages.len() as u64, true);
    let (mut newest, mut refused) = (HashMap::<Key, (Record, _)>::with_capacity(messages.len()), Vec::new());
    for Message { payload, content, .. } in messages {
        match content {
            Ok(None) => {}
            Ok(Some(envelope)) => {
                all_backfilled &= envelope.backfilled;
                match newest.entry(envelope.record.key.clone()) {
                    Entry::Occupied(known) if known.get().0.version > envelope.record.version => {}
                    entry => drop(entry.insert_entry((envelope.record, payload))),
                }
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
    table.count(Tally { read, stale: read - (newest.len() + refused.len()) as u64, ..Tally::default() });
    let mut newest: Vec<_> = newest.into_values().collect();
    newest.sort_unstable_by(|(left, _), (right, _)| left.key.packed().cmp(right.key.packed()));
    let (records, payloads) =
        newest.into_iter().map(|(record, payload)| (record.clone(), (record.key, payload))).unzip();
    let purpose = purpose.unwrap_or(if all_backfilled { Purpose::Backfill } else { Purpose::Change });
    send(
        table,
        Lane::Bulk,
        Parcel { batch: Batch { records, purpose, replaces: Vec::new() }, refused, payloads, memory },
    )
}

/// Reads for all `feeds` until each is at its end, one fails, or `enough` is cancelled.
/// What was sent is then seen through.
pub(super) async fn pump(engine: &Engine, log: &dyn Log, feeds: &mut [Feed], enough: &CancellationToken) -> Result<()> {
    let read = read(engine, log, feeds, enough).await;
    for feed in feeds {
        feed.save(0).await;
    }
    read
}

async fn read(engine: &Engine, log: &dyn Log, feeds: &mut [Feed], enough: &CancellationToken) -> Result<()> {
    let from = feeds.iter().map(|feed| (feed.table.spec.clone(), feed.unread())).collect();
    let mut deliveries = log.read(
        from,
        engine.settings.batch_rows.min(engine.throttle.burst()),
        PAGE_BYTES.min(engine.throttle.burst_bytes()),
    );
    let (mut saved, mut moved) = (Instant::now(), Instant::now());
    let is_over =
        |feeds: &[Feed]| feeds.iter().all(Feed::is_finished) || feeds.iter().any(|feed| feed.failure.is_some());
    while !is_over(feeds) {
        let next = async {
            engine.paused.subscribe().wait_for(|paused| !paused).await.ok();
            let memory = engine.lanes.get(Lane::Bulk).page().await?;
            Ok::<_, Error>((deliveries.next().await.ok_or_else(Error::interrupted)??, memory))
        };
        let Some(next) = engine.retry.unless_stopped(enough.run_until_cancelled(next)).await? else { break };
        let (stretches, mut memory) = next?;
        let (busy, messages): (Vec<_>, Vec<_>) =
            stretches.iter().map(|stretch| (stretch.table, stretch.messages.len())).unzip();
        for stretch in stretches {
            let share = memory.split(PAGE_BYTES * stretch.messages.len() / messages.iter().sum::<usize>().max(1));
            let feed = &mut feeds[stretch.table];
            let taken = feed.take(stretch, share).await;
            feed.fail_on(taken);
            moved = Instant::now();
        }
        if engine.settings.patience.is_some_and(|patience| moved.elapsed() > patience) {
            return Err(Error::new(Class::Transient, "the log has stopped answering")
                .next("Check that its brokers are running"));
        }
        if saved.elapsed() >= SAVE_EVERY {
            for (position, feed) in feeds.iter_mut().enumerate() {
                feed.save(if busy.contains(&position) { engine.settings.workers } else { 0 }).await;
            }
            saved = Instant::now();
        }
    }
    Ok(())
}

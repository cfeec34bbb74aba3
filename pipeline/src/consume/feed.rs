//! Messages into batches, and acknowledgements into positions.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Shared;
use futures_util::{FutureExt, StreamExt};
use rowtide_schemas::{Key, Positions, Record, Version};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::progress::{Progress, Recorder};
use crate::flow::{InFlight, Lane, PAGE_BYTES, Parcel, Receipt, send};
use crate::table::Table;
use crate::{Batch, Class, Engine, Error, Log, Message, Purpose, Rejection, Result, Stretch, Tally};

const SAVE_EVERY: Duration = Duration::from_millis(500);
/// The least time for which the other tables wait for one table's batch.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(1);

/// One table's share of a read.
pub(super) struct Feed {
    pub table: Arc<Table>,
    next: Positions,
    /// Where to stop, if anywhere.
    until: Option<Positions>,
    /// `None` for a replay, which moves no offset.
    recorder: Option<Recorder>,
    in_flight: InFlight<Shared<Receipt>, Progress>,
    /// The same batches, each with the progress that it completes. Unlike `in_flight`, a wait for one can be given up.
    unacknowledged: VecDeque<(Shared<Receipt>, Progress)>,
    sent: Progress,
    /// How long to wait for a batch, if other tables wait too.
    patience: Option<Duration>,
    /// The batch that took longer. The later ones are abandoned, and this feed reads no more.
    stalled: Option<(Shared<Receipt>, Progress)>,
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
            unacknowledged: VecDeque::new(),
            sent: Progress::default(),
            patience: None,
            stalled: None,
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

    /// Whether it must read no more.
    pub fn has_ended(&self) -> bool {
        self.failure.is_some() || self.stalled.is_some()
    }

    /// What is left to do for the batch that stalled, if one did: to wait for it, and store its positions.
    pub fn take_stalled(&mut self) -> Option<impl Future<Output = Result<()>> + use<>> {
        let (receipt, progress) = self.stalled.take()?;
        let mut recorder = self.recorder.take()?;
        Some(async move {
            receipt.await?;
            recorder.record(&progress).await
        })
    }

    /// Waits until at most `keep` batches are unacknowledged, or one has stalled.
    async fn settle(&mut self, keep: usize) -> Result<()> {
        while self.unacknowledged.len() > keep {
            let Some((receipt, progress)) = self.unacknowledged.pop_front() else { break };
            let outcome = match self.patience {
                Some(patience) => timeout(patience, receipt.clone()).await.ok(),
                None => Some(receipt.clone().await),
            };
            match outcome {
                Some(Ok(())) => {}
                Some(Err(_)) => self.unacknowledged.clear(),
                None => {
                    let later = std::mem::take(&mut self.unacknowledged).len();
                    self.stalled = Some((receipt, progress));
                    return self.abandon(later + 1).await;
                }
            }
        }
        self.in_flight.settle(self.unacknowledged.len()).await
    }

    /// Gives up the last `batches`, and keeps the position before them.
    async fn abandon(&mut self, batches: usize) -> Result<()> {
        let mut abandoned = std::mem::replace(&mut self.in_flight, InFlight::new());
        let settled = abandoned.settle(batches).await;
        abandoned.take_released().into_iter().for_each(|progress| self.in_flight.reached(progress));
        settled.and(self.in_flight.settle(0).await)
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
            let (throttle, rows) = (&self.table.engine.throttle, messages.len() as u64);
            let is_change = |message: &Message| matches!(&message.content, Ok(Some(envelope)) if !envelope.backfilled);
            let paid = if self.recorder.is_some() && messages.iter().any(is_change) {
                throttle.pay_for_changes(rows, bytes).left_future()
            } else {
                throttle.pay(rows, bytes, self.table.sizing.last_write()).right_future()
            };
            self.table.retry.unless_stopped(paid).await?;
            self.settle(self.table.engine.settings.workers - 1).await?;
            if self.stalled.is_some() {
                return Ok(());
            }
            let receipt = send_messages(&self.table, messages, None, memory).shared();
            self.unacknowledged.push_back((receipt.clone(), self.sent.clone()));
            self.in_flight.sent(receipt);
        }
        self.in_flight.reached(self.sent.clone());
        Ok(())
    }

    /// Stores what is acknowledged once at most `keep` batches are not.
    async fn save(&mut self, keep: usize) {
        let settled = self.settle(keep).await;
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

/// Reads for all `feeds` until each is at its end, one fails or stalls, or `enough` is cancelled.
/// What was sent is then seen through. Only a read without end, for several tables, lets one stall.
pub(super) async fn pump(engine: &Engine, log: &dyn Log, feeds: &mut [Feed], enough: &CancellationToken) -> Result<()> {
    let read = read(engine, log, feeds, enough).await;
    for feed in feeds {
        feed.save(0).await;
    }
    read
}

/// A target that is slow for all tables stalls none.
fn set_patience(feeds: &mut [Feed]) -> Duration {
    let usual = feeds.iter().map(|feed| feed.table.sizing.last_write()).max().unwrap_or_default();
    let patience = SHORTEST_PATIENCE.max(usual * 4);
    let is_shared = feeds.len() > 1;
    for feed in feeds {
        feed.patience = (is_shared && feed.until.is_none()).then_some(patience);
    }
    patience
}

async fn read(engine: &Engine, log: &dyn Log, feeds: &mut [Feed], enough: &CancellationToken) -> Result<()> {
    let from = feeds.iter().map(|feed| (feed.table.spec.clone(), feed.unread())).collect();
    let mut deliveries = log.read(
        from,
        engine.settings.batch_rows.min(engine.throttle.burst()),
        PAGE_BYTES.min(engine.throttle.burst_bytes()),
    );
    let (mut saved, mut moved) = (Instant::now(), Instant::now());
    let is_over = |feeds: &[Feed]| feeds.iter().all(Feed::is_finished) || feeds.iter().any(Feed::has_ended);
    while !is_over(feeds) {
        let patience = set_patience(feeds);
        let next = async {
            engine.paused.subscribe().wait_for(|paused| !paused).await.ok();
            let Ok(memory) = timeout(patience, engine.lanes.get(Lane::Bulk).page()).await else { return Ok(None) };
            Ok::<_, Error>(Some((deliveries.next().await.ok_or_else(Error::interrupted)??, memory?)))
        };
        let Some(next) = engine.retry.unless_stopped(enough.run_until_cancelled(next)).await? else { break };
        let Some((stretches, mut memory)) = next? else {
            // Batches that have stalled may be holding all the memory.
            for feed in feeds.iter_mut() {
                feed.save(0).await;
            }
            moved = Instant::now();
            continue;
        };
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

//! Messages into batches, and acknowledgements into positions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Shared;
use rowtide_schemas::Positions;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::position::{PositionRecorder, ReadPosition};
use crate::delivery::{Ack, InFlight, Table, send_messages};
use crate::error::{Error, Result};
use crate::ports::{Message, Stretch};

/// One table's share of a read.
pub(super) struct TableStream {
    pub table: Arc<Table>,
    next: Positions,
    /// Where to stop, if anywhere.
    until: Option<Positions>,
    /// `None` for a replay, which moves no offset.
    recorder: Option<PositionRecorder>,
    in_flight: InFlight<Shared<Ack>, ReadPosition>,
    /// The same batches, each with the position that it completes. Unlike `in_flight`, a wait for one can be given up.
    unacknowledged: VecDeque<(Shared<Ack>, ReadPosition)>,
    sent: ReadPosition,
    /// How long to wait for a batch, if other tables wait too.
    pub stall_after: Option<Duration>,
    /// The batch that took longer. The later ones are abandoned, and this stream reads no more.
    stalled: Option<(Shared<Ack>, ReadPosition)>,
    pub failure: Option<Error>,
}

impl TableStream {
    pub fn new(
        table: Arc<Table>,
        from: Positions,
        until: Option<Positions>,
        recorder: Option<PositionRecorder>,
    ) -> Self {
        Self {
            table,
            next: from,
            until,
            recorder,
            in_flight: InFlight::new(),
            unacknowledged: VecDeque::new(),
            sent: ReadPosition::default(),
            stall_after: None,
            stalled: None,
            failure: None,
        }
    }

    fn end_of(&self, partition: i32) -> i64 {
        self.until.as_ref().map_or(i64::MAX, |until| until.get(&partition).copied().unwrap_or_default())
    }

    /// Where to go on from, in the partitions that have more to give.
    pub fn unread(&self) -> Positions {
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
        let (ack, position) = self.stalled.take()?;
        let mut recorder = self.recorder.take()?;
        Some(async move {
            ack.await?;
            recorder.record(&position).await
        })
    }

    /// Waits until at most `keep` batches are unacknowledged, or one has stalled.
    async fn settle(&mut self, keep: usize) -> Result<()> {
        while self.unacknowledged.len() > keep {
            let Some((ack, position)) = self.unacknowledged.pop_front() else { break };
            let outcome = match self.stall_after {
                Some(stall_after) => timeout(stall_after, ack.clone()).await.ok(),
                None => Some(ack.clone().await),
            };
            match outcome {
                Some(Ok(())) => {}
                Some(Err(_)) => self.unacknowledged.clear(),
                None => {
                    let later = std::mem::take(&mut self.unacknowledged).len();
                    self.stalled = Some((ack, position));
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
        abandoned.take_released().into_iter().for_each(|position| self.in_flight.reached(position));
        settled.and(self.in_flight.settle(0).await)
    }

    pub async fn take(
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
            let (throttle, rows) = (&self.table.load.throttle, messages.len() as u64);
            let is_change = |message: &Message| matches!(&message.content, Ok(Some(envelope)) if !envelope.backfilled);
            let paid = if self.recorder.is_some() && messages.iter().any(is_change) {
                throttle.pay_for_changes(rows, bytes).left_future()
            } else {
                throttle.pay(rows, bytes, self.table.sizing.last_write()).right_future()
            };
            self.table.retry.unless_stopped(paid).await?;
            self.settle(self.table.load.workers - 1).await?;
            if self.stalled.is_some() {
                return Ok(());
            }
            let ack = send_messages(&self.table, messages, None, memory).shared();
            self.unacknowledged.push_back((ack.clone(), self.sent.clone()));
            self.in_flight.sent(ack);
        }
        self.in_flight.reached(self.sent.clone());
        Ok(())
    }

    /// Stores what is acknowledged once at most `keep` batches are not.
    pub async fn save(&mut self, keep: usize) {
        let settled = self.settle(keep).await;
        let saved = match (self.in_flight.take_released(), &mut self.recorder) {
            (Some(position), Some(recorder)) => recorder.record(&position).await,
            _ => Ok(()),
        };
        self.fail_on(settled.and(saved));
    }

    pub fn fail_on(&mut self, outcome: Result<()>) {
        self.failure = self.failure.take().or(outcome.err());
    }
}

//! One reader of the log for all tables of a process.
//!
//! It reads in rounds. Whatever changes (the open tables, or the group's shares) ends the round, once what was sent
//! has been seen through, and the next round starts from the stored offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use rowtide_schemas::{Positions, TableName};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::open::ConsumedTable;
use super::position::PositionRecorder;
use super::pump::Pump;
use super::stream::TableStream;
use crate::delivery::TableOpener;
use crate::error::{Class, Error, Result};
use crate::ports::{Group, Log, Share};
use crate::retry::Attempts;
use crate::state::Role;

/// A new round costs a new client, so a table that is ready waits up to this long for those that are being opened.
const GATHER: Duration = Duration::from_secs(3);

pub(super) struct SharedReader {
    opener: TableOpener,
    role: Role,
    group: Arc<dyn Group>,
    /// Stopped tables stay in it, so that they do not make the group rebalance.
    names: Mutex<BTreeSet<TableName>>,
    /// How many tables are being opened.
    opening: watch::Sender<usize>,
    subscribe: mpsc::UnboundedSender<Subscription>,
    /// Taken by `serve`, so that its end tells every subscriber.
    arrivals: Mutex<Option<mpsc::UnboundedReceiver<Subscription>>>,
    /// For a run that ends: where each table's partitions ended when it first looked, and in which epoch.
    ends: Mutex<BTreeMap<TableName, (u64, Positions)>>,
}

struct Subscription {
    consumed: Arc<ConsumedTable>,
    reply: oneshot::Sender<Result<Unsubscribed>>,
}

/// Why a table has left the rounds without failing.
enum Unsubscribed {
    Finished,
    /// The target holds a batch up, as behind a lock. This waits for it, while the others are read without the table.
    Stalled(BoxFuture<'static, Result<()>>),
}

impl Subscription {
    fn end(self, outcome: Result<Unsubscribed>) {
        // A subscriber that is gone needs no answer.
        self.reply.send(outcome).ok();
    }
}

impl SharedReader {
    pub fn new(opener: TableOpener, role: Role, group: Arc<dyn Group>, names: BTreeSet<TableName>) -> Self {
        let (subscribe, arrivals) = mpsc::unbounded_channel();
        Self {
            opener,
            role,
            group,
            names: Mutex::new(names),
            opening: watch::Sender::default(),
            subscribe,
            arrivals: Mutex::new(Some(arrivals)),
            ends: Mutex::default(),
        }
    }

    pub fn log(&self) -> Result<&dyn Log> {
        self.opener.servers.source.log().ok_or_else(|| Error::bug("the source is no longer a log"))
    }

    pub fn knows(&self, table: &TableName) -> bool {
        self.names.lock().contains(table)
    }

    pub fn tables(&self) -> usize {
        self.names.lock().len()
    }

    /// Counts the table as being opened until the result is dropped.
    pub fn begin_opening(&self, table: &TableName) -> impl Send + use<'_> {
        self.names.lock().insert(table.clone());
        self.opening.send_modify(|tables| *tables += 1);
        scopeguard::guard((), |()| self.opening.send_modify(|tables| *tables -= 1))
    }

    /// Subscribes the table, so that `serve` applies its messages. Returns when the table fails or is stopped, or
    /// with `--once` at the end offsets that were seen at the start. `opening` is what `begin_opening` gave.
    pub async fn read(&self, consumed: &Arc<ConsumedTable>, opening: impl Send) -> Result<()> {
        let mut opening = Some(opening);
        loop {
            let (reply, ended) = oneshot::channel();
            self.subscribe.send(Subscription { consumed: consumed.clone(), reply }).ok();
            drop(opening.take());
            match ended.await.map_err(|_| Error::interrupted())?? {
                Unsubscribed::Finished => return Ok(()),
                Unsubscribed::Stalled(batch) => batch.await?,
            }
        }
    }

    /// Reads round after round. Ends only with an error.
    pub async fn serve(&self) -> Result<()> {
        let retry = &self.opener.retry;
        let mut arrivals = self.arrivals.lock().take().ok_or_else(|| Error::bug("the log has two readers"))?;
        let mut subscribed = Vec::new();
        let mut attempts = Attempts::default();
        let mut changes_in_a_row = 0;
        loop {
            if subscribed.is_empty() {
                retry.unless_stopped(self.gather(&mut arrivals, &mut subscribed)).await?;
            }
            subscribed.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
            match self.round(&mut subscribed, &mut arrivals).await {
                Ok(()) => {
                    attempts = Attempts::default();
                    changes_in_a_row = 0;
                }
                Err(error) if error.class == Class::Changed => {
                    changes_in_a_row += 1;
                    self.reopen_changed(&mut subscribed, &error, changes_in_a_row).await?;
                }
                Err(error) if self.role == Role::Follow => retry.back_off(&mut attempts, error).await?,
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits for a table to subscribe, and then a little for the others that are about to.
    async fn gather(&self, arrivals: &mut mpsc::UnboundedReceiver<Subscription>, subscribed: &mut Vec<Subscription>) {
        subscribed.extend(arrivals.recv().await);
        timeout(GATHER, self.opening.subscribe().wait_for(|tables| *tables == 0)).await.ok();
    }

    /// Leaves in `subscribed` the tables for the next round.
    async fn round(
        &self,
        subscribed: &mut Vec<Subscription>,
        arrivals: &mut mpsc::UnboundedReceiver<Subscription>,
    ) -> Result<()> {
        // A run that ends reads every partition itself, whoever else does, so that it depends on no other process.
        let names: Vec<_> = self.names.lock().iter().cloned().collect();
        let mut shares = (self.role == Role::Follow).then(|| self.group.follow(&names)).transpose()?;
        let share = shares.as_mut().map(|shares| shares.borrow_and_update().clone());
        let (mut reading, mut streams) = (Vec::new(), Vec::new());
        for subscription in std::mem::take(subscribed) {
            match self.stream(&subscription.consumed, share.as_ref()).await {
                Ok(stream) => {
                    reading.push(subscription);
                    streams.push(stream);
                }
                Err(error) => subscription.end(Err(error)),
            }
        }
        if reading.is_empty() {
            return Ok(());
        }

        let enough = CancellationToken::new();
        let pump = Pump { log: self.log()?, load: &self.opener.load, retry: &self.opener.retry, tables: names.len() };
        let read = async {
            let pumped = pump.run(&mut streams, &enough).await;
            // A follower that was given no partitions has nothing to read, and waits for a change.
            if share.is_none() || pumped.is_err() || streams.iter().any(TableStream::has_ended) {
                enough.cancel();
            }
            pumped
        };
        let mut stops: FuturesUnordered<_> =
            reading.iter().map(|one| one.consumed.table.retry.stop.cancelled()).collect();
        let until_change = async {
            tokio::select! {
                biased;
                () = enough.cancelled() => {}
                _ = stops.next() => {}
                () = until_rebalanced(shares) => {}
                () = self.gather(arrivals, subscribed) => {}
            }
            enough.cancel();
        };
        let (pumped, ()) = tokio::join!(read, until_change);
        drop(stops);

        for (subscription, mut stream) in reading.into_iter().zip(streams) {
            if let Some(error) = stream.failure.take() {
                subscription.end(Err(error));
            } else if let Some(batch) = stream.take_stalled() {
                tracing::info!(table = %stream.table.name(), "the target is holding up this table; the others go on");
                subscription.end(Ok(Unsubscribed::Stalled(batch.boxed())));
            } else if share.is_none() && pumped.is_ok() && stream.is_finished() {
                subscription.end(Ok(Unsubscribed::Finished));
            } else {
                subscribed.push(subscription);
            }
        }
        pumped
    }

    /// A stream for the table's part of `share`, or else for all its partitions up to their ends.
    async fn stream(&self, consumed: &Arc<ConsumedTable>, share: Option<&Share>) -> Result<TableStream> {
        let table = &consumed.table;
        if table.retry.stop.is_cancelled() {
            return Err(Error::interrupted());
        }
        let mut from = consumed.starts(self.log()?, &*self.group).await?;
        let until = match share {
            Some(share) => {
                from.retain(|partition, _| share.get(table.name()).is_some_and(|own| own.contains(partition)));
                None
            }
            None => Some(self.ends_of(consumed).await?),
        };
        Ok(TableStream::new(
            table.clone(),
            from,
            until,
            Some(PositionRecorder::new(consumed.clone(), self.group.clone())),
        ))
    }

    /// The same in every round of an epoch, so that a run ends while its producer goes on.
    async fn ends_of(&self, ConsumedTable { table, epoch, .. }: &ConsumedTable) -> Result<Positions> {
        if let Some((_, ends)) = self.ends.lock().get(table.name()).filter(|(seen_in, _)| seen_in == epoch) {
            return Ok(ends.clone());
        }
        let log = self.log()?;
        let ends = table.retry.run(|| log.ends(table.name())).await?;
        self.ends.lock().insert(table.name().clone(), (*epoch, ends.clone()));
        Ok(ends)
    }

    /// The log does not say which table has changed. The catalog shows a new shape, and the next round a position that
    /// is gone. Only if the read keeps failing without either are all tables opened again.
    async fn reopen_changed(&self, subscribed: &mut Vec<Subscription>, cause: &Error, in_a_row: u32) -> Result<()> {
        let TableOpener { planner, retry, .. } = &self.opener;
        tracing::info!(reason = cause.cause, "reading the log anew");
        retry.sleep(Duration::from_millis(100)).await?;
        let asked = Instant::now();
        let catalog = retry.run(|| planner.catalog.since(asked)).await?;
        let is_reshaped = |subscription: &Subscription| subscription.consumed.require_shape(&catalog.value).is_err();
        let reopens_all = in_a_row > 1 && !subscribed.iter().any(is_reshaped);
        for subscription in subscribed.extract_if(.., |subscription| reopens_all || is_reshaped(subscription)) {
            subscription.end(Err(cause.clone()));
        }
        Ok(())
    }
}

async fn until_rebalanced(shares: Option<watch::Receiver<Share>>) {
    match shares {
        Some(mut shares) => drop(shares.changed().await),
        None => std::future::pending().await,
    }
}

//! `sync` from a log, in rounds. Whatever changes (a shape, the group's shares, a table's health)
//! ends the round, and the next starts from the stored offsets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::TableName;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::feed::{Feed, pump};
use super::open::{Open, open};
use super::progress::Recorder;
use super::slot::{Slot, Task, outcome_of};
use crate::flow::retry_parked;
use crate::retry::Attempts;
use crate::run::{first_cause, reports, retry_waiting_rows};
use crate::state::{Worker, edit};
use crate::{Class, Engine, Error, Group, Log, Result, Role, Share, TableReport};

const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);

struct Consumer<'a> {
    engine: &'a Arc<Engine>,
    log: &'a dyn Log,
    group: Arc<dyn Group>,
    worker: &'a Worker,
    tables: BTreeMap<TableName, Slot>,
    /// The table whose indexes are being built. A build outlasts the rounds.
    indexing: Mutex<Option<(TableName, Task)>>,
}

pub(crate) async fn consume(engine: &Arc<Engine>, log: &dyn Log, role: Role) -> Result<Vec<TableReport>> {
    let (store, retry) = (&engine.store, &engine.retry);
    await_producer(engine, role).await?;
    let mut planned = engine.plan().await?;
    engine.refuse_shared_targets(&mut planned).await?;
    let pipeline = engine.admit(role).await?;
    let group = retry.run(|| log.group(&pipeline.id)).await?;
    let worker = retry.run(|| Worker::register(store.clone(), role, engine.settings.lease)).await?;
    let mut consumer =
        Consumer { engine, log, group, worker: &worker, tables: BTreeMap::new(), indexing: Mutex::default() };
    for table in planned {
        consumer.tables.entry(table.name).or_default().refusal = table.spec.err();
    }

    let (drained, until_drained) = (CancellationToken::new(), retry.under(CancellationToken::new()));
    let beat = async { worker.beat(&until_drained, engine).await.inspect_err(|_| retry.stop.cancel()) };
    let work = async {
        let outcome = match role {
            Role::Follow => Box::pin(consumer.follow()).await,
            Role::Once | Role::Backfill => Box::pin(consumer.catch_up()).await,
        };
        drained.cancel();
        outcome
    };
    let (beaten, worked) = tokio::join!(drained.run_until_cancelled(beat), work);
    let retire = async { consumer.checkpoint().await.and(worker.retire().await) };
    timeout(Duration::from_secs(10), async { tokio::join!(retire, consumer.group.leave()).0 }).await.ok();
    first_cause([beaten.unwrap_or(Ok(())), worked])?;
    reports(retry, engine, consumer.tables.into_iter().map(|(name, slot)| (name, slot.error)).collect()).await
}

async fn await_producer(engine: &Engine, role: Role) -> Result<()> {
    let mut said = false;
    while engine.retry.run(|| engine.recent_catalog()).await?.value.is_empty() {
        if role != Role::Follow {
            return Err(Error::usage("the log has no tables", "Check the topic prefix, and run the producer first"));
        }
        if !std::mem::replace(&mut said, true) {
            tracing::info!("the log has no tables yet; waiting for a producer");
        }
        engine.retry.sleep(Duration::from_millis(500)).await?;
    }
    Ok(())
}

impl Consumer<'_> {
    /// Reads every partition itself, whoever else does, so that it depends on no other process.
    async fn catch_up(&mut self) -> Result<()> {
        while !self.round(None).await? {}
        let open: Vec<_> = self.tables.values().filter_map(|slot| Some(slot.open.as_ref()?.table.clone())).collect();
        let mut errors = BTreeMap::new();
        retry_waiting_rows(&open, &mut errors).await?;
        for (name, slot) in &mut self.tables {
            let Some(open) = &slot.open else { continue };
            let finish = async {
                if open.note_caught_up(self.log, true).await? {
                    open.clone().build_indexes().await?;
                }
                open.purge_tombstones(self.log).await?;
                open.watch().await
            };
            slot.error = match finish.await {
                Err(error) if !error.is_about_one_table() => return Err(error),
                outcome => errors.remove(name).flatten().or(outcome.err()),
            };
        }
        Ok(())
    }

    async fn follow(&mut self) -> Result<()> {
        let engine = self.engine;
        let mut attempts = Attempts::default();
        loop {
            let catalog = engine.retry.run(|| engine.recent_catalog()).await?;
            for table in engine.selector().select(&catalog.value).unwrap_or_default() {
                if let Some(slot) = self.tables.get_mut(&table.name) {
                    slot.open.take_if(|open| open.table.spec.source != *table);
                } else if engine.settings.new_tables {
                    tracing::info!(table = %table.name, "picking up a new table");
                    self.tables.insert(table.name.clone(), Slot::default());
                }
            }
            self.end_stalls().await?;
            let share = self.group.follow(&self.tables.keys().cloned().collect::<Vec<_>>())?;
            match self.round(Some(share)).await {
                Ok(_) => attempts = Attempts::default(),
                Err(error) => engine.retry.back_off(&mut attempts, error).await?,
            }
        }
    }

    /// Takes back the tables whose stalled batches have ended.
    async fn end_stalls(&mut self) -> Result<()> {
        let ended = |(name, slot): (&TableName, &mut Slot)| {
            Some((name.clone(), slot.stalled.take_if(|task| task.is_finished())?))
        };
        for (name, mut task) in self.tables.iter_mut().filter_map(ended).collect::<Vec<_>>() {
            if let Err(error) = outcome_of(&mut task).await {
                self.set_back(&name, &error).await?;
            }
        }
        Ok(())
    }

    /// With no `share`, it reads to the ends, and says whether every table has got there or is stopped.
    async fn round(&mut self, mut share: Option<watch::Receiver<Share>>) -> Result<bool> {
        let given = share.as_mut().map(|share| share.borrow_and_update().clone());
        let due = self.tables.iter().filter(|(_, slot)| slot.error.is_none() || given.is_some() && slot.is_due());
        let due = due.filter(|(_, slot)| slot.stalled.is_none());
        let mut feeds = Vec::new();
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            loop {
                match self.feed(&name, given.as_ref()).await {
                    Ok(feed) => break feeds.push(feed),
                    Err(error) if self.set_back(&name, &error).await? => break,
                    Err(_) => {}
                }
            }
        }
        let enough = CancellationToken::new();
        let read = async {
            let pumped = pump(self.engine, self.log, &mut feeds, &enough).await;
            // With no partitions, there is only waiting to do.
            if share.is_none() || pumped.is_err() || feeds.iter().any(Feed::has_ended) {
                enough.cancel();
            }
            pumped
        };
        let look = async {
            let ended = enough.run_until_cancelled(self.until_change(share.clone())).await;
            enough.cancel();
            ended.unwrap_or(Ok(None))
        };
        let (pumped, looked) = tokio::join!(read, look);
        let finished = feeds.iter().all(|feed| feed.is_finished() && feed.failure.is_none());
        for feed in &mut feeds {
            if let (Some(stalled), Some(slot)) = (feed.take_stalled(), self.tables.get_mut(feed.table.name())) {
                tracing::info!(table = %feed.table.name(), "the target is holding up this table; the others go on");
                slot.stalled = Some(Task::new(tokio::spawn(stalled)));
            }
        }
        let failures = feeds.into_iter().filter_map(|feed| Some((feed.table.name().clone(), feed.failure?)));
        for (name, error) in failures.chain(looked?).collect::<Vec<_>>() {
            self.set_back(&name, &error).await?;
        }
        match pumped {
            Err(error) if error.class == Class::Changed => {
                tracing::info!(reason = error.cause, "reading the log anew");
                self.tables.values_mut().for_each(|slot| slot.open = None);
                self.engine.retry.sleep(Duration::from_millis(100)).await.map(|()| false)
            }
            pumped => pumped.map(|()| finished),
        }
    }

    /// Opens the table if it is not, to read its part of `share`, or else all of it to the ends.
    async fn feed(&mut self, name: &TableName, share: Option<&Share>) -> Result<Feed> {
        let slot = self.tables.entry(name.clone()).or_default();
        slot.refusal.clone().map_or(Ok(()), Err)?;
        let opened = match slot.open.take() {
            Some(opened) => opened,
            None => {
                let opened = open(self.engine, self.log, name, &self.worker.id()).await?;
                opened.watch().await.map(|()| Arc::new(opened))?
            }
        };
        let mut from = opened.starts(self.log, &*self.group).await?;
        match share {
            Some(share) => from.retain(|partition, _| share.get(name).is_some_and(|own| own.contains(partition))),
            None if slot.until.as_ref().is_some_and(|(epoch, _)| *epoch == opened.epoch) => {}
            None => slot.until = Some((opened.epoch, self.engine.retry.run(|| self.log.ends(name)).await?)),
        }
        (slot.open, slot.error) = (Some(opened.clone()), None);
        let until = slot.until.clone().map(|(_, ends)| ends);
        Ok(Feed::new(opened.table.clone(), from, until, Some(Recorder::new(opened, self.group.clone()))))
    }

    /// Looks after the tables until a new round is due. Gives the table that is the reason, if one is.
    async fn until_change(&self, share: Option<watch::Receiver<Share>>) -> Result<Option<(TableName, Error)>> {
        let Some(mut share) = share else { return std::future::pending().await };
        tokio::select! {
            biased;
            _ = share.changed() => Ok(None),
            changed = self.until_catalog_changes() => changed.map(|()| None),
            failure = self.look_after() => failure.map(Some),
        }
    }

    async fn until_catalog_changes(&self) -> Result<()> {
        let engine = self.engine;
        loop {
            engine.retry.sleep(Duration::from_millis(500)).await?;
            let catalog = engine.retry.run(|| engine.recent_catalog()).await?;
            let is_news = |table: &&crate::TableInfo| match self.tables.get(&table.name) {
                Some(Slot { stalled: Some(task), .. }) => task.is_finished(),
                Some(Slot { open: Some(open), .. }) => open.table.spec.source != **table,
                Some(slot) => slot.is_due(),
                None => engine.settings.new_tables,
            };
            if engine.selector().select(&catalog.value).unwrap_or_default().iter().any(is_news) {
                return Ok(());
            }
        }
    }

    async fn look_after(&self) -> Result<(TableName, Error)> {
        let (mut wait, mut checkpointed) = (Duration::ZERO, Instant::now());
        loop {
            self.engine.retry.sleep(wait.clamp(Duration::from_secs(1), Duration::from_secs(30))).await?;
            let (began, is_due) = (Instant::now(), checkpointed.elapsed() >= CHECKPOINT_EVERY);
            if let Some(failure) = self.await_indexes(Duration::ZERO).await {
                return Ok(failure);
            }
            let flowing = self.tables.values().filter(|slot| slot.stalled.is_none());
            for open in flowing.filter_map(|slot| slot.open.as_ref()) {
                let chores = async {
                    open.watch().await?;
                    if open.note_caught_up(self.log, false).await? {
                        self.build_indexes(open).await?;
                    }
                    retry_parked(&open.table, true).await?;
                    if is_due { open.purge_tombstones(self.log).await } else { Ok(()) }
                };
                if let Err(error) = chores.await {
                    return Ok((open.table.name().clone(), error));
                }
            }
            if is_due {
                self.engine.retry.run(|| self.checkpoint()).await?;
                checkpointed = Instant::now();
            }
            wait = began.elapsed() * 10;
        }
    }

    /// Starts the table's build unless one is running, and waits a moment, in which most end.
    async fn build_indexes(&self, open: &Arc<Open>) -> Result<()> {
        match &mut *self.indexing.lock().await {
            Some(_) => return Ok(()),
            free => *free = Some((open.table.name().clone(), Task::new(tokio::spawn(open.clone().build_indexes())))),
        }
        self.await_indexes(Duration::from_secs(1)).await.map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Gives the build that has failed `within` that time, if one has.
    async fn await_indexes(&self, within: Duration) -> Option<(TableName, Error)> {
        let mut indexing = self.indexing.lock().await;
        let outcome = timeout(within, outcome_of(&mut indexing.as_mut()?.1)).await.ok()?;
        Some((indexing.take()?.0, outcome.err()?))
    }

    /// Closes the table, and says whether it is stopped. Fails if `error` concerns them all.
    async fn set_back(&mut self, name: &TableName, error: &Error) -> Result<bool> {
        let slot = self.tables.get_mut(name).filter(|_| error.is_about_one_table()).ok_or_else(|| error.clone())?;
        if !slot.close(error) {
            tracing::info!(table = %name, reason = error.cause, "opening the table again");
            return Ok(false);
        }
        if slot.error.replace(error.clone()).as_ref() != Some(error) {
            tracing::error!(table = %name, %error, "this table is stopped; the others go on");
        }
        let stop = |state: &mut crate::TableState| (state.stopped, state.last_error) = (true, Some(error.to_string()));
        self.engine.retry.drain(|| edit(&*self.engine.store, name, stop)).await.map(|_| true)
    }

    async fn checkpoint(&self) -> Result<()> {
        let stored = self
            .engine
            .store
            .tables()
            .await?
            .into_iter()
            .filter(|stored| self.tables.contains_key(&stored.lease.table));
        let samples: Vec<_> =
            stored.filter_map(|stored| Some((stored.lease.table, stored.state.offset?.sample().clone()))).collect();
        if samples.is_empty() { Ok(()) } else { self.engine.store.add_checkpoint(&samples).await }
    }
}

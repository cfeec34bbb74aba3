//! `sync` from a log, in rounds. Whatever changes (a shape, the group's shares, a table's health)
//! ends the round, and the next starts from the stored offsets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::{Positions, TableName};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::feed::{Feed, pump};
use super::open::{Open, open};
use super::progress::Recorder;
use crate::flow::retry_parked;
use crate::retry::Attempts;
use crate::run::{first_cause, reports, retry_waiting_rows};
use crate::state::{Worker, edit};
use crate::{Class, Engine, Error, Group, Log, Result, Role, Share, TableReport};

const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
const LONGEST_STOP: Duration = Duration::from_secs(30);
/// A table that changes again each time it is opened is not really changing.
const MOST_REOPENS: u32 = 8;

struct Consumer<'a> {
    engine: &'a Arc<Engine>,
    log: &'a dyn Log,
    group: Arc<dyn Group>,
    worker: &'a Worker,
    tables: BTreeMap<TableName, Slot>,
}

#[derive(Default)]
struct Slot {
    open: Option<Open>,
    /// Why it may not even be opened.
    refusal: Option<Error>,
    error: Option<Error>,
    stopped_for: Duration,
    retry_at: Option<Instant>,
    reopens: u32,
    /// For a run that ends: the ends that it saw first.
    until: Option<Positions>,
}

pub(crate) async fn consume(engine: &Arc<Engine>, log: &dyn Log, role: Role) -> Result<Vec<TableReport>> {
    let (store, retry) = (&engine.store, &engine.retry);
    if role == Role::Follow {
        await_producer(engine).await?;
    }
    let mut planned = engine.plan().await?;
    engine.refuse_shared_targets(&mut planned).await?;
    let pipeline = engine.admit(role).await?;
    let group = retry.run(|| log.group(&pipeline.id)).await?;
    let worker = retry.run(|| Worker::register(store.clone(), role, engine.settings.lease)).await?;
    let tables =
        planned.into_iter().map(|table| (table.name, Slot { refusal: table.spec.err(), ..Slot::default() })).collect();
    let mut consumer = Consumer { engine, log, group, worker: &worker, tables };

    let (drained, until_drained) = (CancellationToken::new(), retry.under(CancellationToken::new()));
    let beat = async { worker.beat(&until_drained, engine).await.inspect_err(|_| retry.stop.cancel()) };
    let work = async {
        let outcome = if role == Role::Follow { consumer.follow().await } else { consumer.catch_up().await };
        drained.cancel();
        outcome
    };
    let (beaten, worked) = tokio::join!(drained.run_until_cancelled(beat), work);
    let retire = async { consumer.checkpoint().await.and(worker.retire().await) };
    tokio::time::timeout(Duration::from_secs(10), retire).await.ok();
    first_cause([beaten.unwrap_or(Ok(())), worked])?;
    reports(retry, engine, consumer.tables.into_iter().map(|(name, slot)| (name, slot.error)).collect()).await
}

async fn await_producer(engine: &Engine) -> Result<()> {
    let mut said = false;
    while engine.retry.run(|| engine.recent_catalog()).await?.value.is_empty() {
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
                open.note_caught_up(self.log).await.and(open.purge_tombstones().await).and(open.watch().await)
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
            let share = self.group.follow(&self.tables.keys().cloned().collect::<Vec<_>>())?;
            match self.round(Some(share)).await {
                Ok(_) => attempts = Attempts::default(),
                Err(error) => engine.retry.back_off(&mut attempts, error).await?,
            }
        }
    }

    /// With no `share`, it reads to the ends, and says whether every table has got there or is stopped.
    async fn round(&mut self, mut share: Option<watch::Receiver<Share>>) -> Result<bool> {
        let (engine, log, group) = (self.engine, self.log, self.group.clone());
        let given = share.as_mut().map(|share| share.borrow_and_update().clone());
        let (mut feeds, mut failures) = (Vec::new(), Vec::new());
        for (name, slot) in &mut self.tables {
            if slot.error.is_some() && (given.is_none() || slot.retry_at.is_some_and(|at| at > Instant::now())) {
                continue;
            }
            match slot.bounds(engine, name, log, &*group, &self.worker.id()).await {
                Err(error) => failures.push((name.clone(), error)),
                Ok((table, epoch, mut from, ends)) => {
                    from.retain(|partition, _| {
                        given.as_ref().is_none_or(|given| given.get(name).is_some_and(|own| own.contains(partition)))
                    });
                    let until = given.is_none().then(|| slot.until.get_or_insert(ends).clone());
                    let recorder = Recorder::new(&table, &*group, epoch);
                    feeds.push(Feed::new(table, from, until, Some(recorder)));
                }
            }
        }
        let mut pumped = Ok(());
        if failures.is_empty() {
            let enough = CancellationToken::new();
            let read = async {
                let pumped = pump(engine, log, &mut feeds, &enough).await;
                // With no partitions, there is only waiting to do.
                if share.is_none() || pumped.is_err() || feeds.iter().any(|feed| feed.failure.is_some()) {
                    enough.cancel();
                }
                pumped
            };
            let look = async {
                let ended = enough.run_until_cancelled(self.until_change(share.clone())).await;
                enough.cancel();
                ended.transpose()
            };
            let (read, looked) = tokio::join!(read, look);
            pumped = read.and(looked.map(|failure| failures.extend(failure.flatten())));
        }
        let finished = failures.is_empty()
            && pumped.is_ok()
            && feeds.iter().all(|feed| feed.is_finished() && feed.failure.is_none());
        failures.extend(feeds.into_iter().filter_map(|feed| Some((feed.table.name().clone(), feed.failure?))));
        for (name, error) in failures {
            self.set_back(&name, error).await?;
        }
        match pumped {
            Err(error) if error.class == Class::Changed => {
                tracing::info!(reason = error.cause, "reading the log anew");
                self.tables.values_mut().for_each(|slot| slot.open = None);
                engine.retry.sleep(Duration::from_millis(100)).await.map(|()| false)
            }
            pumped => pumped.map(|()| finished),
        }
    }

    /// Looks after the tables until a new round is due. Gives the table that is the reason, if one is.
    async fn until_change(&self, share: Option<watch::Receiver<Share>>) -> Result<Option<(TableName, Error)>> {
        let Some(mut share) = share else { return std::future::pending().await };
        tokio::select! {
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
                Some(Slot { open: Some(open), .. }) => open.table.spec.source != **table,
                Some(slot) => slot.retry_at.is_none_or(|at| at <= Instant::now()),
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
            self.engine.retry.sleep(wait.clamp(Duration::from_secs(1), LONGEST_STOP)).await?;
            let (began, is_due) = (Instant::now(), checkpointed.elapsed() >= CHECKPOINT_EVERY);
            for open in self.tables.values().filter_map(|slot| slot.open.as_ref()) {
                let chores = async {
                    open.watch().await?;
                    open.note_caught_up(self.log).await?;
                    retry_parked(&open.table, true).await?;
                    if is_due { open.purge_tombstones().await } else { Ok(()) }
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

    /// Closes the table, to be opened again at once or, if it needs a person, later.
    async fn set_back(&mut self, name: &TableName, error: Error) -> Result<()> {
        let Some(slot) = self.tables.get_mut(name).filter(|_| error.is_about_one_table()) else { return Err(error) };
        slot.open = None;
        slot.reopens =
            if slot.retry_at.is_some_and(|at| at.elapsed() < Duration::from_secs(1)) { slot.reopens + 1 } else { 0 };
        if error.class == Class::Changed && slot.reopens <= MOST_REOPENS {
            tracing::info!(table = %name, reason = error.cause, "opening the table again");
            slot.retry_at = Some(Instant::now());
            return Ok(());
        }
        if slot.error.replace(error.clone()).as_ref() != Some(&error) {
            tracing::error!(table = %name, %error, "this table is stopped; the others go on");
        }
        slot.stopped_for = (slot.stopped_for * 2).clamp(Duration::from_secs(2), LONGEST_STOP);
        slot.retry_at = Some(Instant::now() + slot.stopped_for);
        let stop = |state: &mut crate::TableState| (state.stopped, state.last_error) = (true, Some(error.to_string()));
        self.engine.retry.drain(|| edit(&*self.engine.store, name, stop)).await.map(drop)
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

impl Slot {
    /// Opens the table if it is not, and gives it with its epoch, where it goes on from, and where it ends.
    async fn bounds(
        &mut self,
        engine: &Arc<Engine>,
        name: &TableName,
        log: &dyn Log,
        group: &dyn Group,
        worker: &str,
    ) -> Result<(Arc<crate::table::Table>, u64, Positions, Positions)> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let opened = match self.open.take() {
            Some(opened) => opened,
            None => {
                let opened = open(engine, name, worker).await?;
                opened.watch().await?;
                opened
            }
        };
        let (from, ends) = opened.bounds(log, group).await?;
        let bounds = (opened.table.clone(), opened.epoch, from, ends);
        (self.open, self.error) = (Some(opened), None);
        Ok(bounds)
    }
}

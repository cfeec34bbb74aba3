//! The feed for a source that is a log. It relies on no lease: the log's group divides the partitions among processes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{FutureExt, TryFutureExt};
use rowtide_schemas::TableName;
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::time::{Instant, sleep};

use super::open::{ConsumedTable, open_consumed};
use super::reader::SharedReader;
use crate::delivery::{Table, TableOpener};
use crate::error::{Class, Error, Result};
use crate::feeds::feed::Feed;
use crate::planning::{CatalogCache, Planned};
use crate::ports::Group;
use crate::retry::Retry;
use crate::state::{LeaseKeeper, Role, being_restored, edit};
use crate::waits::Wait;

const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
const CLAIM_EVERY: Duration = Duration::from_secs(5);
/// With many tables, each is claimed less often.
const CLAIM_PER_TABLE: Duration = Duration::from_millis(100);
/// A table that takes longer to open, as behind a lock, lets the next one begin.
const LONGEST_TURN: Duration = Duration::from_secs(3);

pub(crate) struct TopicFeed {
    opener: TableOpener,
    keeper: Arc<LeaseKeeper>,
    group: Arc<dyn Group>,
    reader: SharedReader,
    /// Opening a table asks the log several questions, so only a few are opened at once.
    opening: Semaphore,
    /// Held by the one table that builds its indexes.
    indexing: Mutex<()>,
    /// The tables whose lease another process had.
    unleased: parking_lot::Mutex<BTreeSet<TableName>>,
    /// The tables that have been read to their ends, until `finish`.
    finished: parking_lot::Mutex<BTreeMap<TableName, Arc<ConsumedTable>>>,
}

impl TopicFeed {
    /// `tables` are those that are known at the start. The group is joined for all of them at once.
    pub fn new(opener: TableOpener, keeper: Arc<LeaseKeeper>, group: Arc<dyn Group>, tables: &[Planned]) -> Self {
        let names = tables.iter().map(|table| table.name.clone()).collect();
        Self {
            reader: SharedReader::new(opener.clone(), keeper.role, group.clone(), names),
            opening: Semaphore::new(opener.load.workers),
            indexing: Mutex::default(),
            unleased: Default::default(),
            finished: Default::default(),
            opener,
            keeper,
            group,
        }
    }

    async fn open(&self, opener: &TableOpener, name: &TableName) -> Result<ConsumedTable> {
        let turn = opener.retry.unless_stopped(self.opening.acquire()).await?;
        let give_up_turn = async move {
            sleep(LONGEST_TURN).await;
            drop(turn);
            std::future::pending().await
        };
        let open = async {
            let consumed = open_consumed(opener, self.reader.log()?, name).await?;
            consumed.require_unchanged().await.map(|()| consumed)
        };
        tokio::select! { biased; opened = open => opened, never = give_up_turn => never }
    }

    /// Only so that the table has an entry, and `status` a process to show for it. False if another has the lease.
    async fn take_lease(&self, table: &TableName, retry: &Retry) -> Result<bool> {
        let claim =
            || async { self.opener.servers.store.claim(table, &self.keeper.id()).await.map_err(being_restored) };
        Ok(retry.run(claim).await.map_err(for_all_tables)?.is_some())
    }

    /// Takes the lease once the process that had it is gone. Ends only with an error.
    async fn succeed_to_lease(&self, table: &Table) -> Result<()> {
        while self.unleased.lock().contains(table.name()) {
            table.retry.sleep(CLAIM_EVERY.max(CLAIM_PER_TABLE * self.reader.tables() as u32)).await?;
            if self.take_lease(table.name(), &table.retry).await? {
                self.unleased.lock().remove(table.name());
            }
        }
        table.retry.unless_stopped(std::future::pending()).await
    }

    async fn keep_checkpointing(&self) -> Result<()> {
        loop {
            self.opener.retry.sleep(CHECKPOINT_EVERY).await?;
            self.opener.retry.run(|| self.checkpoint().map_err(being_restored)).await?;
        }
    }

    async fn checkpoint(&self) -> Result<()> {
        let store = &self.opener.servers.store;
        let own = store.tables().await?.into_iter().filter(|stored| self.reader.knows(&stored.lease.table));
        let samples: Vec<_> =
            own.filter_map(|stored| Some((stored.lease.table, stored.state.offset?.sample().clone()))).collect();
        if samples.is_empty() { Ok(()) } else { store.add_checkpoint(&samples).await }
    }
}

#[async_trait]
impl Feed for TopicFeed {
    type Claim = TableName;

    async fn claim(&self, table: &TableName) -> Result<Option<TableName>> {
        if !self.take_lease(table, &self.opener.retry).await? {
            self.unleased.lock().insert(table.clone());
        }
        Ok(Some(table.clone()))
    }

    /// The catalog is always read afresh, so that it is never older than the shape that another consumer has stored.
    async fn run(&self, name: &TableName, retry: &Retry, _: Instant) -> Result<Arc<Table>> {
        let opening = self.reader.begin_opening(name);
        let consumed = Arc::new(self.open(&self.opener.under(retry), name).await?);
        let read = self.reader.read(&consumed, opening);
        if self.keeper.role == Role::Follow {
            let caught_up = Notify::new();
            let parts = [
                read.boxed(),
                consumed.keep_up(self.reader.log()?, &caught_up, || self.reader.tables()).boxed(),
                consumed.keep_indexing(&caught_up, &self.indexing).boxed(),
                consumed.watch_shape().boxed(),
                self.succeed_to_lease(&consumed.table).boxed(),
            ];
            consumed.table.retry.together(parts).await?;
        } else {
            read.await?;
            self.finished.lock().insert(name.clone(), consumed.clone());
        }
        Ok(consumed.table.clone())
    }

    async fn close(&self, name: &TableName, stopped_by: Option<&Error>) -> Result<()> {
        let Some(error) = stopped_by else { return Ok(()) };
        let store = &*self.opener.servers.store;
        let stop = || edit(store, name, |state| state.mark_stopped(error)).map_err(being_restored);
        self.opener.retry.drain(stop).await.map(drop).map_err(for_all_tables)
    }

    async fn note_wait(&self, name: &TableName, wait: Option<&Wait>) -> Result<()> {
        edit(&*self.opener.servers.store, name, |state| state.note_wait(wait)).await.map(drop)
    }

    async fn finish(&self, name: &TableName) -> Result<()> {
        let Some(consumed) = self.finished.lock().remove(name) else { return Ok(()) };
        consumed.finish(self.reader.log()?).await
    }

    async fn serve(&self) -> Result<()> {
        self.opener.retry.together([self.reader.serve().boxed(), self.keep_checkpointing().boxed()]).await
    }

    async fn leave(&self) {
        if let (Err(error), ()) = tokio::join!(self.checkpoint(), self.group.leave()) {
            tracing::debug!(%error, "the last checkpoint was not stored");
        }
    }
}

/// A consumer that gave a table up would still be given its partitions, and nobody would read them. So it ends.
fn for_all_tables(error: Error) -> Error {
    if error.is_about_one_table() && error != Error::forgotten() { error.classed(Class::Refused) } else { error }
}

/// Returns once the log has a table. A run that is meant to end does not wait for that.
pub(crate) async fn await_producer(catalog: &CatalogCache, retry: &Retry, role: Role) -> Result<()> {
    let mut said = false;
    while retry.run(|| catalog.recent()).await?.value.is_empty() {
        if role != Role::Follow {
            return Err(Error::usage("the log has no tables", "Check the topic prefix, and run the producer first"));
        }
        if !std::mem::replace(&mut said, true) {
            tracing::info!("the log has no tables yet; waiting for a producer");
        }
        retry.sleep(Duration::from_millis(500)).await?;
    }
    Ok(())
}

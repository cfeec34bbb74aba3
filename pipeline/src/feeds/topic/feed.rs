//! The feed for a source that is a log. It relies on no lease: the log's group divides the partitions among processes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use rowtide_schemas::TableName;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use super::open::open_consumed;
use super::reader::SharedReader;
use crate::delivery::{Table, TableOpener};
use crate::error::{Error, Result};
use crate::feeds::feed::Feed;
use crate::planning::{CatalogCache, Planned};
use crate::ports::Group;
use crate::retry::Retry;
use crate::state::{LeaseKeeper, Role, being_restored, edit};

const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct TopicFeed {
    opener: TableOpener,
    keeper: Arc<LeaseKeeper>,
    group: Arc<dyn Group>,
    reader: SharedReader,
    /// Opening a table asks the log several questions, so only a few are opened at once.
    opening: Semaphore,
    indexing: Mutex<()>,
}

impl TopicFeed {
    /// `tables` are those that are known at the start. The group is joined for all of them at once.
    pub fn new(opener: TableOpener, keeper: Arc<LeaseKeeper>, group: Arc<dyn Group>, tables: &[Planned]) -> Self {
        let names = tables.iter().map(|table| table.name.clone()).collect();
        Self {
            reader: SharedReader::new(opener.clone(), keeper.role, group.clone(), names),
            opening: Semaphore::new(opener.load.workers),
            indexing: Mutex::default(),
            opener,
            keeper,
            group,
        }
    }

    async fn keep_checkpointing(&self) -> Result<()> {
        loop {
            self.opener.retry.sleep(CHECKPOINT_EVERY).await?;
            self.opener.retry.run(|| self.checkpoint()).await?;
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
        let TableOpener { servers, retry, .. } = &self.opener;
        // Only so that the table has an entry, and `status` a process to show for it. Another may have the lease.
        retry.run(|| async { servers.store.claim(table, &self.keeper.id()).await.map_err(being_restored) }).await?;
        Ok(Some(table.clone()))
    }

    /// The catalog is always read afresh, so that it is never older than the shape that another consumer has stored.
    async fn run(&self, name: &TableName, retry: &Retry, _: Instant) -> Result<Arc<Table>> {
        let opener = &self.opener.under(retry);
        let log = self.reader.log()?;
        let expected = self.reader.expect(name);
        let turn = opener.retry.unless_stopped(self.opening.acquire()).await?;
        let consumed = Arc::new(open_consumed(opener, log, name).await?);
        consumed.watch().await?;
        drop(turn);

        let read = self.reader.read(&consumed, expected);
        if self.keeper.role == Role::Follow {
            let upkeep = consumed.keep_up(log, &self.indexing, || self.reader.tables());
            consumed.table.retry.together([read.boxed(), upkeep.boxed(), consumed.watch_shape().boxed()]).await?;
        } else {
            read.await?;
            consumed.finish(log, &self.indexing).await?;
        }
        Ok(consumed.table.clone())
    }

    async fn close(&self, name: &TableName, stopped_by: Option<&Error>) -> Result<()> {
        let Some(error) = stopped_by else { return Ok(()) };
        let stop = || edit(&*self.opener.servers.store, name, |state| state.mark_stopped(error));
        self.opener.retry.drain(stop).await.map(drop)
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

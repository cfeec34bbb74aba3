//! Keeps a replication slot from filling the source's disk, and from being kept by a process that is gone.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;

use super::reader::LogReader;
use crate::error::{Class, Error, Result};
use crate::ports::Slot;
use crate::state::StoredTable;

const TEND_EVERY: Duration = Duration::from_secs(2);
/// For a process that does not use the log, and has found no slot.
const WITHOUT_SLOT: Duration = Duration::from_secs(60);

impl LogReader {
    pub(super) async fn keep_tending_slot(&self) -> Infallible {
        let mut has_failed = false;
        loop {
            sleep(TEND_EVERY).await;
            let outcome = self.tend_slot().await;
            match outcome {
                _ if !self.may_have_slot() => sleep(WITHOUT_SLOT).await,
                Err(error) if error.class == Class::NeedsPerson && !std::mem::replace(&mut has_failed, true) => {
                    tracing::warn!(%error, "the replication slot cannot be looked after, and may fill the source's disk");
                }
                _ => {}
            }
        }
    }

    /// False once the source was found to have none, unless a table wants one.
    pub(super) fn may_have_slot(&self) -> bool {
        !self.lacks_slot.load(Ordering::Relaxed) || self.inboxes.lock().is_wanted()
    }

    /// Drops the slot if it retains too much, or if no table can go on from it.
    pub(super) async fn tend_slot(&self) -> Result<()> {
        let log = self.log()?;
        let slot = log.slot(&self.pipeline).await?;
        self.lacks_slot.store(slot.is_none(), Ordering::Relaxed);
        let Some(slot) = slot else { return Ok(()) };
        if self.is_another_workers(&slot).await? {
            return Ok(());
        }
        if slot.retained_bytes > self.limit {
            tracing::warn!(
                retained = slot.retained_bytes,
                limit = self.limit,
                "the replication slot retains more than `max_retained_wal`; giving it up"
            );
        } else if self.inboxes.lock().is_wanted() || self.is_needed(&slot).await? {
            return Ok(());
        } else {
            tracing::info!("no table is captured from the log; dropping the replication slot");
        }
        log.drop_slot(&self.pipeline).await
    }

    async fn is_needed(&self, slot: &Slot) -> Result<bool> {
        let goes_on =
            |table: &StoredTable| table.state.log_offset().is_some_and(|own| own.position.offset >= slot.confirmed);
        Ok(self.opener.servers.store.tables().await?.iter().any(goes_on))
    }

    /// Whether a running process other than this one reads it.
    async fn is_another_workers(&self, slot: &Slot) -> Result<bool> {
        let Some(reader) = slot.reader.as_ref().filter(|reader| **reader != self.keeper.id()) else { return Ok(false) };
        Ok(self.opener.servers.store.workers().await?.iter().any(|worker| worker.id == *reader && worker.is_running()))
    }

    /// A slot has one reader, and the server is slow to notice one that is frozen or cut off.
    pub(super) async fn free_slot(&self) -> Result<()> {
        let log = self.log()?;
        let Some(slot) = log.slot(&self.pipeline).await? else { return Ok(()) };
        if self.is_another_workers(&slot).await? {
            return Err(Error::new(Class::Transient, "another process of this pipeline reads the log")
                .next("Have one process sync all tables that are captured from the log"));
        }
        if let Some(worker) = &slot.reader { log.evict(&self.pipeline, worker).await } else { Ok(()) }
    }
}

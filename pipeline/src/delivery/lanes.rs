//! The bounds on what is being read, held and written at one time.
//!
//! Bulk work and capture have lanes of their own, so a backfill never holds up a change. Within a
//! lane every page queues anew, first come first served, so a big table cannot starve a small one.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowtide_schemas::TableName;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, Result};

/// The most that one page holds. A reader reserves this much before it reads.
pub(crate) const PAGE_BYTES: usize = 4 << 20;
/// The further memory, and the most batches, that may wait in a target which joins them into large writes.
const GATHERED_PAGES: usize = 7;
pub(super) const GATHERED_BATCHES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Bulk,
    Live,
    /// For rows too large to share a page. It carries one at a time.
    Large,
}

pub(crate) struct Lanes {
    limits: [Limits; 3],
    turns: parking_lot::Mutex<BTreeMap<TableName, Arc<Turns>>>,
    /// Held while rows are gathered into a batch that is larger than a page.
    pub gathering: Mutex<()>,
    /// For attempts that follow a slow failure. They are fewer than a lane's readers and writers.
    pub slow_turns: Arc<Semaphore>,
    /// Bytes for batches whose write has failed.
    failed_bytes: Arc<Semaphore>,
}

/// What one table does one at a time.
#[derive(Default)]
pub(crate) struct Turns {
    /// Further attempts at its failed batches, so that a table that is locked in the target keeps one writer at most.
    pub rewriting: Mutex<()>,
    pub retrying_parked: Mutex<()>,
}

pub(crate) struct Limits {
    readers: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    writers: Arc<Semaphore>,
    most_writers: usize,
}

impl Lanes {
    /// For a target that `gathers`, far more of the bulk lane's batches can wait in it at once.
    pub fn new(workers: usize, gathers: bool) -> Self {
        // Each reader can always get its reservation once the writers are done, so nothing deadlocks.
        let limits = |readers: usize, pages: usize, writers: usize| Limits {
            readers: Arc::new(Semaphore::new(readers)),
            bytes: Arc::new(Semaphore::new(pages * PAGE_BYTES)),
            writers: Arc::new(Semaphore::new(writers)),
            most_writers: writers,
        };
        let bulk = if gathers {
            limits(workers, 2 * workers + GATHERED_PAGES, GATHERED_BATCHES)
        } else {
            limits(workers, workers + 1, workers)
        };
        Self {
            limits: [bulk, limits(workers, workers.max(2), workers), limits(1, 1, 1)],
            turns: Default::default(),
            gathering: Mutex::default(),
            slow_turns: Arc::new(Semaphore::new((workers / 2).max(1))),
            failed_bytes: Arc::new(Semaphore::new(2 * workers * PAGE_BYTES)),
        }
    }

    /// Moves a failed batch's `memory` out of its lane, if there is room, so that other tables can go on reading.
    pub fn set_aside(&self, memory: &mut OwnedSemaphorePermit) {
        if !Arc::ptr_eq(memory.semaphore(), &self.failed_bytes)
            && !Arc::ptr_eq(memory.semaphore(), &self.get(Lane::Large).bytes)
            && let Ok(aside) = self.failed_bytes.clone().try_acquire_many_owned(memory.num_permits() as u32)
        {
            *memory = aside;
        }
    }

    pub fn turns(&self, table: &TableName) -> Arc<Turns> {
        self.turns.lock().entry(table.clone()).or_default().clone()
    }

    pub fn is_writing(&self) -> bool {
        self.limits.iter().any(|lane| lane.writers.available_permits() < lane.most_writers)
    }

    pub fn get(&self, lane: Lane) -> &Limits {
        &self.limits[lane as usize]
    }
}

impl Limits {
    pub async fn reader(&self) -> Result<OwnedSemaphorePermit> {
        acquire(&self.readers, 1).await
    }

    pub async fn page(&self) -> Result<OwnedSemaphorePermit> {
        acquire(&self.bytes, PAGE_BYTES as u32).await
    }

    pub async fn writer(&self) -> Result<OwnedSemaphorePermit> {
        acquire(&self.writers, 1).await
    }
}

async fn acquire(semaphore: &Arc<Semaphore>, permits: u32) -> Result<OwnedSemaphorePermit> {
    semaphore.clone().acquire_many_owned(permits).await.map_err(|_| Error::interrupted())
}

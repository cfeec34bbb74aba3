//! Takes the samples that all tables of a process share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_schemas::{Sample, SourceTime};
use tokio::time::{Instant, sleep};

use super::rule::next_sample;
use crate::catalog::SourceInfo;
use crate::config::Settings;
use crate::error::Result;
use crate::latest::{Latest, Reading};
use crate::ports::{Observation, SourceConnector, XidSnapshot};

/// How long to wait for transactions that began at an unknown time. One that ends later costs a full read.
const FIRST_WAIT: Duration = Duration::from_secs(5);
/// How long to wait for transactions that began since the stored sample, which may be days old.
const RESTART_WAIT: Duration = Duration::from_millis(200);

/// How much is seen of the transactions that can still commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransactionVisibility {
    All,
    /// Some are hidden, as on a replica. Those that are listed still count, as it may have writers of its own.
    Partial,
    Ignored,
}

impl TransactionVisibility {
    pub fn of(settings: &Settings, source: &SourceInfo) -> Self {
        match source.blind {
            _ if !settings.track_transactions => Self::Ignored,
            Some(_) => Self::Partial,
            None => Self::All,
        }
    }
}

pub(crate) struct Sampler {
    source: Arc<dyn SourceConnector>,
    visibility: TransactionVisibility,
    started: Instant,
    stored: Mutex<Option<Sample>>,
    latest: Latest<Sample>,
    pinned: OnceLock<Arc<Reading<Sample>>>,
    pinned_xids: OnceLock<XidSnapshot>,
}

impl Sampler {
    pub fn new(source: Arc<dyn SourceConnector>, visibility: TransactionVisibility) -> Self {
        Self {
            source,
            visibility,
            started: Instant::now(),
            stored: Mutex::default(),
            latest: Latest::default(),
            pinned: OnceLock::new(),
            pinned_xids: OnceLock::new(),
        }
    }

    /// Any stored sample of this source can serve as the previous one. The newest gives the tightest bounds.
    pub fn resume<'a>(&self, stored: impl Iterator<Item = &'a Sample>) {
        let mut newest = self.stored.lock();
        let usable = stored.filter(|sample| sample.tracked || self.visibility != TransactionVisibility::All);
        *newest = usable.cloned().chain(newest.take()).max_by_key(|sample| sample.time);
    }

    /// The first multiple of `every` after `instant`. All tables poll at such moments, so that one sample serves them.
    pub fn tick_after(&self, instant: Instant, every: Duration) -> Instant {
        let into_interval = instant.duration_since(self.started).as_nanos() % every.as_nanos().max(1);
        instant + every.saturating_sub(Duration::from_nanos(into_interval as u64))
    }

    /// Takes a sample and a snapshot of the xids, and gives those from now on.
    pub async fn pin(&self) -> Result<()> {
        if let Some(heap) = self.source.heap() {
            let xids = heap.xid_snapshot().await?;
            self.pinned_xids.get_or_init(|| xids);
        }
        let sample = self.since(Instant::now()).await?;
        self.pinned.get_or_init(|| sample);
        Ok(())
    }

    /// What a table that is opened now starts from.
    pub async fn xid_snapshot(&self) -> Result<XidSnapshot> {
        match self.pinned_xids.get() {
            Some(pinned) => Ok(pinned.clone()),
            None => self.source.require_heap()?.xid_snapshot().await,
        }
    }

    /// Whether it gives fresh samples whose time can be behind the source's clock, as a replica's is.
    pub fn may_trail_the_clock(&self) -> bool {
        self.visibility != TransactionVisibility::All && self.pinned.get().is_none()
    }

    /// A sample without a transaction that began before `time`, unless one outlasts a short wait.
    pub async fn clear_of(&self, time: SourceTime) -> Result<Arc<Reading<Sample>>> {
        let give_up = Instant::now() + FIRST_WAIT;
        loop {
            let sample = self.since(Instant::now()).await?;
            if sample.value.floor() >= time || Instant::now() >= give_up || self.pinned.get().is_some() {
                return Ok(sample);
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn since(&self, not_before: Instant) -> Result<Arc<Reading<Sample>>> {
        if let Some(pinned) = self.pinned.get() {
            return Ok(pinned.clone());
        }
        self.latest
            .since(not_before, |previous| async move {
                let sample = match previous {
                    _ if self.visibility == TransactionVisibility::Ignored => Sample::at(self.observe().await?.time),
                    Some(previous) => next_sample(Some(&previous.value), self.observe().await?),
                    None => self.first().await?,
                };
                Ok(Sample { tracked: self.visibility == TransactionVisibility::All, ..sample })
            })
            .await
    }

    async fn observe(&self) -> Result<Observation> {
        self.source.require_rows()?.observe().await
    }

    async fn first(&self) -> Result<Sample> {
        let stored = self.stored.lock().clone();
        let mut sample = next_sample(stored.as_ref(), self.observe().await?);
        let (first_time, give_up) =
            (sample.time, Instant::now() + if stored.is_some() { RESTART_WAIT } else { FIRST_WAIT });
        while sample.floor() < first_time && Instant::now() < give_up {
            sleep(Duration::from_millis(20)).await;
            sample = next_sample(Some(&sample), self.observe().await?);
        }
        if sample.floor() == SourceTime::BEGINNING {
            tracing::warn!(
                "a source transaction is older than this pipeline; when it ends, every table is read once more"
            );
        }
        Ok(sample)
    }
}

//! All that bounds the load which one process puts on its servers.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio::sync::watch;

use super::budget::Budget;
use super::lanes::Lanes;
use super::throttle::Throttle;
use crate::config::{Load, Settings};
use crate::servers::Servers;
use crate::stopwatch::Stopwatch;

pub(crate) struct LoadControl {
    pub lanes: Lanes,
    pub throttle: Arc<Throttle>,
    pub budget: Budget,
    /// How many keys all tables' `WrittenKeys` hold.
    pub noted_keys: Arc<AtomicUsize>,
    /// Set by `rowtide pause`.
    pub paused: watch::Sender<bool>,
    pub stopwatch: Stopwatch,
    /// How many statements run at once in each lane.
    pub workers: usize,
    pub batch_rows: usize,
    pub batch_time: Duration,
    pub max_row_bytes: u64,
    pub flush_interval: Duration,
    /// See [`Sink::gathers`](crate::ports::Sink::gathers).
    pub gathers: bool,
    /// See [`Sink::bulk_bytes`](crate::ports::Sink::bulk_bytes).
    pub bulk_bytes: usize,
}

impl LoadControl {
    pub fn new(settings: &Settings, servers: &Servers, throttle: Arc<Throttle>) -> Self {
        let (sink, stopwatch) = (&servers.sink, servers.stopwatch.clone());
        Self {
            lanes: Lanes::new(settings.workers, sink.gathers()),
            throttle,
            budget: Budget::new(servers.scan_share(settings.source_budget, 1)),
            noted_keys: Arc::default(),
            paused: watch::Sender::new(false),
            stopwatch,
            workers: settings.workers,
            batch_rows: settings.batch_rows,
            batch_time: settings.load.batch_time,
            max_row_bytes: settings.load.max_row_bytes.min(Load::LARGEST_ROW),
            flush_interval: settings.flush_interval,
            gathers: sink.gathers(),
            bulk_bytes: sink.bulk_bytes().unwrap_or(usize::MAX),
        }
    }

    /// For a round, which must not wait for a table that in turn waits for the round's locks. A pause ends it instead.
    pub fn for_round(&self) -> Self {
        Self {
            lanes: Lanes::new(1, false),
            throttle: Arc::new(self.throttle.for_round()),
            budget: Budget::new(1.0),
            noted_keys: Arc::default(),
            paused: watch::Sender::new(false),
            stopwatch: self.stopwatch.clone(),
            workers: 1,
            ..*self
        }
    }

    pub async fn until_unpaused(&self) {
        self.paused.subscribe().wait_for(|paused| !paused).await.ok();
    }
}

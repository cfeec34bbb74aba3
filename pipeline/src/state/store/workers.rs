//! The pipeline's running processes. In the store, each is called a worker.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::pipelines::PipelineState;
use super::tables::{Lease, Requests};
use crate::error::Result;
use crate::state::process::is_dead;

#[async_trait]
pub trait WorkerRegistry: Send + Sync {
    async fn register(&self, worker: &WorkerInfo, lifetime: Duration) -> Result<()>;
    /// Extends the worker's life. `None` if it has been dismissed, and so has lost its leases.
    async fn renew(&self, worker: &str, lifetime: Duration, backing_off: Option<&str>)
    -> Result<Option<PipelineState>>;
    /// The worker's leases, and what has been asked of each table.
    async fn held(&self, worker: &str) -> Result<Vec<(Lease, Requests)>>;
    async fn workers(&self) -> Result<Vec<WorkerInfo>>;
    /// Removes a worker's entry, which ends its leases.
    async fn dismiss(&self, worker: &str, when: Dismissal) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dismissal {
    Now,
    /// Not if the worker has renewed its entry in time.
    IfExpired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// `sync`.
    Follow,
    /// `sync --once`.
    Once,
    Backfill,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkerInfo {
    pub id: String,
    pub role: Role,
    /// Lets a process on the same host see that this one has died.
    pub process: String,
    /// Negative once it has expired. Ignored when registering.
    pub micros_left: i64,
    pub renewals: u64,
    /// Why it has slowed down, if it has.
    pub backing_off: Option<String>,
}

impl WorkerInfo {
    pub fn is_running(&self) -> bool {
        self.micros_left > 0 && !is_dead(&self.process)
    }
}

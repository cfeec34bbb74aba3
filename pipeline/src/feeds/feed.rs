//! What the supervisor asks of a way to find changes.

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_schemas::TableName;
use tokio::time::Instant;

use crate::delivery::Table;
use crate::error::{Error, Result};
use crate::retry::Retry;
use crate::waits::Wait;

/// A feed brings a table's changes to the target. The supervisor decides when tables are opened, reopened and stopped.
///
/// For each attempt at a table it calls [`claim`](Self::claim) and [`run`](Self::run), and after a failure
/// [`close`](Self::close).
#[async_trait]
pub(crate) trait Feed: Send + Sync + 'static {
    /// This process's right to work on one table.
    type Claim: Send + Sync;

    /// Waits until this process may work on the table. `None` if another has done this one's job meanwhile.
    async fn claim(&self, table: &TableName) -> Result<Option<Self::Claim>>;

    /// Opens the table, by a catalog that was read at `catalog_after` or later, and feeds it until the job is done.
    /// A `sync` that follows is never done, and so ends only with an error, as when `retry` is stopped.
    async fn run(&self, claim: &Self::Claim, retry: &Retry, catalog_after: Instant) -> Result<Arc<Table>>;

    /// Stores what the attempt has achieved, and why the table is stopped if it is.
    async fn close(&self, claim: &Self::Claim, stopped_by: Option<&Error>) -> Result<()>;

    /// Stores what holds the table up, or that nothing does, for `status`.
    async fn note_wait(&self, _table: &TableName, _wait: Option<&Wait>) -> Result<()> {
        Ok(())
    }

    /// Set if it can keep tables consistent with each other.
    fn together(&self) -> Option<&dyn Together<Self::Claim>> {
        None
    }

    /// The last step for a table that `run` has returned, once all have ended and their waiting rows have landed.
    async fn finish(&self, _table: &TableName) -> Result<()> {
        Ok(())
    }

    /// Resolves if the claim is taken away, as when a person has changed the table's state.
    async fn until_revoked(&self, _claim: &Self::Claim) {
        std::future::pending().await
    }

    /// Work that all tables share. It is dropped once they have ended, and its failure ends them.
    async fn serve(&self) -> Result<()> {
        Ok(())
    }

    /// Tidies up as the process ends. Nothing may depend on it, as a process can be killed.
    async fn leave(&self) {}
}

/// What takes the place of [`Feed::claim`] and [`Feed::run`] for the tables of a consistent `group`.
#[async_trait]
pub(crate) trait Together<Claim>: Sync {
    /// Brings `tables` up to date, and claims them all. Gives no claim if another process has done this one's job.
    async fn claim_all(&self, group: &str, tables: &mut Vec<TableName>) -> Result<Vec<Claim>>;

    async fn run_all(&self, group: &str, claims: &[Claim], retry: &Retry, catalog_after: Instant) -> Result<()>;
}

//! MySQL's and MariaDB's binary log.

mod events;
mod position;
mod prepared;
mod review;
mod rows;
mod statement;
mod stream;
mod values;
mod visibility;

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_pipeline::{Commit, Coverage, Finding, LogPosition, LogRequest, LogStream, Result, Slot, TableSpec};

use super::MySql;
use crate::source::{LogAccess, LogReading};
use crate::sql::{Pool, Session};

#[async_trait]
impl LogReading for MySql {
    async fn review(&self, access: LogAccess<'_>, _: &str) -> Result<Vec<Finding>> {
        review::review(access).await
    }

    async fn coverage(&self, access: LogAccess<'_>, table: &TableSpec) -> Result<Coverage> {
        review::coverage(&mut access.pool.session().await?, table).await
    }

    async fn setup(&self, access: LogAccess<'_>, _: &[Arc<TableSpec>]) -> Result<Vec<String>> {
        review::setup(&mut access.pool.session().await?).await
    }

    async fn open(&self, access: LogAccess<'_>, request: LogRequest<'_>) -> Result<(LogPosition, Box<dyn LogStream>)> {
        stream::open(access, request).await
    }

    async fn end(&self, session: &mut Session) -> Result<u64> {
        Ok(position::written(session).await?.offset())
    }

    /// The server goes on waiting at the old offset if the new file has the old one's name.
    fn can_be_reset(&self) -> bool {
        true
    }

    async fn are_visible(&self, session: &mut Session, commits: &[Commit]) -> Result<Vec<bool>> {
        visibility::are_visible(session, commits).await
    }

    async fn await_writers(&self, pool: &Pool, _: &TableSpec) -> Result<()> {
        visibility::await_commits(pool).await
    }

    /// The server purges its log whoever reads it.
    async fn slot(&self, _: LogAccess<'_>, _: &str) -> Result<Option<Slot>> {
        Ok(None)
    }

    async fn evict(&self, _: LogAccess<'_>, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    async fn drop_slot(&self, _: LogAccess<'_>, _: &str) -> Result<()> {
        Ok(())
    }
}

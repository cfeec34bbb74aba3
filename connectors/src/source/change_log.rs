//! Answers to what the engine asks about a source's log of changes.

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_pipeline::{
    ChangeLog, Commit, Coverage, Error, Finding, LogPosition, LogRequest, LogStream, Result, Slot, TableSpec,
};

use super::{Pin, SqlSource};
use crate::sql::{Pool, Session};

pub(crate) const UNREADABLE_KEY: &str = "the log lacks a row's key, or has it in another form";
pub(crate) const UNKNOWN_ENTRY: &str = "the log has an entry that rowtide cannot read";

/// What a server's log is reached through.
#[derive(Clone, Copy)]
pub(crate) struct LogAccess<'a> {
    pub pool: &'a Pool,
    /// The log's own connection must reach the same server as the others.
    pub pin: &'a Pin,
    pub pipeline_name: &'a str,
}

/// One kind of server's part of [`ChangeLog`], which describes the methods.
#[async_trait]
pub(crate) trait LogReading: Send + Sync {
    async fn review(&self, access: LogAccess<'_>, pipeline: &str) -> Result<Vec<Finding>>;
    async fn coverage(&self, access: LogAccess<'_>, table: &TableSpec) -> Result<Coverage>;
    async fn setup(&self, access: LogAccess<'_>, tables: &[Arc<TableSpec>]) -> Result<Vec<String>>;
    async fn open(&self, access: LogAccess<'_>, request: LogRequest<'_>) -> Result<(LogPosition, Box<dyn LogStream>)>;
    async fn end(&self, session: &mut Session) -> Result<u64>;
    fn can_be_reset(&self) -> bool;
    async fn are_visible(&self, session: &mut Session, commits: &[Commit]) -> Result<Vec<bool>>;
    async fn await_writers(&self, pool: &Pool, table: &TableSpec) -> Result<()>;
    async fn slot(&self, access: LogAccess<'_>, pipeline: &str) -> Result<Option<Slot>>;
    async fn evict(&self, access: LogAccess<'_>, pipeline: &str, worker: &str) -> Result<()>;
    async fn drop_slot(&self, access: LogAccess<'_>, pipeline: &str) -> Result<()>;
}

/// What keeps the log from being read at all.
pub(crate) fn hindrance(cause: impl Into<String>, fix: impl Into<String>) -> Finding {
    Error::usage(cause, fix).into()
}

pub(crate) fn untested_key(column: &rowtide_schemas::Column) -> Coverage {
    Coverage::lacking(
        &format!(
            "its key column {:?} has the type {}, which rowtide does not read from the log",
            column.name, column.declared
        ),
        "Key it by a type that docs/log.md lists, or leave it so",
    )
}

impl SqlSource {
    fn log_access(&self) -> LogAccess<'_> {
        LogAccess { pool: &self.control, pin: &self.pin, pipeline_name: &self.pipeline_name }
    }
}

#[async_trait]
impl ChangeLog for SqlSource {
    async fn review(&self, pipeline: &str) -> Result<Vec<Finding>> {
        self.flavor.log().review(self.log_access(), pipeline).await
    }

    async fn coverage(&self, table: &TableSpec) -> Result<Coverage> {
        self.flavor.log().coverage(self.log_access(), table).await
    }

    async fn setup(&self, tables: &[Arc<TableSpec>]) -> Result<Vec<String>> {
        self.flavor.log().setup(self.log_access(), tables).await
    }

    async fn open(&self, request: LogRequest<'_>) -> Result<(LogPosition, Box<dyn LogStream>)> {
        self.flavor.log().open(self.log_access(), request).await
    }

    async fn end(&self) -> Result<u64> {
        self.flavor.log().end(&mut self.control.session().await?).await
    }

    fn can_be_reset(&self) -> bool {
        self.flavor.log().can_be_reset()
    }

    async fn are_visible(&self, commits: &[Commit]) -> Result<Vec<bool>> {
        self.flavor.log().are_visible(&mut self.control.session().await?, commits).await
    }

    async fn await_writers(&self, table: &TableSpec) -> Result<()> {
        self.flavor.log().await_writers(&self.control, table).await
    }

    async fn slot(&self, pipeline: &str) -> Result<Option<Slot>> {
        self.flavor.log().slot(self.log_access(), pipeline).await
    }

    async fn evict(&self, pipeline: &str, worker: &str) -> Result<()> {
        self.flavor.log().evict(self.log_access(), pipeline, worker).await
    }

    async fn drop_slot(&self, pipeline: &str) -> Result<()> {
        self.flavor.log().drop_slot(self.log_access(), pipeline).await
    }
}

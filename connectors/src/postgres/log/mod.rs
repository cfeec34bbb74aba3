//! PostgreSQL's log, by logical replication with pgoutput.

mod connection;
mod pgoutput;
mod publication;
mod review;
mod slot;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rowtide_pipeline::{Commit, Coverage, Finding, LogPosition, LogRequest, LogStream, Result, Slot, TableSpec};

use super::{POSTGRES, Postgres, catalog, heap};
use crate::source::{LogAccess, LogReading};
use crate::sql::{Pool, Session, list};

/// The part of a slot's or a publication's name that stands for the pipeline's. Slots allow no other characters.
fn stem(pipeline_name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    format!("rowtide_{}", pipeline_name.chars().take(32).map(plain).collect::<String>())
}

/// The SQL for a `pg_lsn` as a number.
fn offset_of(lsn: &str) -> String {
    format!("({lsn} - '0/0')")
}

#[async_trait]
impl LogReading for Postgres {
    async fn review(&self, access: LogAccess<'_>, pipeline: &str) -> Result<Vec<Finding>> {
        review::review(access, pipeline).await
    }

    async fn coverage(&self, access: LogAccess<'_>, table: &TableSpec) -> Result<Coverage> {
        publication::coverage(access, table).await
    }

    async fn setup(&self, access: LogAccess<'_>, tables: &[Arc<TableSpec>]) -> Result<Vec<String>> {
        Ok([review::setup(access).await?, publication::setup(access, tables).await?].concat())
    }

    async fn open(&self, access: LogAccess<'_>, request: LogRequest<'_>) -> Result<(LogPosition, Box<dyn LogStream>)> {
        stream::open(access, request).await
    }

    /// Not what is flushed: with `synchronous_commit = off`, a commit is visible before that.
    async fn end(&self, session: &mut Session) -> Result<u64> {
        const LONGEST_PAGE_HEADER: u64 = 40;
        let query = format!("SELECT {}, current_setting('wal_block_size')", offset_of("pg_current_wal_insert_lsn()"));
        let reply = session.run(query).await?;
        let (end, page): (u64, u64) = (reply.only_row()?.number(0)?, reply.only_row()?.number(1)?);
        // After a full page it points past the next one's header, which no stream reaches until more is written.
        Ok(if end % page <= LONGEST_PAGE_HEADER { end - end % page } else { end })
    }

    fn can_be_reset(&self) -> bool {
        false
    }

    /// A commit that waits for a standby is listed as open, or else is at or above `xmax`. The log has 32 bits of an xid.
    async fn are_visible(&self, session: &mut Session, commits: &[Commit]) -> Result<Vec<bool>> {
        let (_, xmax, open) =
            heap::parse_snapshot(&session.run("SELECT pg_current_snapshot()").await?.only_row()?.text(0))?;
        let has_ended =
            |xid: u32| (xmax as u32).wrapping_sub(xid).cast_signed() > 0 && open.iter().all(|open| *open as u32 != xid);
        Ok(commits.iter().map(|commit| has_ended(commit.number as u32)).collect())
    }

    /// A writer keeps its lock until it is visible. One that is prepared has another name then, but the same xid.
    async fn await_writers(&self, pool: &Pool, table: &TableSpec) -> Result<()> {
        let writers = format!(
            "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
             SELECT DISTINCT transactionid FROM locks WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock'
             AND virtualtransaction IN (SELECT virtualtransaction FROM locks WHERE relation IN ({})
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                 AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock'))",
            catalog::family(&table.source)
        );
        let xids = list(pool.run(writers).await?.rows.iter().map(|row| POSTGRES.text(&row.text(0))));
        let still_open =
            format!("SELECT FROM pg_locks WHERE transactionid::text IN ({xids}) AND mode = 'ExclusiveLock' LIMIT 1");
        while !xids.is_empty() && !pool.run(&still_open).await?.rows.is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn slot(&self, access: LogAccess<'_>, pipeline: &str) -> Result<Option<Slot>> {
        slot::read(access, pipeline).await
    }

    async fn evict(&self, access: LogAccess<'_>, pipeline: &str, worker: &str) -> Result<()> {
        slot::evict(access, pipeline, worker).await
    }

    async fn drop_slot(&self, access: LogAccess<'_>, pipeline: &str) -> Result<()> {
        slot::remove(access, pipeline).await
    }
}

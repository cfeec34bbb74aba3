//! One long transaction that serves every read, for `backfill --consistent` or for a group's round.
//!
//! Not every server can share a snapshot between connections, so statements take turns on one. Each runs in a
//! task of its own and to its end, because abandoning one would close the connection.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use rowtide_pipeline::{Chunk, Class, Error, Read, Result, TableSpec};
use rowtide_schemas::SourceTime;
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard, mpsc};

use super::query::Layout;
use super::{ChunkBuilder, Queries, SourceFlavor, TableDetails};
use crate::sql::{Reply, Session};

/// Undoes a failed statement and keeps the snapshot. It fails if the transaction is gone.
const UNDO: &str = "ROLLBACK TO SAVEPOINT rowtide";

#[derive(Clone, Copy)]
pub(super) enum HeldFor {
    Backfill,
    /// A failed round is followed by another, with a new snapshot.
    Round,
}

#[derive(Clone)]
pub(super) struct Snapshot {
    /// The source's clock just before.
    pub time: SourceTime,
    flavor: &'static dyn SourceFlavor,
    held_for: HeldFor,
    /// `None` once it is lost.
    session: Arc<Mutex<Option<Session>>>,
}

impl Snapshot {
    /// Locks `tables` against DDL, after which a snapshot may find a table empty.
    pub async fn begin(
        flavor: &'static dyn SourceFlavor,
        mut session: Session,
        time: SourceTime,
        tables: &[Arc<TableSpec>],
        held_for: HeldFor,
    ) -> Result<Self> {
        session.begin(&format!("{}; SAVEPOINT rowtide", flavor.begin_snapshot())).await?;
        let mut unlocked = Vec::new();
        for table in tables {
            let relation = flavor.relation(session.dialect(), &table.source);
            // Grants on single columns may not allow this lock. A query then takes it, and the snapshot too.
            match flavor.lock_before_snapshot(&relation) {
                Some(lock) if try_locking(&mut session, &lock).await? => {}
                _ => unlocked.push(relation),
            }
        }
        for relation in unlocked {
            // A table that cannot be read is reported when its turn comes.
            try_locking(&mut session, &format!("SELECT 1 FROM {relation} LIMIT 0")).await?;
        }
        session.run("SELECT 1").await?;
        Ok(Self { time, flavor, held_for, session: Arc::new(Mutex::new(Some(session))) })
    }

    /// For work that fails together with the snapshot, so that nothing need be undone.
    pub async fn session(&self) -> Result<OwnedMappedMutexGuard<Option<Session>, Session>> {
        OwnedMutexGuard::try_map(self.session.clone().lock_owned().await, Option::as_mut).map_err(|_| self.lost())
    }

    pub async fn run(&self, sql: String) -> Result<Reply> {
        let (mut held, this) = (self.session.clone().lock_owned().await, self.clone());
        let statement = async move {
            let has_settings = has_settings(&sql);
            let reply = held.as_mut().ok_or_else(|| this.lost())?.run(sql).await;
            this.recover(&mut held, reply.map_err(Error::from), has_settings).await
        };
        tokio::spawn(statement).await.map_err(|_| self.lost())?
    }

    /// Ends it, and gives its connection back.
    pub async fn close(&self) -> Result<()> {
        self.session.lock().await.take().ok_or_else(|| self.lost())?.rollback().await
    }

    pub fn read(
        &self,
        table: Arc<TableSpec>,
        details: Arc<TableDetails>,
        read: Read,
        statement: impl FnOnce(&Queries<'_>, &Read) -> Result<(String, Layout)> + Send + 'static,
    ) -> BoxStream<'static, Result<Chunk>> {
        // Here a statement begins long after its snapshot.
        let read = Read { stamp_start: false, ..read };
        // The receiver only waits for this channel between chunks, so sending cannot block the connection for long.
        let (sender, mut chunks) = mpsc::channel(1);
        let this = self.clone();
        let mut work = Some(async move {
            let (mut held, mut must_undo) = (this.session.lock().await, false);
            let last = async {
                let session = held.as_mut().ok_or_else(|| this.lost())?;
                let (sql, layout) = statement(&Queries::new(this.flavor, session.dialect(), &table, details), &read)?;
                must_undo = has_settings(&sql);
                let mut builder = ChunkBuilder::new(session.dialect(), table, read, layout);
                let mut full_chunks = session.scan(sql, &mut builder);
                while let Some(chunk) = full_chunks.next().await {
                    sender.send(Ok(chunk?)).await.ok();
                }
                drop(full_chunks);
                Ok(builder.finish())
            };
            let last = last.await;
            sender.send(this.recover(&mut held, last, must_undo).await).await.ok();
        });
        Box::pin(stream::poll_fn(move |context| {
            // Like any other read, it begins when it is first polled.
            work.take().map(tokio::spawn);
            chunks.poll_recv(context)
        }))
    }

    async fn recover<T>(&self, held: &mut Option<Session>, outcome: Result<T>, must_undo: bool) -> Result<T> {
        if let Some(session) = held.as_mut().filter(|_| must_undo || outcome.is_err())
            && let Err(failure) = session.run(UNDO).await
        {
            *held = None;
            return Err(self.lost().about(outcome.err().unwrap_or(failure.error).cause));
        }
        outcome
    }

    fn lost(&self) -> Error {
        let lost = Error::new(Class::Transient, "the source's snapshot is lost");
        match self.held_for {
            HeldFor::Round => lost,
            HeldFor::Backfill => lost
                .classed(Class::Refused)
                .next("Run it again to copy from a new one, or without --consistent to resume"),
        }
    }
}

/// False if the table may not be locked so.
async fn try_locking(session: &mut Session, lock: &str) -> Result<bool> {
    match session.run(format!("{lock}; RELEASE SAVEPOINT rowtide; SAVEPOINT rowtide")).await {
        Ok(_) => Ok(true),
        Err(failure) if failure.error.is_about_one_table() => Ok(session.run(UNDO).await.map(|_| false)?),
        Err(failure) => Err(failure.error),
    }
}

/// Settings that stand before a statement would otherwise last as long as the snapshot.
fn has_settings(sql: &str) -> bool {
    sql.starts_with("SET ")
}

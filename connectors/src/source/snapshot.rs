//! One long transaction that serves every read, for `backfill --consistent`.
//!
//! Not every server can share a snapshot between connections, so statements take turns on one. Each runs in a
//! task of its own and to its end, because abandoning one would close the connection.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use rowtide_pipeline::{Chunk, Class, Error, Read, Result, TableSpec};
use rowtide_schemas::SourceTime;
use tokio::sync::{Mutex, mpsc};

use super::{ChunkBuilder, Queries, SourceFlavor, TableDetails};
use crate::sql::{Reply, Session};

/// Undoes a failed statement and keeps the snapshot. It fails if the transaction is gone.
const UNDO: &str = "ROLLBACK TO SAVEPOINT rowtide";

#[derive(Clone)]
pub(super) struct Snapshot {
    /// The source's clock just before.
    pub time: SourceTime,
    flavor: &'static dyn SourceFlavor,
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
        Ok(Self { time, flavor, session: Arc::new(Mutex::new(Some(session))) })
    }

    pub async fn run(&self, sql: String) -> Result<Reply> {
        let mut held = self.session.clone().lock_owned().await;
        let statement = async move {
            let reply = held.as_mut().ok_or_else(lost)?.run(sql).await;
            recover(&mut held, reply.map_err(Error::from)).await
        };
        tokio::spawn(statement).await.map_err(|_| lost())?
    }

    pub fn read(
        &self,
        table: Arc<TableSpec>,
        details: Arc<TableDetails>,
        read: Read,
    ) -> BoxStream<'static, Result<Chunk>> {
        // Here a statement begins long after its snapshot.
        let read = Read { stamp_start: false, ..read };
        // The receiver only waits for this channel between chunks, so sending cannot block the connection for long.
        let (sender, mut chunks) = mpsc::channel(1);
        let session = self.session.clone();
        let flavor = self.flavor;
        tokio::spawn(async move {
            let mut held = session.lock().await;
            let last = async {
                let session = held.as_mut().ok_or_else(lost)?;
                let (sql, layout) = Queries::new(flavor, session.dialect(), &table, details).read(&read);
                let mut builder = ChunkBuilder::new(session.dialect(), table, read, layout);
                let mut full_chunks = session.scan(sql, &mut builder);
                while let Some(chunk) = full_chunks.next().await {
                    sender.send(Ok(chunk?)).await.ok();
                }
                drop(full_chunks);
                Ok(builder.finish())
            };
            let last = last.await;
            sender.send(recover(&mut held, last).await).await.ok();
        });
        Box::pin(stream::poll_fn(move |context| chunks.poll_recv(context)))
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

async fn recover<T>(held: &mut Option<Session>, outcome: Result<T>) -> Result<T> {
    if let (Err(error), Some(session)) = (&outcome, held.as_mut())
        && session.run(UNDO).await.is_err()
    {
        *held = None;
        return Err(lost().about(&error.cause));
    }
    outcome
}

fn lost() -> Error {
    Error::new(Class::Refused, "the source's snapshot is lost")
        .next("Run it again to copy from a new one, or without --consistent to resume")
}

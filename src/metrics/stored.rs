//! The figures that come from the state, so that every process shows them for all tables.

use std::time::{Duration, Instant};

use rowtide_pipeline::{Backfill, Engine, GroupStatus, Result};
use rowtide_schemas::{SourceTime, TableName};

const FRESH_FOR: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// Counting further would make a scrape slow.
const MOST_PARKED: u64 = 100_000;

#[derive(Default)]
pub(super) struct StoredFigures {
    pub tables: Vec<TableFigures>,
    /// False if the store did not answer last time. The ages then go on rising.
    pub is_current: bool,
    /// As the source last told it. Zero without a replication slot.
    pub retained_wal: u64,
    /// As the target last told them.
    pub groups: Vec<(String, GroupStatus)>,
    read: Option<(Instant, SourceTime)>,
}

pub(super) struct TableFigures {
    pub name: TableName,
    pub offset: Option<SourceTime>,
    pub oldest_open: Option<SourceTime>,
    pub deletes_checked_at: Option<SourceTime>,
    pub unstamped_checked_at: Option<SourceTime>,
    pub is_logged: bool,
    pub parked: u64,
    pub stopped: bool,
    pub backfilling: bool,
}

impl StoredFigures {
    pub async fn refresh(&mut self, engine: &Engine) {
        if self.read.is_some_and(|(at, _)| at.elapsed() < FRESH_FOR) {
            return;
        }
        let read = tokio::time::timeout(ANSWER_WITHIN, read(engine)).await.ok().and_then(Result::ok);
        self.is_current = read.is_some();
        if let Some((now, tables)) = read {
            (self.read, self.tables) = (Some((Instant::now(), now)), tables);
        }
        if engine.settings.has_groups()
            && let Ok(Ok(mut groups)) = tokio::time::timeout(ANSWER_WITHIN, engine.group_statuses()).await
        {
            groups.retain(|(name, _)| engine.settings.groups.is_empty() || engine.settings.groups.contains_key(name));
            self.groups = groups;
        }
        if !self.tables.iter().any(|table| table.is_logged) && !engine.settings.mentions_log() {
            self.retained_wal = 0;
        } else if let Ok(Ok(bytes)) = tokio::time::timeout(ANSWER_WITHIN, retained_wal(engine)).await {
            self.retained_wal = bytes;
        }
    }

    pub fn age_of(&self, time: SourceTime) -> Option<Duration> {
        self.read.filter(|_| time != SourceTime::BEGINNING).map(|(at, now)| now.plus(at.elapsed()).since(time))
    }
}

async fn read(engine: &Engine) -> Result<(SourceTime, Vec<TableFigures>)> {
    let mut tables = Vec::new();
    for stored in
        engine.servers.store.tables().await?.into_iter().filter(|stored| engine.selector().admits(&stored.lease.table))
    {
        let (name, state) = (stored.lease.table, stored.state);
        // Only a table that is stopped costs a question, and trouble with the source shows elsewhere.
        if state.stopped && engine.was_temporary(&name).await.unwrap_or(false) {
            continue;
        }
        let sample = state.offset.as_ref().map(|offset| offset.sample());
        let has_rejected = state.tally.rejected + engine.board.of(&name).tally.rejected > 0;
        tables.push(TableFigures {
            offset: state.current_as_of(),
            deletes_checked_at: state.deletes_checked_at(),
            unstamped_checked_at: state.unstamped_checked_at(),
            oldest_open: sample.and_then(|sample| sample.open.iter().map(|open| open.bound).min()),
            parked: if has_rejected { engine.servers.store.count_parked(&name, MOST_PARKED).await? } else { 0 },
            is_logged: state.log_offset().is_some(),
            stopped: state.stopped,
            backfilling: state.backfill != Backfill::Done,
            name,
        });
    }
    Ok((engine.servers.store.now().await?, tables))
}

async fn retained_wal(engine: &Engine) -> Result<u64> {
    let (Some(log), Some(pipeline)) = (engine.servers.source.change_log(), engine.servers.store.pipeline().await?)
    else {
        return Ok(0);
    };
    Ok(log.slot(&pipeline.id).await?.map_or(0, |slot| slot.retained_bytes))
}

//! The figures that come from the state, so that every process shows them for all tables.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_pipeline::{Backfill, Engine, GroupStatus, PipelineState, Result, WorkerInfo};
use rowtide_schemas::{SourceTime, TableName};
use tokio::time::timeout;

use crate::standing::{Context, TableStatus};

const FRESH_FOR: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// Counting further would make a scrape slow.
const MOST_PARKED: u64 = 100_000;

#[derive(Clone, Default)]
pub(super) struct StoredFigures {
    pub tables: Arc<[TableFigures]>,
    pub pipeline: PipelineState,
    pub processes: Vec<WorkerInfo>,
    /// False if the store did not answer last time. The ages then go on rising.
    pub is_current: bool,
    /// As the source last told it. `None` without a replication slot.
    pub retained_wal: Option<u64>,
    /// As the target last told them.
    pub groups: Vec<(String, GroupStatus)>,
    /// When the store last answered, and its clock then.
    read: Option<(Instant, SourceTime)>,
    tried_at: Option<Instant>,
}

pub(super) struct TableFigures {
    pub name: TableName,
    pub status: TableStatus,
    /// The id of the process that has its lease.
    pub holder: Option<String>,
    pub offset: Option<SourceTime>,
    pub deletes_checked_at: Option<SourceTime>,
    pub unstamped_checked_at: Option<SourceTime>,
    pub stopped: bool,
    pub backfilling: bool,
}

impl StoredFigures {
    pub fn is_fresh(&self) -> bool {
        self.tried_at.is_some_and(|at| at.elapsed() < FRESH_FOR)
    }

    /// What cannot be read stays as it was.
    pub async fn read_again(&self, engine: &Engine) -> Self {
        let mut figures = Self { is_current: false, ..self.clone() };
        figures.is_current = matches!(timeout(ANSWER_WITHIN, figures.read_state(engine)).await, Ok(Ok(())));
        if engine.settings.has_groups()
            && let Ok(Ok(mut groups)) = timeout(ANSWER_WITHIN, engine.group_statuses()).await
        {
            groups.retain(|(name, _)| engine.settings.groups.is_empty() || engine.settings.groups.contains_key(name));
            figures.groups = groups;
        }
        let uses_log =
            engine.settings.mentions_log() || figures.tables.iter().any(|table| table.status.log_position.is_some());
        match engine.servers.source.change_log().filter(|_| uses_log) {
            None => figures.retained_wal = None,
            Some(log) => {
                if let Ok(Ok(slot)) = timeout(ANSWER_WITHIN, log.slot(&figures.pipeline.id)).await {
                    figures.retained_wal = slot.map(|slot| slot.retained_bytes);
                }
            }
        }
        Self { tried_at: Some(Instant::now()), ..figures }
    }

    async fn read_state(&mut self, engine: &Engine) -> Result<()> {
        let store = &*engine.servers.store;
        let Some(pipeline) = store.pipeline().await? else { return Ok(()) };
        let (mut running, now) = (store.workers().await?, store.now().await?);
        let read_at = Instant::now();
        running.retain(WorkerInfo::is_running);
        let context = Context { store, pipeline: &pipeline, running: &running, now };
        let mut tables = Vec::new();
        for stored in store.tables().await?.into_iter().filter(|stored| engine.selector().admits(&stored.lease.table)) {
            let (name, state) = (stored.lease.table.clone(), &stored.state);
            // Only a table that is stopped costs a question, and trouble with the source shows elsewhere.
            if state.stopped && engine.was_temporary(&name).await.unwrap_or(false) {
                continue;
            }
            let has_rejected = state.tally.rejected + engine.board.of(&name).tally.rejected > 0;
            let parked = if has_rejected { store.count_parked(&name, MOST_PARKED).await? } else { 0 };
            tables.push(TableFigures {
                status: context.table_status(&stored, parked).await?,
                holder: stored.owner.clone(),
                offset: state.current_as_of(),
                deletes_checked_at: state.deletes_checked_at(),
                unstamped_checked_at: state.unstamped_checked_at(),
                stopped: state.stopped,
                backfilling: state.backfill != Backfill::Done,
                name,
            });
        }
        (self.tables, self.pipeline, self.processes, self.read) =
            (tables.into(), pipeline, running, Some((read_at, now)));
        Ok(())
    }

    /// By the store's clock.
    pub fn now(&self) -> Option<SourceTime> {
        self.read.map(|(at, now)| now.plus(at.elapsed()))
    }

    pub fn age_of(&self, time: SourceTime) -> Option<Duration> {
        self.now().filter(|_| time != SourceTime::BEGINNING).map(|now| now.since(time))
    }

    /// This process knows it sooner than the state does.
    pub fn lag(&self, engine: &Engine, table: &TableFigures) -> Option<Duration> {
        let in_process = engine.board.of(&table.name).caught_up.map(|at| at.elapsed());
        in_process.into_iter().chain(table.offset.and_then(|offset| self.age_of(offset))).min()
    }
}

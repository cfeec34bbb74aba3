//! `rowtide status`. It asks the source only about a replication slot, so it works while that is down.

mod text;

use std::time::Duration;

use clap::Args;
use rowtide_pipeline::{Class, Result, Settings, never_run};
use rowtide_schemas::SourceTime;
use serde::Serialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::shards::run_each;
use crate::app::{App, Stored};
use crate::cli::Format;
use crate::exit::Exit;
use crate::signals::unless_stopped;
use crate::standing::{Context, GroupReport, TableStatus};
use crate::terminal::{Report, Time, clear_screen};

const SOURCE_ANSWERS_WITHIN: Duration = Duration::from_secs(3);
const WATCH_EVERY: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Status {
    /// Show it anew every two seconds, until interrupted
    #[arg(long)]
    watch: bool,
    /// Show every pipeline whose state is in the same database
    #[arg(long, conflicts_with = "tables")]
    all: bool,
    /// Show every count, and the times of the last commit and comparison, in lines of any length
    #[arg(long)]
    wide: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct PipelineStatus {
    pipeline: String,
    paused: bool,
    sealed_at: Option<Time>,
    processes: usize,
    /// Why processes have slowed down.
    backing_off: Vec<String>,
    /// What the source keeps for the pipeline's replication slot. `None` if it has none, or does not answer.
    retained_wal_bytes: Option<u64>,
    groups: Vec<GroupReport>,
    tables: Vec<TableStatus>,
    #[serde(skip)]
    is_wide: bool,
}

#[derive(Serialize)]
struct AllPipelines {
    pipelines: Vec<PipelineStatus>,
}

impl Status {
    pub async fn run(&self, apps: &[App], stop: &CancellationToken) -> Result<Exit> {
        if !self.watch {
            return unless_stopped(stop, self.show(apps)).await;
        }
        let watch = async {
            self.show(apps).await?;
            loop {
                sleep(WATCH_EVERY).await;
                match self.show(apps).await {
                    Err(error) if error.class == Class::Usage => return Err(error),
                    Err(error) => tracing::warn!(%error, "the state does not answer"),
                    Ok(_) => {}
                }
            }
        };
        stop.run_until_cancelled(watch).await.unwrap_or(Ok(Exit::Done))
    }

    async fn show(&self, apps: &[App]) -> Result<Exit> {
        let print = |report: &dyn Fn() -> Result<()>, is_first: bool| {
            if self.watch && is_first {
                clear_screen();
            }
            report().map(|()| Exit::Done)
        };
        if self.all {
            let all = self.read_all(&apps[0]).await?;
            return print(&|| all.print(self.format), true);
        }
        let print = &print;
        run_each(apps, |app| async move {
            let status = self.read(&app.config.name, &app.stored().await?, Some(app)).await?;
            print(&|| status.print(self.format), std::ptr::eq(app, &apps[0]))
        })
        .await
    }

    async fn read_all(&self, app: &App) -> Result<AllPipelines> {
        let (store, mut pipelines) = (app.store()?, Vec::new());
        for name in store.pipeline_names().await? {
            let stored = app.stored_in(store.of_pipeline(&name).ok_or_else(never_run)?, &Settings::default()).await?;
            // Another pipeline has its own source, and perhaps its own target.
            pipelines.push(self.read(&name, &stored, Some(app).filter(|app| app.config.name == name)).await?);
        }
        if pipelines.is_empty() { Err(never_run()) } else { Ok(AllPipelines { pipelines }) }
    }

    /// Without its `app`, a pipeline's slot and groups are not known.
    async fn read(&self, name: &str, stored: &Stored, app: Option<&App>) -> Result<PipelineStatus> {
        let (running, now) = (stored.running().await?, stored.store.now().await?);
        let context = Context { store: &*stored.store, pipeline: &stored.pipeline, running: &running, now };
        let mut tables = Vec::new();
        for table in &stored.tables {
            let parked = stored.store.count_parked(&table.lease.table, u64::MAX).await?;
            tables.push(context.table_status(table, parked).await?);
        }
        let (retained_wal_bytes, groups) = match app {
            Some(app) => (retained_wal(app, stored).await, groups(app, stored, now).await?),
            None => (None, Vec::new()),
        };
        Ok(PipelineStatus {
            pipeline: name.to_owned(),
            paused: stored.pipeline.paused,
            sealed_at: stored.pipeline.sealed_at.map(Time),
            processes: running.len(),
            backing_off: running.iter().filter_map(|worker| worker.backing_off.clone()).collect(),
            retained_wal_bytes,
            groups,
            tables,
            is_wide: self.wide,
        })
    }
}

async fn groups(app: &App, stored: &Stored, now: SourceTime) -> Result<Vec<GroupReport>> {
    let has_members = |name: &str| stored.tables.iter().any(|table| table.state.group() == Some(name));
    // The state alone must do for a pipeline that has no group.
    let is_in_target = app.config.separate_state()?.is_none();
    let has_groups =
        app.config.settings.has_groups() || stored.tables.iter().any(|table| table.state.group().is_some());
    if !is_in_target && !has_groups || app.config.optional_target()?.is_none() {
        return Ok(Vec::new());
    }
    let sink = app.sink()?;
    let statuses = match sink.groups() {
        Some(groups) => groups.statuses().await.inspect_err(|error| {
            tracing::warn!(why = error.cause, "the target cannot be asked about its groups");
        }),
        None => Ok(Vec::new()),
    };
    // One that has had rounds and has no table left was switched off.
    let current =
        statuses.into_iter().flatten().filter(|(name, own)| own.is_consistent || own.rounds == 0 || has_members(name));
    Ok(current.map(|(group, status)| GroupReport::of(group, &status, now)).collect())
}

async fn retained_wal(app: &App, stored: &Stored) -> Option<u64> {
    if !stored.uses_log() && !app.config.settings.mentions_log() {
        return None;
    }
    let asked = tokio::time::timeout(SOURCE_ANSWERS_WITHIN, app.slot(&stored.pipeline)).await;
    let why = match asked {
        Ok(Ok(slot)) => return slot.map(|slot| slot.retained_bytes),
        Ok(Err(error)) => error.cause,
        Err(_) => "it does not answer".into(),
    };
    tracing::warn!(why, "the source cannot be asked how much of its log it retains");
    None
}

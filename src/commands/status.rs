//! `rowtide status`. It asks the source only about a replication slot, so it works while that is down.

use std::time::Duration;

use clap::Args;
use rowtide_pipeline::{Backfill, GroupStatus, Result, Role, StoredTable, Tally, WorkerInfo};
use rowtide_schemas::SourceTime;
use serde::Serialize;

use crate::app::{App, Stored};
use crate::cli::Format;
use crate::exit::Exit;
use crate::terminal::{Report, Time, columns, counted, printable, span};

const SOURCE_ANSWERS_WITHIN: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Status {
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
}

/// What the target tells the readers of a consistent group.
#[derive(Serialize)]
struct GroupReport {
    group: String,
    consistent: bool,
    source_time: Option<Time>,
    lag_seconds: Option<f64>,
    parked_rows: u64,
    rounds: u64,
}

#[derive(Serialize)]
struct TableStatus {
    table: String,
    phase: &'static str,
    /// The group in whose rounds it changes.
    group: Option<String>,
    /// Whether a running process holds it.
    running: bool,
    backfill: Option<Copied>,
    offset: Option<Time>,
    /// Set if it is captured from the source's log.
    log_position: Option<String>,
    lag_seconds: Option<f64>,
    #[serde(flatten)]
    tally: Tally,
    parked: u64,
    foreign_rows: u64,
    last_commit: Option<Time>,
    last_error: Option<String>,
    last_sweep: Option<Time>,
    last_comparison: Option<Time>,
    /// The age of the last complete look for deleted rows. `None` if nothing looks for them.
    deletes_age_seconds: Option<f64>,
    /// The same for changes that no cursor shows.
    unstamped_age_seconds: Option<f64>,
    oldest_open_transaction: Option<Time>,
}

#[derive(Clone, Copy, Serialize)]
struct Copied {
    copied: u64,
    expected: u64,
}

impl Status {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        let stored = app.stored().await?;
        let (running, now) = (stored.running().await?, stored.store.now().await?);
        let mut tables = Vec::new();
        for table in &stored.tables {
            tables.push(table_status(&stored, table, &running, now).await?);
        }
        let status = PipelineStatus {
            pipeline: app.config.name.clone(),
            paused: stored.pipeline.paused,
            sealed_at: stored.pipeline.sealed_at.map(Time),
            processes: running.len(),
            backing_off: running.iter().filter_map(|worker| worker.backing_off.clone()).collect(),
            retained_wal_bytes: retained_wal(app, &stored).await,
            groups: groups(app, &stored, now).await?,
            tables,
        };
        status.print(self.format).map(|()| Exit::Done)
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
    let report = |(group, status): (String, GroupStatus)| GroupReport {
        group,
        consistent: status.is_consistent,
        source_time: status.source_time.map(Time),
        lag_seconds: status.source_time.map(|time| now.since(time).as_secs_f64()),
        parked_rows: status.parked_rows,
        rounds: status.rounds,
    };
    Ok(current.map(report).collect())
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

async fn table_status(
    stored: &Stored,
    table: &StoredTable,
    running: &[WorkerInfo],
    now: SourceTime,
) -> Result<TableStatus> {
    let (name, state) = (&table.lease.table, &table.state);
    let holder = running.iter().find(|worker| Some(&worker.id) == table.owner.as_ref());
    let sample = state.offset.as_ref().map(|offset| offset.sample());
    let backfill = match state.backfill {
        Backfill::Copying { id, rows } => {
            let copied = stored.store.range_progress(name, id).await?.copied;
            Some(Copied { copied, expected: rows.max(copied) })
        }
        _ => None,
    };
    let phase = match state.backfill {
        _ if stored.pipeline.sealed_at.is_some() => "sealed",
        _ if state.stopped => "stopped",
        _ if stored.pipeline.paused => "paused",
        Backfill::Due if holder.is_some() && sample.is_some_and(|sample| !sample.positions.is_empty()) => "backfilling",
        Backfill::Due => "pending",
        Backfill::Copying { .. } => "backfilling",
        Backfill::Finishing => "indexing",
        Backfill::Done if holder.is_some_and(|holder| holder.role != Role::Backfill) => "following",
        Backfill::Done => "idle",
    };
    let age = |time: Option<SourceTime>| {
        time.filter(|time| *time != SourceTime::BEGINNING).map(|time| now.since(time).as_secs_f64())
    };
    Ok(TableStatus {
        table: name.to_string(),
        phase,
        group: state.group().map(str::to_owned),
        running: holder.is_some(),
        backfill,
        offset: sample.map(|sample| Time(sample.time)),
        log_position: state.log_offset().map(|log| log.position.name.clone()),
        lag_seconds: age(state.current_as_of()),
        tally: state.tally,
        parked: stored.store.count_parked(name, u64::MAX).await?,
        foreign_rows: state.foreign_rows,
        last_commit: state.last_commit.map(Time),
        last_error: state.last_error.clone(),
        last_sweep: state.swept_at.map(Time),
        last_comparison: state.compared_at.map(Time),
        deletes_age_seconds: age(state.deletes_checked_at()),
        unstamped_age_seconds: age(state.unstamped_checked_at()),
        oldest_open_transaction: sample.and_then(|sample| sample.open.iter().map(|open| open.bound).min()).map(Time),
    })
}

impl Report for PipelineStatus {
    fn lines(&self) -> Vec<String> {
        let condition = match (self.sealed_at, self.paused, self.processes) {
            (Some(at), ..) => format!("sealed at {at}"),
            (None, true, _) => "paused".into(),
            (None, false, 0) => "no process is running".into(),
            (None, false, 1) => "1 process is running".into(),
            (None, false, many) => format!("{many} processes are running"),
        };
        let header = [
            "TABLE",
            "PHASE",
            "LAG",
            "DELETES",
            "UNSTAMPED",
            "READ",
            "WRITTEN",
            "STALE",
            "DELETED",
            "PARKED",
            "LAST COMMIT",
            "LAST COMPARISON",
        ];
        let head = [
            format!("Pipeline {}: {condition}", self.pipeline),
            columns(header, self.tables.iter().map(TableStatus::cells)),
        ];
        let retained = |bytes| format!("The replication slot retains {} of WAL", bytesize::ByteSize(bytes));
        head.into_iter()
            .chain(self.groups.iter().map(GroupReport::line))
            .chain(self.retained_wal_bytes.map(retained))
            .chain(self.backing_off.iter().map(|why| printable(&format!("Backing off: {why}"))))
            .chain(self.tables.iter().flat_map(TableStatus::remarks))
            .collect()
    }
}

impl GroupReport {
    fn line(&self) -> String {
        let condition = match (self.source_time.filter(|_| self.consistent), self.parked_rows) {
            (None, _) => "not consistent yet".into(),
            (Some(time), 0) => format!("consistent as of {time}"),
            (Some(time), rows) => format!("consistent as of {time}, apart from {}", counted(rows, "parked row")),
        };
        printable(&format!("Group {}: {condition}", self.group))
    }
}

impl TableStatus {
    fn cells(&self) -> [String; 12] {
        let phase = match self.backfill {
            Some(Copied { copied, expected }) => format!("{} {copied}/{expected}", self.phase),
            None => self.phase.into(),
        };
        let [lag, deletes, unstamped] = [self.lag_seconds, self.deletes_age_seconds, self.unstamped_age_seconds]
            .map(|age| age.map_or("-".into(), |seconds| span(Duration::from_secs_f64(seconds))));
        let Tally { read, written, stale, deleted, .. } = self.tally;
        let [read, written, stale, deleted, parked] =
            [read, written, stale, deleted, self.parked].map(|count| count.to_string());
        let [commit, comparison] =
            [self.last_commit, self.last_comparison].map(|time| time.map_or("-".into(), |time| time.to_string()));
        [self.table.clone(), phase, lag, deletes, unstamped, read, written, stale, deleted, parked, commit, comparison]
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        // A brief transaction that a past run happened to see is no news.
        let is_news = |since: &Time| self.running || self.offset.is_some_and(|at| at.0.since(since.0).as_secs() >= 5);
        let remarks = [
            self.last_error.as_ref().map(|error| format!("last error: {error}")),
            self.oldest_open_transaction
                .filter(is_news)
                .map(|since| format!("the oldest open transaction began after {since}")),
            (self.foreign_rows > 0).then(|| format!("{} that only the target has", counted(self.foreign_rows, "row"))),
        ];
        remarks.into_iter().flatten().map(|remark| printable(&format!("{}: {remark}", self.table)))
    }
}

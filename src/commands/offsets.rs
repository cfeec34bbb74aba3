//! `rowtide offsets`.

use clap::{ArgGroup, Args, Subcommand};
use rowtide_pipeline::{Checkpoint, Error, Result, StoredTable, checkpoint_sample, move_offset, rebind, require_past};
use rowtide_schemas::{Positions, Sample, SourceTime, TableName};
use serde::Serialize;

use crate::app::{App, Patience};
use crate::cli::{Format, Tuning};
use crate::exit::Exit;
use crate::terminal::{Report, Time, columns, printable};
use crate::when::When;

#[derive(Args)]
pub struct Offsets {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub tuning: Tuning,
}

#[derive(Subcommand)]
enum Action {
    /// Show each table's offset (the default)
    List,
    /// Show the checkpoints that `replay` and `offsets set` can start from
    History {
        /// How many of the newest checkpoints to show
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: u64,
    },
    /// Move the selected tables' offsets; the old ones are kept as checkpoints
    #[command(group(ArgGroup::new("place").required(true)))]
    Set {
        /// To this time, such as '2025-01-31 14:30' (UTC unless it has a zone) or '2 hours ago'
        #[arg(long, visible_alias = "since", group = "place", value_name = "TIME", allow_hyphen_values = true)]
        to: Option<When>,
        /// To this checkpoint of `rowtide offsets history`
        #[arg(long, group = "place", value_name = "ID")]
        checkpoint: Option<u64>,
        /// From Kafka: to the oldest messages that retention has left
        #[arg(long, group = "place")]
        earliest: bool,
        /// From Kafka: to this offset, in every partition unless one is named
        #[arg(long, group = "place", value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
        offset: Option<i64>,
        /// Move only this partition
        #[arg(long, requires = "offset", value_name = "N")]
        partition: Option<i32>,
    },
    /// Accept the source as it is after a failover or restore; a full comparison follows
    Rebind,
}

impl Offsets {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        match self.action {
            None | Some(Action::List) => list(app).await?.print(self.format),
            Some(Action::History { limit }) => history(app, limit).await?.print(self.format),
            Some(Action::Set { to, checkpoint, earliest, offset, partition }) => {
                if earliest || offset.is_some() {
                    set_positions(app, offset, partition).await?;
                } else {
                    set(app, to, checkpoint.unwrap_or_default()).await?;
                }
                list(app).await?.print(self.format)
            }
            Some(Action::Rebind) => {
                let rebound = rebind(&*app.engine(Patience::OneShot).await?).await?;
                Rebound { rebound: rebound.iter().map(ToString::to_string).collect() }.print(self.format)
            }
        }?;
        Ok(Exit::Done)
    }
}

#[derive(Serialize)]
struct List {
    tables: Vec<Position>,
}

#[derive(Serialize)]
struct Position {
    table: String,
    /// `None` for a table with no cursor.
    offset: Option<Time>,
    open_transactions: usize,
    /// Earlier than the offset by as much as an open transaction is old.
    reads_from: Option<Time>,
    /// From Kafka: each partition's next offset.
    #[serde(skip_serializing_if = "Positions::is_empty")]
    partitions: Positions,
    /// Set if the table is captured from the source's log.
    #[serde(skip_serializing_if = "Option::is_none")]
    log_position: Option<String>,
}

impl Position {
    fn of(table: &TableName, sample: Option<&Sample>) -> Self {
        Self {
            table: table.to_string(),
            offset: sample.map(|sample| Time(sample.time)),
            open_transactions: sample.map_or(0, |sample| sample.open.len()),
            reads_from: sample.map(|sample| Time(sample.floor())),
            partitions: sample.map(|sample| sample.positions.clone()).unwrap_or_default(),
            log_position: None,
        }
    }

    fn cells(&self) -> [String; 4] {
        let exact = |time: Option<Time>| time.map_or("none".into(), |time| time.0.to_string());
        let partitions: Vec<_> =
            self.partitions.iter().map(|(partition, next)| format!("{partition}:{next}")).collect();
        let reads_from = if partitions.is_empty() { exact(self.reads_from) } else { partitions.join(" ") };
        [
            self.table.clone(),
            exact(self.offset),
            self.open_transactions.to_string(),
            self.log_position.clone().unwrap_or(reads_from),
        ]
    }
}

fn sample_of(table: &StoredTable) -> Option<&Sample> {
    table.state.offset.as_ref().map(|offset| offset.sample())
}

async fn list(app: &App) -> Result<List> {
    let tables = app.stored().await?.tables;
    let position = |table: &StoredTable| Position {
        log_position: table.state.log_offset().map(|log| log.position.name.clone()),
        ..Position::of(&table.lease.table, sample_of(table))
    };
    Ok(List { tables: tables.iter().map(position).collect() })
}

impl Report for List {
    fn lines(&self) -> Vec<String> {
        vec![columns(["TABLE", "OFFSET", "OPEN TRANSACTIONS", "READS FROM"], self.tables.iter().map(Position::cells))]
    }
}

#[derive(Serialize)]
struct History {
    checkpoints: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    id: u64,
    #[serde(flatten)]
    position: Position,
}

async fn history(app: &App, limit: u64) -> Result<History> {
    let stored = app.stored().await?;
    let mut checkpoints = stored.store.checkpoints(None, limit).await?;
    checkpoints.retain(|checkpoint| stored.tables.iter().any(|table| table.lease.table == checkpoint.table));
    let entry = |Checkpoint { id, table, sample }| Entry { id, position: Position::of(&table, Some(&sample)) };
    Ok(History { checkpoints: checkpoints.into_iter().map(entry).collect() })
}

impl Report for History {
    fn lines(&self) -> Vec<String> {
        let row = |entry: &Entry| {
            let [table, offset, open, from] = entry.position.cells();
            [entry.id.to_string(), table, offset, open, from]
        };
        let header = ["CHECKPOINT", "TABLE", "OFFSET", "OPEN TRANSACTIONS", "READS FROM"];
        vec![columns(header, self.checkpoints.iter().map(row))]
    }
}

/// Moves the offsets `to` a time, or else to checkpoint `id`.
async fn set(app: &App, to: Option<When>, id: u64) -> Result<()> {
    let stored = app.stored().await?;
    let (time, checkpoint) = match to {
        None => (None, stored.store.checkpoints(Some(id), 1).await?),
        Some(when) => {
            let now = app.source()?.clock().await?;
            let time = when.resolve(now);
            require_past(time, now)?;
            (Some(Sample::at(time)), Vec::new())
        }
    };
    let movable: Vec<_> =
        stored.tables.iter().filter_map(|table| Some((&table.lease.table, sample_of(table)?))).collect();
    if movable.is_empty() {
        return Err(Error::usage("no selected table has an offset", "Only a synced table with a cursor has one"));
    }
    for (table, old) in movable {
        let new = time.clone().map_or_else(|| checkpoint_sample(&checkpoint, id, table), Ok)?;
        if stored.tables.iter().any(|own| own.lease.table == *table && own.state.log_offset().is_some()) {
            tracing::info!(%table, "the log is read on from its own position; an earlier offset has the table compared");
        } else if new.floor() > old.floor() {
            let (from, to) = (old.floor(), new.floor());
            tracing::warn!(%table, %from, %to, "these changes are skipped; `rowtide verify --repair` mends them");
        }
        move_offset(&*stored.store, table, new).await?;
    }
    Ok(())
}

/// Moves a consumer's offsets to `offset`, or else to the start of what the topics hold.
async fn set_positions(app: &App, offset: Option<i64>, partition: Option<i32>) -> Result<()> {
    let (stored, source) = (app.stored().await?, app.source()?);
    let log = source
        .log()
        .ok_or_else(|| Error::usage("only a Kafka source has partitions and offsets", "Use --to or --checkpoint"))?;
    let mut moves = Vec::new();
    for table in &stored.tables {
        let (name, Some(old)) = (&table.lease.table, sample_of(table)) else { continue };
        let extents = log.extents(name).await?;
        if let Some(partition) = partition.filter(|partition| !extents.contains_key(partition)) {
            return Err(Error::usage(
                format!("{name} has no partition {partition}"),
                "`rowtide offsets list` shows its partitions",
            ));
        }
        let mut positions = old.positions.clone();
        for (own, extent) in extents.into_iter().filter(|(own, _)| partition.is_none_or(|partition| partition == *own))
        {
            let next = offset.unwrap_or(extent.start);
            if !(extent.start..=extent.end).contains(&next) {
                let held =
                    format!("partition {own} of {name} holds the offsets from {} to {}", extent.start, extent.end);
                return Err(Error::usage(held, "Give one of those, or --earliest"));
            }
            if positions.insert(own, next).is_some_and(|old| old < next) {
                tracing::warn!(
                    table = %name,
                    partition = own,
                    next,
                    "messages are skipped; `rowtide verify --repair` from the source database mends that"
                );
            }
        }
        moves.push((name, Sample { positions, ..Sample::at(SourceTime::BEGINNING) }));
    }
    for (name, sample) in moves {
        move_offset(&*stored.store, name, sample).await?;
    }
    Ok(())
}

#[derive(Serialize)]
struct Rebound {
    rebound: Vec<String>,
}

impl Report for Rebound {
    fn lines(&self) -> Vec<String> {
        if self.rebound.is_empty() {
            return vec![
                "Every offset already belongs to this source; the next sync compares each table in full.".into(),
            ];
        }
        let line = |table| printable(&format!("{table}: bound to this source; the next sync compares it in full"));
        self.rebound.iter().map(line).collect()
    }
}

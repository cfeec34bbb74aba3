//! `rowtide offsets`.

use clap::{ArgGroup, Args, Subcommand};
use rowtide_pipeline::{Checkpoint, Error, Result, StoredTable, checkpoint_sample, rebind, set_offset};
use rowtide_schemas::{Sample, TableName};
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
    },
    /// Accept a source whose identity has changed, as after a restore; a full comparison follows
    Rebind,
}

impl Offsets {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        match self.action {
            None | Some(Action::List) => list(app).await?.print(self.format),
            Some(Action::History { limit }) => history(app, limit).await?.print(self.format),
            Some(Action::Set { to, checkpoint }) => {
                set(app, to, checkpoint.unwrap_or_default()).await?;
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
}

impl Position {
    fn of(table: &TableName, sample: Option<&Sample>) -> Self {
        Self {
            table: table.to_string(),
            offset: sample.map(|sample| Time(sample.time)),
            open_transactions: sample.map_or(0, |sample| sample.open.len()),
            reads_from: sample.map(|sample| Time(sample.floor())),
        }
    }

    fn cells(&self) -> [String; 4] {
        let exact = |time: Option<Time>| time.map_or("none".into(), |time| time.0.to_string());
        [self.table.clone(), exact(self.offset), self.open_transactions.to_string(), exact(self.reads_from)]
    }
}

fn sample_of(table: &StoredTable) -> Option<&Sample> {
    table.state.offset.as_ref().map(|offset| offset.sample())
}

async fn list(app: &App) -> Result<List> {
    let tables = app.stored().await?.tables;
    Ok(List { tables: tables.iter().map(|table| Position::of(&table.lease.table, sample_of(table))).collect() })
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
            if time > now {
                return Err(Error::usage(
                    format!("{time} is in the future; the source's clock shows {now}"),
                    "A time without a zone is read as UTC; add one, as in +02:00",
                ));
            }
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
        if new.floor() > old.floor() {
            let (from, to) = (old.floor(), new.floor());
            tracing::warn!(%table, %from, %to, "these changes are skipped; `rowtide verify --repair` mends them");
        }
        set_offset(&*stored.store, table, new).await?;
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
            return vec!["Every offset already belongs to this source.".into()];
        }
        let line = |table| printable(&format!("{table}: bound to this source; the next sync compares it in full"));
        self.rebound.iter().map(line).collect()
    }
}

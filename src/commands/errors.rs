//! `rowtide errors`: the parked rows.

use clap::{Args, Subcommand};
use rowtide_pipeline::{Error, Parked, ParkedRow, Result, drop_parked_rows, retry_parked_rows};
use rowtide_schemas::{Key, TableName};
use serde::Serialize;

use super::summary::Summary;
use super::verify::key_texts;
use crate::app::{App, Patience};
use crate::cli::{Format, Tuning};
use crate::exit::Exit;
use crate::signals::unless_stopped;
use crate::terminal::{Report, Time, columns, counted, with_progress};

const USUAL_LIMIT: u32 = 100;
const PAGE_ROWS: usize = 1_000;

#[derive(Args)]
pub struct Errors {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub tuning: Tuning,
}

#[derive(Subcommand)]
enum Action {
    /// Show the parked rows, each with its reason (the default)
    List {
        /// The most rows to list for each table; all are counted
        #[arg(long, value_name = "N", default_value_t = USUAL_LIMIT)]
        limit: u32,
    },
    /// Read each parked row afresh, and send it again
    Retry,
    /// Forget the selected tables' parked rows; the target stays as it is
    Drop {
        /// Only the row with this key, in one --table; repeat it for each column of the key
        #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
        key: Vec<String>,
    },
}

impl Errors {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        match self.action.as_ref().unwrap_or(&Action::List { limit: USUAL_LIMIT }) {
            Action::List { limit } => unless_stopped(&app.stop, list(app, *limit)).await?.print(self.format)?,
            Action::Drop { key } => unless_stopped(&app.stop, forget(app, key)).await?.print(self.format)?,
            Action::Retry => {
                let engine = app.engine(Patience::OneShot).await?;
                return Summary::of(with_progress(engine.as_ref(), retry_parked_rows(&engine)).await?)
                    .conclude(self.format);
            }
        }
        Ok(Exit::Done)
    }
}

#[derive(Default, Serialize)]
struct List {
    parked: u64,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    table: String,
    #[serde(serialize_with = "key_texts")]
    key: Key,
    version: i64,
    column: Option<String>,
    reason: String,
    /// A running `sync` retries it unasked.
    waiting: bool,
    first_seen: Time,
    last_seen: Time,
    attempts: u64,
}

impl Row {
    fn of(table: &TableName, ParkedRow { rejection, first_seen, last_seen, attempts }: ParkedRow) -> Self {
        Self {
            table: table.to_string(),
            key: rejection.key,
            version: rejection.version.0,
            column: rejection.column,
            reason: rejection.reason,
            waiting: rejection.waits,
            first_seen: Time(first_seen),
            last_seen: Time(last_seen),
            attempts,
        }
    }
}

async fn list(app: &App, limit: u32) -> Result<List> {
    let (stored, mut list) = (app.stored().await?, List::default());
    for name in stored.tables.iter().map(|table| &table.lease.table) {
        list.parked += stored.store.count_parked(name, u64::MAX).await?;
        let mut rows = stored.store.parked(name, Parked::All, None, limit as usize).await?;
        // Shorter first, which puts whole numbers in their order.
        rows.sort_by_cached_key(|row| {
            row.rejection.key.parts().map(|part| (part.len(), part.to_vec())).collect::<Vec<_>>()
        });
        list.rows.extend(rows.into_iter().map(|row| Row::of(name, row)));
    }
    Ok(list)
}

impl Report for List {
    fn lines(&self) -> Vec<String> {
        if self.parked == 0 {
            return vec!["No rows are parked.".into()];
        }
        let cells = |row: &Row| {
            let column = row.column.clone().unwrap_or_else(|| "-".into());
            let (first, last, attempts) =
                (row.first_seen.to_string(), row.last_seen.to_string(), row.attempts.to_string());
            [row.table.clone(), row.key.to_string(), column, first, last, attempts, row.reason.clone()]
        };
        let header = ["TABLE", "KEY", "COLUMN", "FIRST SEEN", "LAST SEEN", "ATTEMPTS", "REASON"];
        let (parked, listed) = (counted(self.parked, "row"), self.rows.len());
        let total = format!("{parked} parked, {listed} listed. Mend the cause, then run `rowtide errors retry`.");
        vec![columns(header, self.rows.iter().map(cells)), total]
    }
}

#[derive(Serialize)]
struct Dropped {
    dropped: usize,
}

/// Forgets the row with `key`, or all rows if that is empty.
async fn forget(app: &App, key: &[String]) -> Result<Dropped> {
    let (stored, mut dropped) = (app.stored().await?, 0);
    if !key.is_empty() && stored.tables.len() > 1 {
        return Err(Error::usage("a key belongs to one table, and several are selected", "Name it with --table"));
    }
    for name in stored.tables.iter().map(|table| &table.lease.table) {
        let mut page = stored.store.parked(name, Parked::All, None, PAGE_ROWS).await?;
        while let Some(last) = page.last() {
            let chosen = page.iter().map(|row| &row.rejection).filter(|row| key.is_empty() || row.key.texts() == key);
            let chosen: Vec<_> = chosen.map(|row| (row.key.clone(), row.version)).collect();
            drop_parked_rows(&*stored.store, name, &chosen).await?;
            dropped += chosen.len();
            page = stored.store.parked(name, Parked::All, Some(&last.rejection.key), PAGE_ROWS).await?;
        }
    }
    if !key.is_empty() && dropped == 0 {
        return Err(Error::usage(format!("no parked row has the key {key:?}"), "`rowtide errors list` shows the keys"));
    }
    Ok(Dropped { dropped })
}

impl Report for Dropped {
    fn lines(&self) -> Vec<String> {
        let dropped = counted(self.dropped, "parked row");
        vec![format!("Dropped {dropped}. The next comparison parks again any that still differs and does not fit.")]
    }
}

//! `rowtide replay`.

use clap::{ArgGroup, Args};
use rowtide_pipeline::{Error, ReplayFrom, Result, replay};
use rowtide_schemas::{SourceTime, TableName};

use super::summary::Summary;
use crate::app::{App, Patience};
use crate::cli::{Format, Tuning};
use crate::exit::Exit;
use crate::signals::unless_stopped;
use crate::terminal::{print, printable, with_progress};
use crate::when::When;

#[derive(Args)]
#[command(group(ArgGroup::new("start").required(true)))]
pub struct Replay {
    /// Start at this time, such as '2025-01-31 14:30' (UTC unless it has a zone) or '2 hours ago'
    #[arg(long, group = "start", value_name = "TIME", allow_hyphen_values = true)]
    since: Option<When>,
    /// Start at this checkpoint of `rowtide offsets history`
    #[arg(long, group = "start", value_name = "ID")]
    checkpoint: Option<u64>,
    /// From Kafka: start at this offset, in every partition unless one is named
    #[arg(long, group = "start", value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Replay only this partition
    #[arg(long, requires = "offset", value_name = "N")]
    partition: Option<i32>,
    /// Leave out rows that are stamped after this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<When>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl Replay {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        let engine = app.engine(Patience::OneShot).await?;
        let now = unless_stopped(&app.stop, engine.servers.source.clock()).await?;
        let [since, until] = [self.since, self.until].map(|when| when.map(|when| when.resolve(now)));
        if let (Some(since), Some(until)) = (since, until)
            && until < since
        {
            return Err(Error::usage(format!("--until {until} is before --since {since}"), "Swap them"));
        }
        let (from, start) = match (since, self.offset, self.checkpoint.unwrap_or_default()) {
            (Some(time), ..) => (ReplayFrom::Time(time), time.to_string()),
            (None, Some(offset), _) => {
                (ReplayFrom::Offset { partition: self.partition, offset }, format!("offset {offset}"))
            }
            (None, None, id) => (ReplayFrom::Checkpoint(id), format!("checkpoint {id}")),
        };
        let announce = |table: &TableName, low: Option<SourceTime>| {
            self.say(&match low {
                Some(low) => format!("{table}: starting at {low} (UTC), which is {start} less the overlap"),
                None => format!("{table}: it has no cursor, so all of it is compared"),
            });
        };
        let reports = with_progress(engine.as_ref(), replay(&engine, from, until, announce)).await?;
        self.say(match engine.servers.source.log() {
            None => "Rows with older stamps were not sent; `rowtide verify --repair` mends those.",
            Some(_) => {
                "Any earlier messages were not applied; `rowtide verify --repair` from the source database \
                mends their rows."
            }
        });
        Summary::of(reports).conclude(self.format)
    }

    fn say(&self, text: &str) {
        if self.format.json {
            tracing::info!("{}", printable(text));
        } else {
            // The summary meets the same failure, and reports it.
            print(&printable(text)).ok();
        }
    }
}

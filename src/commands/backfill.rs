//! `rowtide backfill`.

use clap::Args;
use rowtide_pipeline::{BackfillBound, Result, backfill};

use super::summary::Summary;
use crate::app::{App, Patience};
use crate::cli::{Format, Tuning};
use crate::config::ListenAddress;
use crate::exit::Exit;
use crate::signals::unless_stopped;
use crate::terminal::with_progress;
use crate::when::When;

#[derive(Args)]
pub struct Backfill {
    /// Copy the selected tables again from their start, without emptying the target
    #[arg(long)]
    restart: bool,
    /// Serve a status page, /metrics, /healthz and /readyz on this port of loopback, or at HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<ListenAddress>,
    /// Copy all selected tables from their start as of one moment, in one long transaction on the source
    #[arg(long)]
    consistent: bool,
    /// Leave the rows that are stamped after this time to a later sync
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<When>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl Backfill {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        let engine = app.engine_to_fill(Patience::OneShot).await?;
        let until = match self.until {
            Some(when) => Some(when.resolve(unless_stopped(&app.stop, engine.servers.source.clock()).await?)),
            None => None,
        };
        let copy = backfill(&engine, self.restart, BackfillBound { consistent: self.consistent, until });
        Summary::of(with_progress(engine.as_ref(), copy).await?).conclude(self.format)
    }
}

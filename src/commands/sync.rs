//! `rowtide sync`. Without `--once`, `follow` runs it.

use std::sync::Arc;

use clap::Args;
use rowtide_pipeline::{Engine, Result, Role};

use super::summary::Summary;
use crate::app::{App, Patience};
use crate::cli::{Consistency, Format, Tuning};
use crate::config::ListenAddress;
use crate::exit::Exit;
use crate::terminal::with_progress;

#[derive(Args)]
pub struct Sync {
    /// Catch up with all that was committed before the start, deletes included, and exit
    ///
    /// From MySQL or MariaDB, an update that leaves the cursor column as it was waits for the next comparison. `rowtide
    /// check` says what each table can miss, and `rowtide verify --repair` brings it at once.
    #[arg(long)]
    pub once: bool,
    /// Serve a status page, /metrics, /healthz and /readyz on this port of loopback, or at HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<ListenAddress>,
    #[command(flatten)]
    pub consistency: Consistency,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl Sync {
    pub async fn run_once(&self, app: &App) -> Result<Exit> {
        run_as(Role::Once, &app.engine_to_fill(Patience::OneShot).await?).await?.conclude(self.format)
    }
}

pub async fn run_as(role: Role, engine: &Arc<Engine>) -> Result<Summary> {
    with_progress(engine.as_ref(), rowtide_pipeline::sync(engine, role)).await.map(Summary::of)
}

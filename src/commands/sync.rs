//! `rowtide sync`.

use std::sync::Arc;

use clap::Args;
use rowtide_pipeline::{Class, Engine, Result, Role};

use super::summary::Summary;
use crate::app::{App, Patience};
use crate::cli::{Consistency, Format, Tuning};
use crate::config::ListenAddress;
use crate::exit::Exit;
use crate::terminal::with_progress;

#[derive(Args)]
pub struct Sync {
    /// Catch up with all that was committed before the start, deletes included, and exit
    #[arg(long)]
    once: bool,
    /// Serve /metrics, /healthz and /readyz on this port of loopback, or at HOST:PORT
    #[arg(long, value_name = "ADDR")]
    metrics: Option<ListenAddress>,
    #[command(flatten)]
    pub consistency: Consistency,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl Sync {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        app.serve_metrics(self.metrics.or(app.config.metrics))?;
        if self.once {
            return run_as(Role::Once, &app.engine_to_fill(Patience::OneShot).await?).await?.conclude(self.format);
        }
        match follow(app).await {
            Err(error) if error.class != Class::Interrupted => Err(error),
            _ => {
                tracing::info!("stopped");
                Ok(Exit::Done)
            }
        }
    }
}

async fn follow(app: &App) -> Result<Summary> {
    let engine = app.engine_to_fill(Patience::Endless).await?;
    tracing::info!(pipeline = app.config.name, "syncing {} to {}", app.config.source()?, app.config.target()?);
    run_as(Role::Follow, &engine).await
}

pub async fn run_as(role: Role, engine: &Arc<Engine>) -> Result<Summary> {
    with_progress(engine.as_ref(), rowtide_pipeline::sync(engine, role)).await.map(Summary::of)
}

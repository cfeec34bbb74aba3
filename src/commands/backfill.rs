//! `rowtide backfill`.

use clap::Args;
use rowtide_pipeline::{Result, Role, restart_backfill};

use super::sync::run_as;
use crate::app::{App, Patience};
use crate::cli::{Format, Tuning};
use crate::exit::Exit;

#[derive(Args)]
pub struct Backfill {
    /// Copy the selected tables again from their start, without emptying the target
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl Backfill {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        let engine = app.engine(Patience::OneShot).await?;
        if self.restart {
            restart_backfill(&engine).await?;
        }
        run_as(Role::Backfill, &engine).await?.conclude(self.format)
    }
}

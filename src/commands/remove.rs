//! `rowtide remove`. It needs no source.

use clap::Args;
use rowtide_pipeline::{Class, Error, Result};

use crate::app::App;
use crate::cli::Tuning;
use crate::exit::Exit;
use crate::terminal::{counted, print_lines};

#[derive(Args)]
pub struct Remove {
    /// Run the statements; without this they are only printed
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl Remove {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        if !app.config.named_tables.is_empty() {
            return Err(Error::usage("`remove` takes the whole pipeline, not single tables", "Leave --table out"));
        }
        let stored = app.stored().await?;
        let running = stored.running().await?.len();
        if self.yes && running > 0 {
            let cause = format!("this pipeline is running, with {}", counted(running, "worker"));
            return Err(Error::new(Class::Refused, cause).next("Stop it first"));
        }
        // The target first: as long as the state is there, this can be run again.
        let sink = app.sink()?;
        sink.serve(&stored.pipeline.id);
        let mut lines = sink.remove(self.yes).await?;
        if app.config.separate_state()?.is_some() {
            lines.push("-- In the state's database:".into());
        }
        lines.extend(stored.store.remove(self.yes).await?);
        lines.push(
            if self.yes {
                "-- Removed. Your rows are as they were."
            } else {
                "-- Nothing was changed. Run it again with --yes."
            }
            .into(),
        );
        print_lines(&lines).map(|()| Exit::Done)
    }
}

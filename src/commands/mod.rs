//! One file for each command.

mod backfill;
mod check;
mod completions;
mod errors;
mod finish;
mod init;
mod offsets;
mod pause;
mod remove;
mod replay;
mod schema;
mod status;
mod summary;
mod sync;
mod verify;

use clap::Subcommand;
use rowtide_pipeline::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::cli::{Common, Consistency, Tuning};
use crate::config::Config;
use crate::exit::Exit;
use crate::signals::unless_stopped;

#[derive(Subcommand)]
pub enum Command {
    /// Backfill what is new, then follow changes
    Sync(sync::Sync),
    /// Copy the tables and exit; resumes if it was interrupted
    Backfill(backfill::Backfill),
    /// Send again every row that has changed since a time or a checkpoint
    Replay(replay::Replay),
    /// Show or move the stored offsets
    Offsets(offsets::Offsets),
    /// Show how far each table is; needs no source and no running process
    Status(status::Status),
    /// Report what would go wrong and what each table is guaranteed; changes nothing
    Check(check::Check),
    /// Print the tables, columns and grants that rowtide needs, without running them
    Schema(schema::Schema),
    /// Compare the source and the target, also under live writes
    Verify(verify::Verify),
    /// List, retry or drop the parked rows
    Errors(errors::Errors),
    /// Write a commented rowtide.toml from the source's catalog
    Init(init::Init),
    /// Cut over: drain, verify, seal the pipeline, and print or run the DDL that an application still needs
    Finish(finish::Finish),
    /// Print, and with --yes drop, this pipeline's state and version columns; never a row of yours
    Remove(remove::Remove),
    /// Make every process of this pipeline wait, or refuse to start
    Pause,
    /// End a pause
    Resume,
    /// Print a shell's completion script
    Completions(completions::Completions),
}

impl Command {
    /// Commands that write rows drain on a signal; the others are abandoned.
    pub async fn run(&self, common: &Common, stop: CancellationToken) -> Result<Exit> {
        let app = |tuning: &Tuning| Config::load(common, tuning).map(|config| App::new(config, stop.clone()));
        let untuned = || app(&Tuning::default());
        let grouping = |tuning: &Tuning, Consistency { consistent }| {
            let mut app = app(tuning)?;
            app.config.settings.consistent |= consistent;
            Ok::<_, Error>(app)
        };
        match self {
            Self::Sync(command) => command.run(&grouping(&command.tuning, command.consistency)?).await,
            Self::Backfill(command) => command.run(&app(&command.tuning)?).await,
            Self::Replay(command) => command.run(&app(&command.tuning)?).await,
            Self::Verify(command) => command.run(&app(&command.tuning)?).await,
            Self::Errors(command) => command.run(&app(&command.tuning)?).await,
            Self::Finish(command) => command.run(&grouping(&command.tuning, command.consistency)?).await,
            Self::Offsets(command) => unless_stopped(&stop, command.run(&app(&command.tuning)?)).await,
            Self::Status(command) => unless_stopped(&stop, command.run(&untuned()?)).await,
            Self::Check(command) => {
                unless_stopped(&stop, command.run(&grouping(&command.tuning, command.consistency)?)).await
            }
            Self::Schema(command) => {
                unless_stopped(&stop, command.run(grouping(&command.tuning, command.consistency)?)).await
            }
            Self::Init(command) => unless_stopped(&stop, command.run(common, stop.clone())).await,
            Self::Remove(command) => unless_stopped(&stop, command.run(&app(&command.tuning)?)).await,
            Self::Pause => unless_stopped(&stop, pause::pause(&untuned()?)).await,
            Self::Resume => unless_stopped(&stop, pause::resume(&untuned()?)).await,
            Self::Completions(command) => command.run(),
        }
    }
}

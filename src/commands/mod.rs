//! One file for each command.

mod backfill;
mod check;
mod completions;
mod errors;
mod finish;
mod follow;
mod init;
mod man_pages;
mod offsets;
mod pause;
mod purge;
mod remove;
mod replay;
mod schema;
mod shards;
mod status;
mod summary;
mod sync;
mod verify;

use clap::Subcommand;
use rowtide_pipeline::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::cli::{Common, Tuning};
use crate::config::Config;
use crate::exit::Exit;
use crate::metrics::Monitor;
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
    /// Print, and with --yes run, what erases the clear values that the target keeps of masked or excluded columns
    Purge(purge::Purge),
    /// Print, and with --yes drop, the state and version columns of this pipeline, or of one --table; never a row of yours
    Remove(remove::Remove),
    /// Make every process of this pipeline wait, or refuse to start
    Pause,
    /// End a pause
    Resume,
    /// Print a shell's completion script
    Completions(completions::Completions),
    /// Write the man pages
    #[command(hide = true)]
    ManPages(man_pages::ManPages),
}

impl Command {
    pub async fn run(&self, common: &Common, stop: CancellationToken) -> Result<Exit> {
        let load = || self.load(common);
        let apps = || Ok::<_, Error>(Vec::from_iter(load()?.into_iter().map(|config| App::new(config, stop.clone()))));
        let metrics = match self {
            Self::Init(command) => return unless_stopped(&stop, command.run(common, stop.clone())).await,
            Self::Completions(command) => return command.run(),
            Self::ManPages(command) => return command.run(),
            Self::Status(command) => return command.run(&apps()?, &stop).await,
            Self::Sync(command) if !command.once => return follow::follow(common, load, command.metrics, stop).await,
            Self::Sync(command) => Some((command.metrics, true)),
            Self::Backfill(command) => Some((command.metrics, false)),
            _ => None,
        };
        let mut apps = apps()?;
        if matches!(self, Self::Finish(_)) && apps[0].config.is_among_shards {
            return Err(Error::usage("a cut-over is of one source, and the file has [shards]", "Pick one with --name"));
        }
        let config = &apps[0].config;
        if let Some(address) = metrics.and_then(|(flag, minds_file)| flag.or(config.metrics.filter(|_| minds_file))) {
            let monitor = Monitor::serve(address, config.metrics_token.clone()).await?;
            apps.iter_mut().for_each(|app| app.subject = Some(monitor.subject(&app.config.name)));
        }
        shards::run_each(&apps, |app| Box::pin(self.run_on(app))).await
    }

    /// The configuration of each pipeline that the command is about.
    fn load(&self, common: &Common) -> Result<Vec<Config>> {
        let untuned = Tuning::default();
        let (tuning, consistency) = match self {
            Self::Sync(command) => (&command.tuning, Some(command.consistency)),
            Self::Finish(command) => (&command.tuning, Some(command.consistency)),
            Self::Check(command) => (&command.tuning, Some(command.consistency)),
            Self::Schema(command) => (&command.tuning, Some(command.consistency)),
            Self::Backfill(command) => (&command.tuning, None),
            Self::Replay(command) => (&command.tuning, None),
            Self::Verify(command) => (&command.tuning, None),
            Self::Errors(command) => (&command.tuning, None),
            Self::Offsets(command) => (&command.tuning, None),
            Self::Purge(command) => (&command.tuning, None),
            Self::Remove(command) => (&command.tuning, None),
            Self::Status(_) | Self::Init(_) | Self::Pause | Self::Resume | Self::Completions(_) | Self::ManPages(_) => {
                (&untuned, None)
            }
        };
        let mut configs = Config::load(common, tuning)?;
        for config in &mut configs {
            config.settings.consistent |= consistency.is_some_and(|flag| flag.consistent);
            config.settings.trust_log = matches!(self, Self::Finish(command) if command.trust_log);
            // `schema` runs nothing, and DDL that is switched off is the reason to print it, not a problem.
            config.ddl |= matches!(self, Self::Schema(_));
        }
        Ok(configs)
    }

    /// Commands that write rows drain on a signal; the others are abandoned.
    async fn run_on(&self, app: &App) -> Result<Exit> {
        let stop = &app.stop;
        match self {
            Self::Sync(command) => command.run_once(app).await,
            Self::Backfill(command) => command.run(app).await,
            Self::Replay(command) => command.run(app).await,
            Self::Verify(command) => command.run(app).await,
            Self::Errors(command) => command.run(app).await,
            Self::Finish(command) => command.run(app).await,
            Self::Purge(command) => unless_stopped(stop, command.run(app)).await,
            Self::Offsets(command) => unless_stopped(stop, command.run(app)).await,
            Self::Check(command) => unless_stopped(stop, command.run(app)).await,
            Self::Schema(command) => unless_stopped(stop, command.run(app)).await,
            Self::Remove(command) => unless_stopped(stop, command.run(app)).await,
            Self::Pause => unless_stopped(stop, pause::pause(app)).await,
            Self::Resume => unless_stopped(stop, pause::resume(app)).await,
            Self::Status(_) | Self::Init(_) | Self::Completions(_) | Self::ManPages(_) => {
                Err(Error::bug("this command runs by itself"))
            }
        }
    }
}

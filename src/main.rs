//! The `rowtide` binary: configuration, one file for each command, and terminal output.

mod app;
mod cli;
mod commands;
mod config;
mod exit;
mod metrics;
mod secrets;
mod signals;
mod standing;
mod terminal;
mod when;

use std::process::ExitCode;

use rowtide_pipeline::{Class, Error, Result};

use crate::cli::Cli;
use crate::exit::Exit;

fn main() -> ExitCode {
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(exit) => return exit.into(),
    };
    let format = cli.common.log_format;
    terminal::start_logging(format, cli.common.log_level);
    let exit = run(cli).unwrap_or_else(|error| {
        terminal::report_failure(format, &error);
        Exit::from(&error)
    });
    exit.into()
}

fn run(cli: Cli) -> Result<Exit> {
    // Fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but both drivers are built on it")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let cannot_start = |why| Error::new(Class::Refused, format!("cannot start: {why}"));
    let runtime = tokio::runtime::Runtime::new().map_err(cannot_start)?;
    let outcome = runtime.block_on(async {
        let stop = signals::stop_on_signal().map_err(cannot_start)?;
        Box::pin(cli.command.run(&cli.common, stop)).await
    });
    rowtide_connectors::before_exit();
    // The runtime's threads end with the process. To wait for them could hang on a name lookup, and
    // `shutdown_background` detaches them as they end, which can crash in glibc's `pthread_detach`.
    std::mem::forget(runtime);
    outcome
}

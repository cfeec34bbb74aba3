//! SIGINT and SIGTERM: the first drains, and the second exits at once. Neither loses a row. SIGHUP has `sync` reload.

use std::io;

use rowtide_pipeline::{Class, Error, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::exit::Exit;

pub fn stop_on_signal() -> io::Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if stopping.is_cancelled() {
                tracing::warn!("exiting at once; the next run reads the unfinished rows again");
                std::process::exit(Exit::Failed as i32);
            }
            tracing::info!("stopping once the writes under way are done; a second signal exits at once");
            stopping.cancel();
        }
    });
    Ok(stop)
}

/// From now on SIGHUP no longer ends the process.
pub fn hangups() -> Result<Signal> {
    signal(SignalKind::hangup()).map_err(|why| Error::new(Class::Refused, format!("cannot start: {why}")))
}

/// For work that has nothing to drain.
pub async fn unless_stopped<T>(stop: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    stop.run_until_cancelled(work).await.ok_or_else(Error::interrupted)?
}

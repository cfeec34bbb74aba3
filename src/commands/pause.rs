//! `rowtide pause` and `rowtide resume`. The pause is in the state, so it outlasts every process.

use std::time::Duration;

use rowtide_pipeline::{Error, Result, WorkerInfo, edit_pipeline};
use tokio::time::sleep;

use crate::app::{App, Stored};
use crate::exit::Exit;
use crate::terminal::print;

/// Returns once every running process has heard of the pause.
pub async fn pause(app: &App) -> Result<Exit> {
    let stored = set_paused(app, true).await?;
    let before = stored.running().await?;
    // A process reads the state after each renewal, so it has acted on it by the one that follows.
    let unaware = |now: &WorkerInfo| before.iter().any(|then| then.id == now.id && now.renewals < then.renewals + 2);
    while stored.running().await?.iter().any(unaware) {
        sleep(Duration::from_millis(100)).await;
    }
    print("The pipeline is paused until `rowtide resume`.").map(|()| Exit::Done)
}

pub async fn resume(app: &App) -> Result<Exit> {
    set_paused(app, false).await?;
    print("The pipeline is no longer paused.").map(|()| Exit::Done)
}

async fn set_paused(app: &App, paused: bool) -> Result<Stored> {
    if !app.config.named_tables.is_empty() {
        let cause = "a pause holds for the whole pipeline, not for single tables";
        return Err(Error::usage(cause, "Leave --table out"));
    }
    let stored = app.stored().await?;
    edit_pipeline(&*stored.store, |pipeline| pipeline.paused = paused).await?;
    Ok(stored)
}

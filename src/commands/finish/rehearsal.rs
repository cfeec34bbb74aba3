//! `finish --dry-run` and `--prepare`: all of a cut-over but the seal and the SQL, under live writes.

use std::sync::Arc;
use std::time::Duration;

use rowtide_connectors::Occasion;
use rowtide_pipeline::{Engine, Repair, Result, Role, StoredTable, catch_up_since_rehearsal, rehearse_verification};
use tokio::time::{Instant, sleep, timeout};

use super::script::Script;
use super::{Finish, catch_up, found_equal, kept_rows, repair, report, stopped};
use crate::app::{App, Patience};
use crate::commands::verify::{Comparison, USUAL_LIMIT};
use crate::exit::Exit;
use crate::signals::unless_stopped;
use crate::terminal::{span, with_progress};

/// A table that is not followed by then is compared all the same.
const FOLLOWED_WITHIN: Duration = Duration::from_secs(20);

impl Finish {
    pub(super) async fn rehearse(&self, app: &App, engine: &Arc<Engine>) -> Result<Exit> {
        // Only a running sync lets a comparison tell a difference from a change that is on its way.
        if app.stored().await?.running().await?.iter().any(|worker| worker.role == Role::Follow) {
            return self.rehearse_beside_sync(app, engine).await;
        }
        let stop = app.stop.child_token();
        let follower = app.engine_until(Patience::OneShot, &stop).await?;
        let follow = async {
            let outcome = rowtide_pipeline::sync(&follower, Role::Follow).await;
            stop.cancel();
            outcome
        };
        let rehearse = async {
            let _stops_following = stop.clone().drop_guard();
            stop.run_until_cancelled(timeout(FOLLOWED_WITHIN, until_followed(app))).await;
            self.rehearse_beside_sync(app, engine).await
        };
        // What stops the follower also shows in the drain.
        tokio::join!(follow, Box::pin(rehearse)).1
    }

    async fn rehearse_beside_sync(&self, app: &App, engine: &Arc<Engine>) -> Result<Exit> {
        if !all_tables_run(app).await? {
            return Ok(Exit::Incomplete);
        }
        if self.prepare {
            unless_stopped(&app.stop, Script::try_out(app, engine, Occasion::Preparation)).await?.prepare().await?;
        }
        tracing::info!("verifying");
        let compare = async || {
            let (verdicts, time) = with_progress(engine.as_ref(), rehearse_verification(engine, USUAL_LIMIT)).await?;
            Ok((Comparison::of(engine, verdicts, Repair::No).await?, time))
        };
        let mut compared: Result<_> = compare().await;
        if self.repair && compared.as_ref().is_ok_and(|(comparison, _)| !comparison.equal) {
            repair(engine).await?;
            compared = compare().await;
        }
        let (comparison, verifying) = compared?;
        if !comparison.equal {
            report(&comparison);
            return Ok(stopped("Mend what is listed, or rehearse again with --repair"));
        }
        // The first drain may have waited for a backfill. This one is like that of the outage.
        let began = Instant::now();
        if !catch_up_since_rehearsal(engine).await? && !all_tables_run(app).await? {
            return Ok(Exit::Incomplete);
        }
        let draining = began.elapsed();

        let script = unless_stopped(&app.stop, Script::try_out(app, engine, Occasion::Rehearsal)).await?;
        let [total, draining, verifying, altering] =
            [draining + verifying + script.duration(), draining, verifying, script.duration()].map(span);
        let headline = format!(
            "A rehearsal; nothing is sealed. {}.{} The downtime with --apply is estimated at {total}: {draining} to drain, \
             {verifying} to verify and {altering} for the SQL.",
            found_equal(&comparison),
            kept_rows(&comparison),
        );
        script.print(&[&headline, "Do not run this before the pipeline is sealed:"]).await?;
        Ok(if script.has_obstacles() { stopped("Mend what is listed, then rehearse again") } else { Exit::Done })
    }
}

/// Drains. Under live writes a row may be parked for a moment, so those are left to the verification.
async fn all_tables_run(app: &App) -> Result<bool> {
    let drained = catch_up(app).await?;
    if drained.has_failures() {
        report(&drained);
        stopped("Mend what is listed, then rehearse again");
    }
    Ok(!drained.has_failures())
}

async fn until_followed(app: &App) -> Result<()> {
    loop {
        let stored = app.stored().await?;
        let workers = stored.running().await?;
        let is_followed = |table: &StoredTable| workers.iter().any(|worker| table.owner.as_ref() == Some(&worker.id));
        if stored.tables.iter().all(is_followed) {
            return Ok(());
        }
        sleep(Duration::from_millis(100)).await;
    }
}

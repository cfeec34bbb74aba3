//! `rowtide finish`. It seals only what it has just found equal, and only if its SQL runs.
//!
//! Standard output gets that SQL or nothing.

mod rehearsal;
mod script;
mod way_back;

use std::sync::Arc;

use clap::Args;
use rowtide_connectors::{Cutover, Occasion};
use rowtide_pipeline::{
    Engine, Error, Repair, Result, Role, Selector, Settings, catch_up_since_rehearsal, never_run, seal,
    verify_since_rehearsal,
};

use self::script::Script;
use self::way_back::WayBack;
use super::summary::Summary;
use super::sync::run_as;
use super::verify::{Comparison, USUAL_LIMIT};
use crate::app::{App, Patience};
use crate::cli::{Consistency, Tuning};
use crate::exit::Exit;
use crate::signals::unless_stopped;
use crate::terminal::{Report, complain, counted, print, with_progress};

#[derive(Args)]
pub struct Finish {
    /// Rehearse under live writes: verify, try the SQL, name what is left behind, and estimate the downtime
    #[arg(long, conflicts_with = "apply")]
    dry_run: bool,
    /// Make now the keys, indexes and checks that the target can have while it is synced; then rehearse
    #[arg(long, conflicts_with_all = ["apply", "dry_run"])]
    prepare: bool,
    /// Mend the rows that differ
    #[arg(long)]
    repair: bool,
    /// Also run the SQL on the target; after a failure, run it again
    #[arg(long)]
    apply: bool,
    /// Leave a pipeline that syncs back; the URL is the source's, with a user who may write there [default: --source]
    #[arg(long, value_name = "URL", num_args = 0..=1)]
    reverse: Option<Option<String>>,
    /// From MySQL with --capture log, take the log's word for which rows have changed since the rehearsal
    #[arg(long, conflicts_with = "undo")]
    pub trust_log: bool,
    /// Open a sealed pipeline again
    #[arg(long, conflicts_with_all = ["dry_run", "prepare", "repair", "apply", "reverse"])]
    undo: bool,
    #[command(flatten)]
    pub consistency: Consistency,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl Finish {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        app.require_database_source(
            "Run `rowtide finish` for the producer and `rowtide sync --once` here, then `rowtide verify` with the \
             producer's database as --source",
        )?;
        Cutover::require_target(&app.config.target()?)?;
        if app.config.is_into_kafka() && (self.apply || self.prepare) {
            return Err(Error::usage("Kafka has no tables to alter", "Leave --apply and --prepare out"));
        }
        let engine = app.engine(Patience::OneShot).await?;
        if self.undo {
            way_back::require_none(app).await?;
            seal(&engine, false).await?;
            return print("The pipeline is open again.").map(|()| Exit::Done);
        }
        let pipeline = unless_stopped(&app.stop, engine.servers.store.pipeline()).await?.ok_or_else(never_run)?;
        if engine.settings.names_schemas() && !app.config.is_into_kafka() {
            let specs = unless_stopped(&app.stop, engine.plan()).await?.into_iter().filter_map(|table| table.spec.ok());
            Cutover::require_one_schema(&specs.collect::<Vec<_>>())?;
        }
        let is_rehearsal = self.dry_run || self.prepare;
        if let Some(at) = pipeline.sealed_at.filter(|_| is_rehearsal) {
            let cause = format!("the pipeline has been sealed since {at}, so there is nothing to rehearse");
            return Err(Error::usage(cause, "`rowtide finish` prints what is still due"));
        }
        let way_back = match &self.reverse {
            Some(url) => Some(unless_stopped(&app.stop, WayBack::plan(app, &engine, url.as_deref())).await?),
            None => None,
        };
        // An application may have written to the target by now, so there is nothing to compare.
        let headline = if let Some(at) = pipeline.sealed_at {
            format!("The pipeline has been sealed since {at}.")
        } else {
            unless_stopped(&app.stop, require_all_tables(&engine)).await?;
            if is_rehearsal {
                return self.rehearse(app, &engine).await;
            }
            let Some(comparison) = self.verify(app, &engine).await? else { return Ok(Exit::Incomplete) };
            format!("{}, and sealed the pipeline.{}", found_equal(&comparison), kept_rows(&comparison))
        };
        let occasion = Occasion::Outage { applies: self.apply };
        let mut script = unless_stopped(&app.stop, Script::try_out(app, &engine, occasion)).await?;
        if script.has_obstacles() {
            return Ok(stopped("Mend what is listed, then finish again"));
        }
        if self.apply {
            script.require_privileges()?;
        }
        if pipeline.sealed_at.is_none() {
            seal(&engine, true).await?;
        }
        if self.apply {
            let again =
                "The pipeline is sealed. Mend that, and run `rowtide finish --apply` again, which does what is left";
            script.apply().await.map_err(|error| error.next(again))?;
        }
        if let Some(way_back) = way_back {
            way_back.open().await?;
        }
        let lead = if self.apply {
            "This has been run on the target:"
        } else {
            "What an application may still need in the target:"
        };
        script.print(&[&headline, lead]).await.map(|()| Exit::Done)
    }

    /// `None` unless all is equal and still. What is not has then been reported.
    async fn verify(&self, app: &App, engine: &Arc<Engine>) -> Result<Option<Comparison>> {
        tracing::info!("draining");
        if catch_up_since_rehearsal(engine).await? {
            let comparison = verify_last(engine).await?;
            if is_equal_and_still(&comparison) {
                return Ok(Some(comparison));
            }
        }
        if !self.drain(app, engine).await? {
            return Ok(None);
        }
        let mut comparison = verify_last(engine).await?;
        if !comparison.equal && self.repair {
            comparison = repair(engine).await?;
        }
        if is_equal_and_still(&comparison) {
            return Ok(Some(comparison));
        }
        report(&comparison);
        stopped("Stop all writes to the source, then finish again with --repair");
        Ok(None)
    }

    /// Whether every table has caught up, with no row parked. If not, that has been reported.
    async fn drain(&self, app: &App, engine: &Arc<Engine>) -> Result<bool> {
        let mut drained = catch_up(app).await?;
        if !drained.complete && self.repair {
            repair(engine).await?;
            drained = catch_up(app).await?;
        }
        if !drained.complete {
            report(&drained);
            stopped("Mend what is listed, then finish again");
        }
        Ok(drained.complete)
    }
}

async fn catch_up(app: &App) -> Result<Summary> {
    // A run uses its engine up.
    run_as(Role::Once, &app.engine_to_fill(Patience::OneShot).await?).await
}

async fn verify_last(engine: &Arc<Engine>) -> Result<Comparison> {
    tracing::info!("verifying");
    let verdicts = with_progress(engine.as_ref(), verify_since_rehearsal(engine, USUAL_LIMIT)).await?;
    Comparison::of(engine, verdicts, Repair::No).await
}

fn is_equal_and_still(comparison: &Comparison) -> bool {
    comparison.equal && comparison.tables.iter().all(|table| table.changing == 0)
}

async fn repair(engine: &Arc<Engine>) -> Result<Comparison> {
    tracing::info!("repairing");
    Comparison::make(engine, Repair::Yes, USUAL_LIMIT).await
}

fn found_equal(comparison: &Comparison) -> String {
    let rows = counted(comparison.tables.iter().map(|table| table.target_rows).sum::<u64>(), "row");
    format!("Found {rows} in {} equal", counted(comparison.tables.len(), "table"))
}

fn kept_rows(comparison: &Comparison) -> String {
    match comparison.tables.iter().map(|table| table.kept).sum::<u64>() {
        0 => String::new(),
        kept => format!(" Deletes are off, so the target keeps {} that the source lacks.", counted(kept, "row")),
    }
}

/// The seal stops every table, so one that is left out must be left out on purpose.
async fn require_all_tables(engine: &Engine) -> Result<()> {
    let planned = engine.plan().await?;
    let all_but_excluded = Settings { include: Vec::new(), ..engine.settings.clone() };
    let selector = Selector { settings: &all_but_excluded, default_schema: &engine.info.default_schema };
    let stored = engine.servers.store.tables().await?;
    let synced = stored.iter().filter(|table| table.state.binding.is_some()).map(|table| &table.lease.table);
    for name in synced.filter(|name| selector.admits(name) && planned.iter().all(|table| table.name != **name)) {
        if !engine.was_temporary(name).await? {
            return Err(Error::usage(
                format!("{name} is part of this pipeline, and would be sealed without being verified"),
                "Select it too, or give it up with --exclude",
            ));
        }
        tracing::warn!(table = %name, "this temporary table is gone from the source; you may drop the target's copy");
    }
    Ok(())
}

fn report(report: &impl Report) {
    complain(&report.lines().join("\n"));
}

fn stopped(next_step: &str) -> Exit {
    tracing::error!(next_step, "the cut-over is not done, and the pipeline is not sealed by this run");
    Exit::Incomplete
}

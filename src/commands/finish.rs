//! `rowtide finish`. It seals only what it has just found equal, and what it then prints runs as it is.

use clap::Args;
use rowtide_pipeline::{Engine, Error, Repair, Result, Role, Selector, Settings, never_run, seal};

use super::sync::run_as;
use super::verify::{Comparison, USUAL_LIMIT};
use crate::app::{App, Patience};
use crate::cli::{Consistency, Tuning};
use crate::exit::Exit;
use crate::signals::unless_stopped;
use crate::terminal::{Report, counted, print, print_lines, printable};

#[derive(Args)]
pub struct Finish {
    /// Open a sealed pipeline again
    #[arg(long)]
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
        let engine = app.engine(Patience::OneShot).await?;
        if self.undo {
            seal(&engine, false).await?;
            return print("The pipeline is open again.").map(|()| Exit::Done);
        }
        let pipeline = unless_stopped(&app.stop, engine.servers.store.pipeline()).await?.ok_or_else(never_run)?;
        // An application may have written to the target by now, so there is nothing to compare.
        if let Some(at) = pipeline.sealed_at {
            let statements = unless_stopped(&app.stop, cutover(&engine)).await?;
            return print_cutover(format!("The pipeline has been sealed since {at}."), statements);
        }
        unless_stopped(&app.stop, require_all_tables(&engine)).await?;

        tracing::info!("draining");
        // A run uses its engine up.
        let drained = run_as(Role::Once, &app.engine_to_fill(Patience::OneShot).await?).await?;
        if !drained.complete {
            return not_sealed(&drained, "Mend what is listed, then finish again");
        }
        tracing::info!("verifying");
        let comparison = Comparison::make(&engine, Repair::No, USUAL_LIMIT).await?;
        if !comparison.equal || comparison.tables.iter().any(|table| table.changing > 0) {
            return not_sealed(
                &comparison,
                "Stop all writes to the source, run `rowtide verify --repair`, then finish again",
            );
        }
        let statements = unless_stopped(&app.stop, cutover(&engine)).await?;
        seal(&engine, true).await?;
        let rows = counted(comparison.tables.iter().map(|table| table.target_rows).sum::<u64>(), "row");
        let tables = counted(comparison.tables.len(), "table");
        let kept = match comparison.tables.iter().map(|table| table.kept).sum::<u64>() {
            0 => String::new(),
            kept => format!(" Deletes are off, so the target keeps {} that the source lacks.", counted(kept, "row")),
        };
        print_cutover(format!("Found {rows} in {tables} equal, and sealed the pipeline.{kept}"), statements)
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

async fn cutover(engine: &Engine) -> Result<Vec<String>> {
    let mut tables = Vec::new();
    let mut lines = Vec::new();
    for table in engine.plan().await? {
        let spec = table.spec.map_err(|error| error.about(&table.name))?;
        let omissions = engine.omissions(&spec).await?;
        lines.extend(omissions.iter().map(|found| printable(&format!("-- In {}, {}", table.name, found.message))));
        let constraints = engine.servers.source.require_rows()?.constraints_and_defaults(&spec).await?;
        tables.push((spec, constraints));
    }
    lines.extend(engine.servers.sink.cutover(&tables).await?);
    Ok(lines)
}

fn print_cutover(outcome: String, statements: Vec<String>) -> Result<Exit> {
    let head = [format!("-- {outcome}"), "-- What an application may still need in the target:".into()];
    print_lines(&[&head, &statements[..]].concat()).map(|()| Exit::Done)
}

fn not_sealed(report: &impl Report, next_step: &str) -> Result<Exit> {
    print_lines(&report.lines())?;
    tracing::error!(next_step, "the pipeline is not sealed");
    Ok(Exit::Incomplete)
}

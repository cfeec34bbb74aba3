//! The SQL of a cut-over, and the list of what it leaves behind.

use std::sync::Arc;
use std::time::Duration;

use rowtide_connectors::{Cutover, Occasion};
use rowtide_pipeline::{Engine, Result, TableSpec};

use crate::app::App;
use crate::commands::check::possible_durations;
use crate::terminal::{counted, print_lines, printable};

pub(super) struct Script {
    /// `None` if the target is Kafka.
    cutover: Option<Cutover>,
    /// What a person may take for part of a table, but is not copied.
    omissions: Vec<String>,
}

pub(super) async fn specs(engine: &Engine) -> Result<Vec<Arc<TableSpec>>> {
    engine.plan().await?.into_iter().map(|table| table.spec.map_err(|error| error.about(&table.name))).collect()
}

impl Script {
    pub async fn try_out(app: &App, engine: &Engine, occasion: Occasion) -> Result<Self> {
        let specs = specs(engine).await?;
        let durations = possible_durations(&specs.iter().map(|spec| &**spec).collect::<Vec<_>>());
        let mut omissions = Vec::from_iter(durations.map(|found| found.message));
        for spec in &specs {
            omissions.extend(
                engine.omissions(spec).await?.iter().map(|found| format!("{}: {}", spec.name(), found.message)),
            );
        }
        if app.config.is_into_kafka() {
            return Ok(Self { cutover: None, omissions });
        }
        tracing::info!("trying the SQL");
        let mut cutover = Cutover::plan(&app.config.source()?, &app.config.target()?, &app.options(), &specs).await?;
        cutover.try_out(occasion).await?;
        Ok(Self { cutover: Some(cutover), omissions })
    }

    /// Logs each.
    pub fn has_obstacles(&self) -> bool {
        let obstacles = self.cutover.as_ref().map_or(&[][..], Cutover::obstacles);
        obstacles.iter().for_each(|obstacle| tracing::error!("this would fail: {}", printable(obstacle)));
        !obstacles.is_empty()
    }

    pub fn require_privileges(&self) -> Result<()> {
        self.cutover.as_ref().map_or(Ok(()), Cutover::require_privileges)
    }

    pub async fn apply(&mut self) -> Result<()> {
        if let Some(cutover) = &mut self.cutover { cutover.apply().await } else { Ok(()) }
    }

    pub async fn prepare(&mut self) -> Result<()> {
        if let Some(cutover) = &mut self.cutover { cutover.prepare().await } else { Ok(()) }
    }

    pub fn duration(&self) -> Duration {
        self.cutover.as_ref().map_or(Duration::ZERO, Cutover::duration)
    }

    /// `head` is the outcome, and then a line that leads to the statements.
    pub async fn print(&self, head: &[&str; 2]) -> Result<()> {
        let comment = |text: &str| format!("-- {}", printable(text));
        let notes = self.cutover.as_ref().map_or(&[][..], Cutover::notes);
        let leftovers: Vec<_> =
            self.omissions.iter().cloned().chain(self.cutover.iter().flat_map(Cutover::leftovers)).collect();
        let mut lines: Vec<_> = [head[0]].into_iter().chain(notes.iter().map(String::as_str)).map(comment).collect();
        lines.extend(leftovers.iter().map(|leftover| comment(&format!("Left behind: {leftover}"))));
        lines.push(comment("`rowtide remove --yes` drops rowtide's own columns and tables."));
        if let Some(cutover) = &self.cutover {
            let statements = cutover.script().await?;
            lines.push(comment(if statements.is_empty() { "No statement is due." } else { head[1] }));
            lines.extend(statements);
        }
        print_lines(&lines)?;
        leftovers.iter().for_each(|leftover| tracing::warn!("left behind: {}", printable(leftover)));
        notes.iter().for_each(|note| tracing::info!("{}", printable(note)));
        tracing::info!("{} Left behind: {}.", printable(head[0]), counted(leftovers.len(), "item"));
        Ok(())
    }
}

//! `rowtide remove`. It needs the source only to drop a replication slot.

use clap::Args;
use rowtide_pipeline::{Class, Error, Result, Settings, StoredTable, forget_table};

use crate::app::{App, Stored};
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
            return self.remove_tables(app).await;
        }
        let stored = app.stored().await?;
        let running = stored.running().await?.len();
        if self.yes && running > 0 {
            let cause = format!("this pipeline is running, with {}", counted(running, "worker"));
            return Err(Error::new(Class::Refused, cause).next("Stop it first"));
        }
        let mut lines = self.remove_slot(app, &stored).await?;
        // The state last: as long as the state is there, this can be run again.
        let sink = app.sink()?;
        sink.serve(&stored.pipeline.id);
        if !lines.is_empty() {
            lines.push("-- In the target:".into());
        }
        lines.extend(sink.remove(self.yes).await?);
        if app.config.separate_state()?.is_some() {
            lines.push("-- In the state's database:".into());
        }
        lines.extend(stored.store.remove(self.yes).await?);
        self.conclude(lines)
    }

    async fn remove_tables(&self, app: &App) -> Result<Exit> {
        // Only the flags count, as the file usually excludes a table before it is forgotten.
        let (include, exclude) = (app.config.named_tables.clone(), app.config.excluded_tables.clone());
        let named = Settings { include, exclude, ..Settings::default() };
        let stored = app.stored_in(app.store()?, &named).await?;
        let running = stored.running().await?;
        for StoredTable { lease, owner, state } in stored.tables.iter().filter(|_| self.yes) {
            let is_held = running.iter().any(|worker| Some(&worker.id) == owner.as_ref());
            if is_held && (!state.stopped || state.group().is_some()) {
                let cause = format!("a running process is syncing {}, or its group", lease.table);
                return Err(
                    Error::new(Class::Refused, cause).next("Stop that, or exclude the table and send it SIGHUP")
                );
            }
        }
        let (sink, mut lines) = (app.sink()?, Vec::new());
        sink.serve(&stored.pipeline.id);
        for table in stored.tables.iter().map(|table| &table.lease.table) {
            lines.extend(sink.remove_table(table, self.yes).await?);
            if app.config.separate_state()?.is_some() {
                lines.push("-- In the state's database:".into());
            }
            lines.extend(forget_table(&*stored.store, table, self.yes).await?);
        }
        lines.push("-- While the source has a table and the settings select it, a sync takes it for a new one.".into());
        self.conclude(lines)
    }

    fn conclude(&self, mut lines: Vec<String>) -> Result<Exit> {
        let (done, undone) =
            ("-- Removed. Your rows are as they were.", "-- Nothing was changed. Run it again with --yes.");
        lines.push(if self.yes { done } else { undone }.into());
        print_lines(&lines).map(|()| Exit::Done)
    }

    async fn remove_slot(&self, app: &App, stored: &Stored) -> Result<Vec<String>> {
        let slot = match app.slot(&stored.pipeline).await {
            Ok(slot) => slot,
            Err(_) if !stored.uses_log() => None,
            Err(error) if app.config.has_source() => {
                return Err(error
                    .about("its replication slot would be left")
                    .next("Run this again once the source answers. If that is gone for good, give no source"));
            }
            Err(_) => {
                let id = &stored.pipeline.id;
                let advice = format!("If it is PostgreSQL, drop the replication slot whose name ends in {id}");
                tracing::warn!(advice, "this pipeline reads its source's log, and no source is given");
                None
            }
        };
        let Some(slot) = slot else { return Ok(Vec::new()) };
        if let Some(log) = app.source()?.change_log().filter(|_| self.yes) {
            log.drop_slot(&stored.pipeline.id).await?;
        }
        Ok(vec!["-- In the source:".into(), slot.removal])
    }
}

//! `rowtide purge`: erasing the clear values that reached the target before their columns were masked or excluded.

use std::collections::BTreeMap;

use clap::Args;
use rowtide_pipeline::{Error, Result, exposures, purge, purge_reasons};

use crate::app::{App, Patience};
use crate::cli::Tuning;
use crate::exit::Exit;
use crate::terminal::{print_lines, sql_comment};

#[derive(Args)]
pub struct Purge {
    /// Run the statements; without this they are only printed
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl Purge {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        if !app.config.settings.withholds_columns() {
            return Err(Error::usage(
                "these settings mask or exclude no column",
                "Check --config. For a Kafka consumer's target, give the producer's file and source, and that --target",
            ));
        }
        let engine = app.engine_to_fill(Patience::OneShot).await?;
        let planned = engine.plan().await?;
        let found = exposures(&engine, &planned).await?;
        let mut failures: BTreeMap<_, _> =
            planned.iter().filter_map(|table| Some((table.name.clone(), table.spec.clone().err()?))).collect();
        let mut lines = Vec::new();
        for exposure in &found {
            match purge(&engine, exposure, self.yes).await {
                Err(error) if error.is_about_one_table() => drop(failures.insert(exposure.table.clone(), error)),
                statements => lines.extend(statements?),
            }
        }
        if self.yes {
            failures.extend(purge_reasons(&engine).await?);
        }
        let conclusion = match (lines.is_empty(), self.yes) {
            (true, _) if !failures.is_empty() => "Nothing was changed.",
            (true, _) => "The target has no clear values of masked or excluded columns.",
            (false, true) => {
                "Erased. Its backups, logs and replicas may still have the values, and so may its files' free space."
            }
            (false, false) => "Nothing was changed. Run it again with --yes.",
        };
        lines.extend(failures.iter().map(|(table, error)| sql_comment(&format!("{table} is not purged: {error}"))));
        lines.push(sql_comment(conclusion));
        print_lines(&lines).map(|()| Exit::complete_if(failures.is_empty()))
    }
}

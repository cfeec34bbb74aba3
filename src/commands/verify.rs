//! `rowtide verify`.

use std::sync::Arc;

use clap::Args;
use rowtide_pipeline::{Engine, Listed, Mismatch, Repair, Result, Verdict, exposures, verify};
use rowtide_schemas::{Key, TableName};
use serde::{Serialize, Serializer};

use crate::app::{App, Patience};
use crate::cli::{Format, Tuning};
use crate::exit::Exit;
use crate::terminal::{Report, columns, counted, printable, with_progress};

pub const USUAL_LIMIT: usize = 100;

#[derive(Args)]
pub struct Verify {
    /// Mend what differs, then compare again
    #[arg(long)]
    repair: bool,
    /// In adopted tables, also remove rows that only the target has and rowtide did not write
    #[arg(long, requires = "repair")]
    remove_foreign_rows: bool,
    /// The most rows to list for each table; all are counted
    #[arg(long, value_name = "N", default_value_t = USUAL_LIMIT)]
    limit: usize,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl Verify {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        app.require_database_source("Give --source the database that the producer reads, and keep the other flags")?;
        let repair = match (self.repair, self.remove_foreign_rows) {
            (false, _) => Repair::No,
            (true, false) => Repair::Yes,
            (true, true) => Repair::AlsoForeignRows,
        };
        let comparison = Comparison::make(&app.engine(Patience::OneShot).await?, repair, self.limit).await?;
        comparison.print(self.format).map(|()| Exit::complete_if(comparison.equal))
    }
}

#[derive(Serialize)]
pub struct Comparison {
    pub equal: bool,
    pub tables: Vec<TableComparison>,
    #[serde(skip)]
    repair: Repair,
}

#[derive(Serialize)]
pub struct TableComparison {
    table: String,
    equal: bool,
    error: Option<String>,
    pub target_rows: u64,
    missing: u64,
    extra: u64,
    different: u64,
    parked: u64,
    pub changing: u64,
    pub kept: u64,
    repaired: u64,
    /// Target columns that keep clear values of masked or excluded ones.
    exposed_columns: Vec<String>,
    #[serde(skip)]
    exposure: Option<String>,
    rows: Vec<RowDifference>,
}

#[derive(Serialize)]
struct RowDifference {
    #[serde(serialize_with = "key_texts")]
    key: Key,
    problem: &'static str,
    columns: Vec<String>,
    /// The reason, if the row is parked.
    parked: Option<String>,
}

/// A key as an array of strings, one for each column.
pub fn key_texts<S: Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
    key.texts().serialize(serializer)
}

impl Comparison {
    pub async fn make(engine: &Arc<Engine>, repair: Repair, limit: usize) -> Result<Self> {
        Self::of(engine, with_progress(engine.as_ref(), verify(engine, repair, limit)).await?, repair).await
    }

    /// A table that keeps values which it should not have is not equal either.
    pub async fn of(engine: &Engine, verdicts: Vec<(TableName, Result<Verdict>)>, repair: Repair) -> Result<Self> {
        let planned = if engine.settings.withholds_columns() { engine.plan().await? } else { Vec::new() };
        let exposed = exposures(engine, &planned).await?;
        let mut tables = Vec::new();
        for (name, verdict) in verdicts {
            let mut table = TableComparison::of(&name, verdict);
            if let Some(exposure) = exposed.iter().find(|exposure| exposure.table == name) {
                table.equal = false;
                table.exposed_columns.clone_from(&exposure.columns);
                table.exposure = Some(exposure.error().to_string());
            }
            tables.push(table);
        }
        Ok(Self { equal: tables.iter().all(|table| table.equal), tables, repair })
    }

    fn conclusion(&self) -> String {
        let unequal = self.tables.iter().filter(|table| !table.equal).count();
        let any = |count: fn(&TableComparison) -> u64| self.tables.iter().any(|table| count(table) > 0);
        let mut text = match unequal {
            0 => format!("{} compared, and all are equal.", counted(self.tables.len(), "table")),
            _ => format!("{} compared, and {unequal} not found equal.", counted(self.tables.len(), "table")),
        };
        if self.repair == Repair::No && any(|table| table.missing + table.extra + table.different) {
            text += " `rowtide verify --repair` mends rows that differ.";
        }
        if self.repair == Repair::Yes && any(|table| table.extra) {
            text += " Rows that rowtide did not write are removed only with --remove-foreign-rows.";
        }
        if self.repair != Repair::No && any(|table| table.extra) {
            text += " With `version_column`, or with deletes off, removing any row takes `--deletes sweep`.";
        }
        if any(|table| table.parked) {
            text += " `rowtide errors list` shows the parked rows.";
        }
        text
    }
}

impl TableComparison {
    fn of(table: &TableName, verdict: Result<Verdict>) -> Self {
        let equal = verdict.as_ref().is_ok_and(Verdict::is_equal);
        let error = verdict.as_ref().err().map(ToString::to_string);
        let Verdict { target_rows, missing, extra, different, parked, changing, kept, repaired, listed, .. } =
            verdict.unwrap_or_default();
        let row = |Listed { key, mismatch, parked }| {
            let (problem, columns) = match mismatch {
                Mismatch::Missing => ("missing", Vec::new()),
                Mismatch::Extra => ("extra", Vec::new()),
                Mismatch::Different(columns) => ("different", columns),
            };
            RowDifference { key, problem, columns, parked }
        };
        let (table, rows) = (table.to_string(), listed.into_iter().map(row).collect());
        Self {
            table,
            equal,
            error,
            target_rows,
            missing,
            extra,
            different,
            parked,
            changing,
            kept,
            repaired,
            exposed_columns: Vec::new(),
            exposure: None,
            rows,
        }
    }

    fn cells(&self) -> [String; 7] {
        let [rows, missing, extra, different, parked] =
            [self.target_rows, self.missing, self.extra, self.different, self.parked].map(|count| count.to_string());
        let result = match (&self.error, self.equal) {
            (Some(_), _) => "failed",
            (None, true) => "equal",
            (None, false) => "differs",
        };
        [self.table.clone(), rows, missing, extra, different, parked, result.into()]
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let row = |RowDifference { key, problem, columns, parked }: &RowDifference| {
            let columns = if columns.is_empty() { String::new() } else { format!(" in {}", columns.join(", ")) };
            let parked = parked.as_ref().map(|reason| format!("; it is parked: {reason}")).unwrap_or_default();
            format!("{key} is {problem}{columns}{parked}")
        };
        let unlisted = (self.missing + self.extra + self.different).saturating_sub(self.rows.len() as u64);
        let counts = [
            (unlisted, "more not listed; raise --limit"),
            (self.repaired, "repaired"),
            (self.changing, "written too often to be judged"),
            (self.kept, "deleted in the source and kept, as deletes are off"),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let counts = counts.map(|(count, what)| format!("{} {what}", counted(count, "row")));
        let remarks = self.error.iter().chain(&self.exposure).cloned().chain(self.rows.iter().map(row)).chain(counts);
        remarks.map(|remark| printable(&format!("{}: {remark}", self.table)))
    }
}

impl Report for Comparison {
    fn lines(&self) -> Vec<String> {
        let header = ["TABLE", "TARGET ROWS", "MISSING", "EXTRA", "DIFFERENT", "PARKED", "RESULT"];
        let mut lines = vec![columns(header, self.tables.iter().map(TableComparison::cells))];
        lines.extend(self.tables.iter().flat_map(TableComparison::remarks));
        lines.push(self.conclusion());
        lines
    }
}

//! What a command that moves rows prints at its end.

use rowtide_pipeline::{Result, TableReport, Tally};
use serde::Serialize;

use crate::cli::Format;
use crate::exit::Exit;
use crate::terminal::{Report, columns, counted, printable};

#[derive(Serialize)]
pub struct Summary {
    pub complete: bool,
    tables: Vec<TableSummary>,
}

#[derive(Serialize)]
struct TableSummary {
    table: String,
    #[serde(flatten)]
    tally: Tally,
    parked: u64,
    error: Option<String>,
}

impl Summary {
    pub fn of(reports: Vec<TableReport>) -> Self {
        let complete = reports.iter().all(|report| report.parked == 0 && report.error.is_none());
        let summary = |TableReport { name, tally, parked, error }| TableSummary {
            table: name.to_string(),
            tally,
            parked,
            error: error.map(|error| error.to_string()),
        };
        Self { complete, tables: reports.into_iter().map(summary).collect() }
    }

    pub fn has_failures(&self) -> bool {
        self.tables.iter().any(|table| table.error.is_some())
    }

    pub fn conclude(&self, format: Format) -> Result<Exit> {
        self.print(format).map(|()| Exit::complete_if(self.complete))
    }
}

impl Report for Summary {
    fn lines(&self) -> Vec<String> {
        if self.tables.is_empty() {
            return vec!["There was nothing to send.".into()];
        }
        let row = |TableSummary { table, tally, parked, error }: &TableSummary| {
            let [read, written, stale, deleted, parked_rows] =
                [tally.read, tally.written, tally.stale, tally.deleted, *parked].map(|count| count.to_string());
            let result = match (error, parked) {
                (Some(_), _) => "failed",
                (None, 0) => "done",
                (None, _) => "incomplete",
            };
            [table.clone(), read, written, stale, deleted, parked_rows, result.into()]
        };
        let header = ["TABLE", "READ", "WRITTEN", "STALE", "DELETED", "PARKED", "RESULT"];
        let mut lines = vec![columns(header, self.tables.iter().map(row))];
        for table in &self.tables {
            lines.extend(table.error.iter().map(|error| printable(&format!("{}: {error}", table.table))));
        }
        let parked: u64 = self.tables.iter().map(|table| table.parked).sum();
        if parked > 0 {
            lines.push(format!("{} parked; `rowtide errors list` says why.", counted(parked, "row")));
        }
        lines
    }
}

//! `status` for people. Unless it is asked to be wide, it fits a terminal of 80 columns.

use std::time::Duration;

use rowtide_pipeline::Tally;
use textwrap::core::display_width;

use super::{AllPipelines, PipelineStatus};
use crate::standing::{Copied, GroupReport, TableStatus};
use crate::terminal::{Report, Time, WIDTH, columns, counted, printable, span, wrapped};

impl Report for AllPipelines {
    fn lines(&self) -> Vec<String> {
        self.pipelines.iter().map(PipelineStatus::lines).collect::<Vec<_>>().join(&String::new())
    }
}

impl Report for PipelineStatus {
    fn lines(&self) -> Vec<String> {
        let condition = match (self.sealed_at, self.paused, self.processes) {
            (Some(at), ..) => format!("sealed at {at}"),
            (None, true, _) => "paused".into(),
            (None, false, 0) => "no process is running".into(),
            (None, false, 1) => "1 process is running".into(),
            (None, false, many) => format!("{many} processes are running"),
        };
        let fitted = |text: String| if self.is_wide { printable(&text) } else { wrapped("", 2, &text) };
        let retained = |bytes| format!("The replication slot retains {} of WAL", bytesize::ByteSize(bytes));
        let remarks = (self.groups.iter().map(group_line))
            .chain(self.retained_wal_bytes.map(retained))
            .chain(self.backing_off.iter().map(|why| format!("Backing off: {why}")))
            .chain(self.tables.iter().flat_map(remarks));
        let tables = if self.is_wide { wide_table(&self.tables) } else { narrow_table(&self.tables) };
        [fitted(format!("Pipeline {}: {condition}", self.pipeline)), tables]
            .into_iter()
            .chain(remarks.map(fitted))
            .collect()
    }
}

/// A name that is too long for its column gets a line of its own.
fn narrow_table(tables: &[TableStatus]) -> String {
    let figures = |table: &TableStatus| {
        let phase = match table.backfill {
            _ if table.waiting_for.is_some() => "waiting".into(),
            Some(Copied { copied, expected }) => format!("{} {}%", table.phase, copied * 100 / expected.max(1)),
            None => table.phase.into(),
        };
        let [lag, deletes, unstamped] = ages(table).map(|age| age.split(' ').next().unwrap_or_default().to_owned());
        [phase, lag, deletes, unstamped, rounded(table.tally.written), rounded(table.parked)]
    };
    let figures = columns(["PHASE", "LAG", "DELETES", "UNSTAMPED", "WRITTEN", "PARKED"], tables.iter().map(figures));
    let names: Vec<_> =
        ["TABLE".into()].into_iter().chain(tables.iter().map(|table| printable(&table.table))).collect();
    let room = WIDTH - 2 - figures.lines().map(str::len).max().unwrap_or_default();
    let width = names.iter().map(|name| display_width(name)).filter(|width| *width <= room).max().unwrap_or_default();
    let line = |(name, figures): (&String, &str)| match width.checked_sub(display_width(name)) {
        Some(padding) => format!("{name}{:padding$}  {figures}", ""),
        None => format!("{}\n{:width$}  {figures}", wrapped("", 0, name), ""),
    };
    names.iter().zip(figures.lines()).map(line).collect::<Vec<_>>().join("\n")
}

fn wide_table(tables: &[TableStatus]) -> String {
    let cells = |table: &TableStatus| {
        let phase = match table.backfill {
            Some(Copied { copied, expected }) => format!("{} {copied}/{expected}", table.phase),
            None => table.phase.into(),
        };
        let [lag, deletes, unstamped] = ages(table);
        let Tally { read, written, stale, deleted, .. } = table.tally;
        let [read, written, stale, deleted, parked] =
            [read, written, stale, deleted, table.parked].map(|count| count.to_string());
        let [commit, comparison] =
            [table.last_commit, table.last_comparison].map(|time| time.map_or("-".into(), |time| time.to_string()));
        [table.table.clone(), phase, lag, deletes, unstamped, read, written, stale, deleted, parked, commit, comparison]
    };
    let header = [
        "TABLE",
        "PHASE",
        "LAG",
        "DELETES",
        "UNSTAMPED",
        "READ",
        "WRITTEN",
        "STALE",
        "DELETED",
        "PARKED",
        "LAST COMMIT",
        "LAST COMPARISON",
    ];
    columns(header, tables.iter().map(cells))
}

fn ages(table: &TableStatus) -> [String; 3] {
    [table.lag_seconds, table.deletes_age_seconds, table.unstamped_age_seconds]
        .map(|age| age.map_or("-".into(), |seconds| span(Duration::from_secs_f64(seconds))))
}

/// In at most seven characters, for any count that is met.
fn rounded(count: u64) -> String {
    match count {
        ..10_000_000 => count.to_string(),
        10_000_000..100_000_000_000 => format!("{}M", count / 1_000_000),
        _ => format!("{}G", count / 1_000_000_000),
    }
}

fn group_line(group: &GroupReport) -> String {
    let condition = match (group.source_time.filter(|_| group.consistent), group.parked_rows) {
        (None, _) => "not consistent yet".into(),
        (Some(time), 0) => format!("consistent as of {time}"),
        (Some(time), rows) => format!("consistent, apart from {}, as of {time}", counted(rows, "parked row")),
    };
    format!("Group {}: {condition}", group.group)
}

fn remarks(table: &TableStatus) -> impl Iterator<Item = String> {
    // A brief transaction that a past run happened to see is no news.
    let is_news = |since: &Time| table.running || table.offset.is_some_and(|at| at.0.since(since.0).as_secs() >= 5);
    let dated = |words: &str, time: Option<Time>| time.map(|time| format!("{words}{time}")).unwrap_or_default();
    let error = |error: &String| match table.last_error_over {
        true => format!(
            "an error{} is over{}: {error}",
            dated(" of ", table.last_error_at),
            dated(" since ", table.last_error_over_at)
        ),
        false => format!(
            "last error: {error}{}",
            dated(" (since ", table.last_error_at) + if table.last_error_at.is_some() { ")" } else { "" }
        ),
    };
    let remarks = [
        table.waiting_for.as_ref().map(|reason| format!("waiting{}: {reason}", dated(" since ", table.waiting_since))),
        table.last_error.as_ref().map(error),
        table
            .oldest_open_transaction
            .filter(is_news)
            .map(|since| format!("the oldest open transaction began after {since}")),
        (table.foreign_rows > 0).then(|| format!("{} that only the target has", counted(table.foreign_rows, "row"))),
    ];
    remarks.into_iter().flatten().map(|remark| format!("{}: {remark}", table.table))
}

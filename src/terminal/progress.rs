//! Shows the engine's board while it works: as bars on a terminal, and as log lines elsewhere.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rowtide_pipeline::{Engine, ProgressTracker, Tally};
use rowtide_schemas::TableName;
use tokio::time::sleep;

use super::{BARS, printable, span};

const GLANCE: Duration = Duration::from_millis(200);
const FIRST_LINES_AFTER: Duration = Duration::from_secs(1);
const LINES_EVERY: Duration = Duration::from_secs(5);
const MOST_BARS: usize = 12;
const BAR: &str = "{prefix:28!} {wide_bar} {human_pos}/{human_len} rows  {msg}";

pub async fn with_progress<T>(engine: &Engine, work: impl Future<Output = T>) -> T {
    let show = async {
        let (mut display, mut wait) = (Display::default(), if BARS.is_hidden() { FIRST_LINES_AFTER } else { GLANCE });
        loop {
            sleep(wait).await;
            display.update(&engine.board);
            wait = if BARS.is_hidden() { LINES_EVERY } else { GLANCE };
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = show => never,
    }
}

#[derive(Default)]
struct Display {
    backfills: BTreeMap<TableName, Backfill>,
    total: Tally,
    total_line: Option<ProgressBar>,
}

struct Backfill {
    /// When it was first seen, and how far it was: a resumed backfill's earlier rows are no part of the rate.
    since: Instant,
    from: u64,
    bar: Option<ProgressBar>,
}

impl Display {
    fn update(&mut self, board: &ProgressTracker) {
        let mut total = Tally::default();
        for (table, progress) in board.snapshot() {
            total += progress.tally;
            match progress.backfill {
                Some((copied, expected)) => self.show_backfill(table, copied, expected.max(copied)),
                None => drop(self.backfills.remove(&table)),
            }
        }
        let changed = std::mem::replace(&mut self.total, total) != total;
        let Tally { read, written, deleted, rejected, .. } = total;
        if !BARS.is_hidden() {
            let line = self.total_line.get_or_insert_with(|| new_bar("{spinner} {elapsed}  {msg}"));
            line.set_message(format!("{read} rows read, {written} written, {deleted} deleted, {rejected} rejected"));
            line.tick();
        } else if changed && self.backfills.is_empty() {
            tracing::info!(read, written, deleted, rejected, "rows so far");
        }
    }

    fn show_backfill(&mut self, table: TableName, copied: u64, expected: u64) {
        let has_room = self.backfills.values().filter(|backfill| backfill.bar.is_some()).count() < MOST_BARS;
        let name = printable(&table.to_string());
        let backfill =
            self.backfills.entry(table).or_insert(Backfill { since: Instant::now(), from: copied, bar: None });
        let rate = copied.saturating_sub(backfill.from) as f64 / backfill.since.elapsed().as_secs_f64();
        let time_left = Duration::try_from_secs_f64(((expected - copied) as f64 / rate).ceil()).ok().map(span);
        let rows_per_second = time_left.as_ref().map(|_| rate as u64);
        if BARS.is_hidden() {
            tracing::info!(table = %name, copied, expected, rows_per_second, time_left, "backfilling");
        } else if has_room || backfill.bar.is_some() {
            let bar = backfill.bar.get_or_insert_with(|| new_bar(BAR).with_prefix(name));
            bar.set_length(expected);
            bar.set_position(copied);
            bar.set_message(time_left.map(|left| format!("{rate:.0} rows/s, {left} left")).unwrap_or_default());
        }
    }
}

/// Dropping it takes it off the screen.
fn new_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    BARS.insert(0, ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
}

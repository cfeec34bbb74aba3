//! Results go to standard output; logs and progress go to standard error.

mod logs;
mod progress;
mod text;

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::MultiProgress;
use rowtide_pipeline::{Class, Error, Result};
use serde::Serialize;

use crate::cli::Format;
pub use logs::{report_failure, start_logging};
pub use progress::with_progress;
pub use text::{Time, WIDTH, clipped, columns, counted, printable, span, sql_comment, wrapped};

/// All output lifts the bars off the screen first.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

tokio::task_local! {
    /// Set while a command runs for one of several shards: a heading that is yet to be printed, and its JSON.
    static SHARD: (Cell<Option<String>>, RefCell<Option<serde_json::Value>>);
}

/// Runs `command` for one of several shards. Its text gets a heading, and its JSON is given back and not printed.
pub async fn gathering<T>(shard: &str, command: impl Future<Output = T>) -> (T, Option<serde_json::Value>) {
    // A comment, so that printed SQL still runs.
    let heading = sql_comment(&format!("Shard {shard}"));
    let run = async { (command.await, SHARD.with(|(_, report)| report.take())) };
    SHARD.scope((Cell::new(Some(heading)), RefCell::default()), run).await
}

/// Only on a terminal.
pub fn clear_screen() {
    if io::stdout().is_terminal() {
        write!(io::stdout(), "\x1b[H\x1b[2J").ok();
    }
}

/// A result with two forms. Its fields' names are those of the JSON form, and so must stay.
pub trait Report: Serialize {
    fn lines(&self) -> Vec<String>;

    fn print(&self, format: Format) -> Result<()> {
        if !format.json {
            return print_lines(&self.lines());
        }
        match SHARD.try_with(|(_, report)| serde_json::to_value(self).map(|json| report.replace(Some(json)))) {
            Ok(gathered) => gathered.map(drop).map_err(unprinted),
            Err(_) => print(&serde_json::to_string_pretty(self).map_err(unprinted)?),
        }
    }
}

pub fn print_lines(lines: &[String]) -> Result<()> {
    print(&lines.join("\n"))
}

/// A reader that has gone away, as `head` does, is no failure.
pub fn print(text: &str) -> Result<()> {
    let heading = SHARD.try_with(|(heading, _)| heading.take()).ok().flatten().map(|heading| heading + "\n");
    match BARS.suspend(|| writeln!(io::stdout(), "{}{}", heading.unwrap_or_default(), text.trim_end_matches('\n'))) {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => Err(unprinted(why)),
        _ => Ok(()),
    }
}

pub fn complain(text: &str) {
    writeln!(io::stderr(), "{text}").ok();
}

fn unprinted(why: impl std::fmt::Display) -> Error {
    Error::new(Class::Refused, format!("cannot print the result: {why}"))
}

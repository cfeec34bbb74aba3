//! Results go to standard output; logs and progress go to standard error.

mod logs;
mod progress;
mod text;

use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::MultiProgress;
use rowtide_pipeline::{Class, Error, Result};
use serde::Serialize;

use crate::cli::Format;
pub use logs::{report_failure, start_logging};
pub use progress::with_progress;
pub use text::{Time, columns, counted, printable, span, sql_comment};

/// All output lifts the bars off the screen first.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A result with two forms. Its fields' names are those of the JSON form, and so must stay.
pub trait Report: Serialize {
    fn lines(&self) -> Vec<String>;

    fn print(&self, format: Format) -> Result<()> {
        if format.json {
            print(&serde_json::to_string_pretty(self).map_err(unprinted)?)
        } else {
            print_lines(&self.lines())
        }
    }
}

pub fn print_lines(lines: &[String]) -> Result<()> {
    print(&lines.join("\n"))
}

/// A reader that has gone away, as `head` does, is no failure.
pub fn print(text: &str) -> Result<()> {
    match BARS.suspend(|| writeln!(io::stdout(), "{}", text.trim_end_matches('\n'))) {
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

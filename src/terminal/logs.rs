//! The log.

use std::fmt;
use std::io::{self, IsTerminal, Write};

use indicatif::ProgressDrawTarget;
use rowtide_pipeline::Error;
use tracing::Level;
use tracing::field::Field;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

use super::{BARS, complain, printable};
use crate::cli::LogFormat;

pub fn start_logging(format: LogFormat, level: Level) {
    let layer =
        tracing_subscriber::fmt::layer().with_writer(|| AboveBars).with_target(false).log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => {
            let layer = if io::stderr().is_terminal() { layer } else { layer.with_ansi(false) };
            layer.fmt_fields(debug_fn(write_field).delimited(" ")).boxed()
        }
        LogFormat::Json => {
            BARS.set_draw_target(ProgressDrawTarget::hidden());
            layer.json().flatten_event(true).boxed()
        }
    };
    // The drivers stay silent: their events quote statements and password files.
    tracing_subscriber::registry().with(layer).with(Targets::new().with_target("rowtide", level)).init();
}

/// One event is one line, whatever a table's name or a row's key holds.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let value = printable(&format!("{value:?}"));
    if field.name() == "message" { writer.write_str(&value) } else { write!(writer, "{field}={value}") }
}

/// The error that ends the process.
pub fn report_failure(format: LogFormat, error: &Error) {
    match format {
        LogFormat::Text => complain(&format!("error: {}", printable(&error.to_string()))),
        LogFormat::Json => tracing::error!(next_step = error.next_step, "{}", error.cause),
    }
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(event)).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

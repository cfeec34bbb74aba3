//! The flags that commands share.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, ValueEnum};
use rowtide_pipeline::{Capture, CastSet, Deletes, Every, Indexes, Interval, Schemas, TableOptions};

use crate::commands::Command;
use crate::config::{BatchRows, Connections, PipelineName, Poll, RowSize, RowsPerSecond, Share, Size, Workers};
use crate::exit::Exit;
use crate::{secrets, terminal};

const AFTER_HELP: &str = "\
Example:
  rowtide sync --source postgres://app@db/shop --target mysql://app@replica/shop

Exit codes:
  0  Done, and nothing is missing
  1  Failed or interrupted; running it again loses nothing
  2  Wrong usage or configuration; nothing was written
  3  Finished, but rows differ, rows are parked, or a table could not be synced";

#[derive(Parser)]
#[command(version, about, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

impl Cli {
    /// Gives the exit code instead if it has printed the help, the version or a mistake.
    pub fn read() -> Result<Self, Exit> {
        Self::try_parse().and_then(Self::with_every_table_flag).map_err(|error| {
            if error.use_stderr() && error.kind() != ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
                terminal::complain(&secrets::hide(&error.to_string()));
            } else {
                error.print().ok();
            }
            if error.use_stderr() { Exit::Usage } else { Exit::Done }
        })
    }

    /// Of a flag that is repeated on both sides of the command, clap keeps only the later values.
    fn with_every_table_flag(self) -> Result<Self, clap::Error> {
        let is_table_flag =
            |argument: &OsString| matches!(argument.to_string_lossy().split('=').next(), Some("--table" | "--exclude"));
        if env::args_os().filter(is_table_flag).count() > self.common.tables.len() + self.common.exclude.len() {
            let message = "put every --table and --exclude after the command";
            return Err(Self::command().error(ErrorKind::ArgumentConflict, message));
        }
        Ok(self)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Pipeline")]
pub struct Common {
    /// The database to read, such as postgres://user:password@host/database; or kafka://host:9092/prefix
    #[arg(long, global = true, value_name = "URL", env = "ROWTIDE_SOURCE", hide_env_values = true)]
    pub source: Option<String>,
    /// The database to write, such as mysql://user:password@host/database; clickhouse://host/database; sqlite:FILE; or kafka://host:9092/prefix
    #[arg(long, global = true, value_name = "URL", env = "ROWTIDE_TARGET", hide_env_values = true)]
    pub target: Option<String>,
    /// Where offsets and parked rows are kept [default: the target; for Kafka, sqlite:rowtide.sqlite; for ClickHouse, sqlite:rowtide.DATABASE.sqlite]
    #[arg(long, global = true, value_name = "URL", env = "ROWTIDE_STATE", hide_env_values = true)]
    pub state: Option<String>,
    /// Only this table; also schema.table or a glob; repeatable [default: the source's default schema]
    #[arg(long = "table", global = true, value_name = "NAME", value_parser = table_pattern)]
    pub tables: Vec<String>,
    /// Leave this table out; also schema.table or a glob; repeatable
    #[arg(long, global = true, value_name = "NAME", value_parser = table_pattern)]
    pub exclude: Vec<String>,
    /// Keeps this pipeline's state apart from others', or picks one of the file's shards [default: default]
    #[arg(long, global = true, value_name = "PIPELINE", env = "ROWTIDE_NAME", hide_env_values = true)]
    pub name: Option<PipelineName>,
    /// The configuration file [default: rowtide.toml, if there is one]
    #[arg(short, long, global = true, value_name = "FILE", env = "ROWTIDE_CONFIG", hide_env_values = true)]
    pub config: Option<PathBuf>,
    /// The form of the log on standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    #[arg(env = "ROWTIDE_LOG_FORMAT", hide_env_values = true, help_heading = "Log")]
    pub log_format: LogFormat,
    /// The least severe events to log: error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    #[arg(env = "ROWTIDE_LOG_LEVEL", hide_env_values = true, help_heading = "Log")]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Later messages repeat a table's name, so a URL must not get that far.
fn table_pattern(text: &str) -> Result<String, &'static str> {
    if text.contains("://") { Err("a URL is no table's name") } else { Ok(text.to_owned()) }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Moving rows")]
pub struct Tuning {
    /// How inserts and updates are found, in the tables that allow it [default: auto]
    #[arg(long, global = true, value_name = "auto|cursor|xmin|compare|log")]
    pub capture: Option<Capture>,
    /// The column that every change stamps, or a serial id, in the tables that have it [default: found by its name]
    #[arg(long, global = true, value_name = "COLUMN")]
    pub cursor: Option<String>,
    /// How far a stamp may be from the source's clock [default: 1s; 60s if open transactions cannot be seen]
    #[arg(long, global = true, value_name = "DURATION")]
    pub lag: Option<Interval>,
    /// The time between looks for changes [default: 200ms]
    #[arg(long, global = true, value_name = "DURATION")]
    pub poll: Option<Poll>,
    /// The least time between polls, and between reads of the log or of Kafka [default: 1s for ClickHouse, else none]
    #[arg(long, global = true, value_name = "DURATION")]
    pub flush_interval: Option<Interval>,
    /// The most rows in one read or write [default: 10000]
    #[arg(long, global = true, value_name = "N")]
    pub batch_rows: Option<BatchRows>,
    /// How many reads and writes run at once [default: 4]
    #[arg(long, global = true, value_name = "N")]
    pub workers: Option<Workers>,
    /// The most rows to read from the source each second [default: no limit]
    #[arg(long, global = true, value_name = "N")]
    pub max_rows_per_second: Option<RowsPerSecond>,
    /// The most bytes to read from the source each second, such as 20MB [default: no limit]
    #[arg(long, global = true, value_name = "SIZE")]
    pub max_bytes_per_second: Option<Size>,
    /// The largest row to read, from 1MiB to 256MiB; a larger one is parked [default: 256MiB]
    #[arg(long, global = true, value_name = "SIZE")]
    pub max_row_size: Option<RowSize>,
    /// The share of the source's time for scans and comparisons [default: 5%]
    #[arg(long, global = true, value_name = "PERCENT")]
    pub source_budget: Option<Share>,
    /// The most WAL that the source keeps for --capture log, past which the slot is given up [default: 16GiB]
    #[arg(long, global = true, value_name = "SIZE")]
    pub max_retained_wal: Option<Size>,
    /// Each worker's pause after a batch [default: none]
    #[arg(long, global = true, value_name = "DURATION")]
    pub batch_pause: Option<Interval>,
    /// The most connections to each server, at least 4 [default: the workers and 5 more]
    #[arg(long, global = true, value_name = "N")]
    pub max_connections: Option<Connections>,
    /// Whether the source's indexes are carried over after the backfill [default: source]
    #[arg(long, global = true, value_name = "source|none")]
    pub indexes: Option<Indexes>,
    /// Whether deleted rows are looked for and removed [default: sweep]
    #[arg(long, global = true, value_name = "sweep|off")]
    pub deletes: Option<Deletes>,
    /// The least time between full comparisons [default: 1h]
    #[arg(long, global = true, value_name = "DURATION|off")]
    pub compare_every: Option<Every>,
    /// Write into target tables that already have rows
    #[arg(long, global = true)]
    pub adopt: bool,
    /// As --adopt, and also remove the rows that the source lacks; for tables that an application made
    #[arg(long, global = true)]
    pub overwrite: bool,
    /// Give columns the types that this framework or tool expects on the target's server
    #[arg(long, global = true, value_name = "django|rails|pgloader")]
    pub casts: Option<CastSet>,
    /// Where tables of several schemas go: into one, into the same schemas, or under SCHEMA_NAME [default: flatten]
    #[arg(long, global = true, value_name = "flatten|keep|prefix")]
    pub schemas: Option<Schemas>,
    /// Never create or alter a table; `rowtide schema` prints what an administrator must run
    #[arg(long, global = true)]
    pub no_ddl: bool,
    /// Let a sweep remove most of a large table
    #[arg(long, global = true)]
    pub allow_mass_delete: bool,
}

impl Tuning {
    pub fn table_options(&self) -> TableOptions {
        TableOptions {
            capture: self.capture,
            cursor: self.cursor.clone(),
            lag: self.lag,
            indexes: self.indexes,
            deletes: self.deletes,
            compare_every: self.compare_every,
            adopt: self.adopt.then_some(true),
            overwrite: self.overwrite.then_some(true),
            allow_mass_delete: self.allow_mass_delete.then_some(true),
            ..TableOptions::default()
        }
    }
}

#[derive(Args, Clone, Copy)]
pub struct Consistency {
    /// Have the selected tables change together, so that the target always shows a state that the source once had
    #[arg(long)]
    pub consistent: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flags_of_any_command_clash() {
        Cli::command().debug_assert();
    }
}

//! Settles what a run is told: flags beat the environment, which beats the file.

mod file;
mod values;
mod variables;

use std::path::Path;

use rowtide_connectors::Address;
use rowtide_pipeline::{Error, Result, Settings};

use crate::cli::{Common, Tuning};
use file::File;
pub use values::{BatchRows, PipelineName, Poll, RowsPerSecond, Workers};

pub const DEFAULT_NAME: &str = "default";
/// Where the state goes when the target cannot hold it.
const KAFKA_STATE: &str = "sqlite:rowtide.sqlite";

pub struct Config {
    source: Option<Result<Address>>,
    target: Option<Result<Address>>,
    state: Option<Result<Address>>,
    pub name: String,
    pub ddl: bool,
    /// What `--table` named, as against the file's `include`.
    pub named_tables: Vec<String>,
    pub settings: Settings,
}

pub fn path(common: &Common) -> &Path {
    common.config.as_deref().unwrap_or(Path::new("rowtide.toml"))
}

impl Config {
    pub fn load(common: &Common, tuning: &Tuning) -> Result<Self> {
        Ok(Self::merge(common, tuning, File::read(path(common), common.config.is_some())?))
    }

    pub fn without_file(common: &Common, tuning: &Tuning) -> Self {
        Self::merge(common, tuning, File::default())
    }

    fn merge(common: &Common, tuning: &Tuning, file: File) -> Self {
        let address = |role: &'static str, given: &Option<String>, written: &Option<String>| {
            let parse = |url: &Option<String>| {
                url.as_deref().filter(|url| !url.trim().is_empty()).map(|url| Address::parse(role, url))
            };
            parse(given).or_else(|| file.unusable_urls.get(role).cloned().map(Err)).or_else(|| parse(written))
        };
        // Exclusions add up, or one more on the command line would copy what the file keeps back.
        let kept_back = file.exclude.into_iter().filter(|name| !common.tables.contains(name));
        let usual = Settings::default();
        let settings = Settings {
            include: if common.tables.is_empty() { file.include } else { common.tables.clone() },
            exclude: kept_back.chain(common.exclude.iter().cloned()).collect(),
            workers: tuning.workers.or(file.workers).map_or(usual.workers, |count| count.0 as usize),
            poll: tuning.poll.or(file.poll).map_or(usual.poll, |poll| poll.0),
            batch_rows: tuning.batch_rows.or(file.batch_rows).map_or(usual.batch_rows, |count| count.0 as usize),
            max_rows_per_second: tuning.max_rows_per_second.or(file.max_rows_per_second).map(|count| count.0),
            new_tables: file.new_tables.unwrap_or(usual.new_tables),
            track_transactions: file.track_transactions.unwrap_or(usual.track_transactions),
            lease: file.lease.map_or(usual.lease, |lease| lease.0),
            flags: tuning.table_options(),
            tables: file.tables,
            defaults: file.defaults,
            ..usual
        };
        Self {
            source: address("source", &common.source, &file.source),
            target: address("target", &common.target, &file.target),
            state: address("state", &common.state, &file.state),
            name: common.name.clone().or(file.name).map_or_else(|| DEFAULT_NAME.to_owned(), |name| name.0),
            ddl: !tuning.no_ddl && file.ddl.unwrap_or(true),
            named_tables: common.tables.clone(),
            settings,
        }
    }

    pub fn source(&self) -> Result<Address> {
        self.source.clone().unwrap_or_else(|| Err(missing("source")))
    }

    pub fn target(&self) -> Result<Address> {
        self.optional_target()?.ok_or_else(|| missing("target"))
    }

    pub fn optional_target(&self) -> Result<Option<Address>> {
        self.target.clone().transpose()
    }

    /// `None` if the state is kept in the target.
    pub fn separate_state(&self) -> Result<Option<Address>> {
        self.state.clone().or_else(|| self.is_into_kafka().then(|| Address::parse("state", KAFKA_STATE))).transpose()
    }

    pub fn is_into_kafka(&self) -> bool {
        self.target().is_ok_and(|target| target.is_kafka())
    }
}

fn missing(role: &str) -> Error {
    Error::usage(
        format!("no {role} is given"),
        format!("Pass --{role} URL, set ROWTIDE_{}, or write `{role} = \"URL\"` in rowtide.toml", role.to_uppercase()),
    )
}

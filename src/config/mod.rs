//! Settles what a run is told: flags beat the environment, which beats the file.

mod file;
#[cfg(test)]
mod json_schema;
mod shards;
mod values;
mod variables;

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::time::Duration;

use rowtide_connectors::{Address, LEAST_CONNECTIONS};
use rowtide_pipeline::{Error, Load, MaskKey, Result, Settings, TableOptions};

use crate::cli::{Common, Tuning};
use file::File;
use values::Secret;
pub use values::{
    BatchRows, Connections, ListenAddress, PipelineName, Poll, RowSize, RowsPerSecond, Share, Size, Workers,
};

pub const DEFAULT_NAME: &str = "default";
/// What `finish --reverse` writes.
pub const WAY_BACK_FILE: &str = "rowtide.reverse.toml";
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(20);
/// Where a producer's state goes, as Kafka cannot hold it.
const KAFKA_STATE: &str = "sqlite:rowtide.sqlite";
const CLICKHOUSE_FLUSH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Config {
    source: Option<Result<Address>>,
    target: Option<Result<Address>>,
    state: Option<Result<Address>>,
    pub name: String,
    pub ddl: bool,
    pub max_connections: usize,
    pub statement_timeout: Duration,
    pub metrics: Option<ListenAddress>,
    pub metrics_token: Option<String>,
    /// It is one of several in the file, all of which the command is about.
    pub is_among_shards: bool,
    replicas: Vec<String>,
    /// What `--table` named, as against the file's `include`.
    pub named_tables: Vec<String>,
    /// What `--exclude` names, without the file's list.
    pub excluded_tables: Vec<String>,
    pub settings: Settings,
}

pub fn path(common: &Common) -> &Path {
    common.config.as_deref().unwrap_or(Path::new("rowtide.toml"))
}

/// False if the file is missing or empty.
pub fn has_content(common: &Common) -> bool {
    path(common).metadata().is_ok_and(|file| file.len() > 0)
}

impl Config {
    /// One for each pipeline that the command is about, and so never none.
    pub fn load(common: &Common, tuning: &Tuning) -> Result<Vec<Self>> {
        let file = File::read(path(common), common.config.is_some())?;
        let place = |url: &Option<String>| Some(Address::parse("server", url.as_ref()?).ok()?.to_string());
        // The two pipelines have one name, so the command would act on the other.
        if path(common).ends_with(WAY_BACK_FILE)
            && place(&common.source).is_some_and(|given| Some(given) == place(&file.target))
        {
            return Err(Error::usage(
                format!("the source that is given is the target of {WAY_BACK_FILE}"),
                "Swap ROWTIDE_SOURCE and ROWTIDE_TARGET, or the flags, as they beat the file",
            ));
        }
        let is_among_shards = !file.shards.is_empty() && common.name.is_none();
        let merge = |(file, constants)| Self { is_among_shards, ..Self::merge(common, tuning, file, constants) };
        Ok(shards::select(file, common)?.into_iter().map(merge).collect())
    }

    pub fn without_file(common: &Common, tuning: &Tuning) -> Self {
        Self::merge(common, tuning, File::default(), BTreeMap::new())
    }

    fn merge(common: &Common, tuning: &Tuning, file: File, constants: BTreeMap<String, String>) -> Self {
        let address = |role: &'static str, given: &Option<String>, written: &Option<String>| {
            let parse = |url: &Option<String>| {
                url.as_deref().filter(|url| !url.trim().is_empty()).map(|url| Address::parse(role, url))
            };
            parse(given).or_else(|| file.unusable_urls.get(role).cloned().map(Err)).or_else(|| parse(written))
        };
        let load = load(tuning, &file);
        // Exclusions add up, or one more on the command line would copy what the file keeps back.
        let kept_back = file.exclude.into_iter().filter(|name| !common.tables.contains(name));
        let usual = Settings::default();
        let max_connections =
            tuning.max_connections.or(file.max_connections).map_or(usize::MAX, |count| count.0 as usize);
        // Workers that queued for a connection would take their own wait for a slow server.
        let most_workers = max_connections - (LEAST_CONNECTIONS as usize - 1);
        let target = address("target", &common.target, &file.target);
        let usual_flush = match &target {
            Some(Ok(target)) if target.is_clickhouse() => CLICKHOUSE_FLUSH_INTERVAL,
            _ => usual.flush_interval,
        };
        let settings = Settings {
            include: if common.tables.is_empty() { file.include } else { common.tables.clone() },
            exclude: kept_back.chain(common.exclude.iter().cloned()).collect(),
            workers: tuning.workers.or(file.workers).map_or(usual.workers, |count| count.0 as usize).min(most_workers),
            poll: tuning.poll.or(file.poll).map_or(usual.poll, |poll| poll.0),
            flush_interval: tuning.flush_interval.or(file.flush_interval).map_or(usual_flush, |interval| interval.0),
            batch_rows: tuning.batch_rows.or(file.batch_rows).map_or(usual.batch_rows, |count| count.0 as usize),
            load,
            source_budget: tuning.source_budget.or(file.source_budget).map_or(usual.source_budget, |share| share.0),
            budgets_rounds: tuning.source_budget.or(file.source_budget).is_some(),
            consistent: file.consistent,
            groups: file.groups,
            max_retained_wal: tuning
                .max_retained_wal
                .or(file.max_retained_wal)
                .map_or(usual.max_retained_wal, |size| size.0),
            new_tables: file.new_tables.unwrap_or(usual.new_tables),
            track_transactions: file.track_transactions.unwrap_or(usual.track_transactions),
            lease: file.lease.map_or(usual.lease, |lease| lease.0),
            flags: tuning.table_options(),
            tables: file.tables,
            defaults: TableOptions { overwrite: file.defaults.overwrite.or(file.overwrite), ..file.defaults },
            casts: tuning.casts.or(file.casts),
            cast_rules: file.cast,
            schemas: tuning.schemas.or(file.schemas),
            mask_key: secret("ROWTIDE_MASK_KEY", file.mask_key).and_then(|secret| MaskKey::new(&secret)),
            constants,
            lacks_file: file.is_missing,
            ..usual
        };
        Self {
            source: address("source", &common.source, &file.source),
            target,
            state: address("state", &common.state, &file.state),
            name: common.name.clone().or(file.name).map_or_else(|| DEFAULT_NAME.to_owned(), |name| name.0),
            ddl: !tuning.no_ddl && file.ddl.unwrap_or(true),
            max_connections,
            statement_timeout: file.statement_timeout.map_or(STATEMENT_TIMEOUT, |limit| limit.0),
            metrics: file.metrics,
            metrics_token: secret("ROWTIDE_METRICS_TOKEN", file.metrics_token),
            is_among_shards: false,
            replicas: file.watch_replicas,
            named_tables: common.tables.clone(),
            excluded_tables: common.exclude.clone(),
            settings,
        }
    }

    /// For the pipeline that leads from this one's target back to `old`, and keeps its state there.
    pub fn reversed(&self, old: &Address, settings: Settings) -> Result<Self> {
        Ok(Self {
            source: Some(Ok(self.target()?.in_role("source"))),
            target: Some(Ok(old.in_role("target"))),
            state: None,
            name: self.name.clone(),
            ddl: true,
            max_connections: self.max_connections,
            statement_timeout: self.statement_timeout,
            metrics: None,
            metrics_token: None,
            is_among_shards: false,
            replicas: Vec::new(),
            named_tables: Vec::new(),
            excluded_tables: Vec::new(),
            settings,
        })
    }

    /// Whether a running `sync` would do the same under `other`.
    pub fn runs_like(&self, other: &Self) -> bool {
        let essence = |own: &Self| {
            let urls = [&own.source, &own.target, &own.state].map(|address| address.clone()?.ok());
            let limits = (own.ddl, own.max_connections, own.statement_timeout);
            (urls, own.name.clone(), limits, own.replicas.clone(), format!("{:?}", own.settings))
        };
        essence(self) == essence(other)
    }

    pub fn source(&self) -> Result<Address> {
        self.source.clone().unwrap_or_else(|| Err(missing("source")))
    }

    pub fn has_source(&self) -> bool {
        self.source.is_some()
    }

    pub fn target(&self) -> Result<Address> {
        self.optional_target()?.ok_or_else(|| missing("target"))
    }

    pub fn optional_target(&self) -> Result<Option<Address>> {
        self.target.clone().transpose()
    }

    /// `None` if the state is kept in the target.
    pub fn separate_state(&self) -> Result<Option<Address>> {
        let local = || match self.target().ok()? {
            target if target.is_kafka() => Some(KAFKA_STATE.to_owned()),
            // A file for each database, so that pipelines which run in one directory do not share their state.
            target if target.is_clickhouse() => {
                Some(format!("sqlite:rowtide.{}.sqlite", target.database_in_file_name()))
            }
            _ => None,
        };
        self.state.clone().or_else(|| Some(Address::parse("state", &local()?))).transpose()
    }

    pub fn replicas(&self) -> Result<Vec<Address>> {
        self.replicas.iter().map(|url| Address::parse("replica", url)).collect()
    }

    /// Whether one of the two is PostgreSQL, and the other MySQL or MariaDB.
    pub fn is_across_kinds(&self) -> bool {
        let both = self.source().and_then(|source| Ok((source, self.target()?)));
        both.is_ok_and(|(source, target)| {
            source.is_readable_database() && target.is_readable_database() && !source.is_like(&target)
        })
    }

    pub fn is_into_kafka(&self) -> bool {
        self.target().is_ok_and(|target| target.is_kafka())
    }
}

fn load(tuning: &Tuning, file: &File) -> Load {
    let usual = Load::default();
    Load {
        max_rows_per_second: tuning.max_rows_per_second.or(file.max_rows_per_second).map(|count| count.0),
        max_bytes_per_second: tuning.max_bytes_per_second.or(file.max_bytes_per_second).map(|size| size.0),
        max_row_bytes: tuning.max_row_size.or(file.max_row_size).map_or(usual.max_row_bytes, |size| size.0),
        batch_pause: tuning.batch_pause.or(file.batch_pause).map_or(usual.batch_pause, |pause| pause.0),
        batch_time: file.batch_time.map_or(usual.batch_time, |time| time.0),
        adaptive: file.adaptive.unwrap_or(usual.adaptive),
        max_lock_waits: file.max_lock_waits.map_or(usual.max_lock_waits, |count| count.0.into()),
        max_active_sessions: file.max_active_sessions.map_or(usual.max_active_sessions, |count| count.0.into()),
        max_replica_lag: file.max_replica_lag.map_or(usual.max_replica_lag, |lag| lag.0),
    }
}

/// It has no flag, as other users can read a process's arguments.
fn secret(variable: &str, written: Option<Secret>) -> Option<String> {
    let given = env::var(variable).into_iter().chain(written.map(|secret| secret.0));
    given.map(|secret| secret.trim().to_owned()).find(|secret| !secret.is_empty())
}

fn missing(role: &str) -> Error {
    Error::usage(
        format!("no {role} is given"),
        format!("Pass --{role} URL, set ROWTIDE_{}, or write `{role} = \"URL\"` in rowtide.toml", role.to_uppercase()),
    )
}

//! Reading `rowtide.toml`. A mistake is named by its line, which is never shown: it may hold a password.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::{env, fs};

use rowtide_pipeline::{CastRule, CastSet, Error, Interval, Result, Schemas, TableOptions};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::shards::Shard;
use super::values::{
    BatchRows, BatchTime, Connections, Lease, ListenAddress, PipelineName, Poll, RowSize, RowsPerSecond, Secret, Share,
    Size, StatementTimeout, Threshold, Workers,
};
use super::variables::expand;
use crate::secrets;

const LARGEST_MIB: u64 = 4;
const URL_KEYS: [&str; 3] = ["source", "target", "state"];
const SECRET_KEYS: [&str; 2] = ["mask_key", "metrics_token"];

/// rowtide's configuration. Flags and environment variables beat it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "rowtide.toml")]
pub struct File {
    /// The URL of the database to read, or of the Kafka topics to consume.
    pub source: Option<String>,
    /// The URL of the database to write, or of the Kafka topics to produce.
    pub target: Option<String>,
    /// The URL of where the state is kept. By default the target, or a local SQLite file if that is Kafka or ClickHouse.
    pub state: Option<String>,
    /// Keeps this pipeline's state apart from others'.
    pub name: Option<PipelineName>,
    /// The tables to copy: names, `schema.table` or globs. By default the source's default schema.
    pub include: Vec<String>,
    /// The tables to leave out: names, `schema.table` or globs.
    pub exclude: Vec<String>,
    /// How many reads and writes run at once.
    pub workers: Option<Workers>,
    /// The time between looks for changes.
    pub poll: Option<Poll>,
    /// The least time between polls, and between reads of the log or of Kafka. By default 1s for ClickHouse, else none.
    pub flush_interval: Option<Interval>,
    /// The most rows in one read or write.
    pub batch_rows: Option<BatchRows>,
    /// The most rows to read from the source each second.
    pub max_rows_per_second: Option<RowsPerSecond>,
    /// The most bytes to read from the source each second.
    pub max_bytes_per_second: Option<Size>,
    /// The largest row to read, from 1MiB to 256MiB. A larger one is parked.
    pub max_row_size: Option<RowSize>,
    /// The share of the source's time for scans and comparisons, such as "5%".
    pub source_budget: Option<Share>,
    /// The most WAL that the source keeps for capture from the log, past which the slot is given up.
    pub max_retained_wal: Option<Size>,
    /// Each worker's pause after a batch.
    pub batch_pause: Option<Interval>,
    /// How long one read or write should take.
    pub batch_time: Option<BatchTime>,
    /// The most connections to each server.
    pub max_connections: Option<Connections>,
    /// How long one statement may take.
    pub statement_timeout: Option<StatementTimeout>,
    /// Back off from a server under strain.
    pub adaptive: Option<bool>,
    /// Back off while more sessions than this wait for locks.
    pub max_lock_waits: Option<Threshold>,
    /// Back off while more sessions than this are active.
    pub max_active_sessions: Option<Threshold>,
    /// Back off while a replica is further behind than this.
    pub max_replica_lag: Option<Interval>,
    /// URLs of further servers to watch for strain.
    pub watch_replicas: Vec<String>,
    /// Serve the status page and metrics on this port of loopback, or at HOST:PORT.
    pub metrics: Option<ListenAddress>,
    /// Off loopback, the status page shows rows' keys and errors only to those who give this.
    pub metrics_token: Option<Secret>,
    /// The secret of the `hash` mask, best given as "${VARIABLE}".
    pub mask_key: Option<Secret>,
    /// Where tables of several schemas go.
    pub schemas: Option<Schemas>,
    /// Several sources for one target, each with the name of its pipeline.
    pub shards: BTreeMap<String, Shard>,
    /// How long a silent process keeps its tables.
    pub lease: Option<Lease>,
    /// Create and alter tables.
    pub ddl: Option<bool>,
    /// Pick up new tables that match, while `sync` runs.
    pub new_tables: Option<bool>,
    /// Follow open transactions. Without that, only `lag` covers late commits.
    pub track_transactions: Option<bool>,
    /// Have the selected tables change together, so that the target always shows a state that the source once had.
    pub consistent: bool,
    /// Smaller sets of tables that change together, by name: lists of names, `schema.table` or globs.
    pub groups: BTreeMap<String, Vec<String>>,
    /// Give columns the types that this framework or tool expects on the target's server.
    pub casts: Option<CastSet>,
    /// Rules that choose a column's target type by its source type. The first that matches applies, and beats `casts`.
    pub cast: Vec<CastRule>,
    /// As the table setting of that name, for every table.
    pub overwrite: Option<bool>,
    /// Settings of every table, unless its own section says otherwise.
    pub defaults: TableOptions,
    /// Settings of single tables, by name.
    pub tables: BTreeMap<String, TableOptions>,
    /// Why a URL's variables could not be expanded. That matters only to a command that uses the URL.
    #[serde(skip)]
    pub unusable_urls: BTreeMap<String, Error>,
    #[serde(skip)]
    pub is_missing: bool,
}

impl File {
    /// A file that is not `required` may be missing.
    pub fn read(path: &Path, required: bool) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        match fs::File::open(path).and_then(|file| file.take((LARGEST_MIB << 20) + 1).read_to_end(&mut bytes)) {
            Err(why) if why.kind() == io::ErrorKind::NotFound && !required => {
                Ok(Self { is_missing: true, ..Self::default() })
            }
            Err(why) => Err(Error::usage(
                secrets::hide(&format!("cannot read the configuration {name} ({why})")),
                "Check its path and permissions; `rowtide init` writes one",
            )),
            Ok(size) if size as u64 > LARGEST_MIB << 20 => Err(Error::usage(
                format!("{name} is larger than the {LARGEST_MIB} MiB that a configuration may have"),
                "Check that it is the right file",
            )),
            Ok(_) => Document::decode(name, &bytes)?.parse(),
        }
    }
}

struct Document {
    name: String,
    text: String,
}

impl Document {
    fn decode(name: String, bytes: &[u8]) -> Result<Self> {
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
        // Also inside multi-line strings, where a filter's line ends would change its fingerprint.
        let document = Self { name, text: text.replace("\r\n", "\n") };
        match document.text.find(|c| c == '\0' || malformed && c == char::REPLACEMENT_CHARACTER) {
            None => Ok(document),
            Some(at) => {
                let why = format!("this is not {} text", encoding.name());
                Err(document.mistake(at, &why, "Save the file with the encoding UTF-8"))
            }
        }
    }

    fn parse(&self) -> Result<File> {
        let mut root = DeTable::parse(&self.text).map_err(|error| self.refused(error))?;
        let mut unusable_urls = BTreeMap::new();
        for (key, value) in root.get_mut().iter_mut() {
            match self.expand_within(value) {
                Err(error) if URL_KEYS.contains(&&**key.get_ref()) => {
                    drop(unusable_urls.insert(key.to_string(), error))
                }
                // `status` must work without the secrets. What needs one then says that it is missing.
                Err(_) if SECRET_KEYS.contains(&&**key.get_ref()) => *value.get_mut() = DeValue::String("".into()),
                outcome => outcome?,
            }
        }
        let file = File::deserialize(Deserializer::from(root)).map_err(|error| self.refused(error))?;
        Ok(File { unusable_urls, ..file })
    }

    /// After parsing, so that a variable's quotes and line ends stay data.
    fn expand_within(&self, value: &mut Spanned<DeValue<'_>>) -> Result<()> {
        let at = value.span().start;
        match value.get_mut() {
            DeValue::String(text) => expand(text, |name| env::var(name).ok())
                .map(|expanded| *text = expanded.into())
                .map_err(|why| self.mistake(at, &why, "Set the variable, or correct that line")),
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.expand_within(item)),
            DeValue::Table(table) => table.iter_mut().try_for_each(|(_, item)| self.expand_within(item)),
            _ => Ok(()),
        }
    }

    fn refused(&self, mut error: toml::de::Error) -> Error {
        // Without the input, it prints its message and then the keys that lead to the mistake.
        error.set_input(None);
        let why = secrets::hide(&error.to_string()).replace('\n', ", ").replace("unknown field", "unknown key");
        let at = error.span().map_or(0, |span| span.start);
        let is_typographic = |c: char| "“”‘’".contains(c) || c.is_whitespace() && !c.is_ascii();
        let next_step = if self.text.lines().nth(self.line_of(at) - 1).is_some_and(|line| line.contains(is_typographic))
        {
            "That line has a curly quote or a no-break space; retype it with plain ones"
        } else if why.starts_with("unknown key") && why.contains(", in `tables.") {
            "Correct that line; a name with a schema needs quotes, as in [tables.\"sales.orders\"]"
        } else {
            "Correct that line"
        };
        self.mistake(at, &why, next_step)
    }

    fn mistake(&self, at: usize, why: &str, next_step: &str) -> Error {
        Error::usage(format!("{}, line {}: {why}", self.name, self.line_of(at)), next_step)
    }

    fn line_of(&self, at: usize) -> usize {
        1 + self.text.bytes().take(at).filter(|byte| *byte == b'\n').count()
    }
}

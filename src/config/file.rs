//! Reading `rowtide.toml`. A mistake is named by its line, which is never shown: it may hold a password.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::{env, fs};

use rowtide_pipeline::{Error, Interval, Result, TableOptions};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::values::{
    BatchRows, BatchTime, Connections, Lease, PipelineName, Poll, RowsPerSecond, Size, StatementTimeout, Threshold,
    Workers,
};
use super::variables::expand;
use crate::metrics::ListenAddress;
use crate::secrets;

const LARGEST_MIB: u64 = 4;
const URL_KEYS: [&str; 3] = ["source", "target", "state"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub source: Option<String>,
    pub target: Option<String>,
    pub state: Option<String>,
    pub name: Option<PipelineName>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub workers: Option<Workers>,
    pub poll: Option<Poll>,
    pub batch_rows: Option<BatchRows>,
    pub max_rows_per_second: Option<RowsPerSecond>,
    pub max_bytes_per_second: Option<Size>,
    pub batch_pause: Option<Interval>,
    pub batch_time: Option<BatchTime>,
    pub max_connections: Option<Connections>,
    pub statement_timeout: Option<StatementTimeout>,
    pub adaptive: Option<bool>,
    pub max_lock_waits: Option<Threshold>,
    pub max_active_sessions: Option<Threshold>,
    pub max_replica_lag: Option<Interval>,
    pub watch_replicas: Vec<String>,
    pub metrics: Option<ListenAddress>,
    pub lease: Option<Lease>,
    pub ddl: Option<bool>,
    pub new_tables: Option<bool>,
    pub track_transactions: Option<bool>,
    pub defaults: TableOptions,
    pub tables: BTreeMap<String, TableOptions>,
    /// Why a URL's variables could not be expanded. That matters only to a command that uses the URL.
    #[serde(skip)]
    pub unusable_urls: BTreeMap<String, Error>,
}

impl File {
    /// A file that is not `required` may be missing.
    pub fn read(path: &Path, required: bool) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        match fs::File::open(path).and_then(|file| file.take((LARGEST_MIB << 20) + 1).read_to_end(&mut bytes)) {
            Err(why) if why.kind() == io::ErrorKind::NotFound && !required => Ok(Self::default()),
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

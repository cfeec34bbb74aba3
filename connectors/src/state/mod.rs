//! The state store, in `_rowtide_*` tables of any supported server.

mod checkpoints;
mod errors;
mod format;
mod pipelines;
mod ranges;
mod restore_guard;
mod table_states;
mod tables;
mod workers;

use rowtide_pipeline::{Class, Error, Result};
use rowtide_schemas::TableName;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Options;
use crate::sql::{Dialect, Pool};

pub(crate) struct SqlStore {
    pool: Pool,
    /// Renewals must not wait behind other work, or a busy process would lose its leases.
    heartbeat: Pool,
    pipeline: String,
    ddl: bool,
    target_is_append_only: bool,
    restore_guard: restore_guard::RestoreGuard,
}

impl SqlStore {
    pub fn new(pool: Pool, heartbeat: Pool, options: &Options) -> Self {
        Self {
            pool,
            heartbeat,
            pipeline: options.pipeline.clone(),
            ddl: options.ddl,
            target_is_append_only: options.into_kafka,
            restore_guard: Default::default(),
        }
    }

    async fn scope(&self) -> Result<PipelineScope> {
        let dialect = self.pool.dialect().await?;
        Ok(PipelineScope { dialect, pipeline: dialect.text(&self.pipeline) })
    }
}

/// Spells the conditions that keep a statement to one pipeline.
struct PipelineScope {
    dialect: Dialect,
    /// The pipeline's name as a literal.
    pipeline: String,
}

impl PipelineScope {
    fn name(&self, table: &TableName) -> String {
        self.dialect.text(&table.to_string())
    }

    fn table(&self, table: &TableName) -> String {
        format!("pipeline = {} AND table_name = {}", self.pipeline, self.name(table))
    }

    fn json(&self, value: &impl Serialize) -> Result<String> {
        let json = serde_json::to_string(value).map_err(|why| Error::bug(format!("cannot store the state: {why}")))?;
        // In ASCII, because the database's encoding may lack a key's characters, or change them.
        let mut ascii = String::with_capacity(json.len());
        for unit in json.encode_utf16() {
            match u8::try_from(unit).ok().filter(u8::is_ascii) {
                Some(byte) => ascii.push(byte.into()),
                None => ascii += &format!("\\u{unit:04x}"),
            }
        }
        Ok(self.dialect.text(&ascii))
    }

    /// True of rows whose `owner` is nobody, or a worker that is no longer registered.
    fn unowned(&self) -> String {
        format!("(owner IS NULL OR owner NOT IN (SELECT id FROM _rowtide_workers WHERE pipeline = {}))", self.pipeline)
    }
}

fn from_json<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(damaged)
}

fn table_name(text: &str) -> Result<TableName> {
    TableName::parse(text).ok_or_else(|| damaged(format!("{text:?} is no table's name")))
}

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::new(Class::Refused, format!("the stored state is damaged: {why}"))
        .next("Restore the _rowtide_* tables, or start over under another --name with --adopt")
}

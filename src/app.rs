//! What a command works with: its configuration, and the servers that this names.

use std::sync::Arc;
use std::time::Duration;

use rowtide_connectors::{Address, Options};
use rowtide_pipeline::{
    Engine, Error, PipelineState, ProgressTracker, Result, Selector, Servers, Settings, Sink, Slot, SourceConnector,
    Stopwatch, Store, StoredTable, WorkerInfo, never_run, refuse_swap,
};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::metrics::Subject;

pub struct App {
    pub config: Config,
    pub stop: CancellationToken,
    stopwatch: Stopwatch,
    progress: Option<ProgressTracker>,
    /// Where the metrics server looks for the engine that is started.
    pub subject: Option<Arc<Subject>>,
}

/// How long a passing fault is retried.
#[derive(Clone, Copy)]
pub enum Patience {
    /// A report fails at once.
    Report,
    OneShot,
    Endless,
}

/// A pipeline as its state store knows it, which needs no source.
pub struct Stored {
    pub store: Arc<dyn Store>,
    pub pipeline: PipelineState,
    /// The selected ones.
    pub tables: Vec<StoredTable>,
}

impl App {
    pub fn new(config: Config, stop: CancellationToken) -> Self {
        Self { config, stop, stopwatch: Stopwatch::default(), progress: None, subject: None }
    }

    /// For the same pipeline under other settings. Its figures count on from those of `engine`.
    pub fn counting_on(self, engine: &Engine) -> Self {
        Self { stopwatch: engine.stopwatch.clone(), progress: Some(engine.board.clone()), ..self }
    }

    pub async fn engine(&self, patience: Patience) -> Result<Arc<Engine>> {
        self.engine_until(patience, &self.stop).await
    }

    pub async fn engine_until(&self, patience: Patience, stop: &CancellationToken) -> Result<Arc<Engine>> {
        if self.config.source()?.is_kafka() && self.config.is_into_kafka() {
            return Err(Error::usage("the source and the target are both Kafka", "Make one of them a database"));
        }
        let replica = |address: &Address| rowtide_connectors::open_source(address, &self.options());
        let mut servers = Servers::new(self.source()?, self.sink()?, self.store()?);
        servers.replicas = self.config.replicas()?.iter().map(replica).collect::<Result<_>>()?;
        servers.stopwatch = self.stopwatch.clone();
        let patience = match patience {
            Patience::Report => Some(Duration::ZERO),
            Patience::OneShot => Some(Duration::from_secs(30)),
            Patience::Endless => None,
        };
        let settings = Settings { patience, ..self.config.settings.clone() };
        let engine = Engine::connect_with(servers, settings, stop, self.progress.clone().unwrap_or_default()).await?;
        self.subject.iter().for_each(|subject| subject.show(&engine));
        Ok(engine)
    }

    /// An engine for a command that may set tables up in the target. Refuses a source and target that look reversed.
    pub async fn engine_to_fill(&self, patience: Patience) -> Result<Arc<Engine>> {
        let engine = self.engine(patience).await?;
        let (source, target, options) = (self.config.source()?, self.config.target()?, self.options());
        if source.is_readable_database() && target.is_readable_database() {
            let within_source = rowtide_connectors::open_store_in_source(&source, &options)?;
            refuse_swap(&engine, &*within_source, &*rowtide_connectors::open_source(&target, &options)?).await?;
        }
        Ok(engine)
    }

    pub fn sink(&self) -> Result<Arc<dyn Sink>> {
        rowtide_connectors::sink(&self.config.target()?, &self.state()?, &self.options())
    }

    /// For a command that compares rows.
    pub fn require_database_source(&self, next_step: &str) -> Result<()> {
        if self.config.source()?.is_kafka() {
            return Err(Error::usage("a Kafka source has no rows to compare the target with", next_step));
        }
        Ok(())
    }

    pub fn source(&self) -> Result<Arc<dyn SourceConnector>> {
        rowtide_connectors::open_source(&self.config.source()?, &self.options())
    }

    fn state(&self) -> Result<Address> {
        self.config.separate_state()?.map_or_else(|| self.config.target(), Ok)
    }

    pub fn store(&self) -> Result<Arc<dyn Store>> {
        rowtide_connectors::open_store(&self.state()?, &self.options())
    }

    pub fn options(&self) -> Options {
        let Config { name, ddl, settings, .. } = &self.config;
        Options {
            pipeline: name.clone(),
            connections: settings.workers + 2,
            max_connections: self.config.max_connections,
            statement_timeout: self.config.statement_timeout,
            stopwatch: self.stopwatch.clone(),
            ddl: *ddl,
            into_kafka: self.config.is_into_kafka(),
        }
    }

    /// The pipeline's replication slot, by asking the source.
    pub async fn slot(&self, pipeline: &PipelineState) -> Result<Option<Slot>> {
        let source = self.source()?;
        if let Some(log) = source.change_log() { log.slot(&pipeline.id).await } else { Ok(None) }
    }

    pub async fn stored(&self) -> Result<Stored> {
        self.stored_in(self.store()?, &self.config.settings).await
    }

    /// Its tables are those that `selection` admits.
    pub async fn stored_in(&self, store: Arc<dyn Store>, selection: &Settings) -> Result<Stored> {
        let pipeline = store.pipeline().await?.ok_or_else(never_run)?;
        let mut tables = store.tables().await?;
        let admits = |settings: &Settings, table: &StoredTable| {
            Selector { settings, default_schema: &pipeline.default_schema }.admits(&table.lease.table)
        };
        for pattern in &self.config.named_tables {
            let only_this = Settings { include: vec![pattern.clone()], ..Settings::default() };
            if !tables.iter().any(|table| admits(&only_this, table)) {
                let unknown = format!("this pipeline has no table {pattern:?}");
                return Err(Error::usage(unknown, "Check the spelling; `rowtide status` lists its tables"));
            }
        }
        tables.retain(|table| admits(selection, table));
        Ok(Stored { store, pipeline, tables })
    }
}

impl Stored {
    /// Whether any of the selected tables is captured from the source's log.
    pub fn uses_log(&self) -> bool {
        self.tables.iter().any(|table| table.state.log_offset().is_some())
    }

    pub async fn running(&self) -> Result<Vec<WorkerInfo>> {
        let mut workers = self.store.workers().await?;
        workers.retain(WorkerInfo::is_running);
        Ok(workers)
    }
}

//! The servers of one pipeline.

use std::sync::Arc;

use crate::error::Result;
use crate::ports::{Sink, SourceConnector};
use crate::state::{Store, StoredTable};
use crate::stopwatch::Stopwatch;

#[derive(Clone)]
#[non_exhaustive]
pub struct Servers {
    pub source: Arc<dyn SourceConnector>,
    pub sink: Arc<dyn Sink>,
    pub store: Arc<dyn Store>,
    /// Servers that are only watched for their lag.
    pub replicas: Vec<Arc<dyn SourceConnector>>,
    /// The one that the connectors count their time on.
    pub stopwatch: Stopwatch,
}

impl Servers {
    /// What scans get of the source's `budget` in a process with so many `tables`. Up to half is left for polls, and for
    /// reading the catalog and the counters, which are not paced.
    pub fn scan_share(&self, budget: f64, tables: usize) -> f64 {
        budget - self.source.scans().map_or(0.0, |scans| scans.polling_share(tables)).min(budget / 2.0)
    }

    pub fn new(source: Arc<dyn SourceConnector>, sink: Arc<dyn Sink>, store: Arc<dyn Store>) -> Self {
        Self { source, sink, store, replicas: Vec::new(), stopwatch: Stopwatch::default() }
    }

    /// Empty if the pipeline has never run. Also tells the sink which state it serves.
    pub(crate) async fn stored_tables(&self) -> Result<Vec<StoredTable>> {
        let pipeline = self.store.pipeline().await?;
        self.sink.serve(pipeline.as_ref().map_or("", |pipeline| &pipeline.id));
        if pipeline.is_some() { self.store.tables().await } else { Ok(Vec::new()) }
    }
}

//! Kafka, through rdkafka: a sink for one process, and a source for another.

mod client;
mod cluster;
mod continuity;
mod decoder;
mod errors;
mod grammar;
mod group;
mod history;
mod merge;
mod producer;
mod queue;
mod reader;
mod review;
mod settings;
mod shapes;
mod sink;
mod source;
mod threads;
mod topic;

use std::sync::Arc;

use rowtide_pipeline::{Result, Sink, SourceConnector};

use self::sink::KafkaSink;
use self::source::KafkaSource;
use crate::sql::Pool;
use crate::{Address, Options};

pub(crate) fn source(address: &Address, options: &Options) -> Result<Arc<dyn SourceConnector>> {
    Ok(Arc::new(KafkaSource::new(address, options)?))
}

/// `state` is where it keeps what it has sent.
pub(crate) fn sink(address: &Address, state: Pool, options: &Options) -> Result<Arc<dyn Sink>> {
    Ok(Arc::new(KafkaSink::new(address, state, options)?))
}

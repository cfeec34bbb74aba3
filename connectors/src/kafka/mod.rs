//! Kafka, through rdkafka: a sink for one process, and a source for another.

mod client;
mod cluster;
mod decoder;
mod errors;
mod group;
mod history;
mod producer;
mod reader;
pub(crate) mod sent;
mod settings;
mod shapes;
mod sink;
mod source;
mod topic;

pub(crate) use sink::KafkaSink;
pub(crate) use source::KafkaSource;

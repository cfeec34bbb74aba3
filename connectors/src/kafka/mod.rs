//! Kafka, through rdkafka: a sink for one process, and a source for another.

mod client;
mod cluster;
mod continuity;
mod decoder;
mod errors;
mod grammar;
mod group;
mod history;
mod producer;
mod reader;
mod review;
pub(crate) mod sent;
mod settings;
mod shapes;
mod sink;
mod source;
mod threads;
mod topic;

pub(crate) use sink::KafkaSink;
pub(crate) use source::KafkaSource;

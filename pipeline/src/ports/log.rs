//! What the engine asks of a source that is a log of versioned records, such as Kafka.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use rowtide_schemas::{Envelope, Positions, SourceTime, TableName};
use tokio::sync::watch;

use crate::config::TableSpec;
use crate::error::Result;

#[async_trait]
pub trait Log: Send + Sync {
    /// Fails if what the log says of the table, as the last catalog had it, must not be acted on.
    async fn admit(&self, _table: &TableName) -> Result<()> {
        Ok(())
    }

    /// What the producer called the table, as the last catalog had it.
    async fn origin(&self, _table: &TableName) -> Option<Origin> {
        None
    }

    /// The offsets that each of the table's partitions holds.
    async fn extents(&self, table: &TableName) -> Result<BTreeMap<i32, Range<i64>>>;

    /// Where each partition ends, past all that had been committed before the call.
    async fn ends(&self, table: &TableName) -> Result<Positions>;

    /// Each partition's first message that was sent at `time` or later, or else its end.
    async fn positions_at(&self, table: &TableName, time: SourceTime) -> Result<Positions>;

    /// Reads the given partitions without end, yielding a few times a second even if nothing comes.
    /// While it has a backlog, it yields at least half of `rows` or of `bytes`, with each message's overhead.
    /// A message of a shape newer than its table's spec, or a position that is gone, ends it with `Changed`.
    fn read(
        &self,
        from: Vec<(Arc<TableSpec>, Positions)>,
        rows: usize,
        bytes: usize,
    ) -> BoxStream<'static, Result<Vec<Stretch>>>;

    /// Reads a parked message again, from the log if its bytes were not kept.
    async fn reread(&self, table: &Arc<TableSpec>, payload: &Payload) -> Result<Option<Message>>;

    /// The consumers of the target that `target_id` names.
    async fn group(&self, target_id: &str) -> Result<Arc<dyn Group>>;
}

#[derive(Clone, Debug)]
pub struct Origin {
    /// Its name for targets, with the schema that the producer chose, or else the one that it has in the source.
    pub name: TableName,
    /// The producer chose the schema.
    pub is_placed: bool,
}

/// The partitions that the group has given to this process.
pub type Share = BTreeMap<TableName, BTreeSet<i32>>;

/// A group only divides the work. Two members that read one partition do no harm, as every write is guarded.
#[async_trait]
pub trait Group: Send + Sync {
    /// Joins, or stays, as a reader of `tables`.
    fn follow(&self, tables: &[TableName]) -> Result<watch::Receiver<Share>>;

    /// The group's own offsets for `partitions`, but for those that rowtide committed under another `mark`.
    async fn committed(&self, table: &TableName, partitions: &[i32], mark: &str) -> Result<Positions>;

    async fn commit(&self, table: &TableName, positions: &Positions, mark: &str) -> Result<()>;

    /// Hands the partitions over, so that the others need not wait for a timeout.
    async fn leave(&self);
}

/// What one read brought for one table.
pub struct Stretch {
    /// The table's place in what was asked for.
    pub table: usize,
    pub messages: Vec<Message>,
    /// Where the partitions that have moved go on from.
    pub reached: Positions,
}

pub struct Message {
    pub payload: Payload,
    pub sent_at: SourceTime,
    /// `Ok(None)` if it says nothing about the table as it is now. The record has the spec's columns.
    pub content: Result<Option<Envelope>, String>,
}

/// A message as the error table keeps it, because a consumer cannot read its row afresh.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    pub partition: i32,
    pub offset: i64,
    /// `None` if the message is too long to keep.
    pub bytes: Option<Bytes>,
}

impl Payload {
    /// What a message costs besides its bytes, which are held twice.
    pub const OVERHEAD_BYTES: usize = 200;
    pub const MOST_BYTES: usize = 256 << 10;
}

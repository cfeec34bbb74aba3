//! What the engine asks of a source whose stored rows name the transaction that wrote them, as PostgreSQL's do by `xmin`.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_schemas::{Key, Window};
use serde::{Deserialize, Serialize};

use super::rows::{Chunk, Read};
use crate::config::TableSpec;
use crate::error::Result;

/// The capability to scan a table's blocks for the rows that certain transactions wrote.
#[async_trait]
pub trait Heap: Send + Sync {
    /// Whether every row of the table has an `xmin` that may be read.
    fn has_xmin(&self, table: &TableSpec) -> bool;

    async fn xid_snapshot(&self) -> Result<XidSnapshot>;

    /// A snapshot, and then the table's files, which therefore hold every row that the snapshot sees.
    async fn layout(&self, table: &TableSpec) -> Result<(XidSnapshot, Layout)>;

    /// One answer for each of `segments`, which are ranges of blocks. A block's number stands for that block of each file.
    async fn survey(&self, table: &TableSpec, segments: &[Range<u32>], wanted: &Wanted) -> Result<Vec<Surveyed>>;

    /// For each of `segments`, the keys of the rows that the target should have.
    async fn keys_in(&self, table: &TableSpec, segments: &[Range<u32>]) -> Result<Vec<Vec<Key>>>;

    /// Up to `limit` keys of the rows that `lowest_xid` or a later one has written, by one statement that may take long.
    /// `None` if the source cannot do that.
    async fn keys_written(&self, _table: &TableSpec, _lowest_xid: u64, _limit: usize) -> Result<Option<Vec<Key>>> {
        Ok(None)
    }

    /// As [`RowSource::read`](super::RowSource::read) by keys, each of which is an address from a survey.
    fn read_at(&self, table: Arc<TableSpec>, read: Read) -> BoxStream<'static, Result<Chunk>>;
}

/// Which transactions have ended. Their ids, or *xids*, have 64 bits here, of which a row holds the lower 32.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct XidSnapshot {
    /// Changes whenever an xid may be given out a second time, as after a crash, a restore or a failover.
    pub history: String,
    /// Every lower xid has ended.
    pub xmin: u64,
    /// No xid from this one on has ended.
    pub xmax: u64,
    /// The open ones between those two, without their subtransactions. Those of other databases may be left out.
    /// `None` if the server does not list them.
    pub open: Option<Vec<u64>>,
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Changes when rows move to other addresses without being written, as by `VACUUM FULL`.
    pub files: String,
    /// The length of each file.
    pub blocks: Vec<u32>,
    /// By the server's statistics, if it has any.
    pub rows_per_block: Option<f64>,
}

/// The rows that a survey looks for.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub xids: Range<u64>,
    /// Whether to give their addresses, and not only to say that there are some.
    pub addresses: bool,
    /// No address is given for a row with an xid below one of these, and with a cursor in the window beside it.
    pub delivered: Vec<(u64, Window)>,
}

#[derive(Clone, Debug, Default)]
pub struct Surveyed {
    /// How many of its rows the target should have.
    pub rows: u64,
    /// Whether any row was written by one of the wanted transactions.
    pub is_written: bool,
    /// Each is followed by a space.
    pub addresses: String,
}

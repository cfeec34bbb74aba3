//! What the engine asks of a source whose rows can be read by key and by cursor.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_schemas::{Key, KeyRange, Row, SourceTime, Window};

use super::sink::{Digest, DigestOf};
use crate::catalog::{ConstraintsAndDefaults, TableInfo};
use crate::config::TableSpec;
use crate::error::Result;

/// The capability that polling, backfills and comparisons need.
#[async_trait]
pub trait RowSource: Send + Sync {
    /// The clock, then the open transactions, then the prepared ones, read in that order.
    async fn observe(&self) -> Result<Observation>;

    /// Runs one statement. The stream ends with a chunk marked `last`, and may be dropped before.
    fn read(&self, table: Arc<TableSpec>, read: Read) -> BoxStream<'static, Result<Chunk>>;

    /// The `n`th key of `range`, counting from one, whether or not its row passes the table's filter.
    async fn nth_key(&self, table: &TableSpec, range: &KeyRange, n: u64) -> Result<Option<Key>>;

    /// The highest key of `range`, and how many it has. For short ranges.
    async fn last_key(&self, table: &TableSpec, range: &KeyRange) -> Result<Option<(Key, u64)>>;

    /// The `n`th cursor value in `window`, counting from one, whatever the table's filter.
    async fn nth_cursor(&self, table: &TableSpec, window: &Window, n: u64) -> Result<Option<String>>;

    /// A key that two rows share or that has a NULL in it, as text. Reads the whole table.
    async fn faulty_key(&self, table: &TableSpec) -> Result<Option<String>>;

    /// `None` if the server cannot digest this table's columns. They are then compared row by row.
    async fn digest(&self, _table: &TableSpec, _range: &KeyRange, _of: DigestOf) -> Result<Option<Digest>> {
        Ok(None)
    }

    /// The rows that the target should have, by one plain statement that uses no key. `None` if it cannot count.
    async fn count(&self, _table: &TableSpec) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Whether to expect [`Found::writer`] on the table's rows. A wrong answer costs some writes, and loses none.
    fn names_writers(&self, _table: &TableInfo) -> bool {
        false
    }

    /// The table's foreign keys, defaults and the like.
    async fn constraints_and_defaults(&self, _table: &TableSpec) -> Result<ConstraintsAndDefaults> {
        Ok(ConstraintsAndDefaults::default())
    }
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub time: SourceTime,
    pub open: Vec<String>,
    pub prepared: Vec<String>,
    /// Open transactions that may have been listed under another id before, each with how that id began.
    /// One that is not in `open` counts only if it inherits a bound in this way.
    pub grown_from: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub enum Selection {
    /// In key order.
    Range(KeyRange),
    /// In any order. A key that the key columns cannot hold matches nothing.
    Keys(Vec<Key>),
    /// In `(cursor, key)` order.
    Keyset(Window),
    /// In cursor order.
    Ticks(Window),
    /// In any order.
    Unordered(Window),
    /// Rows of the range whose cursor is NULL, in key order.
    Unstamped(KeyRange),
}

/// How much of each row to fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    /// Rows come back as `Content::Row` with no cells.
    KeyOnly,
    /// Rows above this many bytes come back as `Content::Large`.
    UpTo(u64),
}

#[derive(Clone, Debug)]
pub struct Read {
    pub selection: Selection,
    pub limit: Option<usize>,
    pub fetch: Fetch,
    /// Also read the clock, after the statement has taken its snapshot.
    pub stamp: bool,
    /// Also read when the statement began, if that is before its snapshot. It is later than any
    /// clock read beforehand, so fewer of capture's older reads outrank this one.
    pub stamp_start: bool,
    /// Rows whose cursor is above this value come back as `Content::Excluded`.
    pub until: Option<String>,
    pub chunk_rows: usize,
    pub chunk_bytes: usize,
}

#[derive(Debug, Default)]
pub struct Chunk {
    pub rows: Vec<Found>,
    /// Memory that `rows` hold.
    pub bytes: usize,
    /// The clock that `Read::stamp` or `Read::stamp_start` asked for, if there are rows.
    pub clock: Option<SourceTime>,
    /// The last row's cursor, for selections by window.
    pub last_cursor: Option<String>,
    pub last: bool,
}

impl Chunk {
    #[inline]
    pub fn is_full(&self, read: &Read) -> bool {
        self.rows.len() >= read.chunk_rows || self.bytes >= read.chunk_bytes
    }

    #[inline]
    pub fn push(&mut self, found: Found) {
        let cells = if let Content::Row(row) = &found.content { row.packed().len() } else { 0 };
        self.bytes += size_of::<Found>() + found.key.packed().len() + cells;
        self.rows.push(found);
    }
}

#[derive(Clone, Debug, Hash)]
pub struct Found {
    pub key: Key,
    pub content: Content,
    /// Names the transaction that last wrote the row, where the source tells.
    pub writer: Option<u64>,
}

#[derive(Clone, Debug, Hash)]
pub enum Content {
    Row(Row),
    /// The row is soft-deleted or fails the filter, so the target should not have it.
    Excluded,
    /// The row was left in the server. It has at least this many bytes.
    Large(u64),
}

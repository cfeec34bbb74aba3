//! What the engine asks of a source. A source answers questions; the rules of capture are not its concern.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_schemas::{Column, Key, KeyRange, Row, SourceTime, TableName, Window};
use serde::{Deserialize, Serialize};

use crate::{Digest, DigestOf, Finding, Introspection, Lineage, Log, Pressure, Result, TableSpec};

/// Every method only reads, and may be called again after a failure.
#[async_trait]
pub trait Source: Send + Sync {
    /// The answer holds until [`has_changed`](Self::has_changed). Asking again then accepts the server as it is.
    async fn describe(&self) -> Result<SourceInfo>;

    /// Whether a server was met that is not as described: another one, or the same in another role.
    /// Whatever met it has failed as `Refused`, so nothing is read from it until it has been described.
    fn has_changed(&self) -> bool {
        false
    }

    /// What the server tells of its own past, and of the past of the tables in `catalog`.
    async fn lineage(&self, _catalog: &[TableInfo]) -> Result<Lineage> {
        Ok(Lineage::default())
    }

    /// Whether the server says that there is no such table. One that is only hidden from this user is not gone.
    async fn is_gone(&self, _table: &TableName) -> Result<bool> {
        Ok(false)
    }

    /// The rows that the target should have, by one plain statement that uses no key. `None` if it cannot count.
    async fn count(&self, _table: &TableSpec) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Whether to expect [`Found::writer`] on the table's rows. A wrong answer costs some writes, and loses none.
    fn names_writers(&self, _table: &TableInfo) -> bool {
        false
    }

    /// Set if the source is a log. Its rows then come from there, and cannot be asked for.
    fn log(&self) -> Option<&dyn Log>;

    /// Set if the source can tell more about its tables than [`catalog`](Self::catalog) does.
    fn introspection(&self) -> Option<&dyn Introspection> {
        None
    }

    /// Every table and view outside the system schemas. Partitions are part of their parent.
    async fn catalog(&self) -> Result<Vec<TableInfo>>;

    /// The type that the SQL `expression` has over a row of `table`.
    async fn type_of(&self, table: &TableName, expression: &str) -> Result<Column>;

    /// The clock, then the open transactions, then the prepared ones, read in that order.
    async fn observe(&self) -> Result<Observation>;

    /// Text that changes whenever anything is committed, where the server has such a thing.
    async fn commit_mark(&self) -> Result<Option<String>>;

    /// The positions of the windows that hold a row, whatever their tables' filters. Gives up soon on a locked table.
    async fn occupied(&self, windows: &[(Arc<TableSpec>, Window)]) -> Result<Vec<usize>>;

    async fn pressure(&self) -> Result<Pressure>;

    async fn clock(&self) -> Result<SourceTime>;

    /// From now on rows and keys are read from one snapshot, and [`clock`](Self::clock) stands just before it.
    /// `tables` are kept from being altered meanwhile.
    async fn hold_snapshot(&self, tables: &[Arc<TableSpec>]) -> Result<()>;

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

    /// `None` if the server cannot digest this table's columns.
    async fn digest(&self, table: &TableSpec, range: &KeyRange, of: DigestOf) -> Result<Option<Digest>>;

    /// Privileges, the real query plan, and whether anything keeps the cursor current.
    async fn review(&self, table: &TableSpec) -> Result<Vec<Finding>>;

    async fn trimmings(&self, table: &TableSpec) -> Result<Trimmings>;

    /// Statements for a person to run on the source, each ending in a semicolon.
    async fn setup(&self, table: &TableSpec, need: SourceNeed) -> Result<Vec<String>>;
}

#[derive(Clone, Copy, Debug)]
pub enum SourceNeed {
    Grant,
    CursorIndex,
    DeleteLog,
}

#[derive(Clone, Debug)]
pub struct SourceInfo {
    /// Product and version.
    pub product: String,
    /// What the database reports of itself. A copy made by dump and restore reports another.
    pub identity: String,
    pub default_schema: String,
    /// Time zones, besides UTC, that sessions get by default.
    pub zones: Vec<String>,
    /// Set when open transactions cannot be seen: why, and how to change that.
    pub blind: Option<Finding>,
    /// The same, when open transactions are seen but prepared ones are not.
    pub blind_to_prepared: Option<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableInfo {
    pub name: TableName,
    /// Changes when another table takes this name.
    pub id: String,
    /// The kind of server, such as `postgres`. A target of the same kind keeps the declared types.
    pub engine: String,
    pub is_view: bool,
    pub is_partitioned: bool,
    pub columns: Vec<Column>,
    /// Ordered indexes over plain columns and all rows, the primary key first.
    pub indexes: Vec<Index>,
    /// Types that the source's users defined, each after those that it is built from.
    pub types: Vec<UserType>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserType {
    /// As columns declare it.
    pub name: String,
    /// Statements in the source's SQL that make it in a database that lacks it.
    pub create: Vec<String>,
    /// An enum's.
    pub labels: Vec<String>,
}

/// What an application relies on besides a table's rows.
#[derive(Clone, Debug, Default)]
pub struct Trimmings {
    pub foreign_keys: Vec<ForeignKey>,
    pub defaults: Vec<(String, ColumnDefault)>,
    /// Checks, triggers and special indexes, in the source's SQL.
    pub others: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    pub unique: bool,
    pub primary: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    /// In standard SQL, such as `ON DELETE CASCADE`.
    pub actions: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnDefault {
    Serial,
    Now,
    /// A value in the form of the column's cells.
    Constant(String),
    /// In the source's SQL.
    Expression(String),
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
    pub fn is_full(&self, read: &Read) -> bool {
        self.rows.len() >= read.chunk_rows || self.bytes >= read.chunk_bytes
    }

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

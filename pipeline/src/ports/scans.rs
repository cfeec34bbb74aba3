//! What the engine asks of a source in order to look for changes cheaply.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use rowtide_schemas::{Key, KeyRange, TableName};

use super::sink::{Digest, DigestOf};
use crate::config::TableSpec;
use crate::error::Result;

/// The capability to tell which tables, and which parts of them, have moved.
#[async_trait]
pub trait Scans: Send + Sync {
    /// The counter of each table in `schemas` that has one.
    async fn counters(&self, schemas: &[String]) -> Result<HashMap<TableName, Counter>>;

    /// Whether a counter usually moves with the commit itself, and not some seconds later.
    fn counts_at_commit(&self) -> bool {
        false
    }

    /// What the budget should leave of the source's time for polls, and for reading the catalog and the counters.
    fn polling_share(&self, _tables: usize) -> f64 {
        0.0
    }

    /// Whether an index finds each range of keys, and the server can hash what `of` covers.
    async fn can_digest_ranges(&self, table: &TableSpec, of: DigestOf) -> Result<bool>;

    /// For each of `ranges`, how many rows the target should have, and a hash of them. Only this source need agree
    /// with it. For whole rows it is the XOR of their [`row_hashes`](Self::row_hashes).
    async fn digest_ranges(&self, table: &TableSpec, ranges: &[KeyRange], of: DigestOf) -> Result<Vec<(u64, u64)>>;

    /// The first `limit` keys of `range`, each with the hash that its row adds to a digest. A row that the target
    /// should not have has none. `None` if the server cannot hash the rows.
    async fn row_hashes(
        &self,
        table: &TableSpec,
        range: &KeyRange,
        limit: usize,
        salt: u32,
    ) -> Result<Option<RowHashes>>;

    /// The first `limit` keys of `range`, each with a number that changes when its row does, and is cheaper than a hash.
    /// `None` if there is no such number.
    async fn checksums(&self, _table: &TableSpec, _range: &KeyRange, _limit: usize) -> Result<Option<Vec<(Key, u64)>>> {
        Ok(None)
    }

    /// A digest of the table's keys, by one plain statement as for a count. `None` if the server cannot make it.
    async fn digest_all_keys(&self, _table: &TableSpec, _salt: u32) -> Result<Option<Digest>> {
        Ok(None)
    }

    /// The highest value of a cursor that is a number.
    async fn highest_cursor(&self, table: &TableSpec) -> Result<Option<i128>>;

    /// By the server's statistics. `None` if it has none.
    async fn estimate(&self, table: &TableSpec) -> Result<Option<Estimate>>;

    /// A table without a key is read from a copy that the source takes when it is first asked, and whose chunks bring
    /// their own clock. After this call it takes a new one.
    fn forget_copy(&self, table: &TableName);
}

pub type RowHashes = Vec<(Key, Option<u64>)>;

/// Something that usually changes when a table's rows do. It can lag or stand still, so it proves nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    pub value: String,
    /// False while a further change could leave `value` as it is, as within the second that it names.
    pub is_settled: bool,
}

/// A table's size, and roughly how long it keeps the source busy to go over it.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub rows: u64,
    pub scan_keys: Duration,
    pub hash_rows: Duration,
}

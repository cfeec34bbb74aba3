//! The key ranges of a backfill, which processes lease one by one.

use async_trait::async_trait;
use rowtide_schemas::{KeyRange, TableName};

use super::tables::Lease;
use crate::error::Result;

#[async_trait]
pub trait RangeStore: Send + Sync {
    /// Replaces the table's ranges, if the lease is still the current one.
    async fn set_ranges(&self, lease: &Lease, backfill: i64, ranges: &[KeyRange]) -> Result<bool>;
    /// Leases an unfinished range that no registered worker has.
    async fn claim_range(&self, table: &TableName, backfill: i64, worker: &str) -> Result<Option<RangeLease>>;
    /// Stores the range's progress, if its lease is still the current one.
    async fn save_range(&self, table: &TableName, range: &RangeLease) -> Result<bool>;
    async fn release_ranges(&self, table: &TableName, worker: &str) -> Result<()>;
    async fn range_progress(&self, table: &TableName, backfill: i64) -> Result<RangeProgress>;
}

#[derive(Clone, Debug)]
pub struct RangeLease {
    pub backfill: i64,
    pub number: u32,
    pub fence: u64,
    /// `None` once it is all copied.
    pub remaining: Option<KeyRange>,
    pub copied: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RangeProgress {
    pub ranges: u64,
    pub unfinished: u64,
    pub copied: u64,
}

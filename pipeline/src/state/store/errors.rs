//! The error table, which holds the rows that the target did not take.

use async_trait::async_trait;
use rowtide_schemas::{Key, SourceTime, TableName, Version};

use crate::error::Result;
use crate::ports::Rejection;

#[async_trait]
pub trait ErrorTable: Send + Sync {
    /// Adds the rows, or counts another attempt. An older version never replaces a newer one.
    async fn park(&self, table: &TableName, rows: &[Rejection]) -> Result<()>;
    /// Clears each key that is parked at the given version or below.
    async fn unpark(&self, table: &TableName, keys: &[(Key, Version)]) -> Result<()>;
    /// Counts no further than `limit`.
    async fn count_parked(&self, table: &TableName, limit: u64) -> Result<u64>;
    /// The tables that have a parked row which waiting can help.
    async fn waiting_tables(&self) -> Result<Vec<TableName>>;
    /// A page in the store's own order, starting past `after`.
    async fn parked(
        &self,
        table: &TableName,
        which: Parked,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<ParkedRow>>;
    async fn parked_among(&self, table: &TableName, keys: &[Key]) -> Result<Vec<ParkedRow>>;
}

/// Which parked rows are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Parked {
    All,
    /// Those that waiting can help, as when a parent row has yet to arrive.
    Waiting,
}

#[derive(Clone, Debug)]
pub struct ParkedRow {
    pub rejection: Rejection,
    pub first_seen: SourceTime,
    pub last_seen: SourceTime,
    pub attempts: u64,
}

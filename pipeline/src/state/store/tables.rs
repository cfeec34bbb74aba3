//! Each table's state, and the lease that allows storing it.

use async_trait::async_trait;
use rowtide_schemas::TableName;

use crate::error::{Error, Result};
use crate::state::table_state::TableState;

#[async_trait]
pub trait TableStore: Send + Sync {
    async fn tables(&self) -> Result<Vec<StoredTable>>;
    async fn table(&self, table: &TableName) -> Result<Option<StoredTable>>;
    /// Leases the table to `worker` under a higher fence, unless another registered worker has it.
    /// Fails with [`Error::forgotten`] if it has no state, and the notes say that it was forgotten.
    async fn claim(&self, table: &TableName, worker: &str) -> Result<Option<StoredTable>>;
    /// Stores each state if its lease is still the current one, and says whether it was.
    async fn save(&self, states: &[(Lease, TableState)]) -> Result<Vec<bool>>;
    /// Stores a state without the lease, if the revision is still `revision`, and raises it.
    async fn edit(&self, table: &TableName, revision: u64, state: &TableState) -> Result<bool>;
    /// Asks the holder to catch up. It has once `TableState::served` reaches the returned number.
    async fn request(&self, table: &TableName, depth: CatchUp) -> Result<u64>;
    /// The statements that remove all that is stored for the table, after running them if `really`.
    async fn remove_table(&self, _table: &TableName, _really: bool) -> Result<Vec<String>> {
        Err(Error::usage("this state store cannot forget one table", "Leave the table out with --exclude"))
    }
}

/// Changes a table's state from outside. Its holder can store nothing more until it has opened the table again.
/// Gives what `change` gave, or `None` if the table has no state.
pub(crate) async fn edit<T>(
    store: &dyn TableStore,
    table: &TableName,
    change: impl Fn(&mut TableState) -> T,
) -> Result<Option<T>> {
    while let Some(mut stored) = store.table(table).await? {
        let outcome = change(&mut stored.state);
        if store.edit(table, stored.lease.revision, &stored.state).await? {
            return Ok(Some(outcome));
        }
    }
    Ok(None)
}

/// How much a table's holder is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CatchUp {
    /// Deliver what its cursor shows.
    Changes,
    /// Also find deletes, and retry the rows that wait.
    Thorough,
}

/// The right to store a table's state. A new holder raises `fence`; an edit from outside raises `revision`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub table: TableName,
    pub fence: u64,
    pub revision: u64,
}

/// The numbers of the latest request to catch up, and of the latest that included deletes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    pub latest: u64,
    pub thorough: u64,
}

#[derive(Clone, Debug)]
pub struct StoredTable {
    pub lease: Lease,
    pub owner: Option<String>,
    pub state: TableState,
}

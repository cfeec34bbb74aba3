//! A table's lease, as the process that holds it uses it.

use std::ops::Deref;
use std::sync::Arc;

use rowtide_schemas::TableName;

use super::lease_keeper::LeaseKeeper;
use super::leased_state::LeasedState;
use crate::error::Result;

/// Derefs to the state that the lease guards.
#[derive(Clone)]
pub(crate) struct HeldLease {
    pub keeper: Arc<LeaseKeeper>,
    state: Arc<LeasedState>,
}

impl HeldLease {
    /// `None` if another process holds the table.
    pub async fn claim(keeper: &Arc<LeaseKeeper>, table: &TableName) -> Result<Option<Self>> {
        Ok(keeper.claim(table).await?.map(|state| Self { keeper: keeper.clone(), state }))
    }

    /// Returns at a moment when the lease certainly holds.
    pub async fn confirm(&self) -> Result<()> {
        self.keeper.confirm(&self.state).await
    }

    /// Stores the state now. Fails if the lease is no longer the current one.
    pub async fn commit(&self) -> Result<()> {
        self.keeper.commit(&self.state).await
    }

    /// Stores the state now, if the lease still allows it.
    pub async fn flush(&self) -> Result<()> {
        self.keeper.flush(&self.state).await
    }
}

impl Deref for HeldLease {
    type Target = LeasedState;

    fn deref(&self) -> &LeasedState {
        &self.state
    }
}

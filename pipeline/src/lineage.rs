//! What a server can tell of its past, beyond its identity. Restores and DDL change rows without changing their stamps.

use std::collections::BTreeMap;

use rowtide_schemas::TableName;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default)]
pub struct Lineage {
    /// Changes when the server restarts, or another takes its place.
    pub run: String,
    pub identifies: Identifies,
    /// A table is left out if the server tells nothing of it.
    pub tables: BTreeMap<TableName, Revision>,
}

/// What an equal `SourceInfo::identity` proves to be the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Identifies {
    #[default]
    Database,
    /// The database may have been dropped and made anew.
    Server,
    /// Many servers have this identity.
    Nothing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Differs for a table that was made at another time, and sorts older tables first.
    pub created: String,
    /// Changes with the DDL that leaves `created` as it is.
    pub changed: String,
}

/// Changes when a target table may have been restored while its state was not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incarnation {
    /// Changes when the table is made anew, as by loading a dump. rowtide's own DDL can do that too.
    pub table: String,
    /// Changes when the server restarts, or another takes its place. Empty if the state is in that server.
    pub run: String,
}

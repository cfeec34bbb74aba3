//! The operations that are being retried, so that a person can be told what a table waits for.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rowtide_schemas::{SourceTime, TableName};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// What holds a table up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// By rowtide's own clock.
    pub since: SourceTime,
    pub reason: String,
    /// Another session is seen to hold a lock that is in its way.
    #[serde(default)]
    pub is_locked: bool,
}

/// The tables that it is for, and what it waits for.
type Operation = (Arc<[TableName]>, Wait);

#[derive(Default)]
pub(crate) struct Waits {
    /// The oldest has the lowest number.
    operations: Mutex<BTreeMap<u64, Operation>>,
    pub begun: Notify,
}

/// One operation's place among the [`Waits`], until it is dropped.
pub(crate) struct Waiting {
    waits: Arc<Waits>,
    number: u64,
}

impl Waits {
    pub fn begin(self: &Arc<Self>, tables: Arc<[TableName]>, reason: String) -> Waiting {
        let mut operations = self.operations.lock();
        let number = operations.last_key_value().map_or(0, |(last, _)| last + 1);
        operations.insert(number, (tables, Wait { since: jiff::Timestamp::now().into(), reason, is_locked: false }));
        self.begun.notify_one();
        Waiting { waits: self.clone(), number }
    }

    /// Each table's oldest.
    pub fn by_table(&self) -> BTreeMap<TableName, Wait> {
        let operations = self.operations.lock();
        let of_each =
            operations.values().rev().flat_map(|(tables, wait)| tables.iter().map(move |table| (table, wait)));
        of_each.map(|(table, wait)| (table.clone(), wait.clone())).collect()
    }
}

impl Waiting {
    pub fn set_reason(&self, reason: String) {
        self.waits.operations.lock().entry(self.number).and_modify(|(_, wait)| wait.reason = reason);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.waits.operations.lock().remove(&self.number);
    }
}

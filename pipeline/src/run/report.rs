//! What a run did for each table.

use std::collections::BTreeMap;

use rowtide_schemas::TableName;

use crate::delivery::TableOpener;
use crate::error::{Error, Result};
use crate::retry::Retry;
use crate::state::Tally;

#[derive(Clone, Debug)]
pub struct TableReport {
    pub name: TableName,
    pub tally: Tally,
    pub parked: u64,
    /// Why the table could not be synced.
    pub error: Option<Error>,
}

/// Each table of a run, with its failure if it has had one.
pub(super) type TableErrors = BTreeMap<TableName, Option<Error>>;

pub(super) async fn reports(opener: &TableOpener, retry: &Retry, errors: TableErrors) -> Result<Vec<TableReport>> {
    let mut reports = Vec::new();
    for (name, error) in errors {
        let parked = retry.run(|| opener.servers.store.count_parked(&name, u64::MAX)).await?;
        reports.push(TableReport { tally: opener.progress.update(&name, |shown| shown.tally), name, parked, error });
    }
    Ok(reports)
}

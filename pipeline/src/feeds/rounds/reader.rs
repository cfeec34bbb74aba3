//! Turns the pages that a round reads into records.

use rowtide_schemas::{Key, Record, Version};
use tokio::sync::OwnedSemaphorePermit;

use crate::delivery::{Lane, Pager, Route, Table, too_large};
use crate::error::Result;
use crate::ports::{Content, Found, Rejection};

pub(super) struct RecordReader<'a> {
    table: &'a Table,
    pub pager: Pager<'a>,
    version: Version,
    /// Rows that did not fit in their page. Each is read by itself.
    large: Vec<Key>,
}

#[derive(Default)]
pub(super) struct Records {
    pub records: Vec<Record>,
    /// Rows that could not even be read.
    pub refused: Vec<Rejection>,
    _memory: Option<OwnedSemaphorePermit>,
}

impl<'a> RecordReader<'a> {
    pub fn new(table: &'a Table, pager: Pager<'a>, version: Version) -> Self {
        Self { table, pager, version, large: Vec::new() }
    }

    /// A key that has no row gives a delete.
    pub fn of_keys(table: &'a Table, keys: &[Key], version: Version) -> Self {
        Self::new(table, Pager::new(table, Lane::Live, Route::Keys(keys.to_vec())).reporting_absent(), version)
    }

    pub async fn next(&mut self) -> Result<Option<Records>> {
        let large = self.large.pop();
        let is_alone = large.is_some();
        let page = match large {
            Some(key) => Pager::new(self.table, Lane::Large, Route::Keys(vec![key])).next().await?,
            None => self.pager.next().await?,
        };
        let Some(page) = page else { return Ok(None) };
        let (mut read, version) = (Records { _memory: Some(page.memory), ..Records::default() }, self.version);
        for Found { key, content, .. } in page.rows {
            match content {
                Content::Row(row) => read.records.push(Record { key, version, row: Some(row) }),
                Content::Excluded => read.records.push(Record { key, version, row: None }),
                Content::Large(bytes) if is_alone => {
                    read.refused.push(too_large(self.table, key.detached(), version, bytes))
                }
                Content::Large(_) => self.large.push(key.detached()),
            }
        }
        Ok(Some(read))
    }
}

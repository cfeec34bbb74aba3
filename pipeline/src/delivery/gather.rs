//! Retrying parked rows in one batch, although they are more than a page.
//!
//! Rows that have swapped a unique value can only be written together. Paging, and large rows going alone, part them.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_schemas::{Key, Record};

use super::KEYS_AT_ONCE;
use super::channel::{PendingBatch, send};
use super::lanes::Lane;
use super::pager::{Pager, Route, Versioning};
use super::table::Table;
use crate::error::Result;
use crate::ports::{Batch, Content, Found, Log, Message, Payload, Purpose};
use crate::state::Tally;

struct Gathered<'a> {
    table: &'a Arc<Table>,
    records: HashMap<Key, Record>,
    payloads: Vec<(Key, Payload)>,
    bytes: usize,
}

/// Sends the parked rows with `keys` in as few batches as memory allows. Returns how many fewer are parked afterwards.
pub(super) async fn retry_together(table: &Arc<Table>, keys: &[Key]) -> Result<u64> {
    let (store, retry, name) = (&table.store, &table.retry, table.name());
    let _alone = retry.unless_stopped(table.load.lanes.gathering.lock()).await?;
    let mut gathered = Gathered { table, records: HashMap::new(), payloads: Vec::new(), bytes: 0 };
    for keys in keys.chunks(KEYS_AT_ONCE / 4) {
        match table.source.log() {
            Some(log) => gathered.reread(log, keys).await?,
            None => {
                for large in gathered.read(Lane::Bulk, keys.to_vec()).await? {
                    gathered.read(Lane::Large, vec![large]).await?;
                }
            }
        }
    }
    gathered.send().await?;
    table.target.take_collisions();
    let mut left = 0;
    for keys in keys.chunks(KEYS_AT_ONCE / 4) {
        left += retry.run(|| store.parked_among(name, keys)).await?.len();
    }
    Ok(keys.len().saturating_sub(left) as u64)
}

impl Gathered<'_> {
    /// Reads rows afresh, and returns the keys of those that are too large for the lane.
    async fn read(&mut self, lane: Lane, keys: Vec<Key>) -> Result<Vec<Key>> {
        let mut pager = Pager::new(self.table, lane, Route::Keys(keys)).versioning(Versioning::BeforeSnapshot);
        let mut large = Vec::new();
        while let Some(page) = pager.next().await? {
            for Found { key, content, .. } in page.rows {
                match content {
                    Content::Row(row) => self.add(Record { key, version: page.clock.into(), row: Some(row) }),
                    Content::Large(_) => large.push(key.detached()),
                    Content::Excluded => {}
                }
            }
        }
        self.send_if_full().await.map(|()| large)
    }

    async fn reread(&mut self, log: &dyn Log, keys: &[Key]) -> Result<()> {
        let table = self.table;
        let parked = table.retry.run(|| table.store.parked_among(table.name(), keys)).await?;
        for payload in parked.iter().filter_map(|parked| parked.rejection.payload.as_ref()) {
            let message = table.retry.run(|| log.reread(&table.spec, payload)).await?;
            if let Some(Message { payload, content: Ok(Some(envelope)), .. }) = message {
                self.payloads.push((envelope.record.key.clone(), payload));
                self.add(envelope.record);
                self.send_if_full().await?;
            }
        }
        Ok(())
    }

    fn add(&mut self, record: Record) {
        self.bytes += size_of::<Record>() + record.row.as_ref().map_or(0, |row| row.packed().len());
        // A statement that is run again repeats rows.
        self.records.insert(record.key.clone(), record);
    }

    async fn send_if_full(&mut self) -> Result<()> {
        // A batch may have as many bytes as one row.
        if (self.bytes as u64) < self.table.load.max_row_bytes { Ok(()) } else { self.send().await }
    }

    async fn send(&mut self) -> Result<()> {
        self.bytes = 0;
        let mut records: Vec<_> = std::mem::take(&mut self.records).into_values().collect();
        records.sort_unstable_by(|left, right| left.key.packed().cmp(right.key.packed()));
        self.table.count(Tally { read: records.len() as u64, ..Tally::default() });
        let batch = Batch { records, purpose: Purpose::Retry, replaces: Vec::new() };
        let payloads = std::mem::take(&mut self.payloads);
        send(self.table, Lane::Large, PendingBatch { batch, refused: Vec::new(), payloads, memory: None }).await
    }
}

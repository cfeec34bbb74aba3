//! Turns pages into versioned records, and keeps them in flight.
//!
//! A record's version is the source's clock when its row was read. Capture reads the clock after its SELECT has taken
//! its snapshot. Backfills and repairs read it before. So a read that missed a commit never outranks the capture read
//! that follows that commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rowtide_schemas::{Key, Record, Version};

use super::channel::{Ack, PendingBatch, send, until_writable};
use super::in_flight::InFlight;
use super::lanes::{GATHERED_BATCHES, Lane};
use super::pager::{Page, Pager, Route, Versioning};
use super::table::Table;
use super::version_issuer::VersionIssuer;
use crate::config::Load;
use crate::error::{Error, Result};
use crate::ports::{Batch, Content, Found, Purpose, Rejection};
use crate::state::{HeldLease, Tally};

/// One reader's batches. `P` is what it stores to resume from.
pub(crate) struct Flow<'a, P> {
    table: &'a Arc<Table>,
    lane: Lane,
    purpose: Purpose,
    /// Set for the capture reader.
    issuer: Option<VersionIssuer<'a>>,
    /// Versions that the target was seen to hold, before any of these rows were read.
    seen: HashMap<Key, Version>,
    large: Vec<Key>,
    in_flight: InFlight<Ack, P>,
}

impl<'a, P> Flow<'a, P> {
    pub fn new(table: &'a Arc<Table>, lane: Lane, purpose: Purpose) -> Self {
        Self { table, lane, purpose, issuer: None, seen: HashMap::new(), large: Vec::new(), in_flight: InFlight::new() }
    }

    /// The flow of the table's one capture reader, which needs the lease.
    pub fn for_capture(table: &'a Arc<Table>, lease: &'a HeldLease) -> Self {
        Self { issuer: Some(VersionIssuer(lease)), ..Self::new(table, Lane::Live, Purpose::Change) }
    }

    pub fn pager(&self, route: Route) -> Pager<'a> {
        self.pager_in(self.lane, route)
    }

    fn pager_in(&self, lane: Lane, route: Route) -> Pager<'a> {
        let versioning = if self.issuer.is_some() { Versioning::AfterSnapshot } else { Versioning::BeforeSnapshot };
        Pager::new(self.table, lane, route).versioning(versioning)
    }

    /// Sends a page. `position` turns the `rest` of the route, which is unread, into a point to resume from.
    pub async fn forward(&mut self, page: Page, rest: &Route, position: impl FnOnce(&Route) -> P) -> Result<()> {
        self.send_page(page).await?;
        self.send_large_rows().await?;
        self.in_flight.reached(position(rest));
        Ok(())
    }

    /// Sends a page without reaching a position. Its large rows are left to `send_large_rows`.
    pub async fn send_page(&mut self, page: Page) -> Result<()> {
        self.send_in(self.lane, page).await
    }

    /// All rows before `position` have been sent.
    pub fn reach(&mut self, position: P) {
        self.in_flight.reached(position);
    }

    /// The furthest position whose rows are all acknowledged, if it has moved.
    pub fn take_released(&mut self) -> Option<P> {
        self.in_flight.take_released()
    }

    /// Waits for all acknowledgements.
    pub async fn settle(&mut self) -> Result<()> {
        self.in_flight.settle(0).await
    }

    /// Reads and sends the rows that were too large for their page. No statement may be open, as waiting
    /// for a second connection could then deadlock.
    pub async fn send_large_rows(&mut self) -> Result<()> {
        for key in std::mem::take(&mut self.large) {
            let mut pager = self.pager_in(Lane::Large, Route::Keys(vec![key]));
            while let Some(page) = pager.next().await? {
                self.send_in(Lane::Large, page).await?;
            }
        }
        Ok(())
    }

    async fn send_in(&mut self, lane: Lane, page: Page) -> Result<()> {
        if page.rows.is_empty() {
            return Ok(());
        }
        self.require_distinct_keys(&page.rows)?;
        let version = match self.issuer {
            Some(issuer) => self.table.retry.unless_stopped(issuer.issue(page.clock)).await??,
            None => page.clock.into(),
        };
        let (mut records, mut refused) = (Vec::with_capacity(page.rows.len()), Vec::new());
        for Found { key, content, .. } in page.rows {
            match content {
                Content::Row(row) => records.push(Record { key, version, row: Some(row) }),
                // Capture removes a row that stops belonging; one that never did needs no tombstone.
                Content::Excluded if self.purpose == Purpose::Backfill => {}
                Content::Excluded => records.push(Record { key, version, row: None }),
                Content::Large(_) if lane != Lane::Large => self.large.push(key.detached()),
                Content::Large(bytes) => refused.push(too_large(self.table, key, version, bytes)),
            }
        }
        self.table.count(Tally { read: (records.len() + refused.len()) as u64, ..Tally::default() });
        self.send_records(records, refused, lane, Some(page.memory)).await
    }

    async fn send_records(
        &mut self,
        records: Vec<Record>,
        refused: Vec<Rejection>,
        lane: Lane,
        mut memory: Option<tokio::sync::OwnedSemaphorePermit>,
    ) -> Result<()> {
        if records.is_empty() && refused.is_empty() {
            return Ok(());
        }
        let outranks = |record: &Record| {
            let seen = self.seen.get(&record.key).filter(|seen| **seen > record.version)?;
            Some((record.key.clone(), *seen))
        };
        let replaces = if self.seen.is_empty() { Vec::new() } else { records.iter().filter_map(outranks).collect() };
        let depth = match self.purpose {
            Purpose::Backfill if self.table.load.gathers => GATHERED_BATCHES,
            // A backfill range is written one page after another, so that its index pages fill in order.
            Purpose::Backfill => 1,
            _ => self.table.load.workers,
        };
        until_writable(self.table, &mut memory).await?;
        self.in_flight.settle(depth - 1).await?;
        let batch = Batch { records, purpose: self.purpose, replaces };
        self.in_flight.sent(send(self.table, lane, PendingBatch { batch, refused, payloads: Vec::new(), memory }));
        Ok(())
    }

    fn require_distinct_keys(&self, rows: &[Found]) -> Result<()> {
        if self.table.spec.key_is_enforced() {
            return Ok(());
        }
        let mut keys = HashSet::new();
        rows.iter().find(|found| !keys.insert(&found.key)).map_or(Ok(()), |twin| Err(faulty_key(&twin.key.to_string())))
    }
}

pub(crate) fn too_large(table: &Table, key: Key, version: Version, bytes: u64) -> Rejection {
    let largest = table.load.max_row_bytes;
    let limit =
        if largest.is_multiple_of(1 << 20) { format!("{} MiB", largest >> 20) } else { format!("{largest} bytes") };
    let or_raise = if largest < Load::LARGEST_ROW { ", or raise `max_row_size`" } else { "" };
    let reason = format!(
        "the row has {bytes} bytes, and rowtide's limit is {limit}. Leave its large column out with `exclude_columns`{or_raise}"
    );
    Rejection { key, version, column: None, reason, waits: false, payload: None }
}

pub(crate) fn faulty_key(key: &str) -> Error {
    Error::needs_person(
        format!("its key does not identify rows: {key} is repeated or holds a NULL"),
        "Set `key` to columns that are unique together and never NULL",
    )
}

/// Reads each key afresh and sends what is there: the row, or a delete. With each key goes the
/// version that the target was seen to hold, if it was looked at.
pub(crate) async fn refresh(
    table: &Arc<Table>,
    lane: Lane,
    purpose: Purpose,
    keys: impl Iterator<Item = (Key, Option<Version>)>,
) -> Result<()> {
    let mut flow = Flow::new(table, lane, purpose);
    let mut absent = HashSet::new();
    // The copy of a table that is read whole can be older than what was seen. Only a version from the future is then surely wrong.
    let replaceable = if table.spec.is_read_whole() { table.clock().await?.into() } else { Version(i64::MIN) };
    for (key, seen) in keys {
        flow.seen.extend(seen.filter(|seen| *seen > replaceable).map(|seen| (key.clone(), seen)));
        absent.insert(key);
    }
    let mut asked: Vec<_> = absent.iter().cloned().collect();
    asked.sort_unstable_by(|left, right| left.packed().cmp(right.packed()));
    let mut pager = flow.pager(Route::Keys(asked.clone()));
    let mut earliest = None;
    while let Some(page) = pager.next().await? {
        earliest.get_or_insert(page.clock);
        page.rows.iter().for_each(|found| {
            absent.remove(&found.key);
        });
        flow.forward(page, pager.rest(), |_| ()).await?;
    }
    if let Some(clock) = earliest {
        let deletes = asked.into_iter().filter(|key| absent.contains(key));
        let deletes = deletes.map(|key| Record { key, version: clock.into(), row: None }).collect();
        flow.send_records(deletes, Vec::new(), lane, None).await?;
    }
    flow.settle().await
}

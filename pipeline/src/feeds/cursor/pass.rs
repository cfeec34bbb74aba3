//! A pass takes a table from its offset to a fresh sample, and only then makes that the offset.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::{Edge, Offset, Pass, Sample, SourceTime, Window};
use tokio::sync::watch;
use tokio::time::Instant;

use super::live_tail::LiveTail;
use super::poll::Poller;
use super::reader::{CaptureReader, Turn};
use super::rule::low;
use super::sent_rows::SentRowCache;
use super::serial::{add_mark, ids_since, read_mark};
use super::window::windows;
use crate::config::{Cursor, Paging, TableSpec};
use crate::delivery::{Flow, KEYS_AT_ONCE, Lane, Page, Pager, Route, Table, refresh};
use crate::error::{Error, Result};
use crate::ports::Purpose;
use crate::state::{HeldLease, Scanning, TableState, Urgency};

/// The rest of a pass that has met this many rows is noted as a whole, so that xmin can leave it out.
const LONG_PASS_ROWS: usize = 20_000;

pub(crate) struct Capture<'a> {
    pub(super) table: &'a Arc<Table>,
    pub(super) lease: &'a HeldLease,
    pub(super) poller: &'a Poller,
    reader: &'a CaptureReader,
    sent_deletes: SentRowCache,
    /// The last pass met no row.
    is_idle: bool,
    /// Everything committed before this instant has been delivered.
    caught_up: &'a watch::Sender<Option<Instant>>,
}

impl<'a> Capture<'a> {
    pub fn new(
        table: &'a Arc<Table>,
        lease: &'a HeldLease,
        poller: &'a Poller,
        reader: &'a CaptureReader,
        caught_up: &'a watch::Sender<Option<Instant>>,
    ) -> Self {
        Self { table, lease, poller, reader, sent_deletes: SentRowCache::default(), is_idle: false, caught_up }
    }

    /// The cursors that a pass reads by: the delete log's and the table's own.
    pub(super) fn cursors(&self) -> impl Iterator<Item = (&'a Arc<TableSpec>, &'a Cursor)> + use<'a> {
        let spec = &self.table.spec;
        let log = spec.delete_log.iter().filter_map(|log| log.spec.as_ref());
        log.chain([spec]).filter_map(|spec| Some((spec, spec.cursor.as_ref()?)))
    }

    /// Delivers all that was committed before `not_before`. Returns its sample's start, and the source's busy time.
    pub async fn pass(&mut self, not_before: Instant) -> Result<(Instant, Duration)> {
        let Self { table, lease, poller, .. } = *self;
        let Some(Offset::Polled { sample: mut from, pass }) = lease.read(|state| state.offset.clone()) else {
            self.caught_up.send_replace(Some(Instant::now()));
            return Ok((Instant::now(), Duration::ZERO));
        };
        if let Some(unfinished) = pass {
            Box::pin(self.read_windows(&from, &unfinished.to, unfinished.remaining)).await?;
            from = unfinished.to;
        }
        let to = table.retry.run(|| poller.sampler.since(not_before)).await?;
        if to.value.time < from.time {
            tracing::warn!(
                table = %table.name(), offset = %from.time, clock = %to.value.time,
                "the source's clock is behind the offset; rewinding to read the table again"
            );
            lease.update(Urgency::Soon, TableState::request_comparison);
        }
        let low = self.within_serial_marks(low(&from, &to.value), &to.value);
        let busy = if table.retry.unless_stopped(self.finds_nothing(low, to.value.time)).await? {
            let turn = table.retry.unless_stopped(self.reader.turn()).await?;
            self.advance_offset(turn, &to.value, Urgency::Idle);
            Duration::ZERO
        } else {
            let windows_to_read = table.spec.cursor.as_ref().map(|cursor| self.windows(cursor, low, to.value.time));
            // Boxed, so that thousands of idle tables that wait for one probe do not each hold room for it.
            Box::pin(self.read_windows(&from, &to.value, windows_to_read.unwrap_or_default())).await?
        };
        self.caught_up.send_replace(Some(to.begun));
        // A delete log alone says nothing of updates.
        if table.spec.cursor.is_some() {
            table.progress.update(table.name(), |progress| progress.caught_up = Some(to.begun));
        }
        Ok((to.begun, busy))
    }

    /// Where open transactions are not seen, one may hold an id below the first mark until the lag has passed. Rather
    /// than read the whole table in every pass until then, this has it compared afterwards.
    fn within_serial_marks(&self, low: SourceTime, to: &Sample) -> SourceTime {
        let first = self.lease.read(|state| Some(state.scanning()?.serial_marks.first()?.time));
        let Some(usable) = first.map(|time| time.plus(self.table.spec.rules.lag)) else { return low };
        if to.tracked || low >= usable || self.table.spec.delete_log.is_some() {
            return low;
        }
        if to.time >= usable {
            self.lease.update(Urgency::Soon, TableState::request_comparison);
        }
        usable
    }

    fn windows(&self, cursor: &Cursor, low: SourceTime, high: SourceTime) -> Vec<Window> {
        let lag = self.table.spec.rules.lag;
        if !cursor.is_serial() {
            return windows(cursor, lag, low, high);
        }
        self.lease.read(|state| vec![ids_since(state.scanning().map_or(&[], |own| &own.serial_marks), low.minus(lag))])
    }

    /// Whether a probe that is shared with other idle tables shows no stamp from `low` to `high`.
    async fn finds_nothing(&self, low: SourceTime, high: SourceTime) -> bool {
        // The others would wait for a table that is slow to plan or to read.
        let is_quick = |(spec, cursor): (&Arc<TableSpec>, &Cursor)| {
            !cursor.is_costly() && !spec.source.is_view && !spec.source.is_partitioned
        };
        if !self.is_idle
            || self.lease.keeper.held() < 2
            || *self.table.load.paused.borrow()
            || !self.cursors().all(is_quick)
        {
            return false;
        }
        let asked = self.cursors().flat_map(|(spec, cursor)| {
            self.windows(cursor, low, high).into_iter().map(|window| (spec.clone(), window))
        });
        let asked: Vec<_> = asked.collect();
        !asked.is_empty() && self.poller.idle_probe.are_empty(asked).await
    }

    /// Reads the `remaining` windows of the pass, sends their rows, and makes `to` the offset.
    /// Returns the source's busy time.
    async fn read_windows(&mut self, from: &Sample, to: &Sample, remaining: Vec<Window>) -> Result<Duration> {
        let Self { table, lease, poller, .. } = *self;
        let paging = table.spec.cursor.as_ref().map_or(Paging::Stream, |cursor| cursor.paging);
        let mut turn = table.retry.unless_stopped(self.reader.turn()).await?;
        let mut flow = Flow::for_capture(table, lease);
        let mut pager = flow.pager(Route::Windows(remaining.into(), paging));
        let note_remaining = |released: Option<Option<Vec<Window>>>| {
            if let Some(remaining) = released.flatten().filter(|remaining| !remaining.is_empty()) {
                let pass = Some(Pass { to: to.clone(), remaining });
                lease.update(Urgency::Idle, |state| state.offset = Some(Offset::Polled { sample: from.clone(), pass }));
            }
        };
        let mut sent = false;
        self.is_idle = true;
        let low = low(from, to);
        let mut live_tail = LiveTail::of_pass(table, poller, from.time.since(low), to.time);
        let mut sift = |page: &mut Page, time| {
            self.is_idle &= page.rows.is_empty();
            let others_until = lease.read(|state| state.others_until).unwrap_or(SourceTime::BEGINNING);
            // Without the id of each row's transaction, the cache must rely on what other readers announce.
            let announced = !table.names_writers(&table.spec);
            turn.rows.retain_unsent(&mut page.rows, time, announced.then_some(others_until));
            sent |= !page.rows.is_empty();
        };
        let ended_below = async || {
            let heap = table.source.require_heap()?;
            Ok::<_, Error>(table.retry.run(|| heap.xid_snapshot()).await?.xmin)
        };
        // The other ways of paging can list keys long before they fetch the rows.
        let lists_keys = table.tracking.by_xmin && paging != Paging::Keyset;
        let before_listing = if lists_keys { Some(ended_below().await?) } else { None };
        let mut delivered = None;
        let mut rows_met = 0;
        let read: Result<()> = async {
            while let Some(mut page) = pager.next().await? {
                let rows = page.rows.len();
                sift(&mut page, to.time);
                let remaining = |route: &Route| {
                    if let Route::Windows(windows, _) = route { Some(windows.clone().into()) } else { None }
                };
                flow.forward(page, pager.rest(), remaining).await?;
                note_remaining(flow.take_released());
                rows_met += rows;
                if let Route::Windows(rest, _) = pager.rest()
                    && table.tracking.by_xmin
                    && delivered.is_none()
                    && rows_met >= LONG_PASS_ROWS
                {
                    let xid = if let Some(xid) = before_listing { xid } else { ended_below().await? };
                    delivered = Some((xid, rest.clone()));
                }
                if let Some(live_tail) = live_tail.as_mut().filter(|_| !pager.is_done()) {
                    live_tail.read(&mut flow, &mut sift).await?;
                }
            }
            Ok(())
        }
        .await;
        // Also after a failure or a signal, wait for the batches already sent, and record how far they got.
        let settled = flow.settle().await;
        note_remaining(flow.take_released());
        settled.and(read)?;
        let busy = pager.take_busy() + follow_delete_log(table, low, to.time, &mut self.sent_deletes).await?;
        if let Some((ended_below, windows)) = delivered {
            turn.note_delivered(ended_below, windows.into());
        }
        if !self.is_idle && table.spec.cursor.as_ref().is_some_and(Cursor::is_serial) {
            let mark = read_mark(table, &poller.sampler).await?;
            let add = |scanning: &mut Scanning| {
                add_mark(&mut scanning.serial_marks, mark, from.floor(), table.spec.rules.lag)
            };
            lease.update(Urgency::Idle, |state| state.edit_scanning(add));
        }
        self.advance_offset(turn, to, if sent { Urgency::Soon } else { Urgency::Idle });
        Ok(busy)
    }

    /// Makes `to` the offset, once all before it has been delivered.
    fn advance_offset(&mut self, mut turn: Turn<'_>, to: &Sample, urgency: Urgency) {
        let table = self.table;
        self.lease.update(urgency, |state| state.offset = Some(Offset::at(to.clone())));
        // A row is met again only while a later pass can reach back to its stamp.
        let tick = table.spec.cursor.as_ref().map_or(Duration::ZERO, |cursor| cursor.tick());
        let out_of_reach = to.floor().minus((table.spec.rules.lag + tick) * 2);
        turn.forget_before(out_of_reach);
        turn.end();
        self.sent_deletes.forget_before(out_of_reach, None);
    }
}

/// Applies the delete log's entries from `low` to `high`. An entry is only a hint, as the key may be back by
/// now, so each is read afresh.
async fn follow_delete_log(
    table: &Arc<Table>,
    low: SourceTime,
    high: SourceTime,
    sent_rows: &mut SentRowCache,
) -> Result<Duration> {
    let log = table.spec.delete_log.as_ref().and_then(|log| log.spec.as_ref());
    let Some((log, cursor)) = log.and_then(|log| Some((log, log.cursor.as_ref()?))) else { return Ok(Duration::ZERO) };
    let route = Route::Windows(windows(cursor, table.spec.rules.lag, low, high).into(), Paging::Keyset);
    let mut pager = Pager::new(table, Lane::Live, route).of(log.clone()).keys_only();
    while let Some(page) = pager.next().await? {
        let mut entries = page.rows;
        drop(page.memory);
        sent_rows.retain_unsent(&mut entries, high, None);
        let mut keys: Vec<_> = entries.into_iter().map(|entry| entry.key).collect();
        // Entries can share stamp and key, and the next page starts past all such twins of this one's last.
        if let Route::Windows(windows, _) = pager.rest()
            && let Some(Window { from: Edge::AfterRow(_, key), .. }) = windows.front()
            && keys.last() != Some(key)
        {
            keys.push(key.clone());
        }
        for keys in keys.chunks(KEYS_AT_ONCE) {
            // After a jump of the clock, the row's version may be higher than that of its delete.
            let seen = table.retry.run(|| table.target.versions(keys)).await?;
            let keys = keys.iter().map(|key| (key.clone(), seen.get(key).copied()));
            refresh(table, Lane::Live, Purpose::Change, keys).await?;
        }
    }
    Ok(pager.take_busy())
}

/// Sends again the rows stamped from `low` to `high`, without a lease and without touching the offset.
pub(crate) async fn resend(
    table: &Arc<Table>,
    low: SourceTime,
    high: SourceTime,
    windows_to_read: Vec<Window>,
    paging: Paging,
) -> Result<()> {
    let mut flow = Flow::new(table, Lane::Bulk, Purpose::Change);
    let mut pager = flow.pager(Route::Windows(windows_to_read.into(), paging));
    while let Some(page) = pager.next().await? {
        flow.forward(page, pager.rest(), |_| ()).await?;
    }
    flow.settle().await?;
    follow_delete_log(table, low, high, &mut SentRowCache::default()).await.map(drop)
}

//! Reads a stretch of a table as pages of bounded size, in statements as short as its indexes allow.
//!
//! Every page is one statement, so none stays open while the target is written, and a failure repeats one page.
//! A statement in index order ends wherever its page is full. One in any other order has no place to go on
//! from, so it counts only if all its rows fit in the page. If they do not, they are asked for a few keys at a time.

mod key_list;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rowtide_schemas::{Edge, Key, KeyRange, SourceTime, Window};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use self::key_list::KeyList;
use super::lanes::{Lane, PAGE_BYTES};
use super::table::Table;
use crate::config::{Paging, TableSpec};
use crate::error::{Class, Error, Result};
use crate::ports::{Chunk, Content, Fetch, Found, Read, Selection};
use crate::retry::Attempts;
use crate::stopwatch::Activity;

/// Larger rows are fetched one at a time.
const LARGE_ROW_BYTES: u64 = 1 << 20;

/// What is left to read.
#[derive(Clone, Debug)]
pub(crate) enum Route {
    Range(KeyRange),
    Unstamped(KeyRange),
    Keys(Vec<Key>),
    Windows(VecDeque<Window>, Paging),
    Done,
}

pub(crate) struct Page {
    pub rows: Vec<Found>,
    /// The source's clock, as [`Versioning`] asked for it.
    pub clock: SourceTime,
    /// The page's share of its lane's bytes.
    pub memory: OwnedSemaphorePermit,
}

/// When the source's clock is read, to become the version of a statement's rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Versioning {
    /// The rows are only looked at.
    Never,
    BeforeSnapshot,
    /// Only for the capture reader.
    AfterSnapshot,
}

pub(crate) struct Pager<'a> {
    table: &'a Table,
    spec: Arc<TableSpec>,
    lane: Lane,
    route: Route,
    fetch: Fetch,
    versioning: Versioning,
    until: Option<String>,
    /// The route's keys are addresses in the source's heap.
    by_address: bool,
    reports_absent: bool,
    /// Set while the route's first window is read by key.
    key_list: Option<KeyList>,
    /// The most keys whose rows are expected to fit in a page.
    most_keys: usize,
    busy: Duration,
}

impl<'a> Pager<'a> {
    pub fn new(table: &'a Table, lane: Lane, route: Route) -> Self {
        let largest = table.load.max_row_bytes;
        let fetch = Fetch::UpTo(if lane == Lane::Large { largest } else { largest.min(LARGE_ROW_BYTES) });
        Self {
            table,
            spec: table.spec.clone(),
            lane,
            route,
            fetch,
            versioning: Versioning::Never,
            until: None,
            by_address: false,
            reports_absent: false,
            key_list: None,
            most_keys: usize::MAX,
            busy: Duration::ZERO,
        }
    }

    /// Reads another source table, such as the delete log, on this table's account.
    pub fn of(self, spec: Arc<TableSpec>) -> Self {
        Self { spec, ..self }
    }

    pub fn keys_only(self) -> Self {
        Self { fetch: Fetch::KeyOnly, ..self }
    }

    pub fn by_address(self) -> Self {
        Self { by_address: true, ..self }
    }

    /// Gives each of the route's keys that has no row as excluded. Those come first in their page, as a row may have
    /// taken over the unique value of one that is gone.
    pub fn reporting_absent(self) -> Self {
        Self { reports_absent: true, ..self }
    }

    /// Marks the rows whose cursor is above this value as excluded.
    pub fn until(self, until: Option<String>) -> Self {
        Self { until, ..self }
    }

    pub fn versioning(self, versioning: Versioning) -> Self {
        Self { versioning, ..self }
    }

    /// What is left to read.
    pub fn rest(&self) -> &Route {
        &self.route
    }

    /// Time spent waiting for the source since the last call.
    pub fn take_busy(&mut self) -> Duration {
        std::mem::take(&mut self.busy)
    }

    pub async fn next(&mut self) -> Result<Option<Page>> {
        let retry = &self.table.retry;
        let mut attempts = Attempts::default();
        loop {
            match retry.unless_stopped(retry.attempt(&mut attempts, Box::pin(self.attempt()))).await? {
                Ok(page) => return Ok(page),
                Err(error) => retry.back_off(&mut attempts, error).await?,
            }
        }
    }

    async fn attempt(&mut self) -> Result<Option<Page>> {
        let Table { load, sizing, .. } = self.table;
        let is_capture = self.lane == Lane::Live || self.versioning == Versioning::AfterSnapshot;
        while !self.is_done() {
            load.until_unpaused().await;
            let limits = load.lanes.get(self.lane);
            let reader = limits.reader().await?;
            let mut memory = limits.page().await?;
            let rows = match (is_capture, self.fetch) {
                (true, _) => sizing.rows(load),
                (false, Fetch::KeyOnly) => load.throttle.batch(load.batch_rows),
                (false, Fetch::UpTo(_)) => load.throttle.batch(sizing.rows_within(load, load.bulk_bytes)),
            };
            let bulk_read = (!is_capture).then(|| load.throttle.begin_bulk_read());
            let asked = Instant::now();
            let selection = self.choose(rows).await?;
            self.busy += asked.elapsed();
            let Some(selection) = selection else { continue };
            let read = self.statement(selection, rows);
            let (mut chunk, clock, took) = self.fetch(&read).await?;
            drop((reader, bulk_read));
            if !self.advance(&read, &chunk) {
                continue;
            }
            if self.lane != Lane::Large {
                drop(memory.split(PAGE_BYTES.saturating_sub(chunk.bytes)));
            }
            let rows = chunk.rows.len() as u64;
            let bytes = chunk.bytes.saturating_sub(chunk.rows.len() * size_of::<Found>()) as u64;
            if is_capture {
                load.throttle.pay_for_changes(rows, bytes).await;
            } else {
                load.throttle.pay(rows, bytes, took.max(sizing.last_write())).await;
            }
            if let (true, Selection::Keys(asked)) = (self.reports_absent, read.selection) {
                add_absent(&mut chunk.rows, asked);
            }
            return Ok(Some(Page { rows: chunk.rows, clock, memory }));
        }
        Ok(None)
    }

    pub fn is_done(&self) -> bool {
        match &self.route {
            Route::Done => true,
            Route::Keys(keys) => keys.is_empty(),
            Route::Windows(windows, _) => windows.is_empty(),
            Route::Range(_) | Route::Unstamped(_) => false,
        }
    }

    /// What the next statement reads. `None` if the route's first window turned out to hold no more.
    async fn choose(&mut self, rows: usize) -> Result<Option<Selection>> {
        let first_of = |keys: &[Key]| Selection::Keys(keys.iter().take(self.most_keys).cloned().collect());
        let (windows, paging) = match &mut self.route {
            Route::Done => return Ok(None),
            Route::Range(range) => return Ok(Some(Selection::Range(range.clone()))),
            Route::Unstamped(range) => return Ok(Some(Selection::Unstamped(range.clone()))),
            Route::Keys(keys) => return Ok(Some(first_of(keys))),
            Route::Windows(windows, paging) => (windows, *paging),
        };
        let source = self.table.rows()?;
        if paging == Paging::TimeWindow
            && self.key_list.is_none()
            && let Some(end) = source.nth_cursor(&self.spec, &windows[0], rows as u64 + 1).await?
        {
            let is_dense = starts_at(&windows[0], &end);
            let rest = split_at_tick(&mut windows[0], end);
            windows.insert(1, rest);
            self.key_list = is_dense.then(KeyList::default);
        }
        if let Some(list) = &mut self.key_list {
            if let Some(keys) = list.next_keys(self.table, &self.spec, &windows[0], rows).await? {
                return Ok(Some(first_of(keys)));
            }
            self.end_window();
            return Ok(None);
        }
        Ok(Some(match paging {
            Paging::Keyset => Selection::Keyset(windows[0].clone()),
            Paging::TimeWindow => Selection::Ticks(windows[0].clone()),
            Paging::Stream => Selection::Unordered(windows[0].clone()),
        }))
    }

    fn statement(&self, selection: Selection, rows: usize) -> Read {
        let (limit, chunk_rows) = match &selection {
            // Keys that were asked for together stay together if they fit: parked rows may depend on each other.
            Selection::Keys(_) => (None, usize::MAX),
            // One more row shows that the window holds more than a page.
            Selection::Ticks(_) | Selection::Unordered(_) => (Some(rows + 1), rows + 1),
            Selection::Range(_) | Selection::Unstamped(_) | Selection::Keyset(_) => (Some(rows), rows),
        };
        Read {
            // These two ask for the clock, not for rows' stamps. The statement's start is of use only where readers
            // announce no versions, and not for a backfill, which would pay for it in every row.
            stamp_start: self.versioning == Versioning::BeforeSnapshot
                && self.table.names_writers(&self.spec)
                && !matches!(selection, Selection::Range(_)),
            stamp: self.versioning == Versioning::AfterSnapshot,
            selection,
            limit,
            fetch: self.fetch,
            until: self.until.clone(),
            chunk_rows,
            chunk_bytes: PAGE_BYTES,
        }
    }

    /// Runs the statement as far as its first chunk. Also gives that chunk's clock, and how long it took.
    async fn fetch(&mut self, read: &Read) -> Result<(Chunk, SourceTime, Duration)> {
        let Table { load, sizing, .. } = self.table;
        let mut clock = SourceTime::BEGINNING;
        if self.versioning == Versioning::BeforeSnapshot {
            clock = self.table.source.clock().await?;
            self.table.announce_read(clock).await?;
        }
        let asked = Instant::now();
        let mut chunks = if self.by_address {
            self.table.source.require_heap()?.read_at(self.spec.clone(), read.clone())
        } else {
            self.table.rows()?.read(self.spec.clone(), read.clone())
        };
        let chunk = chunks.next().await.ok_or_else(cut_short)??;
        drop(chunks);
        let took = asked.elapsed();
        self.busy += took;
        load.stopwatch.add(Activity::Reading, took);
        if self.lane != Lane::Large && self.fetch != Fetch::KeyOnly && !chunk.rows.is_empty() {
            sizing.learn_bytes(chunk.rows.len(), chunk.bytes);
            // Fewer rows would not make a scan of the table quicker.
            if matches!(read.selection, Selection::Range(_) | Selection::Unstamped(_) | Selection::Keyset(_)) {
                sizing.learn_time(load, Activity::Reading, chunk.rows.len(), took);
            }
        }
        // The statement's own reading of the clock comes with its rows.
        if self.reports_absent && read.stamp && chunk.rows.is_empty() {
            clock = self.table.source.clock().await?;
        }
        clock = chunk.clock.unwrap_or(clock);
        Ok((chunk, clock, took))
    }

    /// Takes the route past `chunk`. False if its rows must be asked for again, fewer at a time.
    fn advance(&mut self, read: &Read, chunk: &Chunk) -> bool {
        let is_all = chunk.last && read.limit.is_none_or(|limit| chunk.rows.len() < limit);
        match (&read.selection, chunk.rows.last().filter(|_| !is_all)) {
            (Selection::Keys(keys), Some(_)) if keys.len() > 1 => {
                self.most_keys = (chunk.rows.len().min(keys.len()) * 3 / 4).max(1);
                return false;
            }
            (Selection::Keys(keys), _) => {
                if chunk.bytes < PAGE_BYTES / 4 {
                    self.most_keys = self.most_keys.saturating_mul(2);
                }
                self.pass_keys(keys.len());
            }
            (Selection::Range(_) | Selection::Unstamped(_), None) => self.route = Route::Done,
            (Selection::Range(range), Some(last)) => self.route = Route::Range(range.past(&last.key)),
            (Selection::Unstamped(range), Some(last)) => self.route = Route::Unstamped(range.past(&last.key)),
            (_, None) => self.end_window(),
            (Selection::Keyset(_), Some(_)) => self.start_window_at(edge_after(chunk)),
            (Selection::Ticks(_) | Selection::Unordered(_), Some(_)) => {
                self.key_list = Some(KeyList::default());
                return false;
            }
        }
        true
    }

    fn pass_keys(&mut self, count: usize) {
        if let Route::Keys(keys) = &mut self.route {
            keys.drain(..count);
        } else if let Some(list) = &mut self.key_list {
            let reached = list.pass(count);
            if list.is_finished() { self.end_window() } else { self.start_window_at(reached) }
        }
    }

    fn start_window_at(&mut self, edge: Option<Edge>) {
        if let (Route::Windows(windows, _), Some(edge)) = (&mut self.route, edge) {
            windows[0].from = edge;
        }
    }

    fn end_window(&mut self) {
        self.key_list = None;
        if let Route::Windows(windows, _) = &mut self.route {
            windows.pop_front();
        }
    }
}

fn add_absent(rows: &mut Vec<Found>, mut asked: Vec<Key>) {
    let found: HashSet<_> = rows.iter().map(|found| &found.key).collect();
    asked.retain(|key| !found.contains(key));
    rows.splice(..0, asked.into_iter().map(|key| Found { key, content: Content::Excluded, writer: None }));
}

pub(super) fn cut_short() -> Error {
    Error::new(Class::Transient, "the source ended a statement early")
}

/// The place after the last row of a chunk that is in `(cursor, key)` order.
pub(super) fn edge_after(chunk: &Chunk) -> Option<Edge> {
    Some(Edge::AfterRow(chunk.last_cursor.clone()?, chunk.rows.last()?.key.detached()))
}

fn starts_at(window: &Window, tick: &str) -> bool {
    matches!(&window.from, Edge::Including(start) | Edge::AfterRow(start, _) if start == tick)
}

/// Ends `window` before the tick `end`, and returns the rest. If the window starts at that tick,
/// the tick holds more than a page, and becomes a window by itself.
fn split_at_tick(window: &mut Window, end: String) -> Window {
    let (to, from) = if starts_at(window, &end) {
        (Edge::Including(end.clone()), Edge::Excluding(end))
    } else {
        (Edge::Excluding(end.clone()), Edge::Including(end))
    };
    Window { from, to: std::mem::replace(&mut window.to, to) }
}

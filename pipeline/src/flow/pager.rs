//! Reads a stretch of a table as pages of bounded size, in statements as short as its indexes allow.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rowtide_schemas::{Edge, Key, KeyRange, SourceTime, Window};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::lanes::{Lane, PAGE_BYTES};
use crate::retry::Attempts;
use crate::table::Table;
use crate::{Activity, Chunk, Class, Error, Fetch, Found, Paging, Read, Result, Selection, TableSpec};

/// Larger rows are fetched one at a time.
const LARGE_ROW_BYTES: u64 = 1 << 20;
/// Larger rows are parked without being fetched.
pub const MAX_ROW_BYTES: u64 = 256 << 20;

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
    /// The source's clock, as [`Stamping`] asked for it.
    pub clock: SourceTime,
    /// The page's share of its lane's bytes.
    pub memory: OwnedSemaphorePermit,
}

/// When the source's clock is read, to become the version of a statement's rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stamping {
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
    stamping: Stamping,
    until: Option<String>,
    statement: Option<Statement>,
    busy: Duration,
}

struct Statement {
    chunks: BoxStream<'static, Result<Chunk>>,
    clock: SourceTime,
    limit: Option<usize>,
    /// The route once every row of the statement has been read.
    then: Route,
    _reader: OwnedSemaphorePermit,
}

impl<'a> Pager<'a> {
    pub fn new(table: &'a Table, lane: Lane, route: Route) -> Self {
        let fetch = Fetch::UpTo(if lane == Lane::Large { MAX_ROW_BYTES } else { LARGE_ROW_BYTES });
        Self {
            table,
            spec: table.spec.clone(),
            lane,
            route,
            fetch,
            stamping: Stamping::Never,
            until: None,
            statement: None,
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

    /// Marks the rows whose cursor is above this value as excluded.
    pub fn until(self, until: Option<String>) -> Self {
        Self { until, ..self }
    }

    pub fn stamping(self, stamping: Stamping) -> Self {
        Self { stamping, ..self }
    }

    /// What is left, unless a statement is still open.
    pub fn resting_at(&self) -> Option<&Route> {
        self.statement.is_none().then_some(&self.route)
    }

    /// Time spent waiting for the source since the last call.
    pub fn take_busy(&mut self) -> Duration {
        std::mem::take(&mut self.busy)
    }

    /// A statement that fails is run again from its start, so a page may repeat rows.
    pub async fn next(&mut self) -> Result<Option<Page>> {
        let retry = &self.table.retry;
        let mut attempts = Attempts::default();
        loop {
            match retry.unless_stopped(self.attempt()).await? {
                Ok(page) => return Ok(page),
                Err(error) => retry.back_off(&mut attempts, error).await?,
            }
        }
    }

    async fn attempt(&mut self) -> Result<Option<Page>> {
        let engine = &self.table.engine;
        let (mut statement, mut memory) = match self.statement.take() {
            Some(statement) => (statement, engine.lanes.get(self.lane).page().await?),
            None => match self.begin().await? {
                Some(begun) => begun,
                None => return Ok(None),
            },
        };
        let asked = Instant::now();
        let cut_short = || Error::new(Class::Transient, "the source ended a statement early");
        let chunk = statement.chunks.next().await.ok_or_else(cut_short)??;
        let (took, rows, sizing) = (asked.elapsed(), chunk.rows.len(), &self.table.sizing);
        self.busy += took;
        engine.stopwatch.add(Activity::Reading, took);
        let (clock, was_limited) = (chunk.clock.unwrap_or(statement.clock), statement.limit.is_some());
        self.advance(statement, &chunk);
        if self.lane != Lane::Large {
            drop(memory.split(PAGE_BYTES.saturating_sub(chunk.bytes)));
        }
        if self.lane != Lane::Large && self.fetch != Fetch::KeyOnly {
            sizing.learn_bytes(rows, chunk.bytes);
            // Fewer rows would not make a scan of the table quicker.
            if was_limited && rows > 0 {
                sizing.learn_time(engine, Activity::Reading, rows, took);
            }
        }
        let bytes = chunk.bytes.saturating_sub(rows * size_of::<Found>());
        engine.throttle.pay(rows as u64, bytes as u64, took.max(sizing.last_write())).await;
        Ok(Some(Page { rows: chunk.rows, clock, memory }))
    }

    async fn begin(&mut self) -> Result<Option<(Statement, OwnedSemaphorePermit)>> {
        let engine = &self.table.engine;
        if self.is_done() {
            return Ok(None);
        }
        engine.paused.subscribe().wait_for(|paused| !paused).await.ok();
        let limits = engine.lanes.get(self.lane);
        let reader = limits.reader().await?;
        let memory = limits.page().await?;
        let rows = self.table.sizing.rows(engine);
        let asked = Instant::now();
        let Some((selection, limit, then)) = self.choose(rows).await? else { return Ok(None) };
        self.busy += asked.elapsed();
        let mut clock = SourceTime::BEGINNING;
        if self.stamping == Stamping::BeforeSnapshot {
            clock = engine.source.clock().await?;
            self.table.announce_read(clock).await?;
        }
        // Only where no version has been announced, and not for a backfill, which would pay for it in every row.
        let stamp_start = self.stamping == Stamping::BeforeSnapshot
            && self.spec.source.names_writers()
            && !matches!(selection, Selection::Range(_));
        let stamp = self.stamping == Stamping::AfterSnapshot;
        // Keys that were asked for together stay together: parked rows may depend on each other.
        let chunk_rows = if let Selection::Keys(keys) = &selection { keys.len() } else { rows };
        let until = self.until.clone();
        let read = Read {
            selection,
            limit,
            fetch: self.fetch,
            stamp,
            stamp_start,
            until,
            chunk_rows,
            chunk_bytes: PAGE_BYTES,
        };
        let chunks = engine.source.read(self.spec.clone(), read);
        Ok(Some((Statement { chunks, clock, limit, then, _reader: reader }, memory)))
    }

    pub fn is_done(&self) -> bool {
        match &self.route {
            Route::Done => true,
            Route::Keys(keys) => keys.is_empty(),
            Route::Windows(windows, _) => windows.is_empty(),
            Route::Range(_) | Route::Unstamped(_) => false,
        }
    }

    /// The next statement, its row limit, and the route after it if it ends short of that limit.
    async fn choose(&mut self, rows: usize) -> Result<Option<(Selection, Option<usize>, Route)>> {
        let (mut windows, paging) = match &self.route {
            Route::Done => return Ok(None),
            Route::Range(range) => return Ok(Some((Selection::Range(range.clone()), Some(rows), Route::Done))),
            Route::Unstamped(range) => return Ok(Some((Selection::Unstamped(range.clone()), Some(rows), Route::Done))),
            Route::Keys(keys) => return Ok(Some((Selection::Keys(keys.clone()), None, Route::Done))),
            Route::Windows(windows, paging) => (windows.clone(), *paging),
        };
        let Some(mut window) = windows.pop_front() else { return Ok(None) };
        let (selection, limit) = match paging {
            Paging::Keyset => (Selection::Keyset(window), Some(rows)),
            Paging::Stream => (Selection::Unordered(window), None),
            Paging::TimeWindow => {
                if let Some(end) = self.table.engine.source.nth_cursor(&self.spec, &window, rows as u64 + 1).await? {
                    windows.push_front(split_at_tick(&mut window, end));
                }
                (Selection::Ticks(window), None)
            }
        };
        Ok(Some((selection, limit, Route::Windows(windows, paging))))
    }

    fn advance(&mut self, statement: Statement, chunk: &Chunk) {
        let exhausted = chunk.last && statement.limit.is_none_or(|limit| chunk.rows.len() < limit);
        let (Some(last), false) = (chunk.rows.last(), exhausted) else {
            self.route = statement.then;
            return;
        };
        if statement.limit.is_none() {
            self.statement = Some(statement);
            return;
        }
        // A limited statement whose rows outgrew the page is dropped here, and the next one starts past them.
        match (&mut self.route, &chunk.last_cursor) {
            (Route::Range(range) | Route::Unstamped(range), _) => *range = range.past(&last.key),
            (Route::Windows(windows, _), Some(cursor)) => {
                windows
                    .iter_mut()
                    .take(1)
                    .for_each(|window| window.from = Edge::AfterRow(cursor.clone(), last.key.detached()));
            }
            _ => {}
        }
    }
}

/// Ends `window` before the tick `end`, and returns the rest. If the window starts at that tick,
/// the tick holds more than a page, and is read whole.
fn split_at_tick(window: &mut Window, end: String) -> Window {
    let dense = matches!(&window.from, Edge::Including(start) | Edge::AfterRow(start, _) if *start == end);
    let (to, from) = if dense {
        (Edge::Including(end.clone()), Edge::Excluding(end))
    } else {
        (Edge::Excluding(end.clone()), Edge::Including(end))
    };
    Window { from, to: std::mem::replace(&mut window.to, to) }
}

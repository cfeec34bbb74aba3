//! Walks a table by key ranges, comparing digests and narrowing to the rows that differ.
//!
//! Digests only save work, and so do `buckets`, which stand in for them where the servers order keys differently.
//! Whatever they leave in doubt, each side pages in its own order and looks up by key in the other.

use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use rowtide_schemas::{Key, KeyRange};
use tokio::time::Instant;

use super::buckets::Buckets;
use super::listing::PageSize;
use super::rows::{differences_among, differences_in, extras_among, missing_among};
use crate::delivery::{KEYS_AT_ONCE, Lane, Pager, Route, Table};
use crate::error::Result;
use crate::ports::{Content, Difference, Digest, DigestOf, Scope};
use crate::state::{Position, Step};

const FIRST_STEP_ROWS: u64 = 4_000;
const LONGEST_STEP_ROWS: u64 = 256_000;
/// A range of this many rows is cheaper to compare row by row than to split.
const SHORTEST_STEP_ROWS: u64 = 500;
const SHORTEST_PART_ROWS: u64 = 8_000;
const SPLIT_INTO: u64 = 8;
/// After this many mismatches in a row, the rest of a split range is taken to differ too.
const MOST_MISSES: u32 = 3;
const STEP_TIME: Duration = Duration::from_millis(500);

pub(crate) struct Comparison<'a> {
    table: &'a Table,
    of: DigestOf,
    /// A comparison of keys also looks for those that the target lacks.
    finds_missing: bool,
    /// How many statements digest one step's rows on each side.
    parts: u64,
    /// Not part of the position, so a comparison that is resumed looks up every key that is left.
    buckets: Option<Buckets>,
    page_size: PageSize,
    pub position: Position,
    /// Source rows passed since the comparison was made or resumed.
    pub source_rows: u64,
}

impl<'a> Comparison<'a> {
    pub fn new(table: &'a Table, scope: Scope) -> Self {
        let whole = Step::Digest { range: KeyRange::default(), rows: FIRST_STEP_ROWS, misses: None };
        let position = Position { todo: vec![whole], target_rows: 0, extra_rows: 0, foreign_rows: 0 };
        Self {
            table,
            of: DigestOf { scope, salt: fastrand::u32(..1 << 30) },
            finds_missing: false,
            parts: 1,
            buckets: None,
            page_size: PageSize::default(),
            position,
            source_rows: 0,
        }
    }

    pub fn finding_missing_keys(self) -> Self {
        Self { finds_missing: true, ..self }
    }

    /// For a comparison that a person is waiting for. Each side then digests on as many connections as there are workers.
    pub fn in_parallel(self) -> Self {
        Self { parts: self.table.load.workers as u64, ..self }
    }

    /// Takes one bounded step. Gives what seemed to differ, and the source's time spent.
    pub async fn next(&mut self) -> Result<Option<(Vec<Difference>, Duration)>> {
        if let Some(buckets) = self.buckets.take_if(|buckets| !buckets.is_filled()) {
            return Ok(Some((Vec::new(), self.fill(buckets).await?)));
        }
        Ok(Some(match self.position.todo.pop() {
            None => return Ok(None),
            Some(Step::Digest { range, rows, misses }) => (Vec::new(), self.digest(range, rows, misses).await?),
            Some(Step::SourceRows(range)) if self.buckets.is_none() => self.source_rows(range).await?,
            Some(Step::SourceRows(range) | Step::SourceKeys(range)) => self.source_keys(range).await?,
            Some(Step::TargetKeys(range)) => self.target_keys(range).await?,
        }))
    }

    async fn digest(&mut self, range: KeyRange, rows: u64, misses: Option<u32>) -> Result<Duration> {
        let (table, of) = (self.table, self.of);
        if !table.target.can_digest(of.scope) || misses.is_some_and(|misses| misses >= MOST_MISSES) {
            self.without_digests(range);
            return Ok(Duration::ZERO);
        }
        let rows = table.load.throttle.batch(rows.try_into().unwrap_or(usize::MAX)) as u64;
        let parts = self.parts.min(rows / SHORTEST_PART_ROWS).max(1);
        let ((end, digests), took) = table.ask_timed(|| digest_head(table, &range, of, rows / parts, parts)).await?;
        let head = end.as_ref().map_or_else(|| range.clone(), |end| range.up_to(end));
        let Some(digests) = digests else {
            self.without_digests(range);
            return Ok(took);
        };
        let [source_rows, target_rows] = [0, 1].map(|side| digests.iter().map(|both| both[side].rows).sum::<u64>());
        table.retry.unless_stopped(table.load.throttle.pay(source_rows, 0, took * digests.len() as u32)).await?;

        let equal = digests.iter().all(|[source, target]| source == target || source.rows == 0 && target.rows == 0);
        if let Some(end) = end.filter(|end| range.through.as_ref() != Some(end)) {
            let next_rows = match misses {
                None if took < STEP_TIME / 4 => (rows * 4).min(LONGEST_STEP_ROWS),
                None if took > STEP_TIME * 2 => (rows / 2).max(1),
                _ => rows,
            };
            let misses = misses.map(|misses| if equal { 0 } else { misses + 1 });
            self.position.todo.push(Step::Digest { range: range.past(&end), rows: next_rows, misses });
        }
        if equal {
            self.position.target_rows += target_rows;
            self.source_rows += source_rows;
        } else if source_rows.min(target_rows) <= SHORTEST_STEP_ROWS {
            self.row_by_row(head);
        } else {
            self.position.todo.push(Step::Digest {
                range: head,
                rows: source_rows.div_ceil(SPLIT_INTO),
                misses: Some(0),
            });
        }
        Ok(took)
    }

    fn without_digests(&mut self, range: KeyRange) {
        if range == KeyRange::default() && self.position.todo.is_empty() {
            self.buckets = Some(Buckets::new(self.of));
        }
        self.row_by_row(range);
    }

    async fn fill(&mut self, mut buckets: Buckets) -> Result<Duration> {
        let Some(busy) = buckets.fill(self.table).await? else { return Ok(Duration::ZERO) };
        if buckets.is_filled() && buckets.are_all_equal() {
            self.position.todo.clear();
            self.source_rows += buckets.rows[0];
            self.position.target_rows += buckets.rows[1];
        } else if !(buckets.is_filled() && buckets.mostly_differ()) {
            self.buckets = Some(buckets);
        }
        Ok(busy)
    }

    fn may_differ(&self, key: &Key) -> bool {
        self.buckets.as_ref().is_none_or(|buckets| buckets.may_differ(key))
    }

    fn row_by_row(&mut self, range: KeyRange) {
        self.position.todo.push(Step::TargetKeys(range.clone()));
        if self.of.scope == Scope::Rows {
            self.position.todo.push(Step::SourceRows(range));
        } else if self.finds_missing {
            self.position.todo.push(Step::SourceKeys(range));
        }
    }

    async fn source_rows(&mut self, range: KeyRange) -> Result<(Vec<Difference>, Duration)> {
        let mut pager = Pager::new(self.table, Lane::Bulk, Route::Range(range));
        let Some(page) = pager.next().await? else { return Ok(Default::default()) };
        self.source_rows += page.rows.iter().filter(|found| !matches!(found.content, Content::Excluded)).count() as u64;
        let differences = differences_in(self.table, page).await?;
        if let Route::Range(rest) = pager.rest() {
            self.position.todo.push(Step::SourceRows(rest.clone()));
        }
        Ok((differences, pager.take_busy()))
    }

    async fn source_keys(&mut self, range: KeyRange) -> Result<(Vec<Difference>, Duration)> {
        let mut pager = Pager::new(self.table, Lane::Bulk, Route::Range(range)).keys_only();
        let Some(rows) = pager.next().await?.map(|page| page.rows) else { return Ok(Default::default()) };
        let belonging = rows.into_iter().filter(|found| !matches!(found.content, Content::Excluded));
        let mut keys: Vec<_> = belonging.map(|found| found.key).collect();
        self.source_rows += keys.len() as u64;
        keys.retain(|key| self.may_differ(key));
        let (differences, busy) = match self.of.scope {
            Scope::Keys => (missing_among(self.table, keys).await?, Duration::ZERO),
            Scope::Rows => differences_among(self.table, &keys).await?,
        };
        if let Route::Range(rest) = pager.rest() {
            let step = if self.of.scope == Scope::Rows { Step::SourceRows } else { Step::SourceKeys };
            self.position.todo.push(step(rest.clone()));
        }
        Ok((differences, busy + pager.take_busy()))
    }

    async fn target_keys(&mut self, range: KeyRange) -> Result<(Vec<Difference>, Duration)> {
        let table = self.table;
        let limit = if self.buckets.is_some() {
            self.page_size.keys(table)
        } else {
            KEYS_AT_ONCE.min(table.load.throttle.burst())
        };
        let began = Instant::now();
        let mut keys = table.retry.run(|| table.target.keys(&range, limit)).await?;
        self.page_size.learn(keys.iter().map(|(key, _)| key), began.elapsed());
        self.position.target_rows += keys.len() as u64;
        if let Some((last, _)) = keys.last().filter(|_| keys.len() == limit) {
            self.position.todo.push(Step::TargetKeys(range.past(last)));
        }
        keys.retain(|(key, _)| self.may_differ(key));
        extras_among(table, keys).await
    }
}

/// Digests up to `parts` slices from the start of `range`, each of so many `rows`, in the source and in the target.
/// Gives the last slice's end too. There are no digests if the source cannot make them.
async fn digest_head(
    table: &Table,
    range: &KeyRange,
    of: DigestOf,
    rows: u64,
    parts: u64,
) -> Result<(Option<Key>, Option<Vec<[Digest; 2]>>)> {
    let (spec, source) = (&*table.spec, table.rows()?);
    let (mut heads, mut rest) = (Vec::new(), range.clone());
    let end = loop {
        let end = source.nth_key(spec, &rest, rows).await?;
        heads.push(end.as_ref().map_or_else(|| rest.clone(), |end| rest.up_to(end)));
        match end {
            Some(end) if (heads.len() as u64) < parts => rest = rest.past(&end),
            end => break end,
        }
    };
    let both = heads.iter().map(|head| try_join(source.digest(spec, head, of), table.target.digest(head, of)));
    let digests = try_join_all(both).await?;
    Ok((end, digests.into_iter().map(|(source, target)| Some([source?, target])).collect()))
}

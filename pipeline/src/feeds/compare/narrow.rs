//! Walks a table by key ranges, comparing digests and narrowing to the rows that differ.
//!
//! Digests only save work. Where they differ, or the servers order keys differently, each side is
//! paged in its own order and looked up by key in the other, which assumes nothing about order.

use std::time::Duration;

use rowtide_schemas::KeyRange;

use super::rows::{differences_in, extras_among, missing_in};
use crate::delivery::{KEYS_AT_ONCE, Lane, Pager, Route, Table};
use crate::error::Result;
use crate::ports::{Content, Difference, DigestOf, Scope};
use crate::state::{Position, Step};

const FIRST_STEP_ROWS: u64 = 4_000;
const LONGEST_STEP_ROWS: u64 = 256_000;
/// A range of this many rows is cheaper to compare row by row than to split.
const SHORTEST_STEP_ROWS: u64 = 500;
const SPLIT_INTO: u64 = 8;
/// After this many mismatches in a row, the rest of a split range is taken to differ too.
const MOST_MISSES: u32 = 3;
const STEP_TIME: Duration = Duration::from_millis(500);

pub(crate) struct Comparison<'a> {
    table: &'a Table,
    of: DigestOf,
    /// A comparison of keys also looks for those that the target lacks.
    finds_missing: bool,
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
            position,
            source_rows: 0,
        }
    }

    pub fn finding_missing_keys(self) -> Self {
        Self { finds_missing: true, ..self }
    }

    /// Takes one bounded step. Gives what seemed to differ, and the source's time spent.
    pub async fn next(&mut self) -> Result<Option<(Vec<Difference>, Duration)>> {
        Ok(Some(match self.position.todo.pop() {
            None => return Ok(None),
            Some(Step::Digest { range, rows, misses }) => (Vec::new(), self.digest(range, rows, misses).await?),
            Some(Step::SourceRows(range)) => self.source_rows(range).await?,
            Some(Step::SourceKeys(range)) => self.source_keys(range).await?,
            Some(Step::TargetKeys(range)) => self.target_keys(range).await?,
        }))
    }

    async fn digest(&mut self, range: KeyRange, rows: u64, misses: Option<u32>) -> Result<Duration> {
        let (table, of) = (self.table, self.of);
        if !table.target.can_digest(of.scope) || misses.is_some_and(|misses| misses >= MOST_MISSES) {
            self.row_by_row(range);
            return Ok(Duration::ZERO);
        }
        let spec = &*table.spec;
        let row_source = table.rows()?;
        let rows = table.load.throttle.batch(rows.try_into().unwrap_or(usize::MAX)) as u64;
        let both = || async {
            let end = row_source.nth_key(spec, &range, rows).await?;
            let head = end.as_ref().map_or_else(|| range.clone(), |end| range.up_to(end));
            let (source, target) =
                tokio::try_join!(row_source.digest(spec, &head, of), table.target.digest(&head, of))?;
            Ok((end, head, source, target))
        };
        let ((end, head, source, target), took) = table.ask_timed(both).await?;
        let Some(source) = source else {
            self.row_by_row(range);
            return Ok(took);
        };
        table.retry.unless_stopped(table.load.throttle.pay(source.rows, 0, took)).await?;

        let equal = source == target || source.rows == 0 && target.rows == 0;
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
            self.position.target_rows += target.rows;
            self.source_rows += source.rows;
        } else if source.rows.min(target.rows) <= SHORTEST_STEP_ROWS {
            self.row_by_row(head);
        } else {
            self.position.todo.push(Step::Digest {
                range: head,
                rows: source.rows.div_ceil(SPLIT_INTO),
                misses: Some(0),
            });
        }
        Ok(took)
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
        let Some(page) = pager.next().await? else { return Ok(Default::default()) };
        let missing = missing_in(self.table, page).await?;
        if let Route::Range(rest) = pager.rest() {
            self.position.todo.push(Step::SourceKeys(rest.clone()));
        }
        Ok((missing, pager.take_busy()))
    }

    async fn target_keys(&mut self, range: KeyRange) -> Result<(Vec<Difference>, Duration)> {
        let table = self.table;
        let limit = KEYS_AT_ONCE.min(table.load.throttle.burst());
        let keys = table.retry.run(|| table.target.keys(&range, limit)).await?;
        self.position.target_rows += keys.len() as u64;
        if let Some((last, _)) = keys.last().filter(|_| keys.len() == limit) {
            self.position.todo.push(Step::TargetKeys(range.past(last)));
        }
        extras_among(table, keys).await
    }
}

//! Each table's rate and lag over the last hour, which the status page plots. It lasts as long as the process.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use rowtide_pipeline::Engine;
use rowtide_schemas::TableName;
use serde::Serialize;

use super::stored::StoredFigures;

pub(super) const STEP: Duration = Duration::from_secs(5);
const STEPS: usize = 720;
/// A backfill's time left goes by its rate over so many steps.
const RECENT_STEPS: usize = 12;

/// The oldest first. What is not known is NaN, and so null in JSON.
#[derive(Clone, Default, Serialize)]
pub(super) struct Series {
    /// Rows written or deleted in a second.
    pub rate: VecDeque<f32>,
    pub lag: VecDeque<f32>,
}

#[derive(Default)]
struct Past {
    series: Series,
    /// The rows moved so far, at the last step that knew them.
    moved: Option<(Instant, u64)>,
    /// The rows that its backfill had copied at each recent step.
    copied: VecDeque<(Instant, u64)>,
}

#[derive(Default)]
pub(super) struct History {
    tables: HashMap<TableName, Past>,
    /// The sum of the rates, and the longest lag.
    pub total: Series,
}

impl Series {
    fn add(&mut self, rate: f32, lag: f32) {
        for (points, point) in [(&mut self.rate, rate), (&mut self.lag, lag)] {
            if points.len() == STEPS {
                points.pop_front();
            }
            points.push_back((point * 100.0).round() / 100.0);
        }
    }
}

impl History {
    pub fn add(&mut self, engine: &Engine, stored: &StoredFigures) {
        let (now, mut before) = (Instant::now(), std::mem::take(&mut self.tables));
        let (mut total_rate, mut longest_lag) = (0.0, f32::NAN);
        for table in stored.tables.iter() {
            let mut past = before.remove(&table.name).unwrap_or_default();
            let moved = table.status.tally.written + table.status.tally.deleted;
            let earlier = if stored.is_current { past.moved.replace((now, moved)) } else { None };
            let rate =
                earlier.map_or(f32::NAN, |(at, then)| moved.saturating_sub(then) as f32 / (now - at).as_secs_f32());
            let lag = stored.lag(engine, table).map_or(f32::NAN, |lag| lag.as_secs_f32());
            past.series.add(rate, lag);
            match table.status.backfill {
                Some(backfill) => past.copied.push_back((now, backfill.copied)),
                None => past.copied.clear(),
            }
            past.copied.drain(..past.copied.len().saturating_sub(RECENT_STEPS));
            total_rate += rate.max(0.0);
            longest_lag = longest_lag.max(lag);
            self.tables.insert(table.name.clone(), past);
        }
        self.total.add(if stored.is_current { total_rate } else { f32::NAN }, longest_lag);
    }

    pub fn series(&self, table: &TableName) -> Option<&Series> {
        self.tables.get(table).map(|past| &past.series)
    }

    /// How long a backfill will take to go from `copied` to `expected` rows. `None` while it stands still.
    pub fn seconds_left(&self, table: &TableName, copied: u64, expected: u64) -> Option<f64> {
        let (at, then) = self.tables.get(table)?.copied.front()?;
        let gained = copied.checked_sub(*then).filter(|gained| *gained > 0)?;
        Some(expected.saturating_sub(copied) as f64 * at.elapsed().as_secs_f64() / gained as f64)
    }
}

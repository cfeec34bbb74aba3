//! Everything outside rowtide's processes, and the one source of chance.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use rowtide_schemas::{Key, KeyRange, Row, TableName};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::change_log::ChangeLogModel;
use crate::checks::{Violation, Witness};
use crate::group::Consumers;
use crate::log::Topics;
use crate::rounds::Rounds;
use crate::scenario::Scenario;
use crate::sink::Target;
use crate::source::Database;
use crate::store::Stored;

pub type Shared = Arc<Mutex<World>>;

pub struct World {
    pub scenario: Scenario,
    pub rng: Rng,
    pub began: Instant,
    /// Things go wrong only while this is set.
    pub stormy: bool,
    pub source: Database,
    pub change_log: ChangeLogModel,
    pub target: Target,
    pub rounds: Rounds,
    pub store: Stored,
    pub topics: Topics,
    pub consumers: Consumers,
    pub runs: Runs,
    pub witness: Witness,
    /// The first broken promise.
    pub violation: Option<(Violation, String)>,
    /// Cancelled with it, to end the run.
    pub broken: CancellationToken,
    pub trace: Option<Vec<String>>,
}

/// How often each server has restarted or been replaced.
#[derive(Default)]
pub struct Runs {
    pub source: u32,
    pub target: u32,
    pub store: u32,
}

impl World {
    pub fn new(scenario: Scenario, traced: bool) -> Self {
        Self {
            rng: Rng::with_seed(!scenario.seed),
            began: Instant::now(),
            stormy: true,
            source: Database::new(&scenario),
            change_log: ChangeLogModel::default(),
            target: Target::new(&scenario),
            rounds: Rounds::default(),
            store: Stored::new(scenario.tables),
            topics: Topics::new(&scenario),
            consumers: Consumers::default(),
            runs: Runs::default(),
            witness: Witness::default(),
            violation: None,
            broken: CancellationToken::new(),
            trace: traced.then(Vec::new),
            scenario,
        }
    }

    pub fn mishap(&mut self, in_a_thousand: u32) -> bool {
        self.stormy && self.rng.u32(..1_000) < in_a_thousand
    }

    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }

    /// True time, which is also the state store's clock.
    pub fn micros(&self) -> i64 {
        self.began.elapsed().as_micros() as i64
    }

    pub fn note(&mut self, event: fmt::Arguments<'_>) {
        if let (Some(trace), None) = (&mut self.trace, &self.violation) {
            trace.push(format!("{:>6} ms  {event}", self.began.elapsed().as_millis()));
        }
    }

    pub fn fail(&mut self, violation: Violation, detail: String) {
        self.note(format_args!("{violation:?}: {detail}"));
        self.violation.get_or_insert((violation, detail));
        self.broken.cancel();
    }
}

/// What a row holds besides its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Values {
    pub stamp: i64,
    pub value: i64,
}

impl Values {
    pub fn of(row: &Row) -> Self {
        let mut cells = numbers(row);
        Self { stamp: cells.next().expect("a stamp"), value: cells.next().expect("a value") }
    }
}

/// The cells after the key.
pub fn numbers(row: &Row) -> impl Iterator<Item = i64> {
    row.cells().skip(1).flatten().map(number)
}

pub fn number(text: &[u8]) -> i64 {
    String::from_utf8_lossy(text).parse().expect("the models hold only numbers")
}

pub fn key(id: u32) -> Key {
    Key::new(&[id.to_string()])
}

pub fn id_of(key: &Key) -> u32 {
    number(key.parts().next().expect("a key of one part")) as u32
}

pub fn ids_in(range: &KeyRange) -> Range<u32> {
    let past = |key| id_of(key) + 1;
    range.after.as_ref().map_or(0, past)..range.through.as_ref().map_or(u32::MAX, past)
}

pub fn table_name(prefix: &str, table: usize) -> TableName {
    TableName { schema: "public".into(), name: format!("{prefix}_{table}") }
}

/// The number of a table, or of the table whose delete log this is.
pub fn table_of(name: &TableName) -> usize {
    name.name.rsplit_once('_').and_then(|(_, number)| number.parse().ok()).expect("a name that ends in a number")
}

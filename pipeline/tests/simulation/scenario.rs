//! What a seed stands for: the source's habits, rowtide's settings, and how much goes wrong.

use std::time::Duration;

use fastrand::Rng;
use rowtide_pipeline::{Capture, CursorUnit, Every, Interval, Load, OnError, Paging, Settings, TableOptions};

use crate::failover::Standing;
use crate::planted::Bug;
use crate::restore::{Method, Restore};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deleting {
    Swept,
    Soft,
    Logged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamping {
    Always,
    Mostly,
    NoCursor,
}

/// How a table's counter follows its commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    Exactly,
    Late,
    /// It names the second of the last one.
    BySeconds,
    Never,
}

/// What happens to a server once, during the storm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upheaval {
    Target(Restore),
    Source(Standing),
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub bug: Option<Bug>,

    pub tables: usize,
    pub keys: u32,
    pub sessions: usize,
    pub deleting: Deleting,
    pub unit: CursorUnit,
    pub indexed: bool,
    /// Whether the key has a unique index.
    pub key_is_enforced: bool,
    /// The rows that one stands for when keys are counted, so that a table of a dozen is cut into several ranges.
    pub key_weight: u64,
    /// Whether a row names the transaction that wrote it, as in PostgreSQL.
    pub names_writers: bool,
    /// Values alternate, so that a row can change and change back. Otherwise each is its commit's number.
    pub values_repeat: bool,
    pub large_rows: bool,
    pub clock_steps_forward: bool,
    pub clock_steps_back: bool,
    pub target_rejects: bool,
    pub target_digests: bool,

    pub paging: Paging,
    pub lag: Duration,
    pub poll: Duration,
    pub lease: Duration,
    pub workers: usize,
    pub batch_rows: usize,
    pub purges_tombstones: bool,
    /// Whether the background comparison and `verify --repair` run. They would mend a loss.
    pub compares: bool,
    /// Processes that compete for the tables.
    pub syncs: usize,
    /// Whether replays and retries run beside them.
    pub jobs: bool,

    /// How long the source is written to, and things go wrong.
    pub storm: Duration,
    /// Of a thousand messages, how many are lost, are held up, and meet a crash, freeze or signal.
    pub losses: u32,
    pub holdups: u32,
    pub accidents: u32,

    /// Of each table in a log. With any, rowtide consumes that log and does not read the source.
    pub partitions: usize,
    pub upheaval: Option<Upheaval>,
    /// The source cancels a statement that is open for longer.
    pub time_limit: Option<Duration>,
    /// What the source needs to read a whole row.
    pub row_time: Duration,
    /// `max_rows_per_second`.
    pub rate_limit: Option<u32>,
    /// Whether the servers show waiting sessions, busy ones and lagging replicas now and then.
    pub strained: bool,

    /// Whether the source has counters and hashes, and with `names_writers` also xmin. Looks then follow the counters.
    pub scans: bool,
    pub stamping: Stamping,
    pub counting: Counting,
    pub first_xid: u64,

    /// Whether the tables are captured from the source's log.
    pub logs: bool,
    pub loses_slot: bool,

    /// Whether the tables are a consistent group.
    pub has_group: bool,
    /// A row that does not fit is then parked, and does not hold the group.
    pub group_parks: bool,
    /// Some processes of the storm lack that setting.
    pub group_is_switched: bool,
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let millis = Duration::from_millis;
        let (names_writers, clock_steps_back) = (rng.bool(), rng.u8(..10) == 0);
        let mut scenario = Self {
            seed,
            bug: None,
            tables: pick(rng, [1, 1, 1, 2]),
            keys: pick(rng, [2, 4, 8, 12]),
            sessions: rng.usize(1..=4),
            deleting: pick(rng, [Deleting::Swept, Deleting::Swept, Deleting::Soft, Deleting::Logged]),
            unit: pick(rng, [CursorUnit::Seconds, CursorUnit::Milliseconds, CursorUnit::Microseconds]),
            indexed: rng.u8(..8) > 0,
            key_is_enforced: true,
            key_weight: 3_000,
            names_writers,
            values_repeat: !names_writers && rng.bool(),
            large_rows: rng.u8(..5) == 0,
            clock_steps_forward: rng.u8(..5) == 0,
            clock_steps_back,
            target_rejects: rng.u8(..3) == 0,
            target_digests: rng.bool(),
            paging: pick(rng, [Paging::Keyset, Paging::TimeWindow, Paging::Stream]),
            lag: millis(pick(rng, [0, 0, 50, 1_000])),
            poll: millis(pick(rng, [100, 200, 400])),
            lease: millis(pick(rng, [600, 1_500])),
            workers: rng.usize(1..=3),
            batch_rows: pick(rng, [1, 2, 3, 100]),
            purges_tombstones: rng.u8(..8) == 0,
            // Only a comparison is promised to undo a clock that went back.
            compares: clock_steps_back || rng.u8(..10) == 0,
            syncs: rng.usize(1..=2),
            jobs: rng.bool(),
            storm: millis(rng.u64(1_500..4_000)),
            losses: pick(rng, [0, 10, 50]),
            holdups: pick(rng, [0, 10, 30]),
            accidents: pick(rng, [0, 3, 10]),
            partitions: if rng.u8(..5) == 0 { rng.usize(1..=3) } else { 0 },
            upheaval: None,
            time_limit: (rng.u8(..5) == 0).then_some(millis(50)),
            row_time: Duration::ZERO,
            rate_limit: (rng.u8(..8) == 0).then(|| pick(rng, [10, 40])),
            strained: rng.u8(..5) == 0,
            scans: false,
            stamping: Stamping::Always,
            counting: Counting::Exactly,
            first_xid: 3,
            logs: false,
            loses_slot: false,
            has_group: false,
            group_parks: false,
            group_is_switched: false,
        };
        if scenario.time_limit.is_some() {
            scenario.row_time = millis(2);
        }
        let restore = Restore { method: pick(rng, [Method::Files, Method::Dump]), with_state: rng.u8(..3) > 0 };
        scenario.upheaval = match rng.u8(..10) {
            0..3 => Some(Upheaval::Target(restore)),
            3 if !scenario.consumes() => Some(Upheaval::Source(Standing::Standby)),
            4 if !scenario.consumes() => Some(Upheaval::Source(Standing::Stranger)),
            _ => None,
        };
        if scenario.consumes() {
            // The rest is the producer's concern.
            scenario = Self { deleting: Deleting::Swept, clock_steps_back: false, compares: false, ..scenario };
        } else if rng.bool() {
            scenario.scans = true;
            scenario.stamping = pick(rng, [Stamping::Always, Stamping::Mostly, Stamping::Mostly, Stamping::NoCursor]);
            scenario.counting = pick(rng, [Counting::Exactly, Counting::Late, Counting::BySeconds, Counting::Never]);
            scenario.first_xid = pick(rng, [1 << 31, 1 << 32, 3 << 32]) - rng.u64(1..20);
            // Only a comparison is promised to cover xids that the source's move has cut off.
            scenario.compares |= matches!(scenario.upheaval, Some(Upheaval::Source(_)));
        }
        let keeps_its_source = !matches!(scenario.upheaval, Some(Upheaval::Source(_)));
        scenario.logs = !scenario.consumes() && keeps_its_source && rng.u8(..4) == 0;
        scenario.loses_slot = scenario.logs && rng.u8(..4) == 0;
        scenario
    }

    /// The same storm over the tables of a group.
    pub fn in_rounds(seed: u64) -> Self {
        let (rng, usual) = (&mut Rng::with_seed(seed ^ u64::from(u32::MAX)), Self::of(seed));
        // With this weight no table is small, so one that has neither xmin nor the log rests on its stamps.
        let has_sound_stamps = usual.stamping == Stamping::Always && !usual.clock_steps_back;
        Self {
            tables: rng.usize(2..=3),
            partitions: 0,
            key_weight: if has_sound_stamps && rng.bool() { 30_000 } else { usual.key_weight },
            // A whole round must be able to succeed now and then.
            losses: usual.losses / 5,
            accidents: usual.accidents / 3,
            has_group: true,
            group_parks: rng.bool(),
            group_is_switched: rng.u8(..4) == 0,
            ..usual
        }
    }

    /// One table that is read from the source, with nothing going wrong. For tests that tell their own story.
    pub fn plain() -> Self {
        Self {
            tables: 1,
            deleting: Deleting::Swept,
            unit: CursorUnit::Microseconds,
            indexed: true,
            names_writers: true,
            values_repeat: false,
            large_rows: false,
            target_rejects: false,
            paging: Paging::Keyset,
            lag: Duration::ZERO,
            poll: Duration::from_millis(100),
            workers: 2,
            batch_rows: 100,
            purges_tombstones: false,
            compares: false,
            ..Self::of(0).undisturbed()
        }
    }

    /// The same tables and settings, read from the source, with no faults of servers or processes.
    pub fn undisturbed(self) -> Self {
        Self {
            losses: 0,
            holdups: 0,
            accidents: 0,
            partitions: 0,
            upheaval: None,
            time_limit: None,
            row_time: Duration::ZERO,
            rate_limit: None,
            strained: false,
            scans: false,
            stamping: Stamping::Always,
            logs: false,
            loses_slot: false,
            ..self
        }
    }

    pub fn consumes(&self) -> bool {
        self.partitions > 0
    }

    /// Whether xmin follows the tables. Without a cursor it does not suit one that has a soft delete.
    pub fn has_xmin(&self) -> bool {
        self.scans && self.names_writers && (self.stamping != Stamping::NoCursor || self.deleting != Deleting::Soft)
    }

    pub fn settings(&self) -> Settings {
        let half_a_second = Duration::from_millis(500);
        let defaults = TableOptions {
            capture: self.logs.then_some(Capture::Log),
            on_error: self.group_parks.then_some(OnError::Park),
            cursor_unit: Some(self.unit),
            paging: Some(self.paging),
            // A standby needs the default, which is then a minute.
            lag: (self.upheaval != Some(Upheaval::Source(Standing::Standby))).then_some(Interval(self.lag)),
            soft_delete_when: (self.deleting == Deleting::Soft).then(|| "deleted".into()),
            tombstone_retention: self.purges_tombstones.then_some(Interval(half_a_second)),
            cursor: (self.stamping == Stamping::NoCursor).then(String::new),
            sweep_every: (!self.scans).then_some(Interval(half_a_second)),
            // The default is an hour, and so never due here. Unlike "off", it lets a small table's rows be hashed.
            compare_every: (self.compares || self.stamping != Stamping::Mostly || self.has_xmin())
                .then_some(Every(self.compares.then_some(Duration::from_secs(1)))),
            ..TableOptions::default()
        };
        let own = |table| {
            let delete_log = (self.deleting == Deleting::Logged).then(|| format!("deleted_{table}"));
            (
                format!("table_{table}"),
                TableOptions {
                    delete_log,
                    key: (!self.key_is_enforced).then(|| vec!["id".into()]),
                    ..TableOptions::default()
                },
            )
        };
        Settings {
            include: (0..self.tables).map(|table| own(table).0).collect(),
            tables: (0..self.tables).map(own).collect(),
            defaults,
            consistent: self.has_group,
            workers: self.workers,
            poll: self.poll,
            batch_rows: self.batch_rows,
            lease: self.lease,
            load: Load {
                max_rows_per_second: self.rate_limit.filter(|_| self.bug != Some(Bug::NoRateLimit)),
                adaptive: self.bug != Some(Bug::NoBackingOff),
                batch_pause: if self.bug == Some(Bug::CaptureRests) { half_a_second } else { Duration::ZERO },
                ..Load::default()
            },
            track_transactions: self.bug != Some(Bug::NoTransactionTracking),
            ..Settings::default()
        }
    }

    /// Microseconds in one step of the cursor.
    pub fn tick(&self) -> i64 {
        match self.unit {
            CursorUnit::Seconds => 1_000_000,
            CursorUnit::Milliseconds => 1_000,
            CursorUnit::Microseconds => 1,
        }
    }
}

pub fn pick<T: Copy, const N: usize>(rng: &mut Rng, among: [T; N]) -> T {
    among[rng.usize(..N)]
}

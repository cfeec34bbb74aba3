//! The metrics. Their names are an interface.

use std::sync::Arc;
use std::time::Duration;

use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use rowtide_pipeline::{Activity, Engine, GroupStatus, Tally};

use super::Subject;
use super::stored::{StoredFigures, TableFigures};

type Figure<T> = fn(&T) -> u64;
type Age<'a> = &'a dyn Fn(&TableFigures) -> Option<Duration>;

const COUNTERS: [(&str, &str, Figure<Tally>); 6] = [
    ("rows_read_total", "Rows read from the source.", |tally| tally.read),
    ("rows_written_total", "Rows inserted or changed in the target.", |tally| tally.written),
    ("rows_stale_total", "Rows skipped because the target had that version or a later one.", |tally| tally.stale),
    ("rows_deleted_total", "Rows removed from the target, or marked as deleted.", |tally| tally.deleted),
    ("rows_parked_total", "Times that a row was put in the error table.", |tally| tally.rejected),
    ("rows_retried_total", "Rows sent again after a failure, or from the error table.", |tally| tally.retried),
];

const STATES: [(&str, &str, Figure<TableFigures>); 4] = [
    ("parked_rows", "Rows in the error table now, up to 100000.", |table| table.status.parked),
    ("table_stopped", "Whether the table needs a person.", |table| table.stopped.into()),
    ("table_waiting", "Whether a lock or an outage holds the table up.", |table| {
        table.status.waiting_for.is_some().into()
    }),
    ("table_backfilling", "Whether the table's backfill is unfinished.", |table| table.backfilling.into()),
];

const ACTIVITIES: [(&str, Activity); 5] = [
    ("waiting_for_connection", Activity::WaitingForConnection),
    ("reading", Activity::Reading),
    ("writing", Activity::Writing),
    ("committing", Activity::Committing),
    ("throttled", Activity::Throttled),
];

struct Scrape<'a> {
    registry: &'a Registry,
    pipeline: &'a str,
}

/// Each value with its one label, if the metric has one.
type Series = Vec<(Option<String>, f64)>;

impl Scrape<'_> {
    fn options(&self, name: &str, help: &str) -> Opts {
        Opts::new(name, help).namespace("rowtide").const_label("pipeline", self.pipeline)
    }

    fn counter(&self, name: &str, help: &str, label: &str, series: Series) -> prometheus::Result<()> {
        let family = CounterVec::new(self.options(name, help), &[label])?;
        series.into_iter().for_each(|(label, value)| family.with_label_values(label.as_slice()).inc_by(value));
        self.registry.register(Box::new(family))
    }

    fn gauge(&self, name: &str, help: &str, label: Option<&str>, series: Series) -> prometheus::Result<()> {
        let family = GaugeVec::new(self.options(name, help), label.as_slice())?;
        series.into_iter().for_each(|(label, value)| family.with_label_values(label.as_slice()).set(value));
        self.registry.register(Box::new(family))
    }

    fn add(&self, engine: &Engine, stored: &StoredFigures) -> prometheus::Result<()> {
        let each = |figure: &dyn Fn(&TableFigures) -> Option<f64>| -> Series {
            stored.tables.iter().filter_map(|table| Some((Some(table.name.to_string()), figure(table)?))).collect()
        };
        for (name, help, figure) in COUNTERS {
            self.counter(name, help, "table", each(&|table| Some(figure(&engine.board.of(&table.name).tally) as f64)))?;
        }
        for (name, help, figure) in STATES {
            self.gauge(name, help, Some("table"), each(&|table| Some(figure(table) as f64)))?;
        }
        let offset_age = |table: &TableFigures| stored.age_of(table.offset?);
        let lag = |table: &TableFigures| stored.lag(engine, table);
        let open_age = |table: &TableFigures| {
            table.status.oldest_open_transaction.map_or(Some(Duration::ZERO), |bound| stored.age_of(bound.0))
        };
        let deletes_age = |table: &TableFigures| stored.age_of(table.deletes_checked_at?);
        let unstamped_age = |table: &TableFigures| stored.age_of(table.unstamped_checked_at?);
        let ages: [(_, _, Age<'_>); 5] = [
            ("deletes_age_seconds", "The age of the last complete look for deleted rows.", &deletes_age),
            (
                "unstamped_age_seconds",
                "The age of the last complete look for changes that no cursor shows.",
                &unstamped_age,
            ),
            ("lag_seconds", "How far capture is behind. Deletes and unstamped changes can be later.", &lag),
            ("offset_age_seconds", "The age of the stored offset, from which a restart would read.", &offset_age),
            (
                "oldest_open_transaction_seconds",
                "The age of the oldest source transaction in the stored offset.",
                &open_age,
            ),
        ];
        for (name, help, age) in ages {
            self.gauge(name, help, Some("table"), each(&|table| age(table).as_ref().map(Duration::as_secs_f64)))?;
        }
        let times =
            ACTIVITIES.map(|(name, activity)| (Some(name.to_owned()), engine.stopwatch.total(activity).as_secs_f64()));
        self.counter(
            "activity_seconds_total",
            "Time spent, summed over all workers. Writing includes committing.",
            "activity",
            times.into(),
        )?;
        let limit = engine.settings.max_retained_wal;
        let wal = [
            (
                "retained_wal_bytes",
                "The WAL that the source keeps for the replication slot.",
                stored.retained_wal.unwrap_or_default(),
            ),
            ("max_retained_wal_bytes", "The retained WAL past which the slot is given up.", limit),
        ];
        for (name, help, bytes) in wal {
            self.gauge(name, help, None, vec![(None, bytes as f64)])?;
        }
        self.gauge(
            "table_from_log",
            "Whether the table is captured from the source's log.",
            Some("table"),
            each(&|table| Some(u8::from(table.status.log_position.is_some()).into())),
        )?;
        self.add_groups(engine, stored)?;
        let level = engine.backing_off().map_or(0, |(level, _)| level);
        self.gauge("throttle_level", "How far bulk work has backed off, from 0 to 4.", None, vec![(None, level.into())])
    }

    fn add_groups(&self, engine: &Engine, stored: &StoredFigures) -> prometheus::Result<()> {
        let gauge = |name, help, figure: &dyn Fn(&str, &GroupStatus) -> Option<f64>| {
            let each = stored.groups.iter().filter_map(|(group, own)| Some((Some(group.clone()), figure(group, own)?)));
            self.gauge(name, help, Some("group"), each.collect())
        };
        gauge("group_consistent", "Whether the group shows one state of the source.", &|_, status| {
            Some(u8::from(status.is_consistent).into())
        })?;
        gauge("group_source_time_seconds", "The source's clock in that state, since 1970.", &|_, status| {
            status.source_time.map(|time| time.0 as f64 / 1e6)
        })?;
        gauge("group_lag_seconds", "The age of that state.", &|_, status| {
            stored.age_of(status.source_time?).as_ref().map(Duration::as_secs_f64)
        })?;
        gauge("group_parked_rows", "Rows that the group lacks from that state.", &|_, status| {
            Some(status.parked_rows as f64)
        })?;
        gauge("group_snapshot_age_seconds", "How long this process has held a snapshot of the source.", &|group, _| {
            Some(engine.board.snapshot_age(group).as_secs_f64())
        })
    }
}

pub(super) fn encode(subjects: &[Arc<Subject>]) -> String {
    let registry = Registry::new();
    let add = |subject: &Arc<Subject>| {
        let scrape = Scrape { registry: &registry, pipeline: &subject.pipeline };
        scrape.gauge(
            "ready",
            "Whether /readyz says so.",
            None,
            vec![(None, u8::from(subject.obstacle().is_none()).into())],
        )?;
        subject.engine().map_or(Ok(()), |engine| scrape.add(&engine, &subject.stored()))
    };
    let encoded =
        subjects.iter().try_for_each(add).and_then(|()| TextEncoder::new().encode_to_string(&registry.gather()));
    encoded.unwrap_or_else(|why| format!("# {why}\n"))
}

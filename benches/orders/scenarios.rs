//! What is timed. A scenario prepares the target itself, so any selection of them can run.
//!
//! To add one: a variant, its arm in `run`, and its baseline.

use std::{fmt, process::Command, time::Duration};

use clap::ValueEnum;

use crate::{
    baselines,
    bed::{Bed, Variant},
    busy, change_log, clickhouse, cutover, debezium, idle, kafka, live,
    measure::{self, Sample},
    rounds, sizes, sling,
    support::{Flavor, Proxy},
    unstamped::{self, Case, Change, Key, Size},
};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// psql's COPY piped into mysql's LOAD DATA
    Pipe,
    /// Two LOAD DATA at once, from ready files
    Floor,
    /// The floor, while the source prints the same rows
    Bound,
    /// Two pipes from psql into mysql at once, with half of the rows each
    TwoPipes,
    /// rowtide backfill, with local_infile on
    Backfill,
    /// rowtide verify, on equal tables
    Verify,
    /// rowtide sync --once, caught up and with nothing to delete
    Sweep,
    /// Two clients at once, fed ready multi-row INSERTs
    Inserts,
    /// The same, while the source prints the rows
    InsertsBound,
    /// rowtide backfill, with local_infile off
    BackfillNoInfile,
    /// One client fed ready guarded upserts, after a fifth of the rows has changed
    Upserts,
    /// Two such clients, while the source prints the rows
    UpsertsBound,
    /// The same changes loaded into a temporary table, and then one guarded upsert
    Staged,
    /// rowtide sync --once, after a fifth of the rows has changed
    CatchUp,
    /// The same with --capture log
    LogCatchUp,
    /// rowtide sync under 2,000 changes a second; the time is the p99 from commit to visible
    Live,
    /// The same, with a transaction open for 60 s and others for 2 s
    LiveSlow,
    /// rowtide sync under 5,000 inserts a second, beside a session that waits for a lock; the time is the p99
    Busy,
    /// The same from MySQL to PostgreSQL
    BusyReverse,
    /// Sling's full refresh
    Sling,
    /// Sling's incremental run, after a fifth of the rows has changed
    SlingCatchUp,
    /// Debezium's first copy, through Kafka
    Debezium,
    /// Debezium, running, after a fifth of the rows has changed
    DebeziumCatchUp,
    /// --capture log while idle, and under 2,000 inserts, updates and deletes a second; the time is the p99
    LogLive,
    /// The same, for ten times the rows
    #[value(name = "log-live-10x")]
    LogLiveTenfold,
    /// As log-live, from MySQL to PostgreSQL
    LogLiveReverse,
    /// sync --once --capture log, after one transaction has updated ten times the rows
    LogHuge,
    /// sync --consistent on ten tables under 500 commits a second; the time is the p99
    Rounds,
    /// The same with --capture log
    RoundsLog,
    /// As rounds, with --source-budget 10%
    RoundsBudget,
    /// One round, after one transaction has updated ten times the rows
    RoundsHuge,
    /// finish --apply after finish --prepare, with a foreign key, indexes and a check
    Cutover,
    /// The same after finish --dry-run
    CutoverUnprepared,
    /// As cutover, into PostgreSQL
    CutoverPostgres,
    /// As cutover, from MySQL's log into PostgreSQL
    CutoverLog,
    /// The same with --trust-log
    CutoverTrustedLog,
    /// Bare clients on the route through Kafka, with ready rows
    KafkaBound,
    /// rowtide backfill into Kafka, and then from Kafka into the target
    Kafka,
    /// psql's COPY piped into ClickHouse's own insert
    ClickhousePipe,
    /// rowtide backfill into ClickHouse
    Clickhouse,
    /// rowtide sync into ClickHouse under 2,000 changes a second, for ten minutes; the time is the p99
    ClickhouseLive,
    /// Two COPY at once into PostgreSQL, from ready files
    FloorPostgres,
    /// The same, while a PostgreSQL source prints the rows
    BoundPostgres,
    /// The same, while a MySQL source prints the rows
    BoundReverse,
    /// Two pipes of binary COPY, from PostgreSQL to PostgreSQL
    BinaryPipes,
    /// rowtide backfill from PostgreSQL to PostgreSQL
    BackfillPostgres,
    /// rowtide backfill from MySQL to PostgreSQL
    BackfillReverse,
    /// The pipe, for a tenth of the rows with 4 KiB more in each
    PipeWide,
    /// The backfill, for those rows
    BackfillWide,
    /// The pipe, with uuid keys
    PipeUuid,
    /// The backfill, with uuid keys
    BackfillUuid,
    /// The sweep, with uuid keys
    SweepUuid,
    /// verify, with uuid keys
    VerifyUuid,
    /// The sweep, with text keys that the two servers order differently
    SweepText,
    /// verify, with those keys
    VerifyText,
    /// The floor, for ten times the rows
    #[value(name = "floor-10x")]
    FloorTenfold,
    /// The backfill, for ten times the rows
    #[value(name = "backfill-10x")]
    BackfillTenfold,
    /// rowtide backfill of narrow rows
    Narrow,
    /// The same, for a hundred times the rows; only if it is named
    #[value(name = "narrow-100x")]
    NarrowHundredfold,
    /// rowtide backfill of one text of 100 MiB
    LargeText,
    /// The same for a binary value
    LargeBinary,
    /// rowtide sync on 500 idle tables, without sweeps or comparisons; the time is the median from commit to visible
    Idle,
    /// The same on 3,000 tables, with default settings
    #[value(name = "idle-3000")]
    IdleThousands,
    /// The same on 10,000 tables; only if it is named
    #[value(name = "idle-10000")]
    IdleTenThousand,
    /// Deletes and updates with no cursor; the time is the median for a lone one, as in all that follow
    Scan,
    /// Deletes and updates that skip the stamp, with uuid keys
    ScanUuid,
    /// The same with text keys
    ScanText,
    /// As scan, for ten times the rows
    #[value(name = "scan-10x")]
    ScanTenfold,
    /// Deletes and updates that skip the stamp, in 500 small tables
    ScanSmall,
    /// The same, with the steady changes spread over all the tables
    ScanSpread,
    /// Deletes in MySQL
    MysqlDelete,
    /// The same with uuid keys
    MysqlDeleteUuid,
    /// The same with text keys
    MysqlDeleteText,
    /// As mysql-delete, for ten times the rows
    #[value(name = "mysql-delete-10x")]
    MysqlDeleteTenfold,
    /// Updates with no cursor in MySQL, in a tenth of the rows
    MysqlUpdate,
    /// As scan-small, in MySQL
    MysqlSmall,
    /// Deletes in MariaDB
    MariadbDelete,
    /// The same with uuid keys
    MariadbDeleteUuid,
    /// The same with text keys
    MariadbDeleteText,
    /// Updates with no cursor in MariaDB, in a tenth of the rows
    MariadbUpdate,
    /// As scan-small, in MariaDB
    MariadbSmall,
}

const BACKFILL: &str = "backfill --indexes none";
const SWEEP: &str = "sync --once --indexes none --compare-every off";
const CATCH_UP: &str = "sync --once --indexes none --compare-every off --deletes off";
const LOG_CATCH_UP: &str = "sync --once --indexes none --compare-every off --capture log --cursor=";
const CHANGED: &str = "id % 5 = 0";

impl Scenario {
    /// The scenarios whose times this one's is divided by.
    pub fn baselines(self) -> &'static [Self] {
        match self {
            Self::Bound | Self::TwoPipes => &[Self::Floor],
            Self::Backfill => &[Self::Floor, Self::Bound, Self::TwoPipes, Self::Pipe],
            Self::InsertsBound => &[Self::Inserts],
            Self::BackfillNoInfile => &[Self::Inserts, Self::InsertsBound],
            Self::Verify | Self::Sweep | Self::Sling => &[Self::Backfill],
            Self::KafkaBound => &[Self::Backfill, Self::Bound],
            Self::Kafka => &[Self::Backfill, Self::KafkaBound],
            Self::BoundPostgres | Self::BoundReverse | Self::BinaryPipes => &[Self::FloorPostgres],
            Self::BackfillPostgres => &[Self::FloorPostgres, Self::BoundPostgres],
            Self::BackfillReverse => &[Self::FloorPostgres, Self::BoundReverse],
            Self::NarrowHundredfold => &[Self::Narrow],
            Self::UpsertsBound => &[Self::Upserts],
            Self::CatchUp => &[Self::Upserts, Self::UpsertsBound, Self::Staged],
            Self::SlingCatchUp => &[Self::CatchUp],
            Self::LogCatchUp => &[Self::CatchUp],
            Self::Debezium => &[Self::Backfill],
            Self::DebeziumCatchUp => &[Self::LogCatchUp],
            Self::Clickhouse => &[Self::ClickhousePipe],
            Self::BackfillWide => &[Self::PipeWide],
            Self::BackfillUuid => &[Self::PipeUuid],
            Self::SweepUuid | Self::SweepText => &[Self::Sweep],
            Self::VerifyUuid | Self::VerifyText => &[Self::Verify],
            Self::ScanTenfold => &[Self::Scan],
            Self::MysqlDeleteTenfold => &[Self::MysqlDelete],
            Self::FloorTenfold => &[Self::Floor],
            Self::BackfillTenfold => &[Self::FloorTenfold, Self::Backfill],
            _ => &[],
        }
    }

    pub fn variant(self) -> Variant {
        match self {
            Self::BoundReverse | Self::BackfillReverse => Variant::InMySql,
            Self::FloorPostgres | Self::BoundPostgres | Self::BinaryPipes | Self::BackfillPostgres => {
                Variant::IntoPostgres
            }
            Self::PipeWide | Self::BackfillWide => Variant::Wide,
            Self::PipeUuid | Self::BackfillUuid | Self::SweepUuid | Self::VerifyUuid => Variant::UuidKeys,
            Self::SweepText | Self::VerifyText => Variant::TextKeys,
            Self::FloorTenfold | Self::BackfillTenfold => Variant::TenTimesTheRows,
            _ => Variant::Plain,
        }
    }

    fn unstamped_case(self) -> Option<Case> {
        const DELETES: &[Change] = &[Change::Delete];
        const UPDATES: &[Change] = &[Change::Update];
        const BOTH: &[Change] = &[Change::Delete, Change::Update];
        let (source, key, has_cursor, changes, size) = match self {
            Self::Scan => (Flavor::Postgres, Key::Integer, false, BOTH, Size::Whole),
            Self::ScanUuid => (Flavor::Postgres, Key::Uuid, true, BOTH, Size::Whole),
            Self::ScanText => (Flavor::Postgres, Key::Text, true, BOTH, Size::Whole),
            Self::ScanTenfold => (Flavor::Postgres, Key::Integer, false, BOTH, Size::Tenfold),
            Self::ScanSmall => (Flavor::Postgres, Key::Integer, true, BOTH, Size::SmallTables),
            Self::ScanSpread => (Flavor::Postgres, Key::Integer, true, BOTH, Size::SpreadOverSmallTables),
            Self::MysqlDelete => (Flavor::MySql, Key::Integer, true, DELETES, Size::Whole),
            Self::MysqlDeleteUuid => (Flavor::MySql, Key::Uuid, true, DELETES, Size::Whole),
            Self::MysqlDeleteText => (Flavor::MySql, Key::Text, true, DELETES, Size::Whole),
            Self::MysqlDeleteTenfold => (Flavor::MySql, Key::Integer, true, DELETES, Size::Tenfold),
            Self::MysqlUpdate => (Flavor::MySql, Key::Integer, false, UPDATES, Size::Tenth),
            Self::MysqlSmall => (Flavor::MySql, Key::Integer, true, BOTH, Size::SmallTables),
            Self::MariadbDelete => (Flavor::MariaDb, Key::Integer, true, DELETES, Size::Whole),
            Self::MariadbDeleteUuid => (Flavor::MariaDb, Key::Uuid, true, DELETES, Size::Whole),
            Self::MariadbDeleteText => (Flavor::MariaDb, Key::Text, true, DELETES, Size::Whole),
            Self::MariadbUpdate => (Flavor::MariaDb, Key::Integer, false, UPDATES, Size::Tenth),
            Self::MariadbSmall => (Flavor::MariaDb, Key::Integer, true, BOTH, Size::SmallTables),
            _ => return None,
        };
        Some(Case { source, key, has_cursor, changes, size })
    }

    pub fn runs_by_default(self) -> bool {
        match self {
            Self::NarrowHundredfold | Self::IdleTenThousand => false,
            Self::Sling | Self::SlingCatchUp => sling::program().is_some(),
            _ => true,
        }
    }

    /// Runs it, and checks the target against the source.
    pub async fn run(self, bed: &Bed) -> Sample {
        let sample = match self {
            // These have tables of their own.
            Self::Busy => return busy::run(Flavor::Postgres).await,
            Self::BusyReverse => return busy::run(Flavor::MySql).await,
            Self::Idle => return idle::run(500, "--deletes off --compare-every off").await,
            Self::IdleThousands => return idle::run(3_000, "").await,
            Self::IdleTenThousand => return idle::run(10_000, "").await,
            Self::Narrow => return sizes::narrow_rows(bed.rows).await,
            Self::NarrowHundredfold => return sizes::narrow_rows(bed.rows * 100).await,
            Self::LargeText => return sizes::large_value(sizes::TEXT).await,
            Self::LargeBinary => return sizes::large_value(sizes::BINARY).await,
            Self::LogLive => return change_log::live(Flavor::Postgres, bed.rows).await,
            Self::LogLiveTenfold => return change_log::live(Flavor::Postgres, bed.rows * 10).await,
            Self::LogLiveReverse => return change_log::live(Flavor::MySql, bed.rows).await,
            Self::LogHuge => return change_log::huge_transaction(bed.rows * 10, "log", "").await,
            Self::Rounds => return rounds::live(bed.rows, "").await,
            Self::RoundsLog => return rounds::live(bed.rows, "--capture log").await,
            Self::RoundsBudget => return rounds::live(bed.rows, "--source-budget 10%").await,
            Self::RoundsHuge => return change_log::huge_transaction(bed.rows * 10, "auto", "--consistent").await,
            Self::Cutover => return cutover::run([Flavor::Postgres, Flavor::MySql], "--prepare", "", bed.rows).await,
            Self::CutoverUnprepared => {
                return cutover::run([Flavor::Postgres, Flavor::MySql], "--dry-run", "", bed.rows).await;
            }
            Self::CutoverPostgres => return cutover::run([Flavor::Postgres; 2], "--prepare", "", bed.rows).await,
            Self::CutoverLog => {
                return cutover::run([Flavor::MySql, Flavor::Postgres], "--prepare", "", bed.rows).await;
            }
            Self::CutoverTrustedLog => {
                return cutover::run([Flavor::MySql, Flavor::Postgres], "--prepare", "--trust-log", bed.rows).await;
            }
            // These have a target of their own.
            Self::ClickhousePipe => return clickhouse::pipe(bed).await,
            Self::Clickhouse => return clickhouse::backfill(bed).await,
            Self::ClickhouseLive => return clickhouse::live(bed).await,
            Self::LogCatchUp => catch_up_from_log(bed).await,
            Self::Debezium => debezium::backfill(bed).await,
            Self::DebeziumCatchUp => debezium::catch_up(bed, &update()).await,
            Self::Pipe | Self::PipeWide | Self::PipeUuid => baselines::pipe(bed).await,
            Self::Floor | Self::FloorTenfold => measure::together(baselines::floor(bed).await),
            Self::Bound => beside_printing(bed, "true", baselines::floor(bed).await),
            Self::TwoPipes => measure::together(baselines::two_pipes(bed).await),
            Self::Inserts => measure::together(baselines::inserts(bed).await),
            Self::InsertsBound => beside_printing(bed, "true", baselines::inserts(bed).await),
            Self::Backfill
            | Self::BackfillWide
            | Self::BackfillUuid
            | Self::BackfillTenfold
            | Self::BackfillNoInfile => {
                bed.reset_target(self != Self::BackfillNoInfile).await;
                measure::rowtide(bed.world.rowtide(BACKFILL))
            }
            Self::FloorPostgres => measure::together(baselines::copy_floor(bed).await),
            Self::BoundPostgres | Self::BoundReverse => beside_printing(bed, "true", baselines::copy_floor(bed).await),
            Self::BinaryPipes => measure::together(baselines::binary_pipes(bed).await),
            Self::BackfillReverse | Self::BackfillPostgres => {
                bed.world.reset_target().await;
                measure::rowtide(bed.world.rowtide(BACKFILL))
            }
            Self::Upserts | Self::UpsertsBound | Self::Staged | Self::CatchUp => {
                catch_up(bed).await;
                change_rows(bed).await;
                match self {
                    Self::Upserts => measure::together(baselines::upserts(bed, &[CHANGED.into()]).await),
                    Self::UpsertsBound => {
                        let halves = baselines::halves(bed).map(|half| format!("{CHANGED} AND {half}"));
                        beside_printing(bed, CHANGED, baselines::upserts(bed, &halves).await)
                    }
                    Self::Staged => baselines::staged(bed, CHANGED).await,
                    _ => measure::rowtide(bed.world.rowtide(CATCH_UP)),
                }
            }
            Self::Live | Self::LiveSlow => {
                catch_up(bed).await;
                live::run(bed, self == Self::LiveSlow).await
            }
            Self::Sling => sling::backfill(bed).await,
            Self::SlingCatchUp => {
                sling::prepare_catch_up(bed).await;
                change_rows(bed).await;
                sling::catch_up(bed)
            }
            Self::KafkaBound => kafka::bound(bed).await,
            Self::Kafka => kafka::route(bed, BACKFILL).await,
            Self::Verify | Self::VerifyUuid | Self::VerifyText => verify(bed).await,
            Self::Sweep | Self::SweepUuid | Self::SweepText => {
                catch_up(bed).await;
                measure::rowtide(bed.world.rowtide(SWEEP))
            }
            _ => {
                return unstamped::run(self.unstamped_case().expect("every other scenario has an arm"), bed.rows).await;
            }
        };
        bed.assert_equal().await;
        // Dropping a table drops its unwritten pages too, which the next scenario would pay for.
        if bed.variant != Variant::Plain && !matches!(self, Self::SweepUuid | Self::SweepText) {
            bed.world.reset_target().await;
        }
        sample
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

fn beside_printing(bed: &Bed, condition: &str, mut clients: Vec<Command>) -> Sample {
    clients.push(baselines::printing(bed, condition));
    measure::together(clients)
}

async fn verify(bed: &Bed) -> Sample {
    let world = &bed.world;
    catch_up(bed).await;
    let timed = measure::rowtide(world.rowtide("verify"));
    // Bytes are counted in a second run, so that the proxies don't slow the timed one.
    let (source, target) = (Proxy::to(&world.source_url).await, Proxy::to(&world.target_url).await);
    measure::rowtide(world.rowtide("verify").source(&source.url).target(&target.url));
    let moved = 100.0 * (source.bytes() + target.bytes()) as f64 / bed.table_bytes().await;
    Sample { figures: vec![(moved, "% of the table's bytes moved")], ..timed }
}

/// The table's stamp is not taken for a cursor, so the pipeline is another than that of the other scenarios.
async fn catch_up_from_log(bed: &Bed) -> Sample {
    let world = &bed.world;
    bed.reset_target(true).await;
    world.set_up_log().await;
    measure::rowtide(world.rowtide(LOG_CATCH_UP));
    change_rows(bed).await;
    let sample = measure::rowtide(world.rowtide(LOG_CATCH_UP));
    world.run("remove --yes").await.succeeds();
    sample
}

fn update() -> String {
    format!("UPDATE orders SET amount = amount + 1, updated_at = now() WHERE {CHANGED}")
}

async fn change_rows(bed: &Bed) {
    bed.world.source.execute(&update()).await;
    bed.tidy_source().await;
    // Past the lag, or the next scenario would read these rows again.
    tokio::time::sleep(Duration::from_secs(1)).await;
}

/// Leaves the target written by rowtide and with nothing pending, reusing an earlier scenario's work.
async fn catch_up(bed: &Bed) {
    if bed.world.target.lines(r"SHOW TABLES LIKE '\_rowtide%'").await.is_empty()
        || bed.world.rowtide(CATCH_UP).run().await.code != Some(0)
    {
        bed.reset_target(true).await;
        measure::rowtide(bed.world.rowtide(CATCH_UP));
    }
}

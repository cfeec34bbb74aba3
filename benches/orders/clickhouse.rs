//! PostgreSQL into ClickHouse: a backfill against a pipe, and ten minutes of changes.

use std::{fs::File, process::Command, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{
    bed::{Bed, POSTGRES_DIGEST},
    live::Load,
    measure::{self, Sample},
    support::{Flavor, World},
};

const LOAD: Duration = Duration::from_secs(600);
const COUNT_PARTS_EVERY: Duration = Duration::from_secs(1);

/// The pipe's table is as durable as rowtide's.
const CREATE: &str = "CREATE TABLE orders (
    id Int64, customer_id Int32, status String, amount Decimal(12, 2), paid Bool, email String, note Nullable(String),
    attributes Nullable(String), created_at DateTime64(6, 'UTC'), updated_at DateTime64(6, 'UTC'))
    ENGINE = ReplacingMergeTree ORDER BY id SETTINGS fsync_after_insert = 1, fsync_part_directory = 1";
const COPY: &str = "COPY (SELECT id, customer_id, status, amount, paid::int, email, note, attributes,
    created_at AT TIME ZONE 'UTC', updated_at AT TIME ZONE 'UTC' FROM orders) TO STDOUT";
const DIGEST: &str = "
    SELECT count(), sum(toUInt128(bitShiftRight(reinterpretAsUInt64(reverse(substring(MD5(line), 1, 8))), 4))) FROM (
      SELECT assumeNotNull(concatWithSeparator('|', id, customer_id, status, toDecimalString(amount, 2), toUInt8(paid), email,
        ifNull(note, 'NULL'), JSONLength(attributes), JSONExtractRaw(attributes, 'channel'), JSONExtractRaw(attributes, 'items'),
        created_at, updated_at)) AS line
      FROM orders FINAL)";

/// The bed's source, with an empty database in ClickHouse.
async fn world_for(bed: &Bed) -> World {
    let mut world = World::on(Flavor::ClickHouse).await;
    (world.source, world.source_url) = (bed.world.source_session().await, bed.world.source_url.clone());
    world
}

async fn checked(world: &World, sample: Sample) -> Sample {
    let (source, target) = tokio::join!(world.source.value(POSTGRES_DIGEST), world.target.value(DIGEST));
    assert_eq!(source, target, "the target's row count or digest differs from the source's");
    sample
}

/// The engine reads a named pipe itself, with no HTTP in between. So this needs the engine of `scripts/clickhouse`.
pub async fn pipe(bed: &Bed) -> Sample {
    let world = world_for(bed).await;
    world.target.execute(CREATE).await;
    let path = world.directory().join("rows");
    assert!(Command::new("mkfifo").arg(&path).status().expect("mkfifo is on PATH").success());
    let (mut psql, insert) =
        (bed.world.psql(), format!("INSERT INTO orders FROM INFILE '{}' FORMAT TSV", path.display()));
    let copy = move || psql.args(["--command", COPY]).stdout(File::create(path).expect("the pipe")).status();

    let began = Instant::now();
    let (copied, ()) = tokio::join!(tokio::task::spawn_blocking(copy), world.target.execute(&insert));
    let seconds = began.elapsed().as_secs_f64();
    assert!(copied.expect("no panic").expect("psql is on PATH").success(), "psql failed");
    checked(&world, Sample { seconds, ..Sample::default() }).await
}

pub async fn backfill(bed: &Bed) -> Sample {
    let world = world_for(bed).await;
    checked(&world, measure::rowtide(world.rowtide("backfill"))).await
}

/// With default settings, and so a flush interval of one second.
pub async fn live(bed: &Bed) -> Sample {
    let world = world_for(bed).await;
    measure::rowtide(world.rowtide("sync --once"));
    let sync = world.spawn("sync");
    let load = Load::begin(&world, bed.rows).await;
    let (session, began) = (world.target_session().await, Instant::now());
    let count_parts = async {
        let mut parts = Vec::new();
        while began.elapsed() < LOAD {
            sleep(COUNT_PARTS_EVERY).await;
            parts.push(
                session.count("system.parts WHERE active AND database = currentDatabase() AND table = 'orders'").await,
            );
        }
        load.is_over.set(true);
        parts
    };
    let (parts, (), mut delays) = tokio::join!(count_parts, load.write(), load.watch());
    let rate = load.changes.get() as f64 / began.elapsed().as_secs_f64();
    sync.stop().await.succeeds();
    bed.tidy_source().await;

    delays.sort_by(f64::total_cmp);
    let percentile = |n: usize| delays[(delays.len() - 1) * n / 100];
    let (early, late) = parts.split_at(parts.len() / 2);
    let mean = |counts: &[u64]| counts.iter().sum::<u64>() as f64 / counts.len() as f64;
    let figures = vec![
        (percentile(50), "s median"),
        (mean(early), "parts in the first half"),
        (mean(late), "in the second"),
        (parts.iter().copied().max().unwrap_or_default() as f64, "at most"),
        (rate / 1_000.0, "thousand changes a second"),
    ];
    checked(
        &world,
        Sample { seconds: percentile(99), longest_delay: Some(percentile(100)), figures, ..Sample::default() },
    )
    .await
}

//! How time and memory grow with very many rows, and with one very large value.

use crate::{
    measure::{self, Sample},
    support::World,
};

const VALUE_BYTES: u64 = 100 << 20;

/// A column's type, SQL for 64 bytes of it, and SQL for the bytes of the column `value`.
pub struct Large(&'static str, &'static str, &'static str);

pub const TEXT: Large = Large("text", r"(md5('a') || 'é''\' || repeat('x', 28))", "convert_to(value, 'UTF8')");
pub const BINARY: Large = Large("bytea", r"(sha256('a') || sha256('b'))", "value");

pub async fn narrow_rows(rows: u64) -> Sample {
    let world = World::new().await;
    let create = format!(
        "CREATE UNLOGGED TABLE narrow AS SELECT id, (id * 7919 % 100000)::int AS n
         FROM (SELECT generate_series(1::bigint, {rows}) AS id) ids;
         ALTER TABLE narrow ADD PRIMARY KEY (id)"
    );
    world.source.execute(&create).await;
    world.source.execute("VACUUM (FREEZE, ANALYZE) narrow").await;
    world.target.execute("SET GLOBAL local_infile = ON").await;
    let sample = measure::rowtide(world.rowtide("backfill"));
    let digest = "SELECT count(*), sum(id), sum(id % 1009 * n) FROM narrow";
    let (source, target) = tokio::join!(world.source.value(digest), world.target.value(digest));
    assert_eq!(source, target);
    sample
}

/// Also gives how much more memory it takes than a small value, in multiples of its size.
pub async fn large_value(Large(declared, piece, bytes): Large) -> Sample {
    let world = World::new().await;
    let usual = world.target.value("SELECT @@GLOBAL.max_allowed_packet").await;
    world.target.execute("SET GLOBAL max_allowed_packet = 1073741824").await;
    let backfill = async |table: &str, size: u64| {
        let create = format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, value {declared});
             INSERT INTO {table} SELECT 1, string_agg({piece}, '') FROM generate_series(1, {size} / 64)"
        );
        world.source.execute(&create).await;
        let sample = measure::rowtide(world.rowtide(&format!("backfill --table {table}")));
        let source = world.source.value(&format!("SELECT encode(sha256({bytes}), 'hex') FROM {table}")).await;
        assert_eq!(source, world.target.value(&format!("SELECT sha2(value, 256) FROM {table}")).await);
        sample
    };
    let (small, large) = (backfill("small", 64).await, backfill("large", VALUE_BYTES).await);
    world.target.execute(&format!("SET GLOBAL max_allowed_packet = {usual}")).await;
    let more = large.peak_bytes.zip(small.peak_bytes).map_or(0, |(large, small)| large.saturating_sub(small));
    Sample { figures: vec![(more as f64 / VALUE_BYTES as f64, "x its size in further memory")], ..large }
}

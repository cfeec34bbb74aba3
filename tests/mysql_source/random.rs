//! Random values of each type, judged by the oracle.

use fastrand::Rng;

use super::into_every_target;
use crate::support::{World, on_pairs};

into_every_target!(random_values_arrive_exactly);
on_pairs!(random_values_arrive_in_clickhouse, mysql: MySql -> ClickHouse, mariadb: MariaDb -> ClickHouse);
async fn random_values_arrive_in_clickhouse(world: World) {
    random_values_arrive_exactly(world).await;
}

const SEED: u64 = 0x7a1d_e5ee;
const ROWS: usize = 200;

/// A type, and a maker of literals for it.
type Column = (&'static str, fn(&mut Rng) -> String);

const COLUMNS: &[Column] = &[
    ("bigint", |rng| (rng.i64(..) >> rng.u32(..64)).to_string()),
    ("bigint unsigned", |rng| (rng.u64(..) >> rng.u32(..64)).to_string()),
    ("decimal(65,30)", |rng| format!("{}{}.{}", sign(rng), digits(rng, 35), digits(rng, 30))),
    ("float", |rng| format!("{}{:e}", sign(rng), f64::from(f32::from_bits(rng.u32(..f32::MAX.to_bits()))))),
    ("double", |rng| format!("{}{:e}", sign(rng), f64::from_bits(rng.u64(..f64::MAX.to_bits())))),
    ("float(9,3)", |rng| format!("{}.{}", digits(rng, 5), digits(rng, 3))),
    ("double(16,4)", |rng| format!("{}.{}", digits(rng, 11), digits(rng, 4))),
    ("bit(37)", |rng| rng.u64(..1 << 37).to_string()),
    ("year", |rng| rng.u16(1901..=2155).to_string()),
    ("date", |rng| format!("'{}'", date(rng, 1..10_000))),
    ("time(6)", |rng| format!("'{}{}'", sign(rng), time(rng, 838))),
    ("datetime(6)", |rng| format!("'{} {}'", date(rng, 1..10_000), time(rng, 24))),
    ("timestamp(6) NULL", |rng| format!("'{} {}'", date(rng, 1971..2038), time(rng, 24))),
    ("varchar(20) CHARACTER SET utf8mb4", |rng| utf8(&text(rng))),
    ("char(20) CHARACTER SET utf32", |rng| utf8(&text(rng))),
    ("text CHARACTER SET latin1", |rng| format!("_latin1 {}", hex(some(rng, |rng| rng.u8(1..))))),
    ("blob", |rng| hex(some(rng, |rng| rng.u8(..)))),
    ("set('a','b','c','d')", |rng| rng.u8(..16).to_string()),
    ("json", |rng| utf8(&json(rng, 3).to_string())),
    ("point", |rng| format!("POINT({:e}, {:e})", rng.f64(), rng.f64())),
];

async fn random_values_arrive_exactly(world: World) {
    let mut rng = Rng::with_seed(SEED);
    let columns: Vec<_> = COLUMNS.iter().enumerate().map(|(n, (declared, _))| format!("c{n} {declared}")).collect();
    let create = format!("CREATE TABLE t (id int PRIMARY KEY, {}, updated_at timestamp(6) NULL)", columns.join(", "));
    world.source.execute(&create).await;

    // A backfill, and then the capture of new values for the same keys.
    for _ in 0..2 {
        let row = |id| {
            let value = |(_, literal): &Column| if rng.u8(..10) == 0 { "NULL".into() } else { literal(&mut rng) };
            format!("({id}, {}, NOW(6))", COLUMNS.iter().map(value).collect::<Vec<_>>().join(", "))
        };
        let rows: Vec<_> = (0..ROWS).map(row).collect();
        world.source.execute(&format!("REPLACE INTO t VALUES {}", rows.join(", "))).await;
        world.run("sync --once").await.succeeds();
        world.assert_equal("t").await;
    }
    world.run("verify").await.succeeds();
}

fn some<T>(rng: &mut Rng, item: impl Fn(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..20)).map(|_| item(rng)).collect()
}

fn sign(rng: &mut Rng) -> &'static str {
    if rng.bool() { "-" } else { "" }
}

fn digits(rng: &mut Rng, most: usize) -> String {
    (0..rng.usize(1..=most)).map(|_| rng.digit(10)).collect()
}

fn date(rng: &mut Rng, years: std::ops::Range<u16>) -> String {
    format!("{:04}-{:02}-{:02}", rng.u16(years), rng.u8(1..=12), rng.u8(1..=28))
}

fn time(rng: &mut Rng, hours: u16) -> String {
    format!("{:02}:{:02}:{:02}.{}", rng.u16(..hours), rng.u8(..60), rng.u8(..60), digits(rng, 6))
}

/// Half of it is what quoting and bulk formats trip over.
fn text(rng: &mut Rng) -> String {
    let character = |rng: &mut Rng| {
        if rng.bool() { rng.char('\u{1}'..) } else { char::from(b"\\'\"\t\r\n N.,%\x1a"[rng.usize(..12)]) }
    };
    some(rng, character).into_iter().collect()
}

fn json(rng: &mut Rng, depth: u8) -> serde_json::Value {
    match rng.u8(..if depth == 0 { 5 } else { 7 }) {
        0 => serde_json::Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => (f64::from(rng.i32(..)) / 100.0).into(),
        4 => text(rng).into(),
        5 => (0..rng.u8(..4)).map(|_| json(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng), json(rng, depth - 1))).collect(),
    }
}

fn hex(bytes: Vec<u8>) -> String {
    format!("x'{}'", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat())
}

fn utf8(text: &str) -> String {
    format!("CONVERT({} USING utf8mb4)", hex(text.into()))
}

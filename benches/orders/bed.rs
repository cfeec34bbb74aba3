//! A test bed: the source table, and a check of the target that uses none of rowtide's code.

use std::process::Command;

use url::Url;

use crate::{
    baselines,
    support::{Flavor, World},
};

// The tests' oracle holds both tables in memory, which is too much here. Instead each server prints every
// row in the same way, and adds up the rows' hashes.
pub const POSTGRES_DIGEST: &str = "
    SELECT count(*), sum(('x' || left(md5(line), 15))::bit(60)::bigint) FROM (
      SELECT concat_ws('|', id, customer_id, status, amount, paid::int, email, coalesce(note, 'NULL'),
        (SELECT count(*) FROM jsonb_object_keys(attributes::jsonb)), attributes -> 'channel', attributes -> 'items',
        to_char(created_at, 'YYYY-MM-DD HH24:MI:SS.US'), to_char(updated_at, 'YYYY-MM-DD HH24:MI:SS.US')) AS line
      FROM orders) printed";
/// Sling stores booleans as words.
const MYSQL_DIGEST: &str = "
    SELECT count(*), sum(CAST(conv(left(md5(line), 15), 16, 10) AS UNSIGNED)) FROM (
      SELECT concat_ws('|', id, customer_id, status, amount,
        CASE concat(paid) WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE paid END, email, coalesce(note, 'NULL'),
        json_length(attributes), json_extract(attributes, '$.channel'), json_extract(attributes, '$.items'),
        created_at, updated_at) AS line
      FROM orders) printed";

/// What is made of the table in `orders.sql`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variant {
    Plain,
    TenTimesTheRows,
    /// A tenth of the rows, each with a note of 4 KiB.
    Wide,
    UuidKeys,
    TextKeys,
    InMySql,
    IntoPostgres,
}

pub struct Bed {
    pub world: World,
    pub variant: Variant,
    pub rows: u64,
}

impl Bed {
    pub async fn load(variant: Variant, rows: u64) -> Self {
        if variant == Variant::InMySql {
            let (plain, world) = (
                Box::pin(Self::load(Variant::Plain, rows)).await,
                World::between(Flavor::MySql, Flavor::Postgres).await,
            );
            baselines::fill_mysql_source(&plain, &world).await;
            return Self { world, variant, rows };
        }
        let (rows, change) = match variant {
            Variant::TenTimesTheRows => (rows * 10, None),
            Variant::Wide => (
                rows.div_ceil(10),
                Some(
                    "UPDATE orders SET note = (SELECT string_agg(md5(id || ' ' || n), '') \
                     FROM generate_series(1, 128) n)",
                ),
            ),
            Variant::UuidKeys => (rows, Some("ALTER TABLE orders ALTER id TYPE uuid USING md5(id::text)::uuid")),
            Variant::TextKeys => (
                rows,
                Some(
                    "ALTER TABLE orders ALTER id TYPE varchar(40) COLLATE \"und-x-icu\" \
                     USING substr('aBcDeFgH', 1 + id::int % 8, 1) || left(md5(id::text), 23)",
                ),
            ),
            Variant::Plain | Variant::InMySql | Variant::IntoPostgres => (rows, None),
        };
        let world = World::on(if variant == Variant::IntoPostgres { Flavor::Postgres } else { Flavor::MySql }).await;
        world.source.execute(&include_str!("orders.sql").replace(":rows", &rows.to_string())).await;
        if let Some(change) = change {
            world.source.execute(change).await;
        }
        let bed = Self { world, variant, rows };
        bed.tidy_source().await;
        bed
    }

    /// Otherwise the next scenario would pay for hint bits, autovacuum and a checkpoint.
    pub async fn tidy_source(&self) {
        self.world.source.execute("VACUUM (FREEZE, ANALYZE) orders").await;
        self.world.source.execute("CHECKPOINT").await;
    }

    /// The source table's size on disk, without its indexes.
    pub async fn table_bytes(&self) -> f64 {
        self.world.source.value("SELECT pg_table_size('orders')").await.parse().expect("a size")
    }

    /// Drops all that the MySQL target holds, and says whether it will take LOAD DATA LOCAL.
    pub async fn reset_target(&self, local_infile: bool) {
        self.world.reset_target().await;
        self.world.target.execute(&format!("SET GLOBAL local_infile = {local_infile}")).await;
    }

    pub async fn assert_equal(&self) {
        let world = &self.world;
        let digest = |flavor: Flavor| flavor.either(POSTGRES_DIGEST, MYSQL_DIGEST);
        let (source, target) =
            tokio::join!(world.source.value(digest(world.source_flavor)), world.target.value(digest(world.flavor)));
        assert_eq!(source, target, "the target's row count or digest differs from the source's");
    }
}

/// The `mysql` client, logged in as `url` says.
pub fn mysql(url: &Url) -> Command {
    let mut mysql = Command::new("mysql");
    mysql
        .args(["--no-defaults", "--protocol=tcp", "--local-infile=1", "--default-character-set=utf8mb4"])
        .args(["--host", url.host_str().expect("a host"), "--port", &url.port().unwrap_or(3306).to_string()])
        .args(["--user", url.username(), url.path().trim_start_matches('/')])
        .env("MYSQL_PWD", url.password().unwrap_or_default());
    mysql
}

//! The test bed: the source table, and a check of the target that uses none of rowtide's code.

use std::process::Command;

use crate::support::World;

// The tests' oracle holds both tables in memory, which is too much here. Instead each server prints every
// row in the same way, and adds up the rows' hashes.
const SOURCE_DIGEST: &str = "
    SELECT count(*), sum(('x' || left(md5(line), 15))::bit(60)::bigint) FROM (
      SELECT concat_ws('|', id, customer_id, status, amount, paid::int, email, coalesce(note, 'NULL'),
        (SELECT count(*) FROM jsonb_object_keys(attributes)), attributes -> 'channel', attributes -> 'items',
        to_char(created_at, 'YYYY-MM-DD HH24:MI:SS.US'), to_char(updated_at, 'YYYY-MM-DD HH24:MI:SS.US')) AS line
      FROM orders) printed";
const TARGET_DIGEST: &str = "
    SELECT count(*), sum(CAST(conv(left(md5(line), 15), 16, 10) AS UNSIGNED)) FROM (
      SELECT concat_ws('|', id, customer_id, status, amount, paid, email, coalesce(note, 'NULL'),
        json_length(attributes), json_extract(attributes, '$.channel'), json_extract(attributes, '$.items'),
        created_at, updated_at) AS line
      FROM orders) printed";

pub struct Bed {
    pub world: World,
    pub rows: u64,
    /// The source table's size on disk, without its indexes.
    pub table_bytes: u64,
}

impl Bed {
    pub async fn load(rows: u64) -> Self {
        let world = World::new().await;
        world.source.execute(&include_str!("orders.sql").replace(":rows", &rows.to_string())).await;
        // Otherwise the first scenario would pay for hint bits, autovacuum and a checkpoint.
        world.source.execute("VACUUM (FREEZE, ANALYZE) orders").await;
        world.source.execute("CHECKPOINT").await;
        let table_bytes = world.source.value("SELECT pg_table_size('orders')").await.parse().expect("a size");
        Self { world, rows, table_bytes }
    }

    pub async fn assert_equal(&self) {
        let (source, target) =
            tokio::join!(self.world.source.value(SOURCE_DIGEST), self.world.target.value(TARGET_DIGEST));
        assert_eq!(source, target, "the target's row count or digest differs from the source's");
    }

    /// The `mysql` client, logged in to the target as rowtide is.
    pub fn mysql(&self) -> Command {
        let url = &self.world.target_url;
        let mut mysql = Command::new("mysql");
        mysql
            .args(["--no-defaults", "--protocol=tcp", "--local-infile=1", "--default-character-set=utf8mb4"])
            .args(["--host", url.host_str().expect("a host"), "--port", &url.port().unwrap_or(3306).to_string()])
            .args(["--user", &self.world.name, &self.world.name])
            .env("MYSQL_PWD", &self.world.password);
        mysql
    }
}

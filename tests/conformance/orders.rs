//! A table that all three servers spell alike.

use std::time::Duration;

use crate::support::{Flavor, World};

const NO_REFUNDS: &str = "CONSTRAINT no_refunds CHECK (amount >= 0)";

/// Flags that leave capture nothing to fall back on: no xmin, no lag to speak of, and no comparison.
pub const TIGHT: &str = "--capture cursor --lag 10ms --compare-every off --deletes off";

/// Order `n` is stamped `n` seconds into 2020.
pub async fn create_orders(world: &World, rows: u64) {
    let flavor = world.source_flavor;
    let sql = format!(
        "CREATE TABLE orders (
             id int PRIMARY KEY, note varchar(40), amount decimal(10,2),
             updated_at {} NULL DEFAULT CURRENT_TIMESTAMP(6));
         CREATE INDEX by_stamp ON orders (updated_at, id);
         INSERT INTO orders SELECT n, concat('order ', n), n * 1.25, {} FROM {}",
        flavor.instant(6),
        seconds_into_2020(world, "n"),
        flavor.series(rows),
    );
    world.source.execute(&sql).await;
}

/// SQL for an instant, given SQL for a number.
pub fn seconds_into_2020(world: &World, seconds: &str) -> String {
    format!("{}(1577836800 + {seconds})", world.source_flavor.either("to_timestamp", "from_unixtime"))
}

/// An update that stamps its rows.
pub fn stamped(assignments: &str, condition: &str) -> String {
    format!("UPDATE orders SET {assignments}, updated_at = CURRENT_TIMESTAMP(6) WHERE {condition}")
}

/// Lets more time go by than the lag of [`TIGHT`].
pub async fn outlast_the_lag() {
    tokio::time::sleep(Duration::from_millis(30)).await;
}

/// In the target, alters the orders up to `last`, gives the second a version from the future, and deletes the fourth.
pub async fn damage_orders(world: &World, last: u32) {
    let damage = match world.flavor {
        Flavor::ClickHouse => format!(
            "ALTER TABLE orders UPDATE note = 'damaged' WHERE id <= {last};
             INSERT INTO orders SELECT * REPLACE (_rowtide_version * 2 AS _rowtide_version) FROM orders WHERE id = 2;
             ALTER TABLE orders DELETE WHERE id = 4"
        ),
        _ => format!(
            "UPDATE orders SET note = 'damaged' WHERE id <= {last};
             UPDATE orders SET _rowtide_version = _rowtide_version * 2 WHERE id = 2;
             DELETE FROM orders WHERE id = 4"
        ),
    };
    world.target.execute(&damage).await;
}

/// Has the target refuse negative amounts.
pub async fn forbid_refunds(world: &World) {
    match world.flavor {
        Flavor::Sqlite => edit_definition(world, "PRIMARY KEY", &format!("{NO_REFUNDS}, PRIMARY KEY")).await,
        // There, a check that comes to NULL fails the insert.
        Flavor::ClickHouse => {
            let check = NO_REFUNDS.replace("amount", "ifNull(amount, 0)");
            world.target.execute(&format!("ALTER TABLE orders ADD {check}")).await;
        }
        _ => world.target.execute(&format!("ALTER TABLE orders ADD {NO_REFUNDS}")).await,
    }
}

pub async fn allow_refunds(world: &World) {
    match world.flavor {
        Flavor::Sqlite => edit_definition(world, &format!("{NO_REFUNDS}, "), "").await,
        _ => world.target.execute("ALTER TABLE orders DROP CONSTRAINT no_refunds").await,
    }
}

/// SQLite's `ALTER TABLE` does not add or drop constraints. No other process may have the file open.
async fn edit_definition(world: &World, old: &str, new: &str) {
    let edit = format!("UPDATE sqlite_schema SET sql = replace(sql, '{old}', '{new}') WHERE name = 'orders'");
    world.target.execute(&format!("PRAGMA writable_schema = ON; {edit}; PRAGMA writable_schema = RESET")).await;
}

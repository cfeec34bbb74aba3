//! The command line: what each command prints and changes, and how bad input is refused.

mod bad_input;
mod check;
mod configuration;
mod errors;
mod finish;
mod init;
mod offsets;
mod output;
mod running;
mod schema;
mod screens;
mod status;
mod tls;

use crate::support::World;

/// Adds `orders`, with an indexed cursor and this many rows that were stamped a day ago.
async fn add_orders(world: &World, rows: u32) {
    let orders = format!(
        "CREATE TABLE orders (id int PRIMARY KEY, note text, amount numeric, updated_at timestamptz NOT NULL DEFAULT \
         now());
         CREATE INDEX ON orders (updated_at, id);
         INSERT INTO orders SELECT n, 'order ' || n, n, now() - interval '1 day' FROM generate_series(1, {rows}) n"
    );
    world.source.execute(&orders).await;
}

/// A world whose source has three `orders`, and `tags`, which has no cursor.
async fn shop() -> World {
    let world = World::new().await;
    add_orders(&world, 3).await;
    world.source.execute("CREATE TABLE tags (name text PRIMARY KEY); INSERT INTO tags VALUES ('new')").await;
    world
}

async fn synced_shop() -> World {
    let world = shop().await;
    world.run("sync --once").await.succeeds();
    world
}

/// The target's tables, but for rowtide's own.
async fn copied_tables(world: &World) -> Vec<String> {
    let mut tables = world.target.lines("SHOW TABLES").await;
    tables.retain(|table| !table.starts_with("_rowtide_"));
    tables.sort();
    tables
}

async fn assert_target_is_untouched(world: &World) {
    assert_eq!(world.target.lines("SHOW TABLES").await, [""; 0]);
}

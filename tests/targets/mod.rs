//! Target tables that somebody else made.

mod adoption;
mod columns;
mod constraints;
mod encodings;
mod inheritance;
mod no_ddl;
mod oddities;
mod triggers;
mod waiting;

use crate::support::{Flavor, World};

const STAMP: &str = "updated_at timestamptz NOT NULL DEFAULT now()";
const TARGET_STAMP: &str = "updated_at datetime(6)";

/// Runs `sql` in the target, and gives rowtide's account the tables that are then there.
pub async fn prepare(world: &World, sql: &str) {
    world.target.execute(sql).await;
    if world.flavor == Flavor::Postgres {
        let tables =
            "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p')";
        for table in world.target.lines(tables).await {
            world.target.execute(&format!("ALTER TABLE {table} OWNER TO {}", world.target_name)).await;
        }
    }
}

/// A world between two PostgreSQL databases, whose target has this encoding.
pub async fn encoded_in(encoding: &str) -> World {
    let mut world = World::on(Flavor::Postgres).await;
    let name = &world.target_name;
    world.source.execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
    let create = format!("CREATE DATABASE {name} OWNER {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0");
    world.source.execute(&create).await;
    world.reconnect().await;
    world
}

async fn parked_keys(world: &World, table: &str) -> Vec<String> {
    world.parked(table).await.into_iter().map(|row| row.key).collect()
}

async fn definition(world: &World, table: &str) -> String {
    world.target.value(&format!("SHOW CREATE TABLE {table}")).await
}

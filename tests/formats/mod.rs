//! What users have stored must go on working. Each folder holds what a format stored, or was added to it, and never changes.

pub mod additions;
mod state;
mod upgrade;

use std::fs;

use serde_json::Value;

use crate::support::{Flavor, Session, World};

/// The setting under which order 4 was parked, and one that keeps tombstones however old the files get.
pub const SETTINGS: &str = "defaults.tombstone_retention = '36500d'\ntables.orders.column.note.type = 'varchar(8)'";

/// The files of one folder, with a value for each `${name}` that differs between servers and tests.
pub struct Fixtures {
    folder: &'static str,
    values: Vec<(&'static str, String)>,
}

impl Fixtures {
    /// For format 1. Gives the source the rows that it had then.
    pub async fn restore_source(world: &World) -> Self {
        Self::restore(world, "1", "shop.sql", &["orders", "events", "tags"]).await
    }

    async fn restore(world: &World, folder: &'static str, source_file: &str, tables: &[&'static str]) -> Self {
        let (source, fixtures) = (&world.source, Self { folder, values: Vec::new() });
        source.execute(&fixtures.read(source_file)).await;
        if world.source_flavor != Flavor::Postgres {
            let server = if source.is_mariadb().await { "@@server_id" } else { "@@server_uuid" };
            let identity = source.value(&format!("SELECT CONCAT({server}, '/', DATABASE())")).await;
            return fixtures.with("source", identity).with("schema", &world.name);
        }
        let identity = "SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database
            WHERE datname = current_database()";
        let mut fixtures = fixtures.with("source", source.value(identity).await);
        for table in tables {
            fixtures = fixtures.with(table, source.value(&format!("SELECT '{table}'::regclass::oid")).await);
        }
        fixtures
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.values.push((name, value.into()));
        self
    }

    pub fn read(&self, file: &str) -> String {
        let text = fs::read_to_string(format!("{}/tests/formats/{}/{file}", env!("CARGO_MANIFEST_DIR"), self.folder));
        let fill = |text: String, (name, value): &(_, String)| text.replace(&format!("${{{name}}}"), value);
        let text = self.values.iter().fold(text.expect("a fixture"), fill);
        assert!(!text.contains("${"), "a value for {file} is missing");
        text
    }

    /// Runs a file in the target as rowtide's own user, who made those tables.
    pub async fn restore_target(&self, world: &World, file: &str) {
        let mut sql = self.read(file);
        if world.target_is_mariadb().await {
            sql = sql.replace("utf8mb4_0900_bin", "utf8mb4_nopad_bin");
        }
        Session::open(&world.target_url).await.execute(&sql).await;
    }
}

/// Each of the objects as a line of these fields, such as `idle|3|null`.
pub fn lines(objects: &Value, fields: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let line = |object: &Value| fields.split(' ').map(|field| text(&object[field])).collect::<Vec<_>>().join("|");
    objects.as_array().expect("a list").iter().map(line).collect()
}

//! `--capture log`. Each test has a source server of its own, as a slot waits for every transaction in its server, and
//! as another test's statement in the binary log would have the tables compared.

mod binary_log;
mod commands;
mod keys;
mod postgres;
mod slot;
mod stories;

use serde_json::Value;
use url::Url;

use crate::support::{Flavor, OwnServers, World};

/// With the regular comparisons off, so that none can hide a row that the log has lost.
const ONCE: &str = "sync --once --capture log --compare-every off --log-level debug";
const SYNC: &str = "sync --capture log --compare-every off --log-level debug";
const COMPARED: &str = "compared in full";
const WITHOUT_LOG: &str = "in other ways";

/// A server whose log can be read.
struct Source {
    servers: OwnServers,
    flavor: Flavor,
    url: Url,
}

impl Source {
    async fn start(flavor: Flavor) -> Self {
        let servers = OwnServers::new();
        let url = servers.start(&format!("{} {}", name_of(flavor), flavor.log_settings())).await;
        Self { servers, flavor, url }
    }

    async fn start_again(&self) {
        self.servers.start(&format!("{} {}", name_of(self.flavor), self.flavor.log_settings())).await;
    }

    /// Into the other kind of server.
    async fn world(&self) -> World {
        self.world_into(self.flavor.either(Flavor::MySql, Flavor::Postgres)).await
    }

    async fn world_into(&self, target: Flavor) -> World {
        self.servers.world_into(self.flavor, &self.url, target).await
    }

    /// With the table `plain`, which has no cursor, copied.
    async fn synced_world(&self, rows: u64) -> World {
        let world = self.world().await;
        create_plain(&world, "plain", rows).await;
        world.set_up_log().await;
        by_hints(&world).await;
        world
    }
}

fn name_of(flavor: Flavor) -> &'static str {
    match flavor {
        Flavor::Postgres => "postgres",
        Flavor::MySql => "mysql",
        _ => "mariadb",
    }
}

async fn create_plain(world: &World, table: &str, rows: u64) {
    let series = world.source_flavor.series(rows);
    let create = format!("CREATE TABLE {table} (id int PRIMARY KEY, note varchar(200))");
    world.source.execute(&format!("{create}; INSERT INTO {table} SELECT n, 'first' FROM {series}")).await;
}

/// Catches up from the log alone.
async fn by_hints(world: &World) {
    world.run(ONCE).await.succeeds().never_mentions(COMPARED).never_mentions(WITHOUT_LOG);
}

/// Catches up with a comparison, after which `plain` is captured from the log again.
async fn by_comparison(world: &World, reason: &str) {
    world.run(ONCE).await.succeeds().logs(reason).logs(COMPARED).never_mentions(WITHOUT_LOG);
    world.assert_equal("plain").await;
    world.source.execute("UPDATE plain SET note = concat(note, '+') WHERE id = 1").await;
    by_hints(world).await;
    world.assert_equal("plain").await;
}

async fn status(world: &World) -> Value {
    world.run("status --json").await.succeeds().json()
}

/// The names of the tables that are captured from the log, without their schema.
async fn logged_tables(world: &World) -> Vec<String> {
    let status = status(world).await;
    let logged = status["tables"].as_array().expect("tables").iter().filter(|table| table["log_position"].is_string());
    logged.filter_map(|table| Some(table["table"].as_str()?.split_once('.')?.1.to_owned())).collect()
}

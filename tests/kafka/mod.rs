//! Rows through a real Kafka broker: one process produces, and others consume.

mod broker;
mod commands;
mod conformance;
mod continuity;
mod crashes;
mod exit;
mod findings;
mod formats;
mod history;
mod masks;
mod messages;
mod producer;
mod properties;
mod schemas;
mod security;
mod shapes;
mod stalls;
mod targets;
mod topics;
mod types;

use std::cell::Cell;

use serde_json::Value;

use self::topics::Topics;
use crate::items::create_items;
use crate::support::{Flavor, Invocation, Outcome, Session, World};

/// A world whose source and target are joined by topics of its own.
struct Route {
    world: World,
    topics: Topics,
}

impl Route {
    async fn to(flavor: Flavor) -> Self {
        Self::of(World::on(flavor).await)
    }

    fn of(world: World) -> Self {
        Self { topics: Topics::on_shared_broker(&world.name), world }
    }

    /// With `items` sent and applied.
    async fn synced(flavor: Flavor, parameters: &str, rows: u32) -> Self {
        let route = Self::to(flavor).await.with(parameters);
        create_items(&route.world, rows).await;
        route.sync().await;
        route
    }

    /// With `items` created, and a PostgreSQL database for the producer's state.
    async fn with_state_in_postgres(rows: u32) -> (Self, World) {
        let route = Self::to(Flavor::MySql).await;
        create_items(&route.world, rows).await;
        let state = route.other_target(Flavor::Postgres).await;
        (route, state)
    }

    /// Sets the URL's parameters.
    fn with(mut self, parameters: &str) -> Self {
        self.topics.url.set_query(Some(parameters));
        self
    }

    fn producer(&self, arguments: &str) -> Invocation {
        self.world.rowtide(arguments).target(&self.topics.url)
    }

    fn producer_with(&self, state: &World, arguments: &str) -> Invocation {
        self.producer(&format!("{arguments} --state {}", state.target_url))
    }

    fn consumer(&self, arguments: &str) -> Invocation {
        self.consumer_for(&self.world, arguments)
    }

    fn consumer_for(&self, world: &World, arguments: &str) -> Invocation {
        world.rowtide(arguments).source(&self.topics.url)
    }

    async fn produce(&self, arguments: &str) -> Outcome {
        self.producer(arguments).run().await
    }

    async fn consume(&self, arguments: &str) -> Outcome {
        self.consumer(arguments).run().await
    }

    /// Sends what has changed, and no row twice.
    async fn send(&self) {
        self.produce("sync --once --lag 0s").await.succeeds();
    }

    async fn sync(&self) {
        self.send().await;
        self.consume("sync --once").await.succeeds();
    }

    /// A second target, which the oracle compares with this route's source.
    async fn other_target(&self, flavor: Flavor) -> World {
        let mut other = World::on(flavor).await;
        other.source = self.world.source_session().await;
        other
    }

    /// The only table in the JSON report of a consumer's command.
    async fn report(&self, arguments: &str) -> Value {
        self.consume(&format!("{arguments} --json")).await.succeeds().json()["tables"][0].clone()
    }
}

/// Runs `work` while the items with ids up to `ids` are inserted, updated and deleted at random.
async fn under_live_writes(writer: Session, ids: u32, work: impl Future<Output = ()>) {
    let (done, mut random) = (Cell::new(false), fastrand::Rng::with_seed(6));
    let write = async {
        while !done.get() {
            let (id, gone, note) = (random.u32(1..=ids), random.u32(1..=ids), random.u32(..));
            let writes = format!(
                "INSERT INTO items VALUES ({id}, '{note}') ON CONFLICT (id) DO UPDATE \
                 SET note = '{note}', updated_at = now();
                 UPDATE items SET note = '{note}', updated_at = now() WHERE id BETWEEN {id} AND least({id} + 5, {ids});
                 DELETE FROM items WHERE id = {gone}"
            );
            writer.execute(&writes).await;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let work = async {
        work.await;
        done.set(true);
    };
    tokio::join!(write, work);
}
